//! Works a backlog off, a round at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use feedflip_core::config::ConfigError;
use feedflip_core::error::{Error, Result};
use feedflip_core::hash::Hash;
use feedflip_core::time::{age, later};
use feedflip_store::feed::BlobRange;
use feedflip_store::monitor::{AlertKind, Finding};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tracing::warn;

use super::backlog::{Parked, ParkedLine, PendingDelivery};
use super::plan::Plan;
use super::request::Requests;
use super::round::{Answer, Attempt, Next};
use super::sender::{Delivered, Sender};
use super::state::{DestinationState, Goal, LEASE};
use crate::feed_store::get_object;
use crate::ports::Portal;
use crate::state::FeedState;

const DEFAULT_CONCURRENCY: usize = 8;

/// With this many failing lines open, a new backlog moves them to its end. That bounds the state.
const MAX_OPEN: usize = 96;

/// A backlog can take hours, and a sender also checks before each new version.
const CHECK_CONFIG_EVERY: Duration = Duration::from_secs(10);

/// What the requests of one round share.
struct Round<'a> {
    portal: &'a dyn Portal,
    requests: &'a Requests<'a>,
    backlog: &'a [PendingDelivery],
    version: u64,
    /// A request that starts by then is over before the lease can run out.
    starts_by: Timestamp,
    is_halted: AtomicBool,
}

