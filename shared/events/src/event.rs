//! Parses one event under a stream's definition: its id, its time, and what it adds to each count.
//!
//! Nothing here does I/O. Duplicates are found later, by their dedup keys.

use std::sync::Arc;

use feedflip_core::config::{CountConfig, MAX_EVENT_BYTES, Per, StreamConfig, Zone};
use feedflip_core::format::to_json;
use feedflip_core::record;
use feedflip_core::record::Path;
use feedflip_core::time::{DAY, HOUR, age, later, show};
use jiff::Timestamp;
use serde_json::Value;

use crate::verdicts::Verdict;

/// The longest id, and also the longest value in a count's key.
const MAX_ID_BYTES: usize = 1024;

pub(crate) struct Event {
    pub id: String,
    pub time: Timestamp,
    pub is_late: bool,
    /// One element for each of the definition's counts, in order. `None` where the count does not
    /// apply.
    pub hits: Vec<Option<Hit>>,
    /// The id of the object that the event is about.
    pub object: Option<String>,
}

pub(crate) struct Hit {
    pub key: Vec<String>,
    /// For a unique count, the value that must be new in its period for the event to count.
    pub unique: Option<String>,
}

/// The verdict and reason for an event that is refused before deduplication.
pub(crate) type Refusal = (Verdict, String);

impl Event {
    pub fn read(
        line: &[u8],
        config: &StreamConfig,
        object: Option<&Path>,
        received: Timestamp,
    ) -> Result<Self, Refusal> {
        let event = Self::parse(line, config, object).map_err(|why| (Verdict::Invalid, why))?;
        let refuse = |verdict, how: String| {
            let (time, received) = (show(event.time), show(received));
            Err((verdict, format!("its time {time} is {how} its arrival at {received}")))
        };
        let delay = age(event.time, received);
        if delay > config.max_age.0 {
            return refuse(Verdict::TooOld, format!("over {} before", config.max_age));
        }
        if age(received, event.time) > config.future.0 {
            return refuse(Verdict::Future, format!("over {} after", config.future));
        }
        Ok(Self { is_late: delay > config.lateness.0, ..event })
    }

    fn parse(line: &[u8], config: &StreamConfig, object: Option<&Path>) -> Result<Self, String> {
        if line.len() > MAX_EVENT_BYTES {
            return Err(format!("it is larger than {} KiB", MAX_EVENT_BYTES >> 10));
        }
        let value = Arc::new(record::parse(line)?);
        let text_at = |path: &Path| match record::id_part(&value, line, path)? {
            text if text.trim().is_empty() => Err("is empty"),
            text if text.len() > MAX_ID_BYTES => Err("is longer than 1,024 bytes"),
            text => Ok(text),
        };
        let id = text_at(&config.id).map_err(|why| format!("its id `{}` {why}", config.id))?;
        let time =
            text_at(&config.time).map_err(|why| format!("its time `{}` {why}", config.time))?;
        let time = record::parse_time(&time, config.time_format.as_deref(), &config.timezone.0)
            .map_err(|why| format!("its time {why}"))?;
        let hits =
            config.counts.values().map(|count| hit(&value, count)).collect::<Result<_, _>>()?;
        let object = object.and_then(|path| text_at(path).ok());
        Ok(Self { id, time, is_late: false, hits, object })
    }
}

fn hit(event: &Arc<Value>, count: &CountConfig) -> Result<Option<Hit>, String> {
    if let Some(filter) = &count.filter
        && !filter.holds(event).map_err(|problem| problem.reason)?
    {
        return Ok(None);
    }
    let parts = |paths: &[Path]| -> Result<Vec<_>, _> {
        paths.iter().map(|path| key_part(event, path)).collect()
    };
    let (key, unique) = (parts(&count.by)?, parts(&count.unique)?);
    // As in SQL, a value that is absent is not one more distinct value.
    if !unique.is_empty() && unique.iter().all(String::is_empty) {
        return Ok(None);
    }
    let unique = (!unique.is_empty()).then(|| to_json(&(&key, &unique)));
    Ok(Some(Hit { key, unique }))
}

/// The value at `path` as text, which is empty if there is none.
fn key_part(event: &Value, path: &Path) -> Result<String, String> {
    let text = match path.find(event).as_slice() {
        [] | [Value::Null] => String::new(),
        [Value::String(text)] => text.clone(),
        [value] => value.to_string(),
        several => to_json(&several),
    };
    if text.len() > MAX_ID_BYTES {
        return Err(format!("its `{path}` is longer than 1,024 bytes"));
    }
    Ok(text)
}

