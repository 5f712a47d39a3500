//! The conditions that come about by nothing happening.

use jiff::Timestamp;

use super::FeedItem;
use crate::alert::AlertKind;
use crate::config::FeedConfig;
use crate::time::{MINUTE, age, show};

impl FeedItem {
    pub fn review(&mut self, config: &FeedConfig, now: Timestamp) {
        self.note(AlertKind::Overdue, self.overdue(config, now), now);
        self.note(AlertKind::Stale, self.stale(config, now), now);
        if let Some(text) = self.lock.as_ref().and_then(|lock| lock.slowness(now)) {
            self.note(AlertKind::Slow, Some(text), now);
        }
    }

    /// Two runs in a row have not succeeded, allowing for a late tick.
    fn overdue(&self, config: &FeedConfig, now: Timestamp) -> Option<String> {
        let since = self.last_success.unwrap_or(self.created);
        let limit = 2 * config.interval()? + 15 * MINUTE;
        let cause = if self.is_paused { ", and the feed is paused" } else { "" };
        (age(since, now) > limit)
            .then(|| format!("no run has succeeded since {}{cause}", show(since)))
    }

    fn stale(&self, config: &FeedConfig, now: Timestamp) -> Option<String> {
        let published = self.head.as_ref().filter(|head| head.version > 0);
        let since = published.map_or(self.created, |head| head.published);
        let limit = config.stale_after.filter(|limit| age(since, now) > limit.0)?;
        Some(format!("nothing has changed for over {limit}, since {}", show(since)))
    }
}
