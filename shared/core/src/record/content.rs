//! Parses, writes and compares a record's JSON.

use serde::Deserialize;
use serde_json::Value;

use super::json::Verbatim;
use super::salvage::depth;
use crate::config::Limits;
use crate::format::{from_json, to_json};
use crate::text::clip;

/// The most changed fields that are remembered for one update.
const MAX_FIELDS: usize = 20;

/// `serde_json` enforces this depth itself, so most records need no separate depth scan.
pub(super) const PARSER_LEVELS: usize = 127;

/// Parses a record or an object, which has to be a JSON object.
pub fn parse(text: &[u8]) -> Result<Value, String> {
    parse_within(text, Limits::MAX_DEPTH)
}

pub fn parse_within(text: &[u8], most_levels: usize) -> Result<Value, String> {
    match parse_value(text, most_levels)? {
        value @ Value::Object(_) => Ok(value),
        _ => Err("it is not a JSON object".to_owned()),
    }
}

/// Parses any JSON from a source or a portal. Use this instead of `serde_json`, which treats some
/// keys specially (see the `json` module).
pub fn parse_json(text: &[u8]) -> Result<Value, String> {
    parse_value(text, Limits::MAX_DEPTH)
}

fn parse_value(text: &[u8], most_levels: usize) -> Result<Value, String> {
    match from_json(text) {
        Ok(Verbatim(value)) if most_levels >= PARSER_LEVELS => Ok(value),
        _ if depth(text) > most_levels => {
            Err(format!("it is nested more than {most_levels} levels deep"))
        }
        Ok(Verbatim(value)) => Ok(value),
        Err(_) => parse_at_any_depth(text).map_err(|error| format!("it is not JSON: {error}")),
    }
}

fn parse_at_any_depth(text: &[u8]) -> serde_json::Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    parser.disable_recursion_limit();
    let Verbatim(value) = Verbatim::deserialize(&mut parser)?;
    parser.end().map(|()| value)
}

/// The nesting depth of `value`, which is 0 for a scalar.
pub(super) fn levels(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(levels).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(levels).max().unwrap_or(0),
        _ => 0,
    }
}

/// Its length as text, without escapes and without most of the punctuation.
pub fn least_size(value: &Value) -> u64 {
    1 + match value {
        Value::String(text) => text.len() as u64,
        Value::Number(number) => number.as_str().len() as u64 - 1,
        Value::Array(items) => items.iter().map(least_size).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| 1 + name.len() as u64 + least_size(value)).sum()
        }
        Value::Null | Value::Bool(_) => 0,
    }
}

/// Serializes `value` exactly as `serde_json` would, but faster. `size` is a capacity hint.
///
/// `serde_json` tests each byte separately for escaping, which costs a tenth of a first load.
pub fn to_text(value: &Value, size: usize) -> Vec<u8> {
    let mut text = Vec::with_capacity(size + 16);
    write_json(value, &mut text);
    text
}

fn write_json(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) => write_string(text, out),
        Value::Number(number) => out.extend_from_slice(number.as_str().as_bytes()),
        Value::Array(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_json(item, out);
            }
            out.push(b']');
        }
        Value::Object(fields) => {
            out.push(b'{');
            for (index, (name, value)) in fields.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_string(name, out);
                out.push(b':');
                write_json(value, out);
            }
            out.push(b'}');
        }
        Value::Null | Value::Bool(_) => out.extend_from_slice(to_json(value).as_bytes()),
    }
}

/// Appends `text` as a JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    // A `fold` rather than `any`: without an early exit the loop is vectorised.
    if bytes.iter().fold(false, |is_odd, &byte| is_odd | (byte < b' ' && byte != b'\n')) {
        return out.extend_from_slice(to_json(&text).as_bytes());
    }
    out.push(b'"');
    let mut start = 0;
    for at in memchr::memchr3_iter(b'"', b'\\', b'\n', bytes) {
        out.extend_from_slice(&bytes[start..at]);
        out.extend([b'\\', if bytes[at] == b'\n' { b'n' } else { bytes[at] }]);
        start = at + 1;
    }
    out.extend_from_slice(&bytes[start..]);
    out.push(b'"');
}

/// Numbers are compared by value, so `5.0` is the same as `5`.
pub(crate) fn is_same(a: &Value, b: &Value) -> bool {
    let is_spelling = a.is_f64() || b.is_f64();
    a == b || (is_spelling && a.as_f64() == b.as_f64())
}

/// The paths at which two objects differ. A list counts as one field.
pub fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    differences(Some(old), Some(new), &mut Vec::new(), &mut paths);
    if paths.len() > MAX_FIELDS {
        paths.truncate(MAX_FIELDS);
        paths.push("…".to_owned());
    }
    paths
}

fn differences<'a>(
    old: Option<&'a Value>,
    new: Option<&'a Value>,
    path: &mut Vec<&'a str>,
    found: &mut Vec<String>,
) {
    if old == new || found.len() > MAX_FIELDS {
        return;
    }
    let (Some(Value::Object(old)), Some(Value::Object(new))) = (old, new) else {
        return found.push(clip(&path.join("."), 200));
    };
    for name in new.keys().chain(old.keys().filter(|name| !new.contains_key(*name))) {
        path.push(name);
        differences(old.get(name), new.get(name), path, found);
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_written_as_serde_json_would() {
        let texts = Vec::from_iter(('\0'..='é').map(|odd| format!("{odd}a\"\\\n{odd}")));
        let value = json!({"\"": texts, "": [{}, [], null, true, -1.50, {"a": false, "b": ""}]});
        assert_eq!(to_text(&value, 0), value.to_string().as_bytes());
    }

    #[test]
    fn the_depth_limit_is_exact() {
        let nested =
            |levels: usize| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
        for limit in [3, 127, 128, Limits::MAX_DEPTH] {
            assert!(parse_within(nested(limit).as_bytes(), limit).is_ok());
            assert!(
                parse_within(nested(limit + 1).as_bytes(), limit)
                    .unwrap_err()
                    .contains("levels deep")
            );
        }
    }

    #[test]
    fn changed_fields_are_named_by_path() {
        let old = json!({"a": {"b": 1, "c": 1}, "list": [1], "gone": 1});
        let new = json!({"a": {"b": 2, "c": 1}, "list": [1, 2], "new": 1});
        assert_eq!(changed_fields(&old, &new), ["a.b", "list", "new", "gone"]);
    }
}
