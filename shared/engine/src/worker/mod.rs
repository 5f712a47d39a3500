//! The worker: does one batch, records its result once, and calls the finalizer after the last.
//!
//! A batch may be delivered twice, and the first result to be recorded wins. Its files are written
//! before that result, and stay invisible until the flip. A worker never claims the lock, and
//! writes the feed's state record only to wait for, defer or fail a run.

mod details;
mod old_objects;
mod processor;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use feedflip_core::error::{Error, Result, SourceError};
use feedflip_core::format;
use feedflip_core::hash::Hash;
use feedflip_store::ports::State;
use feedflip_store::runtime::Runtime;
use jiff::Timestamp;
use tracing::{info, warn};

use self::old_objects::OldObjects;
use self::processor::BatchProcessor;
use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;
use crate::message::{Job, MAX_HOPS, Work};
use crate::ports::{Queue, Sources};
use crate::rate::limiter::RateLimiter;
use crate::report::RunKind;
use crate::run::Runs;
use crate::run::batch::{BATCH_FILE, Receipt, Task};
use crate::run::defer::Handled;
use crate::run::pinned::read_pinned_rules;
use crate::state::Lock;

/// Processes batches.
#[derive(Clone)]
pub(crate) struct Worker {
    feeds: FeedStore,
    runs: Runs,
    records: Arc<dyn State>,
    sources: Arc<dyn Sources>,
    queue: Arc<dyn Queue>,
    runtime: Runtime,
}

impl Worker {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            runs: Runs::new(dependencies),
            records: Arc::clone(&dependencies.state),
            sources: Arc::clone(&dependencies.sources),
            queue: Arc::clone(&dependencies.queue),
            runtime: dependencies.runtime(),
        }
    }

    pub async fn work(&self, work: &Work, deadline: Option<Timestamp>) -> Result<()> {
        let Work { feed, run, batch, hops } = work;
        // Drop the batches of a deferred run: they are sent again when it resumes.
        let is_live = |lock: &Lock| lock.run == *run && !lock.is_deferred;
        let Some(lock) = self.feeds.state(feed).await?.lock.filter(is_live) else {
            return Ok(());
        };
        let working = self.work_on(feed, &lock, *batch, deadline);
        let error = match self.runtime.phase("batch", feed, working).await {
            Ok(()) => return self.runs.call_finalizer_if_done(feed, run).await,
            Err(Error::Source(error)) if *hops >= MAX_HOPS => SourceError::Failed(format!(
                "{error}, and a batch has waited for its source {MAX_HOPS} times"
            )),
            Err(Error::Source(error)) => error,
            // A retry cannot bring a file back. Most often the run has ended and deleted its work
            // files.
            Err(error @ Error::Damaged { .. }) => SourceError::Failed(error.to_string()),
            Err(error) => return Err(error),
        };
        let again = deadline.map(|_| Job::Work(Work { hops: hops + 1, ..work.clone() }));
        let met = self.runs.handle_source_error(
            feed,
            |state| state.lock.as_mut().filter(|lock| is_live(lock)).ok_or(Error::LostLock),
            &error,
            again,
        );
        match met.await {
            // The finalizer will find the run ended or deferred, and send the report and the alert.
            Ok(Handled::Reported) => self.queue.push(Job::Finalize(lock.token(feed))).await,
            Ok(Handled::Queued) | Err(Error::LostLock) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn work_on(
        &self,
        feed: &str,
        lock: &Lock,
        batch: Hash,
        deadline: Option<Timestamp>,
    ) -> Result<()> {
        let (records, run, name) = (&self.records, lock.run.number(), batch.to_string());
        if let Some(receipt) = records.batch_result(feed, run, &name).await? {
            // Already done. Clear the pending mark, which may have been set again since.
            return Ok(records.finish_batch(feed, run, &name, &receipt).await.map(drop)?);
        }
        let files = &self.feeds.files(feed);
        let rules = read_pinned_rules(files, &lock.run, lock.config).await?;
        let key = files.key(&lock.run, BATCH_FILE, batch);
        let tasks = Task::decode_all(&key, files.read(&key).await?)?;
        let judge = BatchProcessor {
            files,
            old_objects: OldObjects::fetch(files, &tasks).await?,
            rules: &rules,
            run: &lock.run,
            batch,
            now: lock.started,
            is_for_events: lock.kind == RunKind::Events,
            is_repair: lock.options.repair,
        };
        let limiter = RateLimiter::new(&self.records, &self.runtime, feed, &rules.config, deadline);
        let worked = judge.batch(tasks, &*self.sources, limiter).await?;
        files.put(worked.files).await?;

        let (token, usage) = (self.runtime.random(), self.runs.take_usage());
        let receipt = format::encode(&Receipt { file: worked.result_key, token, usage });
        if records.finish_batch(feed, run, &name, &receipt).await? == receipt {
            if let Some(cause) = worked.uncounted {
                warn!(feed, run = %lock.run, %batch, "[collect stats] skipped: {cause}");
            }
            info!(feed, run = %lock.run, %batch, "[batch summary] {}", worked.tally.summary());
        }
        Ok(())
    }
}
