//! The coordinator: takes the lock, reads the source, and sends what has changed to the workers.

mod anomalies;
mod base_index;
mod detector;
mod journal;
mod outbox;
mod plan;
mod requested_ids;
mod scan;
mod seal;
mod source;

use feedflip_core::error::{Error, Result, SourceError};
use feedflip_core::record::Rules;
use jiff::Timestamp;
use tracing::info;

use self::scan::Scanner;
use crate::engine::Engine;
use crate::message::{FencingToken, Job};
use crate::run::lease::Run;
use crate::run::pinned::{pin_config, read_pinned_rules};
use crate::state::{Admission, Ending, Lock, Phase, Trigger};

/// A source that changes under this many runs in a row is not waited for any longer.
const MAX_RESTARTS: u32 = 3;

/// Why an invocation is coordinating.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Cause {
    Begun,
    HandedOver,
    /// Its predecessor died or failed, perhaps with batches still unsent.
    Recovering,
    /// The same, found by someone who asked for the source as it is now.
    Requested,
}

/// Where an invocation's work on a run stops.
enum Stop {
    /// The source has ended. With the seal's key.
    Scanned(String),
    AlreadySealed,
    OutOfTime,
    SourceChanged,
    /// The configuration was replaced before the run had the lock.
    ConfigChanged,
    /// Under a deadline, a short wait for the source is left to the queue.
    SourceError {
        error: SourceError,
        can_queue: bool,
    },
}

impl Engine {
    pub(crate) async fn start(
        &self,
        feed: &str,
        trigger: Trigger,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        let config = self.current_config().await?;
        let config = config.feed(feed)?;
        let stall = self.look_for_stall(feed).await?;
        let applicant = self.applicant(config);
        let admitted = self.update(feed, |state| {
            Ok((state.admit(&applicant, trigger, stall.as_ref()), Run::of(state)))
        });
        let (run, cause) = match (admitted.await?, trigger) {
            ((Admission::Begun, Some(run)), _) => (run, Cause::Begun),
            ((Admission::TakenOver, Some(run)), Trigger::Request { .. }) => (run, Cause::Requested),
            ((Admission::TakenOver, Some(run)), Trigger::Tick { .. }) => (run, Cause::Recovering),
            _ => return Ok(()),
        };
        if cause != Cause::Begun {
            info!(feed, run = %run.lease.run, "taking over an interrupted run");
        }
        self.coordinate(run, Rules::new(config.clone())?, cause, hand_over_at).await
    }

    pub(crate) async fn resume(
        &self,
        lease: &FencingToken,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        let Some(run) = self.claim(lease, Lock::await_batches).await? else {
            return Ok(());
        };
        let cause = if run.lock.failures > 0 { Cause::Recovering } else { Cause::HandedOver };
        match self.pinned_rules(&run).await {
            Ok(rules) => self.coordinate(run, rules, cause, hand_over_at).await,
            Err(error) => self.retry_or_fail(&run.lease, error).await,
        }
    }

    /// The run's rules, from the current configuration if that is still the pinned one. So a run
    /// can go on even if pinning is the step that failed.
    async fn pinned_rules(&self, run: &Run) -> Result<Rules> {
        let current = self.config().await?;
        match current.feeds.get(run.lease.feed.as_str()) {
            Some(config) if config.pinned_hash() == run.lock.config => {
                Ok(Rules::new(config.clone())?)
            }
            _ => {
                read_pinned_rules(self.files(&run.lease.feed), &run.lease.run, run.lock.config)
                    .await
            }
        }
    }

    async fn coordinate(
        &self,
        mut run: Run,
        mut rules: Rules,
        mut cause: Cause,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        loop {
            let step = async {
                let stop = match self
                    .holding(&run, self.scan_or_resend(&run, &rules, cause, hand_over_at))
                    .await
                {
                    Err(Error::Source(SourceError::Changed)) => Stop::SourceChanged,
                    Err(Error::Source(error)) => {
                        Stop::SourceError { error, can_queue: hand_over_at.is_some() }
                    }
                    other => other?,
                };
                self.act_on_stop(stop, &run.lease).await
            };
            match step.await {
                Ok(Some(next)) => {
                    (run, rules) = next;
                    cause = Cause::Begun;
                }
                Ok(None) => return Ok(()),
                Err(Error::LostLock) => return Err(Error::LostLock),
                Err(error) => return self.retry_or_fail(&run.lease, error).await,
            }
        }
    }

