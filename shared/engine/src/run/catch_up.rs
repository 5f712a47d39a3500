//! What follows the end of a run. The state says what is still owed, so any later invocation can
//! make up for one that died.

use feedflip_core::error::Result;
use feedflip_core::format;
use tracing::warn;

use crate::engine::Engine;
use crate::message::Job;
use crate::monitor::alert::AlertKind;
use crate::state::FeedState;
use crate::store::Head;

impl Engine {
    /// Catches up, and sends for the next run if one has been waiting for the last to end.
    pub(crate) async fn follow_up(&self, feed: &str) -> Result<()> {
        let state = self.state(feed).await?;
        let caught_up = self.catch_up_from(&state).await;
        if state.wants_another_run() {
            self.send(Job::Wake { feed: feed.to_owned() }).await?;
        }
        caught_up
    }

    pub(crate) async fn catch_up(&self, feed: &str) -> Result<()> {
        self.catch_up_from(&self.state(feed).await?).await
    }

    async fn catch_up_from(&self, state: &FeedState) -> Result<()> {
        let feed = &state.feed;
        // Each is tried whatever the others do: an alert matters most when storage is failing.
        let mirrored = self.mirror(state).await;
        let announced = self.announce(state).await;
        let measured = self.measure_runs(state).await;
        let filed = self.file_reports(state).await;
        let trouble =
            mirrored.as_ref().err().map(|error| format!("current.json is behind: {error}"));
        let owes_alerts = self.update(feed, |current| {
            if let Ok(Some(sequence)) = mirrored {
                current.mirrored = current.mirrored.max(sequence);
            }
            current.note(AlertKind::Mirror, trouble.clone(), self.now());
            if announced.is_ok() {
                current.announced = current.announced.max(state.version().unwrap_or_default());
            }
            if filed.is_ok() {
                current
                    .ended
                    .retain(|report| state.ended.iter().all(|done| done.run != report.run));
            }
            if measured.is_ok() {
                current.unmeasured.retain(|sample| !state.unmeasured.contains(sample));
            }
            Ok(!current.watch.unsent.is_empty())
        });
        if owes_alerts.await? {
            self.send_alerts::<FeedState>(feed).await?;
        }
        mirrored.and(announced).and(filed).and(measured)
    }

    /// Brings `current.json` up to the pointer. Returns the sequence it has reached, if it was behind.
    async fn mirror(&self, state: &FeedState) -> Result<Option<u64>> {
        let Some(head) = state.head.as_ref().filter(|head| head.sequence > state.mirrored) else {
            return Ok(None);
        };
        let key = self.files(&state.feed).mirror_key();
        let is_current = |stored: &[u8]| {
            Ok(Head::of_mirror(&key, stored)?.is_some_and(|at| at.sequence >= head.sequence))
        };
        // A site must never be pointed at a feed that has published nothing.
        if head.version > 0 {
            self.replace_file(&key, &format::encode(head), is_current).await?;
        }
        Ok(Some(head.sequence))
    }

    async fn measure_runs(&self, state: &FeedState) -> Result<()> {
        for sample in &state.unmeasured {
            self.measure(sample).await?;
        }
        Ok(())
    }

    /// Moves reports from the state to the log, and clears away what their runs needed.
    async fn file_reports(&self, state: &FeedState) -> Result<()> {
        let (feed, records) = (state.feed.as_str(), &self.dependencies.state);
        for report in &state.ended {
            records.put_report(feed, report.number(), self.now(), &format::encode(report)).await?;
            let Some(run) = &report.run else { continue };
            let folder = self.files(feed).work_folder(run);
            let clear = async {
                self.dependencies.blobs.delete(self.dependencies.blobs.list(&folder).await?).await
            };
            if let Err(error) = clear.await {
                warn!(feed, "{error}; garbage collection will try again");
            }
        }
        if !state.ended.is_empty() {
            records.forget_batches(feed, state.first_open_run()).await?;
        }
        Ok(())
    }
}
