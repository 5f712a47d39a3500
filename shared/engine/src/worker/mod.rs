//! The worker: does one batch, records its result once, and calls the finalizer after the last.

mod judge;

use tracing::{info, warn};

use self::judge::Judge;
use crate::Engine;
use crate::batch::{Pinned, Receipt};
use crate::error::{Error, Result};
use crate::format;
use crate::hash::Hash;
use crate::item::{Ending, Lock, Phase};
use crate::message::{Job, RunId};

impl Engine {
    pub(crate) async fn work(&self, feed: &str, run: &RunId, batch: Hash) -> Result<()> {
        let Some(lock) = self.item(feed).await?.lock.filter(|lock| lock.run == *run) else {
            return Ok(());
        };
        match self.work_on(feed, &lock, batch).await {
            Ok(()) => self.call_finalizer_if_done(feed, run).await,
            // No retry brings a file back. Most often the run has ended and cleared its files away.
            Err(error @ Error::Damaged { .. }) => {
                let now = self.now();
                let is_live = |lock: &Lock| lock.run == *run;
                self.update(feed, |item| {
                    if item.lock.as_ref().is_some_and(is_live) {
                        item.end(Ending::failed(&error), now);
                    }
                    Ok(())
                })
                .await?;
                // It will find the run ended, and send the alert.
                self.send(Job::Finalize(lock.lease(feed))).await
            }
            Err(error) => Err(error),
        }
    }

    /// The coordinator asks this after sealing and each worker after finishing, both with
    /// consistent reads. Whichever is last sees the other's write, so nobody has to poll.
    pub(crate) async fn call_finalizer_if_done(&self, feed: &str, run: &RunId) -> Result<()> {
        let is_sealed =
            |lock: &Lock| lock.run == *run && matches!(lock.phase, Phase::Sealed { .. });
        let Some(lock) = self.item(feed).await?.lock.filter(is_sealed) else {
            return Ok(());
        };
        if self.parts.state.any_pending(feed, run.number()).await? {
            return Ok(());
        }
        self.send(Job::Finalize(lock.lease(feed))).await
    }

    async fn work_on(&self, feed: &str, lock: &Lock, batch: Hash) -> Result<()> {
        let (state, run, name) = (&self.parts.state, lock.run.number(), batch.to_string());
        if let Some(receipt) = state.batch_result(feed, run, &name).await? {
            // The batch may have been marked pending again since.
            return Ok(state.finish_batch(feed, run, &name, &receipt).await.map(drop)?);
        }
        let files = self.files(feed);
        let rules = Pinned::read(files, &lock.run, lock.config).await?;
        let judge = Judge { files, rules: &rules, run: &lock.run, batch, now: lock.started };
        let worked = judge.batch().await?;
        self.parts.blobs.put(worked.files).await?;

        let receipt =
            format::encode(&Receipt { file: worked.result_key, token: self.parts.random.next() });
        if state.finish_batch(feed, run, &name, &receipt).await? == receipt {
            if let Some(cause) = worked.uncounted {
                warn!(feed, run = %lock.run, %batch, "[collect stats] skipped: {cause}");
            }
            info!(feed, run = %lock.run, %batch, "[batch summary] {}", worked.tally.summary());
        }
        Ok(())
    }
}