/// The start and the end of the hour or day that `time` lies in, on the zone's clocks.
pub(crate) fn period_of(time: Timestamp, per: Per, zone: &Zone) -> (Timestamp, Timestamp) {
    let zone = &zone.0;
    if per == Per::Hour {
        let on_clock = time.as_second() + i64::from(zone.to_offset(time).seconds());
        let start = Timestamp::from_second(time.as_second() - on_clock.rem_euclid(3600));
        let start = start.unwrap_or(time);
        return (start, later(start, HOUR));
    }
    let midnight = |date: jiff::civil::Date| zone.to_timestamp(date.into()).ok();
    let date = zone.to_datetime(time).date();
    let end = date.tomorrow().ok().and_then(midnight);
    (midnight(date).unwrap_or(time), end.unwrap_or(later(time, DAY)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_clocks_of_the_zone() {
        for (zone, per, time, start, hours) in [
            ("Europe/Amsterdam", Per::Day, "2026-03-29T21:59:59Z", "2026-03-28T23:00:00Z", 23),
            ("Europe/Amsterdam", Per::Day, "2026-10-25T22:30:00Z", "2026-10-24T22:00:00Z", 25),
            // The clocks show 02:30 at both of these.
            ("Europe/Amsterdam", Per::Hour, "2026-10-25T00:30:00Z", "2026-10-25T00:00:00Z", 1),
            ("Europe/Amsterdam", Per::Hour, "2026-10-25T01:30:00Z", "2026-10-25T01:00:00Z", 1),
            ("Asia/Kolkata", Per::Hour, "2026-01-02T03:29:59.9Z", "2026-01-02T02:30:00Z", 1),
            // This day has no midnight.
            ("America/Santiago", Per::Day, "2026-09-06T12:00:00Z", "2026-09-06T04:00:00Z", 23),
        ] {
            let zone = Zone::try_from(zone.to_owned()).unwrap();
            let (from, to) = period_of(time.parse().unwrap(), per, &zone);
            assert_eq!((from.to_string().as_str(), age(from, to)), (start, hours * HOUR), "{time}");
        }
    }

    #[test]
    fn each_limit_is_inclusive_and_each_refusal_says_why() {
        let config = "id = 'id'\ntime = 'at'\nwindow = '2h'\nlateness = '1h'\nmax_age = '1d'
                      counts.clean = { per = 'day', by = ['page'], where = '!bot' }";
        let config = toml::from_str(config).unwrap();
        let read = |line: &str| {
            let received = "2026-01-02T12:00:00Z".parse().unwrap();
            Event::read(line.as_bytes(), &config, None, received).map(|event| event.is_late)
        };
        let at = |time: &str| format!(r#"{{"id": 1, "bot": false, "at": "2026-01-{time}Z"}}"#);
        let times = ["02T12:05:00", "02T11:00:00", "02T10:59:59", "01T12:00:00"];
        assert_eq!(times.map(|time| read(&at(time))), [false, false, true, true].map(Ok));
        let with = |field: &str, length| {
            at("02T12:00:00").replace('}', &format!(r#", "{field}": "{}"}}"#, "x".repeat(length)))
        };
        for (line, verdict, why) in [
            (at("02T12:05:01"), Verdict::Future, "over 5m after its arrival"),
            (at("01T11:59:59"), Verdict::TooOld, "over 1d before its arrival"),
            (at("32T12:00:00"), Verdict::Invalid, "set `time_format`"),
            (with("id", 0), Verdict::Invalid, "its id `id` is empty"),
            (with("id", 1025), Verdict::Invalid, "longer than 1,024 bytes"),
            (with("page", 1025), Verdict::Invalid, "its `page` is longer"),
            (with("more", MAX_EVENT_BYTES), Verdict::Invalid, "larger than 256 KiB"),
            (with("bot", 1), Verdict::Invalid, "`!bot` cannot be decided"),
            (r#"{"at": 1767355200}"#.to_owned(), Verdict::Invalid, "its id `id` is absent"),
            ("{".to_owned(), Verdict::Invalid, "not JSON"),
        ] {
            let refusal = read(&line).unwrap_err();
            assert!(refusal.0 == verdict && refusal.1.contains(why), "{refusal:?}");
        }
    }
}
