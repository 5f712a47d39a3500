//! Parses JSON that comes from outside into a `Value`, whatever its keys are.
//!
//! `serde_json` passes a number's digits on as a map with the key `$serde_json::private::Number`.
//! Its own `Value` therefore misreads an object that has this key, or `RawValue`'s.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub(super) struct Verbatim(pub Value);

impl<'de> Deserialize<'de> for Verbatim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor).map(Self)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Verbatim(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key()? {
            let Key::Name(name) = key else {
                let digits: String = map.next_value()?;
                return digits.parse().map(Value::Number).map_err(Error::custom);
            };
            let Verbatim(value) = map.next_value()?;
            fields.insert(name, value);
        }
        Ok(Value::Object(fields))
    }
}

enum Key {
    /// A key in the text.
    Name(String),
    /// The key that `serde_json` makes up for a number.
    Number,
}

impl<'de> Deserialize<'de> for Key {
    /// Tells the two apart by requesting an option: `serde_json` calls `visit_some` for a real key,
    /// and `visit_str` for its synthetic one.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(KeyVisitor)
    }
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = Key;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_some<D: Deserializer<'de>>(self, key: D) -> Result<Key, D::Error> {
        String::deserialize(key).map(Key::Name)
    }

    fn visit_str<E>(self, _: &str) -> Result<Key, E> {
        Ok(Key::Number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Value {
        serde_json::from_str::<Verbatim>(text).unwrap().0
    }

    #[test]
    fn no_key_is_special() {
        for text in [
            r#"{"x":{"$serde_json::private::Number":"12"}}"#,
            r#"{"$serde_json::private::Number":1.50,"id":"a"}"#,
            r#"[{"$serde_json::private::RawValue":"{\"id\":2}"}]"#,
        ] {
            assert_eq!(parse(text).to_string(), text);
            assert_eq!(parse(&text.replace('$', "\\u0024")).to_string(), text);
        }
    }

    #[test]
    fn all_else_is_read_as_serde_json_does() {
        let text = r#"{"b": [0, -0, -7, 1.50, 1E3, 18446744073709551616], "": {}, "a\n": "\u00e9",
                       "c": [null, true, []], "": 2}"#;
        assert_eq!(parse(text).to_string(), text.parse::<Value>().unwrap().to_string());
    }
}
