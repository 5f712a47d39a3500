//! The keys that give an object its form, and those by which it remembers.

use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::load::Mistake;
use super::{FeedConfig, Formula, Path, Period};
use crate::record::{parse, plain_text};
use crate::text::{clip, nearest};
use crate::time::age;

const MAX_FIELDS: usize = 2000;
const MAX_LABEL_BYTES: usize = 120;

/// What `track` adds to a field's name, for its earlier value and for the time of its change.
pub const TRACK_SUFFIXES: [&str; 2] = ["_before", "_changed_at"];

/// An object that has gone absent stays for a while.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Linger {
    /// How long.
    #[serde(rename = "for")]
    pub period: Period,
    /// By path, an expression over the published object whose value it then has there.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub set: IndexMap<Path, Formula>,
}

impl FeedConfig {
    /// What people call the published `object`, if `label` gives any text for it.
    pub fn label_of(&self, object: Value) -> Option<String> {
        let label = self.label.as_ref()?.value(&Arc::new(object), Timestamp::UNIX_EPOCH).ok()?;
        let words = Vec::from_iter(plain_text(&label)?.split_whitespace());
        (!words.is_empty()).then(|| clip(&words.join(" "), MAX_LABEL_BYTES))
    }

    /// Like [`Self::label_of`], for an object's text.
    pub fn label_in(&self, json: &[u8]) -> Option<String> {
        self.label.as_ref().and_then(|_| self.label_of(parse(json).ok()?))
    }

    pub fn is_added_by_track(&self, name: &str) -> bool {
        let mut tracked = TRACK_SUFFIXES.iter().filter_map(|suffix| name.strip_suffix(suffix));
        tracked.any(|name| self.track.iter().any(|path| path.as_str() == name))
    }

    /// Whether an object that began to linger at `since` has to go.
    pub fn has_lingered(&self, since: Timestamp, now: Timestamp) -> bool {
        self.linger.as_ref().is_none_or(|linger| age(since, now) >= linger.period.0)
    }
}

pub(super) fn check_shaping(feed: &FeedConfig) -> Result<(), Mistake> {
    check_fields(feed)?;
    let lingering = || feed.linger.iter().flat_map(|linger| linger.set.keys());
    let paths = feed.once.iter().map(|path| ("once", path));
    let paths = paths.chain(feed.track.iter().map(|path| ("track", path)));
    for (key, path) in paths.chain(lingering().map(|path| ("linger.set", path))) {
        check_published_path(feed, path).map_err(|problem| (key, problem))?;
    }
    if let Some(path) = feed.track.iter().chain(lingering()).find(|path| feed.once.contains(path)) {
        let problem =
            format!("keeps `{path}` from changing, which `track` or `linger` expects it to");
        return Err(("once", problem));
    }
    if feed.merge_when.is_some() && lingering().next().is_some() {
        let problem = "cannot be combined with `merge_when`, since a stub would keep its values: \
                       let objects linger in a second feed, with `from`";
        return Err(("linger.set", problem.to_owned()));
    }
    if feed.label.as_ref().is_some_and(Formula::uses_now) {
        return Err(("label", "cannot use `now`".to_owned()));
    }
    if feed.linger.as_ref().is_some_and(|linger| linger.period.0.is_zero()) {
        return Err(("linger.for", "must be longer than 0 seconds".to_owned()));
    }
    Ok(())
}

fn check_fields(feed: &FeedConfig) -> Result<(), Mistake> {
    let refuse = |problem: String| Err(("fields", problem));
    if feed.fields.len() > MAX_FIELDS {
        return refuse(format!("may have at most {MAX_FIELDS} fields"));
    }
    if !feed.fields.is_empty() && (feed.merge_when.is_some() || feed.merges_groups()) {
        return refuse(
            "cannot be combined with `merge_when`, or with `group` where runs bring only changes: \
             those build on objects in the source's form. Map them in a second feed, with `from`"
                .to_owned(),
        );
    }
    for (name, formula) in &feed.fields {
        if formula.uses_now() && !feed.once.iter().any(|path| path.as_str() == name) {
            return refuse(format!(
                "uses `now` for `{name}`, which would change in every run: add it to `once`"
            ));
        }
        if feed.is_added_by_track(name) {
            return refuse(format!("has `{name}`, which `track` adds itself: remove it"));
        }
    }
    Ok(())
}

pub(super) fn check_published_path(feed: &FeedConfig, path: &Path) -> Result<(), String> {
    if path.has_wildcard() {
        return Err("cannot have `*` in a path".to_owned());
    }
    let names = || feed.fields.keys().map(String::as_str);
    if feed.fields.is_empty() || names().any(|name| Path::begins_with(path.as_str(), name)) {
        return Ok(());
    }
    let advice = nearest(path.as_str(), names()).map(|name| format!("; the nearest is `{name}`"));
    Err(format!("names `{path}`, which is not among the `fields`{}", advice.unwrap_or_default()))
}
