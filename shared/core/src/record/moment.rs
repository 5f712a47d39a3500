//! Parses the time of a record or an event.
//!
//! The configured `time_format` is tried first, then the unambiguous formats. An ambiguous date
//! such as `03/04/2026` is an error, never a guess. A time without an offset is in the given zone.

use jiff::Timestamp;
use jiff::civil::{self, Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;

use crate::text::quote;

/// Unambiguous date formats. With dots, the day comes first unless the year does.
const PLAIN_DATES: [&str; 11] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%b %d, %Y",
    "%B %d %Y",
    "%b %d %Y",
];

/// Pairs of day-first and month-first formats. A text is rejected if they give different dates.
const TWIN_DATES: [[&str; 2]; 2] = [["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];

/// Reads `text` by the strftime `format`, or else in a spelling that has only one meaning. An error
/// is a sentence about the text.
pub fn parse_time(text: &str, format: Option<&str>, zone: &TimeZone) -> Result<Timestamp, String> {
    let text = text.trim();
    let plain = format
        .and_then(|format| by_format(text, format, zone))
        .or_else(|| all_digits(text, zone))
        .or_else(|| iso(text, zone))
        .or_else(|| PLAIN_DATES.iter().find_map(|date| date_then_time(text, date, zone)))
        .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok());
    if let Some(time) = plain {
        return Ok(time);
    }
    // A configured format fixes the order of day and month, so the other order is not tried.
    for twins @ [day_first, month_first] in TWIN_DATES.into_iter().filter(|_| format.is_none()) {
        match twins.map(|date| date_then_time(text, date, zone)) {
            [Some(one), Some(other)] if one != other => {
                return Err(format!(
                    "{} can be read in two ways: set `time_format` to \"{day_first}\" or \"{month_first}\"",
                    quote(text)
                ));
            }
            [Some(time), _] | [_, Some(time)] => return Ok(time),
            [None, None] => {}
        }
    }
    Err(format!("{} cannot be read as a time: set `time_format` to match", quote(text)))
}

/// Whether `text` is like `0000-00-00`, which databases write where there is no date.
pub(super) fn is_zero_date(text: &str) -> bool {
    let date = text.trim().split([' ', 'T']).next().unwrap_or_default();
    date.bytes().all(|byte| b"0-./:".contains(&byte)) && date.matches('0').count() >= 6
}

/// Whether the strftime `format` can parse a time, which requires a complete date.
pub fn is_usable_format(format: &str) -> bool {
    let sample =
        civil::date(2026, 11, 23).at(14, 35, 46, 123_456_789).to_zoned_datetime(TimeZone::UTC);
    let written = sample.and_then(|sample| strtime::format(format, &sample));
    written.is_ok_and(|text| by_format(text.trim(), format, &TimeZone::UTC).is_some())
}

fn by_format(text: &str, format: &str, zone: &TimeZone) -> Option<Timestamp> {
    match strtime::parse(format, text) {
        Ok(parts) if parts.year().is_some_and(|year| year < 1000) => None,
        Ok(parts) => parts.to_timestamp().or_else(|_| zone.to_timestamp(parts.to_datetime()?)).ok(),
        Err(_) => date_then_time(text, format, zone),
    }
}

/// A date in `format`, and then nothing, or a time of day in any usual spelling.
fn date_then_time(text: &str, format: &str, zone: &TimeZone) -> Option<Timestamp> {
    let (parts, length) = strtime::BrokenDownTime::parse_prefix(format, text).ok()?;
    // `%Y` parses "26" as the year 26, which nobody means.
    let date = parts.to_date().ok().filter(|date| date.year() >= 1000)?;
    let rest = text.get(length..)?;
    if rest.is_empty() {
        return zone.to_timestamp(date.into()).ok();
    }
    time_on(date, rest.strip_prefix([' ', 'T', '-', ',', '_'])?.trim(), zone)
}

fn time_on(date: Date, text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let on_clock = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
    if let Some(time) = on_clock.iter().find_map(|format| Time::strptime(format, text).ok()) {
        return zone.to_timestamp(date.to_datetime(time)).ok();
    }
    let with_offset = text.replace("UTC", "Z").replace("GMT", "Z").replace(' ', "");
    format!("{date}T{with_offset}").parse().ok()
}

fn iso(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(local).ok(),
        None => zone.to_timestamp(local).ok(),
    }
}

