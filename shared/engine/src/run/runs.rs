//! Moves a run along, on behalf of whichever role has it.
//!
//! An invocation *claims* the run that its message names, which raises the epoch and so shuts out
//! every earlier invocation. It renews the lease while it works. It then passes the run on by a
//! message: to a successor, to the workers, or from the last worker to the finalizer.

use std::sync::Arc;
use std::time::Duration;

use feedflip_core::backoff::Backoff;
use feedflip_core::config::FeedConfig;
use feedflip_core::error::{Error, Result, SourceError, StoreError};
use feedflip_core::time::{age, show};
use feedflip_store::concurrent;
use feedflip_store::feed::RunId;
use feedflip_store::lease::keep_alive;
use feedflip_store::ports::State;
use feedflip_store::runtime::Runtime;
use feedflip_store::state::StateStore;
use tracing::{info, warn};

use super::batch::BatchName;
use super::defer::{Handled, MAX_DELAY, pause_for};
use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;
use crate::message::{FencingToken, Job, MAX_HOPS, Message, Work};
use crate::ports::{Meter, Queue};
use crate::state::{Applicant, Ending, FeedState, Lock, Phase, Stall};
use crate::usage::Usage;

/// How many storage failures are retried, counted from the last checkpoint. The next one fails the run.
const MAX_FAILURES: u32 = 3;

const MARKS_AT_ONCE: usize = 16;

const BACKOFF: Backoff =
    Backoff { base: Duration::from_millis(50), max_doublings: MAX_FAILURES, jitter_percent: 25 };

/// A run, as the invocation that has just claimed it sees it.
#[derive(Clone)]
pub(crate) struct Run {
    pub token: FencingToken,
    pub lock: Lock,
    /// The key of the active manifest. Only the holder of the lock can replace it.
    pub base: Option<String>,
    /// Whether an earlier run waits for approval.
    pub is_held: bool,
    /// The lowest number that a new version may have. It exceeds the active version only after a
    /// recovery that found nothing.
    pub oldest_kept: u64,
}

impl Run {
    pub fn of(state: &FeedState) -> Option<Self> {
        let lock = state.lock.clone()?;
        Some(Self {
            token: lock.token(&state.feed),
            lock,
            is_held: state.held.is_some(),
            oldest_kept: state.oldest_kept,
            base: state.manifest_key().map(str::to_owned),
        })
    }
}

/// The steps that coordinator, workers and finalizer have in common.
#[derive(Clone)]
pub(crate) struct Runs {
    feeds: FeedStore,
    states: StateStore,
    records: Arc<dyn State>,
    queue: Arc<dyn Queue>,
    meter: Option<Arc<dyn Meter>>,
    runtime: Runtime,
}

