//! Dotted paths into a record, to find, change, set and remove values.
//!
//! XML yields a single value or a list depending on how often an element occurs, and a path must
//! match both. `steps` defines that matching for finding, changing and removing.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::identity::plain_text;
use super::{parse, salvage};

/// A path such as `address.city` or `media.*.url`.
///
/// `*` matches any name or list item, a number picks an item, and a key that contains dots matches
/// as written. XML gives a list or a single element as the count varies. So a name also reaches
/// through a list, and `*` and `0` also take a single value for a list of one.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
pub struct Path(String);

impl TryFrom<String> for Path {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() || text.len() > 1024 {
            return Err("a path has 1 to 1,024 bytes, like \"address.city\"");
        }
        Ok(Self(text))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Path {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The first text or number at this path in a record's JSON text, which may be broken.
    pub fn text_in(&self, json: &[u8]) -> Option<String> {
        match parse(json) {
            Ok(record) => self.find(&record).into_iter().find_map(plain_text).map(str::to_owned),
            Err(_) => salvage::scalar_at(json, self),
        }
    }

    /// Every value that the path reaches.
    pub fn find<'a>(&self, record: &'a Value) -> Vec<&'a Value> {
        self.search(record).found
    }

    /// What the path reaches: null if nothing, and a list if it leads to each item of one.
    pub fn value_in(&self, record: &Value) -> Value {
        match self.search(record) {
            Search { found, is_list: false, .. } if found.len() <= 1 => {
                found.first().copied().cloned().unwrap_or_default()
            }
            Search { found, .. } => found.into_iter().cloned().collect(),
        }
    }

    pub(super) fn search<'a>(&self, record: &'a Value) -> Search<'a> {
        let mut search = Search::default();
        search.visit(record, Some(&self.0), true);
        search
    }

    /// Calls `with` on every value that the path reaches.
    pub fn change(&self, record: &mut Value, with: &mut dyn FnMut(&mut Value)) {
        change(record, Some(&self.0), true, with);
    }

    /// Puts `value` at the path, and creates any missing parent objects.
    pub fn set(&self, mut record: &mut Value, value: Value) -> Result<(), String> {
        let mut path = Some(self.as_str());
        while let Some(whole) = path {
            let (step, rest) = first_step(whole);
            let is_top = whole.len() == self.0.len();
            path = rest;
            // A final `0` on an object adds the key "0", instead of replacing the whole object.
            let adds_key = rest.is_none() && record.is_object();
            if step == "0" && !is_top && !adds_key && is_list_of_one(record) {
                continue;
            }
            if record.is_null() {
                *record = Value::Object(serde_json::Map::new());
            }
            record = match record {
                Value::Object(fields) => {
                    let known = readings(whole).find(|(key, _)| fields.contains_key(*key));
                    let key;
                    (key, path) = known.unwrap_or((step, rest));
                    fields.entry(key).or_insert(Value::Null)
                }
                Value::Array(items) => {
                    let item = step.parse().ok().and_then(|index: usize| items.get_mut(index));
                    item.ok_or_else(|| {
                        format!("it cannot be set in a list that has no item `{step}`")
                    })?
                }
                _ => return Err("it cannot be set inside a text or a number".to_owned()),
            };
        }
        *record = value;
        Ok(())
    }

    /// Removes every field that the path reaches. A list's item becomes null, so that the others
    /// keep their numbers.
    pub fn remove(&self, record: &mut Value) {
        remove(record, &self.0, true, false);
    }

    /// Like [`Self::remove`], but also removes each enclosing `#text` that repeats the removed
    /// text. An XML element has such a `#text` if it was published before the path was omitted.
    pub fn redact(&self, record: &mut Value) {
        remove(record, &self.0, true, true);
    }

    /// Whether the path can lead into a record's top-level field `name`.
    pub(super) fn enters(&self, name: &str) -> bool {
        Self::begins_with(&self.0, "*") || Self::begins_with(&self.0, name)
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.split('.').any(|step| step == "*")
    }

    /// The path of the field beside this one whose name also has `suffix`.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self(format!("{}{suffix}", self.0))
    }

    /// Whether `path` equals `start`, or is a path below it.
    pub fn begins_with(path: &str, start: &str) -> bool {
        path.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// A move from a value towards the end of a path.
#[derive(Clone, Copy)]
enum Step<'p> {
    Field(&'p str),
    Item(usize),
    /// To every field or item.
    Each,
    /// To the value itself, as the item of a list of one.
    Stay,
}

/// The moves that `path` allows from `value`, each with what is then left of the path.
///
/// This is the one definition of what a path means. The record itself is never a list of one.
fn steps<'p>(
    value: &Value,
    path: &'p str,
    is_top: bool,
) -> impl Iterator<Item = (Step<'p>, Option<&'p str>)> + use<'p> {
    let (first, rest) = first_step(path);
    let by_position = match (value, first) {
        (Value::Array(_) | Value::Object(_), "*") => Some((Step::Each, rest)),
        (Value::Array(_), _) => match first.parse() {
            Ok(index) => Some((Step::Item(index), rest)),
            Err(_) => Some((Step::Each, Some(path))),
        },
        (_, "*" | "0") if !is_top && is_list_of_one(value) => Some((Step::Stay, rest)),
        _ => None,
    };
    let names = match (value, first) {
        // As a list of one, the object has the name that follows the `*`.
        (Value::Object(_), "*") => rest.filter(|_| !is_top),
        (Value::Object(_), _) => Some(path),
        _ => None,
    };
    let by_name = names.into_iter().flat_map(readings).map(|(key, rest)| (Step::Field(key), rest));
    by_position.into_iter().chain(by_name)
}

