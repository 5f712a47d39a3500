//! The finalizer: builds the new version, asks the guard, and flips the pointer.
//!
//! It runs once the run is sealed and no batch is pending. `gather` reads the results, `rejects`
//! updates the list of rejects, `decide` writes the manifests, and `flip` commits. Nothing is
//! visible before the flip, so a finalizer that dies can simply be repeated.

mod decide;
mod flip;
mod gather;
mod guard;
mod rejects;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use feedflip_core::error::{Error, Result};
use feedflip_core::hash::Hash;
use feedflip_store::feed::{MAX_LISTED_REJECTS, Manifest, RejectsFile};
use feedflip_store::ports::State;
use feedflip_store::runtime::Runtime;
use tracing::warn;

use self::decide::Decider;
use self::flip::{Decision, flip};
use self::gather::{Gathered, gather};
use self::rejects::StandingRejects;
use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;
use crate::message::FencingToken;
use crate::run::pinned::read_pinned_rules;
use crate::run::{Run, Runs};
use crate::state::{Ending, Lock, Phase};

enum Built {
    Decision(Box<Decision>),
    /// Batches that are neither pending nor finished, because their results have expired in the
    /// store. They are sent again.
    Lacking(Vec<Hash>),
    /// The reason why the run fails, and its rejects, which are kept for inspection.
    AllRejected(String, Option<RejectsFile>),
}

/// Ends runs.
#[derive(Clone)]
pub(crate) struct Finalizer {
    feeds: FeedStore,
    runs: Runs,
    records: Arc<dyn State>,
    decider: Decider,
    runtime: Runtime,
}

impl Finalizer {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            runs: Runs::new(dependencies),
            records: Arc::clone(&dependencies.state),
            decider: Decider::new(dependencies),
            runtime: dependencies.runtime(),
        }
    }

    pub async fn finalize(&self, token: &FencingToken) -> Result<()> {
        let begin = |lock: &mut Lock| {
            if let Phase::Sealed { seal } = &lock.phase {
                lock.phase = Phase::Finalizing { seal: seal.clone() };
            }
        };
        let Some(run) = self.runs.claim(token, begin).await? else {
            return Ok(());
        };
        match self.conclude(&run).await {
            Err(Error::LostLock) => Err(Error::LostLock),
            Err(error) => self.runs.retry_or_fail(&run.token, error).await,
            Ok(()) => Ok(()),
        }
    }

    async fn conclude(&self, run: &Run) -> Result<()> {
        let token = &run.token;
        match self.runs.holding(run, self.build(run)).await? {
            Built::Decision(decision) => {
                let now = self.runtime.now();
                self.feeds.update(&token.feed, |state| flip(state, token, &decision, now)).await
            }
            Built::AllRejected(reason, rejects) => {
                let now = self.runtime.now();
                self.feeds
                    .update(&token.feed, |state| {
                        state.locked(token)?;
                        state.failed_rejects.clone_from(&rejects);
                        state.end(Ending::failed(&reason), now);
                        Ok(())
                    })
                    .await
            }
            Built::Lacking(batches) => {
                self.feeds
                    .update(&token.feed, |state| state.locked(token).map(Lock::await_batches))
                    .await?;
                self.runs.dispatch(token, &batches).await
            }
        }
    }

    async fn build(&self, run: &Run) -> Result<Built> {
        let FencingToken { feed, run: id, .. } = &run.token;
        let Phase::Finalizing { seal } = &run.lock.phase else {
            return Err(Error::damaged(
                "a message",
                "it asks to finalize a run that is not sealed",
            ));
        };
        let files = &self.feeds.files(feed);
        let rules = read_pinned_rules(files, id, run.lock.config).await?;
        let gathering = gather(files, &*self.records, run, &rules.config, seal);
        let mut results = match self.runtime.phase("gather", feed, gathering).await? {
            Gathered::Results(results) => *results,
            Gathered::Lacking(batches) => return Ok(Built::Lacking(batches)),
        };
        let is_full = results.is_full;
        if let Some(reason) = results.all_rejected().filter(|_| is_full) {
            results.rejects.truncate(MAX_LISTED_REJECTS);
            let rejects = RejectsFile::write(files, id, &results.rejects, None).await?;
            return Ok(Built::AllRejected(reason, rejects));
        }
        let base = Manifest::read(files, run.base.as_deref()).await?;
        let old_rejects = base.read_rejects(files).await?;
        let rejects = StandingRejects::after_run(old_rejects, &mut results, is_full);
        let deciding = self.decider.decide(run, &rules, &base, results, &rejects);
        let decision = self.runtime.phase("write version", feed, deciding).await?;
        for warning in &decision.ending.warnings {
            warn!(feed, run = %id, "{warning}");
        }
        Ok(Built::Decision(Box::new(decision)))
    }
}
