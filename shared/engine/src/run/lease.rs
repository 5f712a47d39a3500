//! Acting under a lease: claiming it, keeping it, and letting go when something fails.

use std::convert::Infallible;
use std::time::Duration;

use feedflip_core::backoff::Backoff;
use feedflip_core::config::FeedConfig;
use feedflip_core::error::{Error, Result, StoreError};
use tracing::warn;

use crate::engine::Engine;
use crate::message::{FencingToken, Job, MAX_HOPS};
use crate::state::{Applicant, Ending, FeedState, Lock, Stall};

/// A run fails after this many storage failures without getting further.
const MAX_FAILURES: u32 = 3;

const BACKOFF: Backoff =
    Backoff { base: Duration::from_millis(50), max_doublings: MAX_FAILURES, jitter_percent: 25 };

/// A run, as the invocation that has just claimed it sees it.
pub(crate) struct Run {
    pub lease: FencingToken,
    pub lock: Lock,
    /// The active manifest. Only the holder of the lock can replace it.
    pub base: Option<String>,
    /// Whether an earlier run waits for approval.
    pub is_held: bool,
    /// No version may have a lower number. It lies ahead only after a recovery that found nothing.
    pub oldest_kept: u64,
}

impl Run {
    pub fn of(state: &FeedState) -> Option<Self> {
        let lock = state.lock.clone()?;
        Some(Self {
            lease: lock.lease(&state.feed),
            lock,
            is_held: state.held.is_some(),
            oldest_kept: state.oldest_kept,
            base: state.manifest_key().map(str::to_owned),
        })
    }
}

impl Engine {
    pub(crate) fn applicant<'a>(&self, config: &'a FeedConfig) -> Applicant<'a> {
        let (holder, now) = (self.dependencies.state.holder(), self.now());
        Applicant { config, pinned: config.pinned_hash(), holder, now }
    }

    pub(crate) async fn look_for_stall(&self, feed: &str) -> Result<Option<Stall>> {
        let Some(lock) = self.state(feed).await?.lock else {
            return Ok(None);
        };
        let holder_is_gone = self.is_gone(lock.holder.as_deref()).await;
        if !holder_is_gone && self.now() < lock.expires {
            return Ok(None);
        }
        let batches = self.dependencies.state.batches(feed, lock.run.number()).await?;
        Ok(Some(Stall {
            lease: lock.lease(feed),
            holder_is_gone,
            finished_batches: batches.results.len() as u64,
            has_pending: !batches.pending.is_empty(),
        }))
    }

    /// Raises the epoch that a message names and applies `then`. `None` means that the message is
    /// spent: a copy of it, or a takeover, got there first.
    pub(crate) async fn claim(
        &self,
        lease: &FencingToken,
        then: fn(&mut Lock),
    ) -> Result<Option<Run>> {
        let now = self.now();
        self.update(&lease.feed, |state| {
            let Ok(lock) = state.locked(lease) else {
                return Ok(None);
            };
            if lock.epoch >= MAX_HOPS {
                state.end(
                    Ending::failed(format!("it did not finish in {MAX_HOPS} invocations")),
                    now,
                );
                return Ok(None);
            }
            lock.claim(self.dependencies.state.holder(), now);
            then(lock);
            Ok(Run::of(state))
        })
        .await
    }

    /// Renews the lease while `work` runs, and drops `work` if the lock is lost.
    ///
    /// `work` must not itself seal or end the run, or its success would look like that loss.
    pub(crate) async fn holding<T>(
        &self,
        run: &Run,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            result = work => result,
            Err(lost) = self.keep_renewing(run) => Err(lost),
        }
    }

    async fn keep_renewing(&self, run: &Run) -> Result<Infallible> {
        let FencingToken { feed, run: id, .. } = &run.lease;
        loop {
            self.dependencies.clock.sleep(run.lock.renew_every()).await;
            let now = self.now();
            match self
                .update(feed, |state| state.locked(&run.lease).map(|lock| lock.renew(now)))
                .await
            {
                Err(Error::Store(error)) => warn!(feed, run = %id, "{error}"),
                other => other?,
            }
        }
    }

    /// After a failed step: tries again in a new invocation if that may help, or fails the run.
    pub(crate) async fn retry_or_fail(&self, lease: &FencingToken, error: Error) -> Result<()> {
        let now = self.now();
        let recorded = self.update(&lease.feed, |state| {
            let lock = state.locked(lease)?;
            if matches!(error, Error::Store(_)) && lock.failures < MAX_FAILURES {
                lock.failures += 1;
                return Ok(Some(lock.failures));
            }
            state.end(Ending::failed(&error), now);
            Ok(None)
        });
        let failures = match recorded.await {
            Ok(Some(failures)) => failures,
            Ok(None) => return Ok(()),
            Err(Error::Store(_)) if matches!(error, Error::Store(_)) => return Err(error),
            // It may be no failure at all: a run that has ended elsewhere has lost its files.
            Err(Error::Store(cause)) => {
                return Err(StoreError::new(format!("act on a failure ({error})"), cause).into());
            }
            Err(other) => return Err(other),
        };
        warn!(feed = lease.feed, run = %lease.run, "{error}; trying again");
        self.dependencies
            .clock
            .sleep(BACKOFF.delay(failures, self.dependencies.random.next()))
            .await;
        self.send(Job::Resume(lease.clone())).await
    }

    /// Fails the feed's live run if this process holds it. For a back end that has stopped
    /// delivering the run's messages, and has no watchdog to wait for.
    pub async fn give_up(&self, feed: &str, reason: &str) -> Result<()> {
        let (now, holder) = (self.now(), self.dependencies.state.holder());
        self.update(feed, |state| {
            if holder.is_some() && state.lock.as_ref().is_some_and(|lock| lock.holder == holder) {
                state.end(Ending::failed(reason), now);
            }
            Ok(())
        })
        .await?;
        self.catch_up(feed).await
    }
}