/// Whether `value` can stand for a list of one. An empty XML element is an empty list instead, and
/// an object with numeric keys cannot be an XML element.
fn is_list_of_one(value: &Value) -> bool {
    match value {
        Value::Null | Value::Array(_) => false,
        Value::String(text) => !text.is_empty(),
        Value::Object(fields) => {
            !fields.is_empty()
                && !fields.keys().any(|key| key.starts_with(|c: char| c.is_ascii_digit()))
        }
        Value::Bool(_) | Value::Number(_) => true,
    }
}

/// Each way to split `path` into a first key and the rest, since a key may contain dots.
fn readings(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let splits = path.match_indices('.').map(|(at, _)| (&path[..at], Some(&path[at + 1..])));
    splits.chain([(path, None)])
}

pub(super) fn first_step(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(step, rest)| (step, Some(rest)))
}

#[derive(Default)]
pub(super) struct Search<'a> {
    pub found: Vec<&'a Value>,
    /// The number of values visited, which is charged to an expression's budget.
    pub visited: u64,
    /// Whether it has gone to each item of a list.
    is_list: bool,
}

impl<'a> Search<'a> {
    fn visit(&mut self, value: &'a Value, path: Option<&str>, is_top: bool) {
        self.visited += 1;
        let Some(path) = path else {
            return self.found.push(value);
        };
        for (step, rest) in steps(value, path, is_top) {
            self.is_list |= matches!(step, Step::Each) && value.is_array();
            let visit = |child| self.visit(child, rest, false);
            match (step, value) {
                (Step::Field(key), _) => value.get(key).into_iter().for_each(visit),
                (Step::Item(index), _) => value.get(index).into_iter().for_each(visit),
                (Step::Each, Value::Array(items)) => items.iter().for_each(visit),
                (Step::Each, Value::Object(fields)) => fields.values().for_each(visit),
                _ => self.visit(value, rest, false),
            }
        }
    }
}

fn for_each_child(value: &mut Value, step: Step, mut visit: impl FnMut(&mut Value)) {
    match (step, value) {
        (Step::Field(key), value) => value.get_mut(key).into_iter().for_each(visit),
        (Step::Item(index), value) => value.get_mut(index).into_iter().for_each(visit),
        (Step::Each, Value::Array(items)) => items.iter_mut().for_each(visit),
        (Step::Each, Value::Object(fields)) => fields.values_mut().for_each(visit),
        (_, value) => visit(value),
    }
}

fn change(value: &mut Value, path: Option<&str>, is_top: bool, with: &mut dyn FnMut(&mut Value)) {
    let Some(path) = path else {
        return with(value);
    };
    for (step, rest) in steps(value, path, is_top) {
        for_each_child(value, step, |child| change(child, rest, false, with));
    }
}

/// Removes what `path` reaches. With `redacts`, returns the longest removed text, and drops each
/// enclosing `#text` that contains it. Searching for every removed text would take quadratic time.
fn remove(value: &mut Value, path: &str, is_top: bool, redacts: bool) -> String {
    let mut longest = String::new();
    let mut note = |text: &str| {
        if text.len() > longest.len() {
            text.clone_into(&mut longest);
        }
    };
    for (step, rest) in steps(value, path, is_top) {
        if let Some(rest) = rest {
            for_each_child(value, step, |child| note(&remove(child, rest, false, redacts)));
            continue;
        }
        if redacts && !matches!(step, Step::Field(key) if is_attribute(key)) {
            for_each_child(value, step, |child| note(longest_text(child)));
        }
        match (step, &mut *value) {
            (Step::Field(key), Value::Object(fields)) => drop(fields.shift_remove(key)),
            (Step::Each, Value::Object(fields)) => fields.clear(),
            (Step::Each, Value::Array(items)) => items.clear(),
            (_, value) => for_each_child(value, step, |item| *item = Value::Null),
        }
    }
    if !longest.is_empty()
        && let Value::Object(fields) = value
        && fields.get("#text").and_then(Value::as_str).is_some_and(|text| text.contains(&longest))
    {
        fields.shift_remove("#text");
    }
    longest
}

