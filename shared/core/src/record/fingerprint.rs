//! A hash of a record's content, which ignores key order, white space and escapes.
//!
//! It is the hash of a *canonical* encoding of the record. Fingerprints are stored, so that encoding
//! must not change.

use std::borrow::Cow;

use serde_json::Value;

use crate::hash::Hash;

/// This byte never occurs in UTF-8, so it ends a text without escaping.
pub(super) const END_OF_TEXT: u8 = 0xff;

pub(super) fn fingerprint(seed: Hash, value: &Value) -> Hash {
    fingerprint_with(seed, value, |number| number.into())
}

/// Like [`fingerprint`], but normalises each number with `spell` first.
pub(super) fn fingerprint_with(seed: Hash, value: &Value, spell: fn(&str) -> Cow<'_, str>) -> Hash {
    let mut canonical = Vec::with_capacity(2048);
    write_canonical(value, spell, &mut canonical);
    seed.and(&canonical)
}

pub(super) fn write_canonical(value: &Value, spell: fn(&str) -> Cow<'_, str>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(b'0'),
        Value::Bool(true) => out.push(b't'),
        Value::Bool(false) => out.push(b'f'),
        Value::Number(number) => write_text(b'n', &spell(number.as_str()), out),
        Value::String(text) => write_text(b's', text, out),
        Value::Array(items) => {
            out.push(b'[');
            items.iter().for_each(|item| write_canonical(item, spell, out));
            out.push(b']');
        }
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(name, _)| *name);
            out.push(b'{');
            for (name, value) in fields {
                write_text(b'k', name, out);
                write_canonical(value, spell, out);
            }
            out.push(b'}');
        }
    }
}

pub(super) fn write_text(kind: u8, text: &str, out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(text.as_bytes());
    out.push(END_OF_TEXT);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::parse;

    fn print(text: &str) -> Hash {
        fingerprint(Hash::default(), &parse(text.as_bytes()).unwrap())
    }

    #[test]
    fn only_content_changes_a_fingerprint() {
        assert_eq!(print(r#"{"a":"é","b":[1,2]}"#), print(r#"{ "b": [1, 2], "a": "\u00e9" }"#));
        for (one, other) in [
            (r#"{"a":[1,2]}"#, r#"{"a":[2,1]}"#),
            (r#"{"a":1}"#, r#"{"a":"1"}"#),
            (r#"{"a":["x","y"]}"#, r#"{"a":["xsy"]}"#),
            (r#"{"a":9007199254740992}"#, r#"{"a":9007199254740993}"#),
            (r#"{"a":null}"#, "{}"),
        ] {
            assert_ne!(print(one), print(other), "{one}");
        }
    }
}
