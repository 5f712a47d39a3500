//! What follows the end of a run. The item says what is still owed, so any later invocation can
//! make up for one that died.

use feedflip_core::error::Result;
use feedflip_core::format;
use tracing::warn;

use crate::engine::Engine;
use crate::item::FeedItem;
use crate::message::Job;
use crate::monitor::alert::AlertKind;
use crate::store::Head;

impl Engine {
    /// Catches up, and sends for the next run if one has been waiting for the last to end.
    pub(crate) async fn follow_up(&self, feed: &str) -> Result<()> {
        let item = self.item(feed).await?;
        let caught_up = self.catch_up_from(&item).await;
        if item.wants_another_run() {
            self.send(Job::Wake { feed: feed.to_owned() }).await?;
        }
        caught_up
    }

    pub(crate) async fn catch_up(&self, feed: &str) -> Result<()> {
        self.catch_up_from(&self.item(feed).await?).await
    }

    async fn catch_up_from(&self, item: &FeedItem) -> Result<()> {
        let feed = &item.feed;
        // Each is tried whatever the others do: an alert matters most when storage is failing.
        let mirrored = self.mirror(item).await;
        let announced = self.announce(item).await;
        let measured = self.measure_runs(item).await;
        let filed = self.file_reports(item).await;
        let trouble =
            mirrored.as_ref().err().map(|error| format!("current.json is behind: {error}"));
        let owes_alerts = self.update(feed, |current| {
            if let Ok(Some(sequence)) = mirrored {
                current.mirrored = current.mirrored.max(sequence);
            }
            current.note(AlertKind::Mirror, trouble.clone(), self.now());
            if announced.is_ok() {
                current.announced = current.announced.max(item.version().unwrap_or_default());
            }
            if filed.is_ok() {
                current.ended.retain(|report| item.ended.iter().all(|done| done.run != report.run));
            }
            if measured.is_ok() {
                current.unmeasured.retain(|sample| !item.unmeasured.contains(sample));
            }
            Ok(!current.watch.unsent.is_empty())
        });
        if owes_alerts.await? {
            self.send_alerts::<FeedItem>(feed).await?;
        }
        mirrored.and(announced).and(filed).and(measured)
    }

    /// Brings `current.json` up to the pointer. Returns the sequence it has reached, if it was behind.
    async fn mirror(&self, item: &FeedItem) -> Result<Option<u64>> {
        let Some(head) = item.head.as_ref().filter(|head| head.sequence > item.mirrored) else {
            return Ok(None);
        };
        let key = self.files(&item.feed).mirror_key();
        let is_current = |stored: &[u8]| {
            Ok(Head::of_mirror(&key, stored)?.is_some_and(|at| at.sequence >= head.sequence))
        };
        // A site must never be pointed at a feed that has published nothing.
        if head.version > 0 {
            self.replace_file(&key, &format::encode(head), is_current).await?;
        }
        Ok(Some(head.sequence))
    }

    async fn measure_runs(&self, item: &FeedItem) -> Result<()> {
        for sample in &item.unmeasured {
            self.measure(sample).await?;
        }
        Ok(())
    }

    /// Moves reports from the item to the log, and clears away what their runs needed.
    async fn file_reports(&self, item: &FeedItem) -> Result<()> {
        let (feed, state) = (item.feed.as_str(), &self.parts.state);
        for report in &item.ended {
            state.put_report(feed, report.number(), self.now(), &format::encode(report)).await?;
            let Some(run) = &report.run else { continue };
            let folder = self.files(feed).work_folder(run);
            let clear =
                async { self.parts.blobs.delete(self.parts.blobs.list(&folder).await?).await };
            if let Err(error) = clear.await {
                warn!(feed, "{error}; garbage collection will try again");
            }
        }
        if !item.ended.is_empty() {
            state.forget_batches(feed, item.first_open_run()).await?;
        }
        Ok(())
    }
}
