//! Sends a portal its backlog, a round at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use feedflip_core::config::ConfigError;
use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use feedflip_core::time::{age, later};
use feedflip_store::monitor::{AlertKind, Finding};
use feedflip_store::runtime::Runtime;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tracing::warn;

use super::backlog::Backlog;
use super::parked::ParkedLine;
use super::pending::PendingDelivery;
use super::plan::{Plan, Planner};
use super::request::Requests;
use super::round::{Answer, Attempt, Next};
use super::sender::Sender;
use super::state::{DestinationState, Goal, LEASE, Target};
use super::{Delivered, Parked};
use crate::ports::Portal;
use crate::state::FeedState;

const DEFAULT_CONCURRENCY: usize = 8;

/// The most open lines before the backlog is rewritten with the failing ones at its end. That
/// bounds the size of the state record.
const MAX_OPEN: usize = 96;

/// How often a sender checks its configuration, since a backlog can take hours. It also checks
/// before each new version.
const CHECK_CONFIG_EVERY: Duration = Duration::from_secs(10);

pub(super) struct PortalSender<'a> {
    sender: &'a Sender<'a>,
    runtime: &'a Runtime,
    requests: Requests<'a>,
    backlog: Backlog,
}

/// What the requests of one round share.
struct Round<'a> {
    portal: &'a dyn Portal,
    version: u64,
    /// The latest time at which a request may start, so that it ends before the lease can expire.
    starts_by: Timestamp,
    is_halted: AtomicBool,
}

impl<'a> PortalSender<'a> {
    pub async fn send(sender: &'a Sender<'a>) -> Result<Delivered> {
        let state = sender.state().await?;
        let salt = Hash::of(format!("{} {}", sender.target.key(), state.created));
        let requests = Requests::new(sender.config, salt).map_err(ConfigError)?;
        let backlog = Backlog::open(sender.blobs(), &state).await?;
        Self { sender, runtime: &sender.delivery.runtime, requests, backlog }.send_rounds().await
    }

    async fn send_rounds(mut self) -> Result<Delivered> {
        let (sender, runtime) = (self.sender, self.runtime);
        let (mut has_begun, mut checked_config) = (false, runtime.now());
        loop {
            let feed = sender.delivery.feeds.state(sender.target.feed).await?;
            let mut state = sender.state().await?;
            let goal = feed.head.as_ref().map(|head| state.goal(sender.config, head));
            if goal != Some(state.reached)
                || age(checked_config, runtime.now()) >= CHECK_CONFIG_EVERY
            {
                if sender.is_outdated().await? {
                    return Ok(Delivered::Done);
                }
                checked_config = runtime.now();
            }
            let was_waiting = state.waiting() > 0;
            self.backlog.load(&state).await?;
            if let Some(goal) =
                goal.filter(|goal| *goal != state.reached || state.open.len() > MAX_OPEN)
            {
                state = self.renew_backlog(&state, &feed, goal).await?;
                self.backlog = Backlog::open(sender.blobs(), &state).await?;
                self.backlog.load(&state).await?;
            }
            if was_waiting && has_begun && runtime.now() >= sender.limits.until {
                let reason = "its time is up".to_owned();
                return Ok(Delivered::Deferred { until: runtime.now(), reason });
            }
            let book = |state: &mut DestinationState, now| {
                let next = state.book(sender.config, &self.backlog, now);
                if let (Next::Round(turns), Some(active)) = (&next, &mut state.sender) {
                    active.booked = turns.len();
                }
                (next, state.clone(), now)
            };
            let (next, state, booked_at) = sender.update(book).await?;
            match next {
                Next::Done => return Ok(Delivered::Done),
                Next::Wait(until) => match sender.wait(&state, until).await {
                    Some(deferred) => return Ok(deferred),
                    None => sender.send_alerts(&state).await,
                },
                Next::Round(turns) => self.round(&state, turns, booked_at).await?,
            }
            has_begun = true;
        }
    }

    /// Replaces the backlog by one that leads to `goal`, and returns the state record that names
    /// it.
    async fn renew_backlog(
        &mut self,
        old: &DestinationState,
        feed: &FeedState,
        goal: Goal,
    ) -> Result<DestinationState> {
        let Sender { delivery, target, config, .. } = *self.sender;
        let planner = Planner::new(delivery, feed, old, goal, &self.requests).await?;
        let (serial, has_gap) = (old.serial + 1, planner.has_gap);
        let planning = planner
            .plan(self.backlog.take_remainder(old), delivery.destinations.upload(target, serial));
        let planning = self.runtime.phase("plan delivery", target.feed, planning);
        let Plan { backlog, parked } = self.sender.holding(planning).await?;
        let advice = self.sender.advice();
        let renew = |state: &mut DestinationState, now| {
            if has_gap {
                let text = format!(
                    "version {}, which it had, is no longer kept. It is sent everything again, but \
                     objects that were deleted since have to be removed there by hand",
                    state.reached.version
                );
                state.note(AlertKind::DeliveryFailed, Finding::New(text), now);
            }
            // End the backoff: the new version may have fixed what was failing.
            state.backed_off_until.take_if(|_| goal != state.reached);
            state.filter = config.filter.clone().map(String::from);
            state.begin_backlog(goal, serial, backlog.clone(), now);
            if parked.count != state.parked.count {
                state.park(parked.clone(), None, &advice, now);
            }
            state.parked = parked.clone();
            state.clone()
        };
        let new = self.sender.update(renew).await?;
        if let Err(error) = delivery.destinations.remove_unused(target, old, &new).await {
            warn!(feed = target.feed, "{error}; the next version will try again");
        }
        Ok(new)
    }