fn is_attribute(key: &str) -> bool {
    key.starts_with('@') || key == "#name"
}

fn longest_text(value: &Value) -> &str {
    let longest = match value {
        Value::String(text) => Some(text.as_str()),
        Value::Number(number) => Some(number.as_str()),
        Value::Array(items) => items.iter().map(longest_text).max_by_key(|text| text.len()),
        Value::Object(fields) => {
            let elements = fields.iter().filter(|(key, _)| !is_attribute(key));
            elements.map(|(_, value)| longest_text(value)).max_by_key(|text| text.len())
        }
        Value::Null | Value::Bool(_) => None,
    };
    longest.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record() -> Value {
        json!({"@odata.id": 1, "a": {"b.c": 2}, "media": [{"url": 3, "at": 0}, {"url": 4}]})
    }

    #[test]
    fn paths_reach_dotted_keys_wildcards_and_lists() {
        for (path, expected) in [
            ("@odata.id", json!([1])),
            ("a.b.c", json!([2])),
            ("*.b.c", json!([2])),
            ("media.*.url", json!([3, 4])),
            ("media.url", json!([3, 4])),
            ("media.1.url", json!([4])),
            ("a.b", json!([])),
        ] {
            assert_eq!(json!(Path(path.into()).find(&record())), expected, "{path}");
        }
    }

    #[test]
    fn a_single_element_is_a_list_of_one_for_every_use() {
        let photo = json!({"url": "secret", "at": 0});
        for record in [json!({"m": photo, "t": "secret"}), json!({"m": [photo], "t": ["secret"]})] {
            for path in ["m.url", "m.*.url", "m.0.url", "*.url", "t.*", "t.0"] {
                let path = Path(path.into());
                assert_eq!(path.find(&record), ["secret"], "{path} in {record}");
                let [mut changed, mut removed] = [record.clone(), record.clone()];
                path.change(&mut changed, &mut |value| *value = "new".into());
                assert_eq!(path.find(&changed), ["new"], "{path} in {record}");
                path.remove(&mut removed);
                assert_eq!(removed.to_string().matches("secret").count(), 1, "{path} in {record}");
            }
            let (path, mut record) = (Path("m.0.url".into()), record);
            path.set(&mut record, "new".into()).unwrap();
            assert_eq!(Path("m.url".into()).find(&record), ["new"]);
        }
    }

    #[test]
    fn the_record_an_empty_element_and_a_numbered_object_are_no_list_of_one() {
        let record = json!({"id": 1, "empty": "", "floors": {"1": "a"}, "one": {"a": 1}});
        for path in ["*.id", "0.id", "empty.*", "empty.0", "floors.0", "one.1"] {
            assert_eq!(Path(path.into()).find(&record), [""; 0], "{path}");
        }
    }

    #[test]
    fn redaction_takes_the_text_that_repeats_an_element() {
        let inner = json!({"@by": "x", "#text": "on 0612", "tel": "0612", "br": ""});
        let record = json!({"d": {"#text": "Call on 0612", "p": inner}, "e": {"#text": "kept", "tel": "0612"}});
        let redacted = |path: &str| {
            let mut record = record.clone();
            Path(path.into()).redact(&mut record);
            record
        };
        let expected = json!({"p": {"@by": "x", "br": ""}});
        assert_eq!(redacted("d.p.tel")["d"], expected);
        assert_eq!(redacted("e.tel")["e"], json!({"#text": "kept"}));
        for path in ["d.p.@by", "d.p.br"] {
            assert_eq!(redacted(path)["d"]["#text"], "Call on 0612");
        }
    }

    #[test]
    fn a_text_is_found_in_a_record_as_any_path_finds_it() {
        let record = br##"{"id": {"@kind": "mls", "#text": "7"}, "m": {"at": 5}}"##;
        for (path, expected) in [("id", Some("7")), ("m.0.at", Some("5")), ("m", None)] {
            assert_eq!(Path(path.into()).text_in(record).as_deref(), expected, "{path}");
        }
        assert_eq!(Path("id".into()).text_in(br#"{"id": "8", oops"#).as_deref(), Some("8"));
    }

    #[test]
    fn removal_leaves_the_rest() {
        let mut record = record();
        for path in ["a.b.c", "media.*.at", "absent.x"] {
            Path(path.into()).remove(&mut record);
        }
        assert_eq!(record, json!({"@odata.id": 1, "a": {}, "media": [{"url": 3}, {"url": 4}]}));
    }
}
