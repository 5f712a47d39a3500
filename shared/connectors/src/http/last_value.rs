//! Paging by the last record's value, without losing the records that share it.
//!
//! A source may return the records after the value, or include those that equal it. Either way, a
//! page can end in the middle of equal values. So the next request uses the last value before
//! those, and records that arrive twice are dropped.

use std::collections::HashSet;

use feedflip_core::config::FeedConfig;
use feedflip_core::record::{Path, Record};

use super::page::identity;

#[derive(Default)]
pub(super) struct LastValue {
    /// The id and value of each record on the page before.
    previous: HashSet<(u64, String)>,
    /// Whether that page ended in a value that later records may share, and had no earlier value to
    /// continue from.
    has_jumped: bool,
}

/// The value that a page was requested with, and whether the page may be full.
pub(super) struct Asked<'a> {
    pub path: &'a Path,
    pub value: Option<String>,
    pub may_be_full: bool,
}

impl LastValue {
    /// Drops the records that were read already, and returns the value to ask for next.
    pub fn step(
        &mut self,
        records: &mut Vec<Record>,
        asked: Asked,
        config: &FeedConfig,
    ) -> Result<Option<String>, String> {
        let path = asked.path;
        let keys: Vec<_> = records
            .iter()
            .map(|record| path.text_in(&record.text).map(|value| (identity(record, config), value)))
            .collect();
        let mut is_new =
            keys.iter().map(|key| key.as_ref().is_none_or(|key| !self.previous.contains(key)));
        records.retain(|_| is_new.next().unwrap_or(true));
        let values: Vec<_> = keys.iter().flatten().map(|(_, value)| value).collect();
        let (Some(&first), Some(&last)) = (values.first(), values.last()) else {
            return if keys.is_empty() {
                Ok(None)
            } else {
                Err(format!("its records have no `{path}`"))
            };
        };
        let is_asked = |value: &String| asked.value.as_ref() == Some(value);
        let too_many = || {
            format!(
                "a whole page has one `{path}`, so paging would skip records: ask for larger pages, or page by the id"
            )
        };
        // More records followed, so the previous page was full, and may have left out some with its
        // last value.
        if self.has_jumped && !is_asked(first) {
            return Err(too_many());
        }
        self.previous = keys.iter().flatten().cloned().collect();
        let is_unique = config.id.paths() == std::slice::from_ref(path);
        if asked.may_be_full && first == last && values.len() > 1 {
            return Err(too_many());
        }
        if is_asked(last) {
            return Ok(None);
        }
        let earlier = values
            .iter()
            .rfind(|value| **value != last)
            .filter(|value| !is_unique && !is_asked(value));
        self.has_jumped = !is_unique && earlier.is_none() && values.len() > 1;
        Ok(Some(earlier.map_or(last, |value| value).clone()))
    }
}

#[cfg(test)]
mod tests {
    use feedflip_core::record::Position;
    use serde_json::json;

    use super::*;

    /// Pages through records with these values, four at a time, and returns the ids that are read.
    fn scan(values: &[u32], is_inclusive: bool) -> Result<Vec<String>, String> {
        let config: FeedConfig =
            serde_json::from_value(json!({"source": "s", "id": "id", "modified": "at"})).unwrap();
        let (mut paging, mut value, mut ids) = (LastValue::default(), None::<String>, Vec::new());
        loop {
            let from = value
                .as_ref()
                .map_or(0, |value| value.parse::<u32>().unwrap() + u32::from(!is_inclusive));
            let record =
                |(id, at)| Record::new(json!({"id": id, "at": at}).to_string(), Position::Line(1));
            let mut records: Vec<_> = values
                .iter()
                .enumerate()
                .filter(|(_, at)| **at >= from)
                .take(4)
                .map(record)
                .collect();
            let asked = Asked {
                path: config.modified.as_ref().unwrap(),
                value,
                may_be_full: records.len() == 4,
            };
            value = paging.step(&mut records, asked, &config)?;
            ids.extend(
                records.iter().filter_map(|record| config.id.paths()[0].text_in(&record.text)),
            );
            if value.is_none() {
                return Ok(ids);
            }
        }
    }

    #[test]
    fn every_record_is_read_once_or_the_scan_fails_for_a_page_of_equal_values() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut values: Vec<_> = (0..rng.usize(..20)).map(|_| rng.u32(..12)).collect();
            values.sort_unstable();
            let most_alike = values.chunk_by(|a, b| a == b).map(<[u32]>::len).max().unwrap_or(0);
            for is_inclusive in [false, true] {
                match scan(&values, is_inclusive) {
                    Ok(ids) => assert_eq!(
                        ids,
                        Vec::from_iter((0..values.len()).map(|id| id.to_string())),
                        "{values:?} {is_inclusive}"
                    ),
                    Err(_) => assert!(most_alike >= 4, "{values:?} {is_inclusive}"),
                }
            }
        }
    }
}
