//! Commits a change to an item, exactly once, whatever happens to the replies.

use std::collections::VecDeque;
use std::time::Duration;

use feedflip_core::backoff::Backoff;
use feedflip_core::error::{Result, StoreError};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::FeedItem;
use crate::engine::Engine;
use crate::monitor::alert::Watch;
use crate::ports::Write;

const MAX_ATTEMPTS: u32 = 20;

const BACKOFF: Backoff =
    Backoff { base: Duration::from_millis(5), max_doublings: 5, jitter_percent: 100 };

/// A writer finds its token as long as fewer than this many writes have followed its own.
const MAX_TOKENS: usize = 16;

/// The item of a feed, a destination or a stream.
pub(crate) trait Stored:
    Clone + PartialEq + Serialize + DeserializeOwned + Versioned
{
    fn key(name: &str) -> String;

    fn new(name: &str, now: Timestamp) -> Self;

    /// Those of the last writes, by which a writer whose reply was lost finds its own.
    fn tokens(&mut self) -> &mut VecDeque<u64>;

    fn watch(&mut self) -> &mut Watch;

    /// Called by the one process that has written this in the place of `before`.
    fn log_changes(&self, _before: &Self) {}
}

impl Stored for FeedItem {
    fn key(feed: &str) -> String {
        feed.to_owned()
    }

    fn new(feed: &str, now: Timestamp) -> Self {
        Self { feed: feed.to_owned(), created: now, ..Self::default() }
    }

    fn tokens(&mut self) -> &mut VecDeque<u64> {
        &mut self.tokens
    }

    fn watch(&mut self) -> &mut Watch {
        &mut self.watch
    }

    /// Runs end in many places. Here each gets its line.
    fn log_changes(&self, before: &Self) {
        self.ended.iter().skip(before.ended.len()).for_each(|report| report.log());
    }
}

impl Engine {
    pub(crate) async fn item(&self, feed: &str) -> Result<FeedItem> {
        Ok(self.load(feed).await?.1)
    }

    pub(crate) async fn update<T>(
        &self,
        feed: &str,
        change: impl Fn(&mut FeedItem) -> Result<T>,
    ) -> Result<T> {
        self.commit(feed, change).await
    }

    /// Applies `change` to an item. It runs again on the newer item after a lost race, and nothing
    /// is written if it fails or changes nothing.
    pub(crate) async fn commit<I: Stored, T>(
        &self,
        name: &str,
        change: impl Fn(&mut I) -> Result<T>,
    ) -> Result<T> {
        let (key, token) = (I::key(name), self.parts.random.next());
        let (mut revision, mut stored) = self.load::<I>(name).await?;
        for attempt in 0..MAX_ATTEMPTS {
            let mut item = stored.clone();
            let result = change(&mut item)?;
            if item == stored {
                return Ok(result);
            }
            item.tokens().truncate(MAX_TOKENS - 1);
            item.tokens().push_front(token);
            if self.parts.state.swap(&key, revision, &format::encode(&item)).await?
                != Write::Applied
            {
                self.parts.clock.sleep(BACKOFF.delay(attempt, self.parts.random.next())).await;
                let (newer_revision, mut newer) = self.load::<I>(name).await?;
                if !newer.tokens().contains(&token) {
                    (revision, stored) = (newer_revision, newer);
                    continue;
                }
            }
            item.log_changes(&stored);
            return Ok(result);
        }
        let action = format!("update the state of {name}");
        Err(StoreError::new(action, format!("none of {MAX_ATTEMPTS} attempts was confirmed"))
            .into())
    }

    pub(crate) async fn load<I: Stored>(&self, name: &str) -> Result<(u64, I)> {
        let Some(stored) = self.parts.state.load(&I::key(name)).await? else {
            return Ok((0, I::new(name, self.now())));
        };
        Ok((
            stored.revision,
            format::decode(&format!("the state of {name}"), stored.body.as_bytes())?,
        ))
    }
}
