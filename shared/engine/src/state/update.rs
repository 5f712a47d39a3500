//! Commits a change to a state record, exactly once, whatever happens to the replies.

use std::collections::VecDeque;
use std::time::Duration;

use feedflip_core::backoff::Backoff;
use feedflip_core::error::{Result, StoreError};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::FeedState;
use crate::engine::Engine;
use crate::monitor::alert::Watch;
use crate::ports::Write;

const MAX_ATTEMPTS: u32 = 20;

const BACKOFF: Backoff =
    Backoff { base: Duration::from_millis(5), max_doublings: 5, jitter_percent: 100 };

/// A writer finds its token as long as fewer than this many writes have followed its own.
const MAX_TOKENS: usize = 16;

/// The state of a feed, a destination or a stream.
pub(crate) trait StoredState:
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

impl StoredState for FeedState {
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
    pub(crate) async fn state(&self, feed: &str) -> Result<FeedState> {
        Ok(self.load(feed).await?.1)
    }

    pub(crate) async fn update<T>(
        &self,
        feed: &str,
        change: impl Fn(&mut FeedState) -> Result<T>,
    ) -> Result<T> {
        self.commit(feed, change).await
    }

    /// Applies `change` to a state record. It runs again on the newer state after a lost race, and nothing
    /// is written if it fails or changes nothing.
    pub(crate) async fn commit<I: StoredState, T>(
        &self,
        name: &str,
        change: impl Fn(&mut I) -> Result<T>,
    ) -> Result<T> {
        let (key, token) = (I::key(name), self.dependencies.random.next());
        let (mut revision, mut stored) = self.load::<I>(name).await?;
        for attempt in 0..MAX_ATTEMPTS {
            let mut state = stored.clone();
            let result = change(&mut state)?;
            if state == stored {
                return Ok(result);
            }
            state.tokens().truncate(MAX_TOKENS - 1);
            state.tokens().push_front(token);
            if self.dependencies.state.swap(&key, revision, &format::encode(&state)).await?
                != Write::Applied
            {
                self.dependencies
                    .clock
                    .sleep(BACKOFF.delay(attempt, self.dependencies.random.next()))
                    .await;
                let (newer_revision, mut newer) = self.load::<I>(name).await?;
                if !newer.tokens().contains(&token) {
                    (revision, stored) = (newer_revision, newer);
                    continue;
                }
            }
            state.log_changes(&stored);
            return Ok(result);
        }
        let action = format!("update the state of {name}");
        Err(StoreError::new(action, format!("none of {MAX_ATTEMPTS} attempts was confirmed"))
            .into())
    }

    pub(crate) async fn load<I: StoredState>(&self, name: &str) -> Result<(u64, I)> {
        let Some(stored) = self.dependencies.state.load(&I::key(name)).await? else {
            return Ok((0, I::new(name, self.now())));
        };
        Ok((
            stored.revision,
            format::decode(&format!("the state of {name}"), stored.body.as_bytes())?,
        ))
    }
}
