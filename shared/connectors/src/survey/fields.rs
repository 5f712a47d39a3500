//! Statistics of each field in a sample of records.
//!
//! A [`Census`] keeps hashes of each field's values and counts their shapes. The id and the
//! `modified` field are chosen from it.

use std::collections::HashSet;

use feedflip_core::record::parse_time;
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::names::is_about_change;

const MAX_DEPTH: usize = 3;
const MAX_FIELDS: usize = 2000;
const MAX_ID_BYTES: usize = 200;

#[derive(Default)]
pub(super) struct Census {
    /// A hash of each record.
    pub records: Vec<u64>,
    pub fields: IndexMap<String, Field>,
}

#[derive(Default)]
pub(super) struct Field {
    /// The index of the record and a hash of the value, for each value.
    pub values: Vec<(usize, u64)>,
    pub has_other_than_times: bool,
    /// The fields below count the values of each shape.
    pub row_numbers: usize,
    pub too_long: usize,
    pub with_spaces: usize,
    pub fractions: usize,
    /// Letters and digits together, as in `AB-123`.
    pub codes: usize,
    /// Whole numbers of at least five digits, and of at least eight.
    pub long_numbers: usize,
    pub very_long_numbers: usize,
}

impl Field {
    /// Whether `count` is all of its values, but for a few flawed ones.
    pub fn is_mostly(&self, count: usize) -> bool {
        count + few_of(self.values.len()) >= self.values.len()
    }

    pub fn distinct(&self) -> usize {
        HashSet::<u64>::from_iter(self.values.iter().map(|(_, hash)| *hash)).len()
    }

    fn add(&mut self, record: usize, text: &str) {
        self.values.push((record, xxh3_64(text.as_bytes())));
        self.has_other_than_times =
            self.has_other_than_times || parse_time(text, None, &TimeZone::UTC).is_err();
        let text = text.trim();
        let is_row_number = text.parse::<usize>().is_ok_and(|row| row.abs_diff(record + 1) <= 1);
        let has_spaces = text.contains(char::is_whitespace);
        let is_whole = text.bytes().all(|byte| byte.is_ascii_digit());
        let is_fraction = text.split_once(['.', ',']).is_some_and(|(whole, rest)| {
            whole.parse::<i64>().is_ok() && rest.parse::<u64>().is_ok()
        });
        // The letters in `2026-01-02T03:04:05Z` do not make it a code.
        let has_letter = text.contains(|c: char| c.is_alphabetic() && c != 'T' && c != 'Z');
        let is_code = has_letter && !has_spaces && text.contains(|c: char| c.is_ascii_digit());
        self.row_numbers += usize::from(is_row_number);
        self.too_long += usize::from(text.len() > MAX_ID_BYTES);
        self.with_spaces += usize::from(has_spaces);
        self.fractions += usize::from(is_fraction);
        self.codes += usize::from(is_code);
        self.long_numbers += usize::from(is_whole && text.len() >= 5);
        self.very_long_numbers += usize::from(is_whole && text.len() >= 8);
    }
}

/// The number of outliers that is tolerated among `count` records.
pub(super) fn few_of(count: usize) -> usize {
    (count / 10).max(usize::from(count >= 3))
}

impl Census {
    pub fn add(&mut self, json: &[u8]) {
        if let Ok(record) = serde_json::from_slice(json) {
            self.add_fields("", &record, 0);
            self.records.push(xxh3_64(json));
        }
    }

    fn add_fields(&mut self, path: &str, value: &Value, depth: usize) {
        let text = match value {
            Value::String(text) if !text.trim().is_empty() => text,
            Value::Number(number) => number.as_str(),
            Value::Object(fields) if depth < MAX_DEPTH => {
                for (name, value) in fields {
                    // An element's text is found by the element's path.
                    let inner = match (depth, name.as_str()) {
                        (0, _) => name.clone(),
                        (_, "#text") => path.to_owned(),
                        _ => format!("{path}.{name}"),
                    };
                    self.add_fields(&inner, value, depth + 1);
                }
                return;
            }
            _ => return,
        };
        if depth == 0 || (self.fields.len() == MAX_FIELDS && !self.fields.contains_key(path)) {
            return;
        }
        self.fields.entry(path.to_owned()).or_default().add(self.records.len(), text);
    }

    /// The fields that all but a few records have a value in.
    pub fn common(&self) -> impl Iterator<Item = (&String, &Field)> {
        let least = self.records.len() - few_of(self.records.len());
        self.fields.iter().filter(move |(_, field)| field.values.len() >= least)
    }

    /// The field that says when a record was changed.
    ///
    /// Every one of its values must parse as a time, since the other records would be rejected.
    pub fn modified(&self) -> Option<String> {
        let times = self.fields.iter().filter(|(_, field)| {
            !field.has_other_than_times && 2 * field.values.len() > self.records.len()
        });
        let named =
            times.map(|(path, _)| path).filter(|path| is_about_change(path) || *path == "date");
        named.min_by_key(|path| (!is_about_change(path), path.matches('.').count())).cloned()
    }
}
