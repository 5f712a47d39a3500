//! Commits a change to the feed's item, exactly once, whatever happens to the replies.

use std::time::Duration;

use super::FeedItem;
use crate::Engine;
use crate::error::{Result, StoreError};
use crate::format;
use crate::ports::Write;

const MAX_ATTEMPTS: u64 = 20;

/// A writer finds its token as long as fewer than this many writes have followed its own.
const MAX_TOKENS: usize = 16;

impl Engine {
    pub(crate) async fn item(&self, feed: &str) -> Result<FeedItem> {
        Ok(self.load(feed).await?.1)
    }

    /// Applies `change` to the feed's item. It runs again on the newer item after a lost race, and
    /// nothing is written if it fails or changes nothing.
    pub(crate) async fn update<T>(
        &self,
        feed: &str,
        change: impl Fn(&mut FeedItem) -> Result<T>,
    ) -> Result<T> {
        let token = self.parts.random.next();
        let (mut revision, mut stored) = self.load(feed).await?;
        for attempt in 0..MAX_ATTEMPTS {
            let mut item = stored.clone();
            let result = change(&mut item)?;
            if item == stored {
                return Ok(result);
            }
            item.tokens.truncate(MAX_TOKENS - 1);
            item.tokens.push_front(token);
            let known_reports = stored.ended.len();
            if self.parts.state.swap(feed, revision, &format::encode(&item)).await?
                != Write::Applied
            {
                let pause = self.parts.random.next() % (1 + 10 * attempt);
                self.parts.clock.sleep(Duration::from_millis(pause)).await;
                (revision, stored) = self.load(feed).await?;
                if !stored.tokens.contains(&token) {
                    continue;
                }
            }
            // Runs end in many places. Here each gets its line, from the one process that ended it.
            item.ended.iter().skip(known_reports).for_each(|report| report.log());
            return Ok(result);
        }
        let action = format!("update the state of {feed}");
        Err(StoreError::new(action, format!("none of {MAX_ATTEMPTS} attempts was confirmed"))
            .into())
    }

    async fn load(&self, feed: &str) -> Result<(u64, FeedItem)> {
        let Some(stored) = self.parts.state.load(feed).await? else {
            return Ok((
                0,
                FeedItem { feed: feed.to_owned(), created: self.now(), ..FeedItem::default() },
            ));
        };
        Ok((
            stored.revision,
            format::decode(&format!("the state of {feed}"), stored.body.as_bytes())?,
        ))
    }
}