impl Runs {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            states: dependencies.states(),
            records: Arc::clone(&dependencies.state),
            queue: Arc::clone(&dependencies.queue),
            meter: dependencies.meter.clone(),
            runtime: dependencies.runtime(),
        }
    }

    pub fn applicant<'a>(&self, config: &'a FeedConfig) -> Applicant<'a> {
        let (holder, now) = (self.states.holder(), self.runtime.now());
        Applicant { config, pinned: config.pinned_hash(), holder, now, inputs: None }
    }

    pub async fn look_for_stall(&self, feed: &str) -> Result<Option<Stall>> {
        let Some(lock) = self.feeds.state(feed).await?.lock else {
            return Ok(None);
        };
        let holder_is_gone = self.states.holder_is_gone(&lock.lease).await;
        if !holder_is_gone && !lock.lease.has_expired(self.runtime.now()) {
            return Ok(None);
        }
        let batches = self.records.batches(feed, lock.run.number()).await?;
        Ok(Some(Stall {
            token: lock.token(feed),
            holder_is_gone,
            finished_batches: batches.results.len() as u64,
            has_pending: !batches.pending.is_empty(),
        }))
    }

    /// Raises the epoch that a message names and applies `then`. `None` means that the message is
    /// obsolete: a copy of it, or a takeover, got there first.
    pub async fn claim(&self, token: &FencingToken, then: fn(&mut Lock)) -> Result<Option<Run>> {
        let now = self.runtime.now();
        self.feeds
            .update(&token.feed, |state| {
                let Ok(lock) = state.locked(token) else {
                    return Ok(None);
                };
                if lock.epoch >= MAX_HOPS {
                    state.end(
                        Ending::failed(format!("it did not finish in {MAX_HOPS} invocations")),
                        now,
                    );
                    return Ok(None);
                }
                lock.claim(self.states.holder(), now);
                then(lock);
                Ok(Run::of(state))
            })
            .await
    }

    /// Renews the lease while `work` runs, and drops `work` if the lock is lost.
    ///
    /// `work` must not itself seal or end the run, or its success would look like that loss.
    pub async fn holding<T>(&self, run: &Run, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renew = || {
            self.feeds.update(&run.token.feed, |state| {
                state.locked(&run.token).map(|lock| lock.renew(self.runtime.now()))
            })
        };
        keep_alive(&self.runtime, &run.token.feed, run.lock.renew_every(), renew, work).await
    }

    /// Marks stored batches as pending and sends them.
    pub async fn dispatch(&self, token: &FencingToken, batches: &[BatchName]) -> Result<()> {
        let mark = |batch: String| async move {
            Ok(self.records.add_pending(&token.feed, token.run.number(), &batch).await?)
        };
        let names = Vec::from_iter(batches.iter().map(BatchName::to_string));
        concurrent::collect(names.into_iter().map(mark), MARKS_AT_ONCE).await?;
        self.send_batches(token, batches.iter().copied()).await
    }

    /// Sends the batches again that have no result yet, in case their messages were never sent.
    pub async fn resend_pending(&self, token: &FencingToken) -> Result<()> {
        let pending = self.records.batches(&token.feed, token.run.number()).await?.pending;
        self.send_batches(token, pending.iter().filter_map(|name| name.parse().ok())).await
    }

    /// Queues a message for a new coordinator invocation to continue the run.
    pub async fn hand_over(&self, token: &FencingToken) -> Result<()> {
        self.queue.push(Job::Resume(token.clone())).await
    }

    async fn send_batches(
        &self,
        token: &FencingToken,
        batches: impl Iterator<Item = BatchName>,
    ) -> Result<()> {
        let work = |batch| {
            let (feed, run) = (token.feed.clone(), token.run.clone());
            Message(Job::Work(Work { feed, run, batch, hops: 0 }))
        };
        let messages = batches.map(work).collect();
        Ok(self.queue.send(messages).await?)
    }

    /// Queues the finalizer if the run is sealed and no batch is pending.
    ///
    /// The coordinator calls this after sealing and each worker after finishing, both with
    /// consistent reads. Whichever is last sees the other's write, so nobody has to poll.
    pub async fn call_finalizer_if_done(&self, feed: &str, run: &RunId) -> Result<()> {
        let is_sealed = |lock: &Lock| {
            lock.run == *run && !lock.is_deferred && matches!(lock.phase, Phase::Sealed { .. })
        };
        let Some(lock) = self.feeds.state(feed).await?.lock.filter(is_sealed) else {
            return Ok(());
        };
        if self.records.any_pending(feed, run.number()).await? {
            return Ok(());
        }
        self.queue.push(Job::Finalize(lock.token(feed))).await
    }

    /// Handles a source error: retries by a delayed message, defers the run, or fails it.
    ///
    /// `lock` selects the run's lock in the state record. `again` is the job that retries the work,
    /// if a delayed message may be used.
    pub async fn handle_source_error(
        &self,
        feed: &str,
        lock: impl Fn(&mut FeedState) -> Result<&mut Lock>,
        error: &SourceError,
        again: Option<Job>,
    ) -> Result<Handled> {
        let now = self.runtime.now();
        if let (SourceError::Deferred { until, reason }, Some(job)) = (error, again)
            && age(now, *until) <= MAX_DELAY
        {
            info!(feed, "{reason}; going on at {}", show(*until));
            self.feeds
                .update(feed, |state| lock(state).map(|lock| lock.keep_until(*until)))
                .await?;
            self.queue.send_after(Message(job), age(now, *until)).await?;
            return Ok(Handled::Queued);
        }
        self.feeds
            .update(feed, |state| {
                let lock = lock(state)?;
                match pause_for(error, lock, now) {
                    Some((until, ending)) => state.defer(until, ending, now),
                    None => drop(state.end(Ending::failed(error), now)),
                }
                Ok(Handled::Reported)
            })
            .await
    }

    /// The requests that this process has made since the last call.
    pub fn take_usage(&self) -> Usage {
        self.meter.as_ref().map(|meter| meter.take()).unwrap_or_default()
    }

    /// The name under which this process holds locks.
    pub fn holder(&self) -> Option<String> {
        self.states.holder()
    }

    /// Handles a failed step: retries a storage failure in a new invocation, or else fails the run.
    pub async fn retry_or_fail(&self, token: &FencingToken, error: Error) -> Result<()> {
        let now = self.runtime.now();
        let recorded = self.feeds.update(&token.feed, |state| {
            let lock = state.locked(token)?;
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
            // `error` may be spurious: if the run has ended elsewhere, its files have been deleted.
            Err(Error::Store(cause)) => {
                return Err(StoreError::new(format!("act on a failure ({error})"), cause).into());
            }
            Err(other) => return Err(other),
        };
        warn!(feed = token.feed, run = %token.run, "{error}; trying again");
        self.runtime.back_off(BACKOFF, failures).await;
        self.hand_over(token).await
    }
}
