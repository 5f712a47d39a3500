//! Arithmetic on instants that cannot overflow or go negative, whatever a clock says.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::config::Period;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// The time elapsed from `then` to `now`, or zero if `then` is in the future.
pub fn age(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

/// Whether a stored time is so far in the future that the clock that wrote it must have been wrong.
pub fn is_ahead(stored: Timestamp, now: Timestamp) -> bool {
    age(now, stored) > HOUR
}

/// A source's time, unless it lies further ahead than a wrong time zone could explain. Such a
/// time would make every later record of its object look older.
pub fn if_credible(modified: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
    modified.filter(|modified| age(now, *modified) <= DAY)
}

pub fn later(from: Timestamp, by: Duration) -> Timestamp {
    from.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// Formats an instant as RFC 3339 in UTC, to the second.
pub fn show(at: Timestamp) -> String {
    format!("{at:.0}")
}

/// Parses a time that a user typed, or an age such as `24h`. A time without an offset is in `zone`.
pub fn parse_time_or_age(
    text: &str,
    zone: &TimeZone,
    now: Timestamp,
) -> Result<Timestamp, &'static str> {
    let in_zone = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || now.checked_sub(text.parse::<Period>().ok()?.0).ok();
    let time = text.parse().ok().or_else(in_zone).or_else(ago);
    time.ok_or("write it like 2026-01-02, 2026-01-02T08:00Z or 24h")
}

/// The earlier of two times, either of which may be lacking.
pub fn earliest(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}