impl Sender<'_> {
    pub async fn send_objects(&self) -> Result<Delivered> {
        let (delivery, state) = (self.delivery, self.state().await?);
        let salt = Hash::of(format!("{} {}", self.target.key(), state.created));
        let requests = Requests::new(self.config, salt).map_err(ConfigError)?;
        let mut backlog = delivery.destinations.read_backlog(&state).await?;
        let (mut has_begun, mut checked_config) = (false, delivery.runtime.now());
        loop {
            let (feed, state) =
                (delivery.feeds.state(self.target.feed).await?, self.state().await?);
            let goal = feed.head.as_ref().map(|head| state.goal(self.config, head));
            if goal != Some(state.reached)
                || age(checked_config, delivery.runtime.now()) >= CHECK_CONFIG_EVERY
            {
                if self.is_outdated().await? {
                    return Ok(Delivered::Done);
                }
                checked_config = delivery.runtime.now();
            }
            if let Some(goal) =
                goal.filter(|goal| *goal != state.reached || state.open.len() > MAX_OPEN)
            {
                backlog = self.renew_backlog(&state, &feed, goal, backlog, &requests).await?;
            }
            if state.waiting() > 0 && has_begun && delivery.runtime.now() >= self.limits.until {
                let reason = "its time is up".to_owned();
                return Ok(Delivered::Deferred { until: delivery.runtime.now(), reason });
            }
            let book = |state: &mut DestinationState, now| {
                let next = state.book(self.config, &backlog, now);
                if let (Next::Round(turns), Some(sender)) = (&next, &mut state.sender) {
                    sender.booked = turns.len();
                }
                (next, state.clone(), now)
            };
            let (next, state, booked_at) = self.update(book).await?;
            match next {
                Next::Done => return Ok(Delivered::Done),
                Next::Wait(until) => match self.wait(&state, until).await {
                    Some(deferred) => return Ok(deferred),
                    None => self.send_alerts(&state).await,
                },
                Next::Round(turns) => {
                    self.round(&state, &backlog, &requests, turns, booked_at).await?
                }
            }
            has_begun = true;
        }
    }

    async fn renew_backlog(
        &self,
        state: &DestinationState,
        feed: &FeedState,
        goal: Goal,
        backlog: Vec<PendingDelivery>,
        requests: &Requests<'_>,
    ) -> Result<Vec<PendingDelivery>> {
        let (delivery, serial) = (self.delivery, state.serial + 1);
        let plan = self.plan(state, feed, goal, backlog, requests.removal_needs_object());
        let Plan { backlog, parked, has_gap } = self.holding(plan).await?;
        let key = delivery.destinations.write_for(self.target, serial, "backlog", &backlog).await?;
        let parked = delivery.destinations.write_parked(self.target, serial, &parked).await?;
        let advice = self.advice();
        self.update(|state, now| {
            if has_gap {
                let text = format!(
                    "version {}, which it had, is no longer kept. It is sent everything again, but \
                     objects that were deleted since have to be removed there by hand",
                    state.reached.version
                );
                state.note(AlertKind::DeliveryFailed, Finding::New(text), now);
            }
            // The new version may well have mended what was failing.
            state.backed_off_until.take_if(|_| goal != state.reached);
            (state.reached, state.filter) = (goal, self.config.filter.clone().map(String::from));
            (state.serial, state.backlog) = (serial, key.clone());
            (state.lines, state.next, state.open) = (backlog.len(), 0, Vec::new());
            state.behind_since = backlog.iter().map(|pending| pending.since).min();
            if parked.count != state.parked.count {
                state.park(parked.clone(), None, &advice, now);
            }
            state.parked = parked.clone();
            if backlog.is_empty() {
                state.forget_failures();
                state.note_failing(now);
            }
        })
        .await?;
        if let Err(error) = delivery.destinations.clear_away_before(self.target, serial).await {
            warn!(feed = self.target.feed, "{error}; the next version will try again");
        }
        Ok(backlog)
    }

    /// Sends a round that has been booked, and settles it.
    async fn round(
        &self,
        state: &DestinationState,
        backlog: &[PendingDelivery],
        requests: &Requests<'_>,
        turns: Vec<(usize, Timestamp)>,
        booked_at: Timestamp,
    ) -> Result<()> {
        // Opened for each round, so that a renewed secret or token is picked up.
        let (mut attempts, mut failure) = (Vec::new(), None);
        match self.sinks.open(self.config, self.delivery.runtime.now()).await {
            Err(error) => self.fail(&error).await?,
            Ok(portal) => {
                let starts_by = later(booked_at, LEASE / 2);
                let is_halted = AtomicBool::new(false);
                let version = state.reached.version;
                let round =
                    Round { portal: &*portal, requests, backlog, version, starts_by, is_halted };
                let at_once = self.config.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
                let sends =
                    stream::iter(turns).map(|(line, turn)| self.attempt(&round, line, turn));
                #[expect(clippy::disallowed_methods, reason = "the stream is polled until it ends")]
                let sent: Vec<_> = sends.buffer_unordered(at_once).boxed().collect().await;
                for attempt in sent {
                    attempts.extend(attempt.unwrap_or_else(|error| {
                        failure = Some(error);
                        None
                    }));
                }
            }
        }
        if attempts.iter().any(|attempt| matches!(attempt.answer, Answer::Throttled { .. })) {
            let (feed, name) = (self.target.feed, self.target.name);
            warn!(feed, "{name} has asked for a pause: if that keeps happening, lower its `rate`");
        }
        self.settle(state, backlog, &attempts).await?;
        failure.map_or(Ok(()), Err)
    }

    /// `None` if the round was halted before its turn.
    async fn attempt(
        &self,
        round: &Round<'_>,
        line: usize,
        turn: Timestamp,
    ) -> Result<Option<Attempt>> {
        let (delivery, pending) = (self.delivery, &round.backlog[line]);
        let parked =
            |reason| Ok(Some(Attempt { line, answer: Answer::Parked(reason), ended: None }));
        let json = match &pending.object {
            None => None,
            Some(place) => match self.read_object(&pending.id, place, round.version).await {
                Err(error @ Error::Damaged { .. }) => return parked(error.to_string()),
                read => Some(read?),
            },
        };
        let request = match round.requests.build(pending, json) {
            Ok(request) => request,
            Err(reason) => return parked(reason),
        };
        while delivery.runtime.now() < turn && !round.is_halted.load(Ordering::Relaxed) {
            delivery.runtime.sleep(age(delivery.runtime.now(), turn)).await;
        }
        if round.is_halted.load(Ordering::Relaxed) || delivery.runtime.now() > round.starts_by {
            return Ok(None);
        }
        let answer =
            round.requests.judge(pending, round.portal.send(request, delivery.runtime.now()).await);
        if !matches!(answer, Answer::Accepted | Answer::Parked(_)) {
            round.is_halted.store(true, Ordering::Relaxed);
        }
        Ok(Some(Attempt { line, answer, ended: Some(delivery.runtime.now()) }))
    }

    /// Compaction may have moved it since the backlog was made. The backlog's version knows where.
    async fn read_object(&self, id: &str, place: &BlobRange, version: u64) -> Result<Bytes> {
        let (delivery, feed) = (self.delivery, self.target.feed);
        match delivery.feeds.files(feed).read_range(place).await {
            Err(error @ Error::Damaged { .. }) => {
                match get_object(&delivery.feeds, feed, id, Some(version)).await {
                    Ok(None) | Err(Error::NotKept(_)) => Err(error),
                    other => other.map(Option::unwrap_or_default),
                }
            }
            read => read,
        }
    }

    async fn settle(
        &self,
        state: &DestinationState,
        backlog: &[PendingDelivery],
        attempts: &[Attempt],
    ) -> Result<()> {
        let (delivery, mut lines) = (self.delivery, Vec::new());
        for Attempt { line, answer, .. } in attempts {
            let (Answer::Parked(reason), pending) = (answer, &backlog[*line]) else { continue };
            let parked =
                Parked::new(&pending.id, pending.object.is_none(), reason, delivery.runtime.now());
            // An earlier attempt may have arrived.
            lines.push(ParkedLine {
                parked,
                pending: Some(PendingDelivery { may_be_there: true, ..pending.clone() }),
            });
        }
        let newest = match lines.first().map(|line| line.parked.clone()) {
            Some(first) => {
                Some((first, delivery.destinations.add_parked(self.target, state, lines).await?))
            }
            None => None,
        };
        let (jitter, advice) = (delivery.runtime.random(), self.advice());
        self.update(|state, now| {
            state.sender.iter_mut().for_each(|sender| sender.booked = 0);
            state.settle(self.config, backlog, attempts, jitter, now);
            if let Some((first, files)) = &newest {
                state.park(files.clone(), Some(first), &advice, now);
            }
        })
        .await
    }
}
