//! The numbers that alarms and charts are built on.

use std::collections::BTreeMap;
use std::time::Duration;

use feedflip_core::time::age;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::alert::AlertKind;
use super::report::{Outcome, Report, RunKind};
use crate::message::RunId;
use crate::state::FeedState;

/// `docs/monitoring.md` defines each. A percentage is rounded up, so that no threshold misses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Metric {
    Ticks,
    Seen,
    Inserted,
    Updated,
    Unchanged,
    Rejected,
    Duplicates,
    Filtered,
    Deleted,
    Total,
    DropPercent,
    DayDropPercent,
    RejectPercent,
    IntervalPercent,
    Held,
    Failed,
    Skipped,
    Stale,
    SecondsSinceSuccess,
    EventsReceived,
    EventsAccepted,
    EventsDuplicate,
    EventsLate,
    EventsFuture,
    EventsInvalid,
    EventsTooOld,
    StrayPercent,
    LagSeconds,
    Parked,
}

impl Metric {
    /// In CloudWatch's spelling.
    pub fn unit(self) -> &'static str {
        match self {
            Self::DropPercent
            | Self::DayDropPercent
            | Self::RejectPercent
            | Self::IntervalPercent
            | Self::StrayPercent => "Percent",
            Self::SecondsSinceSuccess | Self::LagSeconds => "Seconds",
            _ => "Count",
        }
    }
}

/// What a sample describes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Installation,
    Feed(String),
    Stream(String),
    Destination { feed: String, name: String },
}

/// Values that were measured together. After a crash the same sample may be published again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    pub subject: Subject,
    pub run: Option<RunId>,
    pub values: BTreeMap<Metric, u64>,
}

impl Sample {
    pub(crate) fn of_tick() -> Self {
        Self { subject: Subject::Installation, run: None, values: [(Metric::Ticks, 1)].into() }
    }

    /// `more` is what the run has measured beyond its report.
    pub(crate) fn of_run(report: &Report, more: impl IntoIterator<Item = (Metric, u64)>) -> Self {
        let (counts, is) = (report.counts, |outcome| u64::from(report.outcome == outcome));
        let mut values = BTreeMap::from([
            (Metric::Held, is(Outcome::Held)),
            (Metric::Failed, is(Outcome::Failed)),
            (Metric::Skipped, is(Outcome::Skipped)),
        ]);
        values.extend(more);
        // The zeros of a run that did not finish would look like an empty source.
        if report.outcome.has_counts() {
            values.extend([
                (Metric::Seen, counts.seen),
                (Metric::Inserted, counts.inserted),
                (Metric::Updated, counts.updated),
                (Metric::Unchanged, counts.unchanged),
                (Metric::Rejected, counts.rejected),
                (Metric::Duplicates, counts.duplicates),
                (Metric::Filtered, counts.filtered),
                (Metric::Deleted, counts.deleted),
                (Metric::Total, counts.total),
            ]);
            if report.kind == RunKind::Sync {
                values.insert(Metric::RejectPercent, percent_up(counts.rejected, counts.seen));
            }
        }
        Self { subject: Subject::Feed(report.feed.clone()), run: report.run.clone(), values }
    }

    pub(crate) fn of_stream(stream: &str, events: [(Metric, u64); 8], has_failed: bool) -> Self {
        let values = events.into_iter().chain([(Metric::Failed, has_failed.into())]).collect();
        Self { subject: Subject::Stream(stream.to_owned()), run: None, values }
    }

    pub(crate) fn of_destination(feed: &str, name: &str, lag: Duration, parked: u64) -> Self {
        let subject = Subject::Destination { feed: feed.to_owned(), name: name.to_owned() };
        let values = [(Metric::LagSeconds, lag.as_secs()), (Metric::Parked, parked)].into();
        Self { subject, run: None, values }
    }

    /// How a feed stands. Each tick takes this, so an alarm lasts as long as its cause.
    pub(crate) fn of_feed(state: &FeedState, now: Timestamp) -> Self {
        let has = |kind| u64::from(state.watch.conditions.contains_key(&kind));
        let success = state.last_success.unwrap_or(state.created);
        let mut values = BTreeMap::from([
            (Metric::Held, has(AlertKind::Held)),
            (Metric::Failed, has(AlertKind::Failed) | has(AlertKind::EventsFailed)),
            // A feed that is left paused would keep the alarm from firing for any other.
            (
                Metric::Stale,
                (has(AlertKind::Overdue) | has(AlertKind::Stale)) & u64::from(!state.is_paused),
            ),
            (Metric::SecondsSinceSuccess, age(success, now).as_secs()),
        ]);
        values.extend(state.lock.as_ref().and_then(|lock| lock.share_of_interval(now)));
        Self { subject: Subject::Feed(state.feed.clone()), run: None, values }
    }
}

pub(crate) fn percent_up(part: u64, whole: u64) -> u64 {
    part.saturating_mul(100).div_ceil(whole.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_just_over_a_threshold_is_over_it() {
        let shares = [(200, 1000), (201, 1000), (1, 1_000_000), (0, 0)];
        assert_eq!(shares.map(|(part, whole)| percent_up(part, whole)), [20, 21, 1, 0]);
    }
}