/// Parses `YYYYMMDDhhmm[ss]`, or else a Unix timestamp.
fn all_digits(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return since_1970(text);
    }
    let begins_with_month =
        || matches!(&text[..2], "19" | "20") && ("01"..="12").contains(&&text[4..6]);
    match text.len() {
        14 => by_format(text, "%Y%m%d%H%M%S", zone),
        // As milliseconds these would lie in 1976.
        12 if begins_with_month() => by_format(text, "%Y%m%d%H%M", zone),
        _ => since_1970(text),
    }
}

/// Parses Unix seconds or milliseconds, told apart by the number of digits.
fn since_1970(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
        return None;
    }
    match whole.len() {
        9 | 10 => {
            Timestamp::new(whole.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?).ok()
        }
        12 | 13 => Timestamp::from_millisecond(whole.parse().ok()?).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, format: Option<&str>) -> Result<String, String> {
        parse_time(text, format, &TimeZone::get("Europe/Amsterdam").unwrap())
            .map(|at| at.to_string())
    }

    #[test]
    fn spellings_with_one_meaning_just_work() {
        for (expected, texts) in [
            (
                "2026-01-12T23:00:00Z",
                "2026-01-13|20260113|2026/1/13|13.01.2026|13/01/2026|1/13/2026|13-1-2026",
            ),
            (
                "2026-01-12T23:00:00Z",
                "13 January 2026|13 Jan 2026|13-Jan-2026|Jan 13, 2026|January 13 2026",
            ),
            (
                "2026-07-02T13:04:00Z",
                "2026-07-02 15:04|20260702T150400|20260702150400|2026-07-02-15:04:00",
            ),
            (
                "2026-07-02T13:04:00Z",
                "2.7.2026 15:04|Jul 2, 2026, 3:04 PM|2026-07-02 13:04:00 UTC|1782997440",
            ),
            (
                "2026-07-02T13:04:00Z",
                "2026-07-02 14:04:00 +0100|Thu, 2 Jul 2026 13:04:00 GMT|1782997440000",
            ),
            ("2026-03-03T08:05:00Z", "03/03/2026 9:05|2026-03-03T07:05:00-01:00"),
            ("2026-01-01T00:00:00.5Z", "1767225600.5|2026-01-01 01:00:00.500"),
        ] {
            for text in texts.split('|') {
                assert_eq!(read(text, None).as_deref(), Ok(expected), "{text}");
            }
        }
    }

    #[test]
    fn twelve_digits_are_a_date_if_they_begin_like_one() {
        assert_eq!(read("202601021030", None).unwrap(), "2026-01-02T09:30:00Z");
        assert_eq!(read("946684800000", None).unwrap(), "2000-01-01T00:00:00Z");
        assert!(read("202602301030", None).unwrap_err().contains("cannot be read"));
    }

    #[test]
    fn a_format_is_usable_if_it_gives_a_date() {
        for format in ["%d/%m/%y", "%s", "%Y%m%d%H", "%e %b %Y %I:%M %p", "%FT%T%.f%:z", "%Y-%j"] {
            assert!(is_usable_format(format), "{format}");
        }
        for format in ["", "DD/MM/YYYY", "%H:%M", "%d/%M/%Y", "%Y-%m-%d %"] {
            assert!(!is_usable_format(format), "{format}");
        }
    }

    #[test]
    fn a_format_settles_the_others() {
        let day_first = Some("%d/%m/%Y");
        assert!(read("03/04/2026", None).unwrap_err().contains("two ways: set `time_format`"));
        assert_eq!(read("03/04/2026", day_first).unwrap(), "2026-04-02T22:00:00Z");
        assert_eq!(read("03/04/2026 02:00", day_first).unwrap(), "2026-04-03T00:00:00Z");
        assert_eq!(read("2026-04-03", day_first).unwrap(), "2026-04-02T22:00:00Z");
        for (text, format) in
            [("04/13/2026", day_first), ("03/04/26", day_first), ("13.01.26", None), ("soon", None)]
        {
            assert!(read(text, format).unwrap_err().contains("cannot be read"), "{text}");
        }
    }
}
