//! Arithmetic on instants that cannot overflow or go negative, whatever a clock says.

use std::time::Duration;

use jiff::Timestamp;

pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

/// How long before `now` it was `then`; zero if `then` is still to come.
pub(crate) fn age(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

pub(crate) fn later(from: Timestamp, by: Duration) -> Timestamp {
    from.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// An instant as people read it: to the second.
pub(crate) fn show(at: Timestamp) -> String {
    format!("{at:.0}")
}
