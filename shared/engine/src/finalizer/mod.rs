//! The finalizer: builds the new version, asks the guard, and flips the pointer.

mod decide;
mod flip;
mod gather;
mod guard;
mod rejects;

use feedflip_core::error::{Error, Result};
use feedflip_core::hash::Hash;
use tracing::warn;

use self::flip::{Decision, flip};
use self::gather::Gathered;
use self::rejects::StandingRejects;
use crate::engine::Engine;
use crate::message::FencingToken;
use crate::run::lease::Run;
use crate::run::pinned::read_pinned_rules;
use crate::state::{Ending, Lock, Phase};
use crate::store::{MAX_LISTED_REJECTS, Manifest, RejectsFile};

enum Built {
    Decision(Box<Decision>),
    /// These batches have no result, though none is pending: the state has let them expire.
    Lacking(Vec<Hash>),
    /// The run fails for this reason, and leaves its rejects to be looked at.
    AllRejected(String, Option<RejectsFile>),
}

impl Engine {
    pub(crate) async fn finalize(&self, lease: &FencingToken) -> Result<()> {
        let begin = |lock: &mut Lock| {
            if let Phase::Sealed { seal } = &lock.phase {
                lock.phase = Phase::Finalizing { seal: seal.clone() };
            }
        };
        let Some(run) = self.claim(lease, begin).await? else {
            return Ok(());
        };
        match self.conclude(&run).await {
            Err(Error::LostLock) => Err(Error::LostLock),
            Err(error) => self.retry_or_fail(&run.lease, error).await,
            Ok(()) => Ok(()),
        }
    }

    async fn conclude(&self, run: &Run) -> Result<()> {
        let lease = &run.lease;
        match self.holding(run, self.build(run)).await? {
            Built::Decision(decision) => {
                let now = self.now();
                self.update(&lease.feed, |state| flip(state, lease, &decision, now)).await
            }
            Built::AllRejected(reason, rejects) => {
                let now = self.now();
                self.update(&lease.feed, |state| {
                    state.locked(lease)?;
                    state.failed_rejects.clone_from(&rejects);
                    state.end(Ending::failed(&reason), now);
                    Ok(())
                })
                .await
            }
            Built::Lacking(batches) => {
                self.update(&lease.feed, |state| state.locked(lease).map(Lock::await_batches))
                    .await?;
                self.dispatch(lease, &batches).await
            }
        }
    }

    async fn build(&self, run: &Run) -> Result<Built> {
        let FencingToken { feed, run: id, .. } = &run.lease;
        let Phase::Finalizing { seal } = &run.lock.phase else {
            return Err(Error::damaged(
                "a message",
                "it asks to finalize a run that is not sealed",
            ));
        };
        let files = self.files(feed);
        let rules = read_pinned_rules(files, id, run.lock.config).await?;
        let mut results = match self.gather(run, &rules.config, seal).await? {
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
        let decision = self.decide(run, &rules, &base, results, &rejects).await?;
        for warning in &decision.ending.warnings {
            warn!(feed, run = %id, "{warning}");
        }
        Ok(Built::Decision(Box::new(decision)))
    }
}