    async fn scan_or_resend(
        &self,
        run: &Run,
        rules: &Rules,
        cause: Cause,
        hand_over_at: Option<Timestamp>,
    ) -> Result<Stop> {
        let FencingToken { feed, run: id, .. } = &run.lease;
        if cause == Cause::Begun && self.is_outdated(run).await? {
            return Ok(Stop::ConfigChanged);
        }
        if cause != Cause::HandedOver {
            self.check_state_matches_files(feed).await?;
            pin_config(self.files(feed), id, &rules.config).await?;
        }
        // A scan checks the source itself when it opens it, unless it is reading a copy or is over.
        let opens_source = matches!(run.lock.phase, Phase::Scanning { .. })
            && (hand_over_at.is_none() || rules.config.http.is_paged());
        if cause == Cause::Requested
            && !opens_source
            && self.source_has_changed(run, rules, hand_over_at).await?
        {
            return Ok(Stop::SourceChanged);
        }
        let stop = match &run.lock.phase {
            Phase::Scanning { checkpoint } => {
                Scanner::scan(self, run, rules, checkpoint.as_deref(), hand_over_at).await?
            }
            Phase::Sealed { .. } | Phase::Finalizing { .. } => Stop::AlreadySealed,
        };
        if matches!(cause, Cause::Recovering | Cause::Requested)
            && !matches!(stop, Stop::SourceChanged)
        {
            let pending = self.dependencies.state.batches(feed, id.number()).await?.pending;
            self.send_batches(&run.lease, pending.iter().filter_map(|name| name.parse().ok()))
                .await?;
        }
        Ok(stop)
    }

    async fn is_outdated(&self, run: &Run) -> Result<bool> {
        let config = self.current_config().await?;
        Ok(config.feed(&run.lease.feed)?.pinned_hash() != run.lock.config)
    }

    /// Returns the run that this invocation has to go on with, if any, and its rules.
    async fn act_on_stop(&self, stop: Stop, lease: &FencingToken) -> Result<Option<(Run, Rules)>> {
        match stop {
            Stop::SourceChanged => {
                let why = "it was interrupted, and the source may have changed since";
                return self.start_over(lease, why).await;
            }
            Stop::ConfigChanged => {
                return self.start_over(lease, "its configuration was replaced as it began").await;
            }
            Stop::SourceError { error, can_queue } => {
                let again = can_queue.then(|| Job::Resume(lease.clone()));
                self.handle_source_error(&lease.feed, |state| state.locked(lease), &error, again)
                    .await?;
            }
            Stop::OutOfTime => {
                info!(feed = lease.feed, run = %lease.run, "handing the scan over");
                self.send(Job::Resume(lease.clone())).await?;
            }
            Stop::AlreadySealed => self.call_finalizer_if_done(&lease.feed, &lease.run).await?,
            Stop::Scanned(seal) => {
                let (phase, now, usage) = (Phase::Sealed { seal }, self.now(), self.take_usage());
                self.update(&lease.feed, |state| {
                    let lock = state.locked(lease)?;
                    lock.advance(phase.clone(), now);
                    lock.usage.add(&usage);
                    Ok(())
                })
                .await?;
                self.call_finalizer_if_done(&lease.feed, &lease.run).await?;
            }
        }
        Ok(None)
    }

    /// Replaces the run by a new one, under the configuration as it is now.
    async fn start_over(&self, lease: &FencingToken, why: &str) -> Result<Option<(Run, Rules)>> {
        let config = self.current_config().await?;
        let rules = Rules::new(config.feed(&lease.feed)?.clone())?;
        let applicant = self.applicant(&rules.config);
        let restarted = self.update(&lease.feed, |state| {
            let Lock { restarts, options, .. } = *state.locked(lease)?;
            if restarts == MAX_RESTARTS {
                let reason = format!(
                    "the source changed while it was read, {} times in a row",
                    restarts + 1
                );
                state.end(Ending::failed(reason), applicant.now);
                return Ok(None);
            }
            state.restart(&applicant, options, why).restarts = restarts + 1;
            Ok(Run::of(state))
        });
        Ok(restarted.await?.map(|run| (run, rules)))
    }
}
