//! The tick: starts the feeds that are due, and is the watchdog for all of them.

use feedflip_core::error::Result;
use feedflip_core::time::{HOUR, age};
use jiff::Timestamp;
use tracing::warn;

use super::schedule::latest_slot;
use crate::engine::Engine;
use crate::message::{Job, Message};
use crate::monitor::alert::AlertKind;
use crate::monitor::metric::Sample;
use crate::state::Trigger;

impl Engine {
    /// Each feed and stream gets a message of its own, so that none waits for another's run.
    pub(crate) async fn tick_all(&self, at: Timestamp) -> Result<()> {
        let config = self.config().await?;
        self.measure(&Sample::of_tick()).await?;
        let ticks =
            config.feeds.keys().map(|feed| Message(Job::Tick { feed: Some(feed.to_string()), at }));
        let streams = config
            .events
            .keys()
            .map(|stream| Message(Job::TickStream { stream: stream.to_string() }));
        Ok(self.dependencies.queue.send(ticks.chain(streams).collect()).await?)
    }

    pub(crate) async fn tick(
        &self,
        feed: &str,
        at: Timestamp,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        let config = self.config().await?;
        // The feed may have been removed since the tick was sent.
        let Some(config) = config.feeds.get(feed) else {
            return Ok(());
        };
        let now = self.now();
        let review = self.update(feed, |state| {
            state.review(config, now);
            // Compaction needs the lock, so a collection waits a while for that to be free.
            let every = if state.lock.is_none() { 6 * HOUR } else { 8 * HOUR };
            let is_due =
                state.runs > 0 && state.last_collected.is_none_or(|last| age(last, now) >= every);
            // Noted beforehand, so that a collection that always dies cannot keep the feed from running.
            if is_due {
                state.last_collected = Some(now);
            }
            Ok((is_due, Sample::of_feed(state, now)))
        });
        let (is_collection_due, sample) = review.await?;
        self.measure(&sample).await?;
        if is_collection_due {
            let failure = self.collect_garbage(feed, Self::DEFAULT_GRACE).await.err();
            let trouble = failure.map(|error| format!("garbage collection failed: {error}"));
            self.update(feed, |state| {
                state.note(AlertKind::Gc, trouble.clone(), now);
                Ok(())
            })
            .await?;
        }
        // Alerts go out before a long run, and a failure here must not prevent the run.
        if let Err(error) = self.catch_up(feed).await {
            warn!(feed, "{error}");
        }
        if let Err(error) = self.watch_destinations(feed, config).await {
            warn!(feed, "{error}");
        }
        // None of that is the run's.
        self.take_usage();
        self.start(feed, Trigger::Tick { slot: latest_slot(config, at) }, hand_over_at).await?;
        self.follow_up(feed).await
    }
}
