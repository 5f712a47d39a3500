//! The finalizer: has the ranges reduced, asks the guard, and flips the pointer.
//!
//! It runs whenever the run is sealed and no batch is pending. `gather` collects the ranges,
//! `results` counts them, `decide` writes the manifests, and `flip` commits. Nothing is visible
//! before the flip, so a finalizer that dies can simply be repeated.

mod decide;
mod flip;
mod gather;
mod guard;
mod rejects;
mod results;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use feedflip_core::config::GuardAction;
use feedflip_core::error::{Error, Result};
use feedflip_store::feed::{MAX_LISTED_REJECTS, Manifest, RejectsFile};
use feedflip_store::ports::State;
use feedflip_store::runtime::Runtime;
use tracing::{info, warn};

use self::decide::Decider;
use self::flip::{Decision, flip};
use self::gather::Gatherer;
use self::guard::Inspection;
use self::results::Results;
use crate::dependencies::{Dependencies, Tuning};
use crate::feed_store::FeedStore;
use crate::message::FencingToken;
use crate::run::batch::BatchName;
use crate::run::seal::Seal;
use crate::run::{Run, RunContext, Runs};
use crate::state::{Ending, Lock, Phase};
use crate::usage::Usage;

enum Built {
    /// Also has the requests that the workers made.
    Decision(Box<Decision>, Usage),
    /// The tasks that workers have to do first.
    Lacking(Vec<BatchName>),
    /// The reason why the run fails, and its rejects, which are kept for inspection.
    AllRejected(String, Option<RejectsFile>),
}

/// Ends runs.
#[derive(Clone)]
pub(crate) struct Finalizer {
    feeds: FeedStore,
    runs: Runs,
    records: Arc<dyn State>,
    runtime: Runtime,
    command: String,
    is_dry_run: bool,
    tuning: Tuning,
}

impl Finalizer {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            runs: Runs::new(dependencies),
            records: Arc::clone(&dependencies.state),
            runtime: dependencies.runtime(),
            command: dependencies.command.clone(),
            is_dry_run: dependencies.is_dry_run,
            tuning: dependencies.tuning,
        }
    }

    pub async fn finalize(&self, token: &FencingToken) -> Result<()> {
        let begin = |lock: &mut Lock| {
            lock.finalizers += 1;
            if let Phase::Sealed { seal } = &lock.phase {
                lock.phase = Phase::Finalizing { seal: seal.clone() };
            }
        };
        let Some(run) = self.runs.claim(token, begin).await? else {
            return Ok(());
        };
        if run.lock.is_of_another_release() {
            // Only a coordinator can begin it anew.
            return self.runs.hand_over(&run.token).await;
        }
        match self.conclude(&run).await {
            Err(Error::LostLock) => Err(Error::LostLock),
            Err(error) => self.runs.retry_or_fail(&run.token, error).await,
            Ok(()) => Ok(()),
        }
    }

    async fn conclude(&self, run: &Run) -> Result<()> {
        let (token, feed) = (&run.token, run.token.feed.as_str());
        let built = self.runs.holding(run, Box::pin(self.build(run))).await?;
        let (now, own_usage) = (self.runtime.now(), self.runs.take_usage());
        match built {
            Built::Decision(decision, mut usage) => {
                usage.add(&own_usage);
                self.feeds
                    .update(feed, |state| {
                        state.locked(token)?.usage.add(&usage);
                        flip(state, token, &decision, now)
                    })
                    .await
            }
            Built::AllRejected(reason, rejects) => {
                self.feeds
                    .update(feed, |state| {
                        state.locked(token)?;
                        state.failed_rejects.clone_from(&rejects);
                        state.end(Ending::failed(&reason), now);
                        Ok(())
                    })
                    .await
            }
            Built::Lacking(batches) => {
                self.feeds
                    .update(feed, |state| {
                        let lock = state.locked(token)?;
                        lock.usage.add(&own_usage);
                        lock.finalizers = lock.finalizers.saturating_sub(1);
                        lock.await_batches();
                        Ok(())
                    })
                    .await?;
                self.runs.dispatch(token, &batches).await
            }
        }
    }

    async fn build(&self, run: &Run) -> Result<Built> {
        let feed = &run.token.feed;
        let Phase::Finalizing { seal: key } = &run.lock.phase else {
            return Err(Error::damaged(
                "a message",
                "it asks to finalize a run that is not sealed",
            ));
        };
        let context = &RunContext::read(self.feeds.files(feed), run).await?;
        let RunContext { files, base, .. } = context;
        let seal: Seal = files.read_document(key).await?;
        let mut gatherer =
            Gatherer::new(context, &*self.records, (key, &seal), &self.tuning).await?;
        let Some(mut reduced) = self.runtime.phase("gather", feed, gatherer.gather()).await? else {
            return Ok(Built::Lacking(gatherer.lacking));
        };
        let summary = reduced.summary().filter(|_| seal.bounds.is_empty());
        let mut results = Results::of(context, &seal, &gatherer.plan, &mut reduced);
        if let Some(reason) = results.all_rejected().filter(|_| results.is_full) {
            results.rejects.truncate(MAX_LISTED_REJECTS);
            let rejects = RejectsFile::write(files, &context.run, &results.rejects, None).await?;
            return Ok(Built::AllRejected(reason, rejects));
        }

        let now = self.runtime.now();
        let marks = base.next_marks(now);
        let day_ago = Manifest::read(files, marks.first().map(|mark| &*mark.manifest)).await?;
        let inspection = &Inspection::new(context, &day_ago, &reduced).await?;
        if inspection.action() == Some(GuardAction::HoldDeletes) {
            let withholding = gatherer.withhold(inspection.suspects());
            match self.runtime.phase("gather", feed, withholding).await? {
                Some(split) => reduced = split,
                None => return Ok(Built::Lacking(gatherer.lacking)),
            }
        }
        let (command, is_dry_run, tuning) = (&self.command, self.is_dry_run, &self.tuning);
        let decider = Decider { context, run, inspection, command, is_dry_run, tuning, now };
        let decision =
            self.runtime.phase("write version", feed, decider.decide(results, reduced)).await?;
        // A range that was reduced here has no receipt to keep its line from being logged twice.
        if let Some(summary) = summary.filter(|_| run.lock.finalizers == 1) {
            info!(feed, run = %context.run, batch = %"all", "{summary}");
        }
        for warning in &decision.ending.warnings {
            warn!(feed, run = %context.run, "{warning}");
        }
        Ok(Built::Decision(Box::new(decision), gatherer.usage))
    }
}
