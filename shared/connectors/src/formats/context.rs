//! The `context` values: read outside the records, and joined to each record that follows them.
//!
//! A value stays in scope until the element, list or object around it ends. The values in scope are
//! part of the bookmark.

use std::cell::LazyCell;
use std::sync::Arc;

use feedflip_core::config::FeedConfig;
use feedflip_core::record::{Path, Record};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Input;
use super::route::{Step, follow};

/// The length at which a value is truncated. Every record gets a copy, and so does the bookmark.
pub(super) const MAX_VALUE_BYTES: usize = 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Context(Arc<Vec<Found>>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Found {
    name: String,
    value: Value,
    /// The nesting depth of its scope. The value is dropped once fewer elements, lists or objects
    /// are open.
    depth: usize,
}

/// The `context` names whose paths lead through `trail`, each with the rest of its path.
pub(super) fn paths_into<'a>(
    config: &'a FeedConfig,
    trail: impl Iterator<Item = Step<'a>> + Clone,
) -> impl Iterator<Item = (&'a String, &'a str)> {
    let rest_of = move |path: &'a Path| trail.clone().try_fold(path.as_str(), follow);
    config.context.iter().filter_map(move |(name, path)| Some((name, rest_of(path)?)))
}

impl Context {
    /// Collects the values in a part of the document outside the records. `paths` are those that
    /// lead into the part, and `read` parses it only if there are any.
    pub(super) fn pass<'a>(
        &mut self,
        paths: impl Iterator<Item = (&'a String, &'a str)>,
        depth: usize,
        read: impl FnOnce() -> Value,
    ) {
        let part = LazyCell::new(read);
        for (name, rest) in paths {
            let Some(value) = plain_value(&part, rest) else { continue };
            let found = Arc::make_mut(&mut self.0);
            found.retain(|found| found.name != *name);
            found.push(Found { name: name.clone(), value, depth });
        }
    }

    /// Whether it is an unchanged clone of `other`.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Drops the values whose scope has ended, now that only `depth` levels are open.
    pub(super) fn leave(&mut self, depth: usize) {
        if self.0.iter().any(|found| found.depth > depth) {
            Arc::make_mut(&mut self.0).retain(|found| found.depth <= depth);
        }
    }

    /// Reports the current values as a section, at the first record or the end of a list of
    /// records. The engine needs sections for `full_when` and `scope`.
    pub(super) fn mark_section(&self, config: &FeedConfig, input: &mut Input) {
        if config.full_when.is_some() || config.scope.is_some() {
            input.pending.sections.push(self.fields(config));
        }
    }

    /// Adds the values to `record`. They come first, so that the record's own field of the same
    /// name wins.
    pub(super) fn join(&self, config: &FeedConfig, record: &mut Record) {
        let record = record.flaw.as_mut().map_or(&mut record.text, |flaw| &mut flaw.readable);
        let Some(own) = record.strip_prefix(b"{").filter(|_| !config.context.is_empty()) else {
            return;
        };
        let fields = self.fields(config).to_string();
        let comma = if own.trim_ascii_start().starts_with(b"}") { "" } else { "," };
        *record = [&fields.as_bytes()[..fields.len() - 1], comma.as_bytes(), own].concat().into();
    }

    /// The values as a JSON object, with null for any that was not found.
    pub(super) fn fields(&self, config: &FeedConfig) -> Value {
        let value_of = |name: &String| {
            self.0.iter().find(|found| found.name == *name).map(|found| found.value.clone())
        };
        let fields =
            config.context.keys().map(|name| (name.clone(), value_of(name).unwrap_or_default()));
        Map::from_iter(fields).into()
    }
}

fn plain_value(whole: &Value, path: &str) -> Option<Value> {
    let found = match Path::try_from(path.to_owned()) {
        Ok(path) => *path.find(whole).first()?,
        Err(_) => whole,
    };
    match found.get("#text").unwrap_or(found) {
        Value::Object(_) => Some("".into()),
        Value::Array(_) => None,
        Value::String(text) => Some(text[..text.floor_char_boundary(MAX_VALUE_BYTES)].into()),
        other => Some(other.clone()),
    }
}
