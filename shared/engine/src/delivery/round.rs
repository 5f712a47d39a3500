//! Books and settles rounds of requests, as pure functions of the destination's state record.
//!
//! [`DestinationState::book`] picks the next lines, gives each a *turn* within the rate limit, and
//! marks them as [`Open`] before they are sent. [`DestinationState::settle`] applies the answers. A
//! request is charged to the stored budget only when its reply is in, which is never before the
//! portal saw it, so the rate holds whatever the latency.

use std::time::Duration;

use feedflip_core::config::Destination;
use feedflip_core::time::{DAY, HOUR, age, later};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use super::state::{BACKOFF, DestinationState};

/// The most requests in a round, and so the most that a killed sender's successor repeats.
pub(super) const MAX_ROUND: usize = 32;

/// How long before its first turn a sender wakes to book a round, so that the write does not delay
/// the request. A round takes turns up to twice this far ahead.
pub(super) const LOOK_AHEAD: Duration = Duration::from_secs(1);

/// A line that has been booked, and so may have arrived, but has had no answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Open {
    pub line: usize,
    pub failures: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
}

pub(super) enum Next {
    /// Lines, each with the time from which it may be sent.
    Round(Vec<(usize, Timestamp)>),
    Wait(Timestamp),
    Done,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Answer {
    Accepted,
    Parked(String),
    /// A transient failure, either of this object or of the whole portal.
    Failed {
        cause: String,
        retry_after: Option<Timestamp>,
    },
    Throttled {
        cause: String,
        retry_after: Option<Timestamp>,
    },
    /// No request will succeed until a person steps in.
    Stopped(String),
}

pub(super) struct Attempt {
    pub line: usize,
    pub answer: Answer,
    /// When its request was over, if one was made.
    pub ended: Option<Timestamp>,
}

/// The safety margin on a rate window. Requests are charged at their reply, so it only has to cover
/// clock skew.
fn margin(window: Duration) -> Duration {
    (window / 200).max(Duration::from_millis(5))
}

impl DestinationState {
    /// Picks the next round, and marks its lines as open.
    pub fn book(&mut self, config: &Destination, backlog: &Backlog, now: Timestamp) -> Next {
        if self.waiting() == 0 {
            return Next::Done;
        }
        if let Some(until) = self.paused_until(now) {
            return Next::Wait(until);
        }
        let lines = self.due_lines(backlog, now);
        // Requests are charged only when answered, so a round may not exceed any window's limit.
        let most =
            config.rate.iter().map(|rate| rate.requests as usize).fold(MAX_ROUND, usize::min);
        let mut budget = self.budget.clone();
        let turns = lines.into_iter().take(if self.failures > 0 { 1 } else { most });
        let mut turns: Vec<_> =
            turns.map(|line| (line, budget.take(&config.rate, margin, now))).collect();
        let Some(&(_, first)) = turns.first() else {
            let retries = self.open.iter().filter_map(|open| open.not_before);
            return Next::Wait(retries.filter(|at| *at > now).min().unwrap_or(now));
        };
        // Keep a prefix only: `next` would move past a line that was skipped.
        let soon = turns.iter().take_while(|(_, turn)| age(now, *turn) <= 2 * LOOK_AHEAD);
        turns.truncate(soon.count());
        if turns.is_empty() {
            return Next::Wait(first);
        }
        for &(line, _) in turns.iter().filter(|(line, _)| *line >= self.next) {
            self.open.push(Open { line, failures: 0, failing_since: None, not_before: None });
        }
        self.next = turns.iter().map(|(line, _)| line + 1).fold(self.next, usize::max);
        Next::Round(turns)
    }

    fn due_lines(&self, backlog: &Backlog, now: Timestamp) -> Vec<usize> {
        let has_removals = (self.next < self.lines
            && backlog.line(self.next).goes_first(None, now))
            || self
                .open
                .iter()
                .any(|open| backlog.line(open.line).goes_first(open.failing_since, now));
        let may_go = |line: &usize| !has_removals || backlog.line(*line).object.is_none();
        let mut due = Vec::from_iter(self.open.iter().filter(|open| open.not_before <= Some(now)));
        due.sort_by_key(|open| open.not_before);
        let open = |has_failed| {
            let lines = due.iter().filter(move |open| open.not_before.is_some() == has_failed);
            lines.map(|open| open.line).filter(may_go)
        };
        let fresh = (self.next..self.lines).take(MAX_ROUND).take_while(may_go);
        // After a failed round, try a fresh line first, to tell one bad object from an outage.
        match self.failures {
            0 => open(false).chain(open(true)).chain(fresh).collect(),
            _ => open(false).chain(fresh).chain(open(true)).collect(),
        }
    }

    pub fn settle(
        &mut self,
        config: &Destination,
        backlog: &Backlog,
        attempts: &[Attempt],
        jitter: u64,
        now: Timestamp,
    ) {
        self.charge(config, attempts.iter().filter_map(|attempt| attempt.ended).collect());
        let (mut is_answered, mut trouble, mut stop) = (false, None, None);
        for Attempt { line, answer, ended } in attempts {
            match answer {
                Answer::Accepted | Answer::Parked(_) => {
                    self.open.retain(|open| open.line != *line);
                    self.sent += u64::from(*answer == Answer::Accepted);
                    is_answered |= ended.is_some();
                }
                Answer::Failed { cause, retry_after }
                | Answer::Throttled { cause, retry_after } => {
                    let asked = retry_after.map(|at| at.min(later(now, DAY)));
                    (self.resting_until, trouble) = (self.resting_until.max(asked), Some(cause));
                }
                Answer::Stopped(cause) => stop = Some(cause),
            }
            match (answer, self.open.iter_mut().find(|open| open.line == *line)) {
                (Answer::Failed { .. }, Some(open)) => {
                    open.failures += 1;
                    open.failing_since.get_or_insert(now);
                    open.not_before = Some(later(now, BACKOFF.delay(open.failures, jitter)));
                }
                // A firewall may refuse just this object's text, so try another object next.
                (Answer::Stopped(_), Some(open)) => open.not_before = Some(later(now, HOUR / 2)),
                _ => {}
            }
        }
        if is_answered {
            self.failures = 0;
        }
        let is_throttled =
            attempts.iter().any(|one| matches!(one.answer, Answer::Throttled { .. }));
        match (stop, trouble) {
            (Some(cause), _) => self.fail(cause, true, jitter, now),
            (None, Some(cause)) if is_throttled || !is_answered => {
                self.fail(cause, false, jitter, now)
            }
            (None, cause) => {
                self.trouble = cause.cloned().or(self.trouble.take());
                self.note_failing(now);
            }
        }
        self.behind_since = backlog.oldest(self);
    }

    /// Charges requests to the budget, each at the latest time at which it can have arrived.
    pub fn charge(&mut self, config: &Destination, mut times: Vec<Timestamp>) {
        times.sort_unstable();
        for time in times {
            self.budget.take(&config.rate, margin, time);
        }
    }
}
