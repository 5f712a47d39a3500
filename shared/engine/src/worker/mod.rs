//! The worker: does one map or reduce task, records its result once, and calls the finalizer after the last.
//!
//! A batch may be delivered twice, and the first result to be recorded wins. Its files are written
//! before that result, and stay invisible until the flip. A worker never claims the lock, and
//! writes the feed's state record only to wait for, defer or fail a run.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use feedflip_core::error::{Error, Result, SourceError};
use feedflip_core::format;
use feedflip_core::hash::Hash;
use feedflip_store::ports::State;
use feedflip_store::runtime::Runtime;
use jiff::Timestamp;
use tracing::info;

use crate::dependencies::{Dependencies, Tuning};
use crate::feed_store::FeedStore;
use crate::map::map;
use crate::message::{Job, MAX_HOPS, Work};
use crate::ports::{Queue, Sources};
use crate::process::details::Details;
use crate::rate::limiter::RateLimiter;
use crate::reduce::{PLAN_FILE, Plan, Reducer};
use crate::run::batch::{BATCH_FILE, BatchName, Output, Receipt};
use crate::run::candidate::decode_block;
use crate::run::defer::Handled;
use crate::run::{Run, RunContext, Runs};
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
    tuning: Tuning,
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
            tuning: dependencies.tuning,
        }
    }

    pub async fn work(&self, work: &Work, deadline: Option<Timestamp>) -> Result<()> {
        let Work { feed, run, batch, hops } = work;
        // Drop the batches of a deferred run: they are sent again when it resumes.
        let is_live = |lock: &Lock| lock.run == *run && !lock.is_deferred;
        let state = self.feeds.state(feed).await?;
        let Some(live) = Run::of(&state).filter(|live| is_live(&live.lock)) else {
            return Ok(());
        };
        if live.lock.is_of_another_release() {
            return self.queue.push(Job::Finalize(live.token)).await;
        }
        let working = self.work_on(&live, *batch, deadline);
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
            Ok(Handled::Reported) => self.queue.push(Job::Finalize(live.token)).await,
            Ok(Handled::Queued) | Err(Error::LostLock) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn work_on(
        &self,
        run: &Run,
        batch: BatchName,
        deadline: Option<Timestamp>,
    ) -> Result<()> {
        let (feed, number, name) = (&run.token.feed, run.token.run.number(), batch.to_string());
        if let Some(receipt) = self.records.batch_result(feed, number, &name).await? {
            // Already done. Clear the pending mark, which may have been set again since.
            return Ok(self.records.finish_batch(feed, number, &name, &receipt).await.map(drop)?);
        }
        let context = RunContext::read(self.feeds.files(feed), run).await?;
        let (output, summary) = match batch {
            BatchName::Map(file) => (self.map(&context, file, deadline).await?, None),
            BatchName::Reduce(plan, range) => self.reduce(&context, plan, range).await?,
        };
        let (token, usage) = (self.runtime.random(), self.runs.take_usage());
        let receipt = format::encode(&Receipt { output, token, usage });
        let is_first = self.records.finish_batch(feed, number, &name, &receipt).await? == receipt;
        if let Some(summary) = summary.filter(|_| is_first) {
            info!(feed, run = %run.token.run, %batch, "{summary}");
        }
        Ok(())
    }

    async fn map(
        &self,
        context: &RunContext,
        file: Hash,
        deadline: Option<Timestamp>,
    ) -> Result<Output> {
        let RunContext { files, rules, run, .. } = context;
        let key = files.key(run, BATCH_FILE, file);
        let candidates = decode_block(&key, files.read(&key).await?)?;
        let details = context.has_details().then(|| {
            let (records, runtime) = (&self.records, &self.runtime);
            let limiter = RateLimiter::new(records, runtime, &files.feed, &rules.config, deadline);
            Details { sources: &*self.sources, limiter }
        });
        map(context, candidates, details, self.tuning.block_bytes).await.map(Output::Mapped)
    }

    /// Also returns the line for the log, if there is to be one.
    async fn reduce(
        &self,
        context: &RunContext,
        plan: Hash,
        range: usize,
    ) -> Result<(Output, Option<String>)> {
        let RunContext { files, run, .. } = context;
        let plan: Plan = files.read_document(&files.key(run, PLAN_FILE, plan)).await?;
        let seal = files.read_document(&plan.seal).await?;
        let reducer = Reducer { context, seal: &seal, plan: &plan, tuning: &self.tuning };
        let reduced = reducer.reduce(range).await?;
        let key = files.write(run, "work/reduced.json", format::encode(&reduced)).await?;
        Ok((Output::Reduced(key), reduced.summary().filter(|_| !plan.is_repeat())))
    }
}
