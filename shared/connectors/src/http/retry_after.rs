//! The `Retry-After` header, in the standard's forms and in those that servers really send.
//!
//! The value may be seconds, a duration with a unit, a date or a Unix time. Each becomes a wait
//! that is added to the local time, so the server's clock may differ from it.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::tz::TimeZone;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

/// The lowest number that is read as a Unix time. Nobody asks for a wait of over thirty years.
const EARLIEST_UNIX_TIME: Duration = Duration::from_secs(1_000_000_000);

/// The date formats of RFC 850 and of C's `asctime`, which HTTP still requires a client to accept.
const OBSOLETE_DATE_FORMATS: [&str; 2] = ["%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"];

/// The time before which the server does not want to be asked again.
pub(super) fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Timestamp> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    // A date is by the server's clock, which may differ from ours.
    let server_now = headers.get(DATE).and_then(|sent| date(sent.to_str().ok()?)).unwrap_or(now);
    let wait_until = |time: Timestamp| time.duration_since(server_now).try_into().ok();
    // A proxy may have joined its own value to the server's, as in `3, 3`.
    let longest = || text.split(',').filter_map(seconds).max();
    let wait = match date(text) {
        Some(time) => wait_until(time)?,
        None => match longest()? {
            wait if wait < EARLIEST_UNIX_TIME => wait,
            unix => wait_until(Timestamp::UNIX_EPOCH.checked_add(unix).unwrap_or(Timestamp::MAX))?,
        },
    };
    Some(now.checked_add(wait).unwrap_or(Timestamp::MAX))
}

/// Reads `3` and `3.0` as seconds, and also a length with its unit, such as `3s` or `500ms`.
pub(super) fn seconds(text: &str) -> Option<Duration> {
    let text = text.trim().trim_matches('"');
    match text.parse() {
        Ok(number) => Duration::try_from_secs_f64(number).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
    }
}

fn date(text: &str) -> Option<Timestamp> {
    let obsolete = |format| TimeZone::UTC.to_timestamp(DateTime::strptime(format, text).ok()?).ok();
    let standard = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text);
    standard
        .or_else(|_| text.parse())
        .ok()
        .or_else(|| OBSOLETE_DATE_FORMATS.into_iter().find_map(obsolete))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_in_millis(headers: &[(&'static str, &str)]) -> Option<i128> {
        let now = "2026-01-02T07:45:00Z".parse().unwrap();
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        retry_after(&headers.collect(), now).map(|until| until.duration_since(now).as_millis())
    }

    #[test]
    fn a_wait_is_read_in_every_form() {
        for text in [
            "3",
            "3.0",
            "3e0",
            "\"3\"",
            "3s",
            "3 seconds",
            "3000ms",
            "1, 3",
            "1767339903",
            "Fri, 02 Jan 2026 07:45:03 GMT",
            "Friday, 02-Jan-26 07:45:03 GMT",
            "Fri Jan  2 07:45:03 2026",
            "2026-01-02T08:45:03+01:00",
        ] {
            assert_eq!(wait_in_millis(&[("retry-after", text)]), Some(3000), "{text}");
        }
        assert_eq!(wait_in_millis(&[("retry-after", "0.5")]), Some(500));
    }

    #[test]
    fn nonsense_and_the_past_ask_for_no_wait() {
        for text in ["", "soon", "-3", "NaN", "inf", "Fri, 02 Jan 2026 07:44:00 GMT"] {
            assert_eq!(wait_in_millis(&[("retry-after", text)]), None, "{text}");
        }
    }

    #[test]
    fn a_date_counts_from_the_servers_clock() {
        let headers = [
            ("date", "Fri, 02 Jan 2026 07:00:00 GMT"),
            ("retry-after", "Fri, 02 Jan 2026 07:00:03 GMT"),
        ];
        assert_eq!(wait_in_millis(&headers), Some(3000));
    }
}
