//! Arithmetic on instants that cannot overflow or go negative, whatever a clock says.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::config::Period;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// How long before `now` it was `then`; zero if `then` is still to come.
pub fn age(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

/// Whether a stored time can only have come from a clock that was wrong.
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

/// An instant as people read it: to the second.
pub fn show(at: Timestamp) -> String {
    format!("{at:.0}")
}

/// Reads what a person types for a time, which is in `zone` unless it says otherwise.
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