    /// Sends a round that has been booked, and settles it.
    async fn round(
        &self,
        state: &DestinationState,
        turns: Vec<(usize, Timestamp)>,
        booked_at: Timestamp,
    ) -> Result<()> {
        let Sender { sinks, target, config, .. } = *self.sender;
        let (mut attempts, mut failure) = (Vec::new(), None);
        // Opened for each round, so that a renewed secret or token is picked up.
        match sinks.open(config, self.runtime.now()).await {
            Err(error) => self.sender.fail(&error).await?,
            Ok(portal) => {
                let round = Round {
                    portal: &*portal,
                    version: state.reached.version,
                    starts_by: later(booked_at, LEASE / 2),
                    is_halted: AtomicBool::new(false),
                };
                let at_once = config.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
                let sends =
                    stream::iter(turns).map(|(line, turn)| self.attempt(&round, line, turn));
                #[expect(clippy::disallowed_methods, reason = "the stream is polled until it ends")]
                let results: Vec<_> = sends.buffer_unordered(at_once).boxed().collect().await;
                for result in results {
                    match result {
                        Ok(attempt) => attempts.extend(attempt),
                        Err(error) => failure = Some(error),
                    }
                }
            }
        }
        if attempts.iter().any(|attempt| matches!(attempt.answer, Answer::Throttled { .. })) {
            let Target { feed, name } = target;
            warn!(feed, "{name} has asked for a pause: if that keeps happening, lower its `rate`");
        }
        self.settle(state, &attempts).await?;
        failure.map_or(Ok(()), Err)
    }

    /// Sends one line at `turn`. `None` if the round was halted before that.
    async fn attempt(
        &self,
        round: &Round<'_>,
        line: usize,
        turn: Timestamp,
    ) -> Result<Option<Attempt>> {
        let (runtime, pending) = (self.runtime, self.backlog.line(line));
        let (feeds, feed) = (&self.sender.delivery.feeds, self.sender.target.feed);
        let request = match self.requests.prepare(pending, feeds, feed, round.version).await? {
            Ok(request) => request,
            Err(reason) => {
                return Ok(Some(Attempt { line, answer: Answer::Parked(reason), ended: None }));
            }
        };
        while runtime.now() < turn && !round.is_halted.load(Ordering::Relaxed) {
            runtime.sleep(age(runtime.now(), turn)).await;
        }
        if round.is_halted.load(Ordering::Relaxed) || runtime.now() > round.starts_by {
            return Ok(None);
        }
        let answer = self.requests.judge(pending, round.portal.send(request, runtime.now()).await);
        if !matches!(answer, Answer::Accepted | Answer::Parked(_)) {
            round.is_halted.store(true, Ordering::Relaxed);
        }
        Ok(Some(Attempt { line, answer, ended: Some(runtime.now()) }))
    }

    /// Commits the answers of a round to the state record, and parks the refused objects.
    async fn settle(&self, state: &DestinationState, attempts: &[Attempt]) -> Result<()> {
        let Sender { delivery, target, config, .. } = *self.sender;
        let refused = self.refused_lines(attempts);
        let (mut parking, mut unused) = (None, Vec::new());
        if let Some(first) = refused.first().map(|line| line.parked.clone()) {
            let mut upload = delivery.destinations.upload(target, state.serial);
            let writing = state.parked.with(
                self.sender.blobs(),
                &mut upload,
                refused,
                delivery.destinations.piece_lines,
            );
            let (files, replaced) = self.sender.holding(writing).await?;
            parking = Some((first, files));
            unused = replaced;
        }
        let (jitter, advice) = (self.runtime.random(), self.sender.advice());
        let settle = |state: &mut DestinationState, now| {
            state.sender.iter_mut().for_each(|active| active.booked = 0);
            state.settle(config, &self.backlog, attempts, jitter, now);
            if let Some((first, files)) = &parking {
                state.park(files.clone(), Some(first), &advice, now);
            }
        };
        self.sender.update(settle).await?;
        if !unused.is_empty()
            && let Err(error) = self.sender.blobs().delete(unused).await
        {
            warn!(feed = target.feed, "{error}; a later version will try again");
        }
        Ok(())
    }

    fn refused_lines(&self, attempts: &[Attempt]) -> Vec<ParkedLine> {
        let mut lines = Vec::new();
        for attempt in attempts {
            let Answer::Parked(reason) = &attempt.answer else { continue };
            let pending = self.backlog.line(attempt.line);
            lines.push(ParkedLine {
                parked: Parked::new(
                    &pending.id,
                    pending.object.is_none(),
                    reason,
                    self.runtime.now(),
                ),
                // An earlier attempt may have arrived.
                pending: Some(PendingDelivery { may_be_there: true, ..pending.clone() }),
            });
        }
        lines
    }
}
