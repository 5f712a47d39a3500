//! Judges a record by just the fields that the rules read.
//!
//! Most rules look at a few small fields, and change nothing. A record that passes them, and is
//! compact, is published as it came, so the rest of it need never be built.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::json::Verbatim;
use super::skim::Name;
use super::{Judgement, Path, Rules};
use crate::config::FeedConfig;

/// Keywords of a schema that say nothing about the fields of an object.
const NEUTRAL_KEYWORDS: [&str; 8] =
    ["$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "type"];

/// The top-level fields that a feed's rules read.
pub(super) struct Projection {
    names: BTreeSet<String>,
    paths: Vec<Path>,
}

impl Projection {
    /// `None` if the rules may change a record, or read any of its fields.
    pub fn of(config: &FeedConfig) -> Option<Self> {
        let FeedConfig { omit, ignore, lists, types, set, merge_when, .. } = config;
        let keeps_all = omit.is_empty() && ignore.is_empty() && merge_when.is_none();
        if !(keeps_all && lists.is_empty() && types.is_empty() && set.is_empty()) {
            return None;
        }
        let mut names = match &config.schema {
            Some(schema) => names_in_schema(&schema.document)?,
            None => BTreeSet::new(),
        };
        let checks = config.rules.iter().map(|rule| &rule.check);
        for expression in checks.chain(&config.filter).chain(&config.deleted_when) {
            names.extend(expression.only_fields()?.iter().cloned());
        }
        let scope = config.scope.iter().flat_map(|scope| scope.paths());
        let children = config.children.iter().map(|child| &child.path);
        let paths = config.required.iter().chain(&config.modified).chain(&config.guard.by);
        Some(Self { names, paths: paths.chain(scope).chain(children).cloned().collect() })
    }
}

/// The fields that a schema names, unless it may look at others too.
fn names_in_schema(schema: &Value) -> Option<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for (keyword, value) in schema.as_object()? {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => names.extend(fields.keys().cloned()),
            ("required", Value::Array(fields)) => {
                names.extend(fields.iter().filter_map(Value::as_str).map(str::to_owned))
            }
            (keyword, _) if NEUTRAL_KEYWORDS.contains(&keyword) => {}
            _ => return None,
        }
    }
    Some(names)
}

impl<'de> Visitor<'de> for &Projection {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::with_capacity(self.names.len() + self.paths.len());
        while let Some(Name(name)) = map.next_key()? {
            if self.names.contains(&*name) || self.paths.iter().any(|path| path.enters(&name)) {
                fields.insert(name.into_owned(), map.next_value::<Verbatim>()?.0);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(fields.into())
    }
}

impl Rules {
    /// The fields that the rules read, if they accept this readable record without changing it.
    /// `None` says nothing: the whole record then has to be judged, which also gives the reason.
    pub fn accept_unchanged(&self, text: &[u8]) -> Option<Arc<Value>> {
        let projection = self.projection.as_ref()?;
        let mut parser = serde_json::Deserializer::from_str(simdutf8::basic::from_utf8(text).ok()?);
        let (judgement, fields) = self.sort_out(parser.deserialize_map(projection).ok()?).ok()?;
        (judgement == Judgement::Wanted && self.validate(&fields).is_ok()).then_some(fields)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RECORD: &str = r#"{"id":1,"price":5,"a":{"b":"x"},"tags":["t"],"text":"long"}"#;

    fn accepted(keys: &str, schema: Value) -> Option<Value> {
        let mut config: FeedConfig =
            toml::from_str(&format!("source = 'a'\nid = 'id'\nschema = 's'\n{keys}")).unwrap();
        config.schema.as_mut().unwrap().document = schema;
        Rules::new(config).unwrap().accept_unchanged(RECORD.as_bytes()).map(Arc::unwrap_or_clone)
    }

    #[test]
    fn only_what_the_rules_read_is_built() {
        let keys = "required = ['a.b']\nrules = [{ check = 'price > 0' }]";
        let fields = accepted(keys, json!({"properties": {"tags": {"minItems": 1}}}));
        assert_eq!(fields, Some(json!({"price": 5, "a": {"b": "x"}, "tags": ["t"]})));
    }

    #[test]
    fn no_record_is_accepted_for_lack_of_a_field_that_would_refuse_it() {
        for keys in [
            "rules = [{ check = '!has(record.text)' }]",
            "rules = [{ check = 'field(\"text\") == null' }]",
            "rules = [{ check = 'text == \"short\"' }]",
            "where = 'price > 5'",
            "deleted_when = 'price == 5'",
            "modified = 'text'",
            "types.price = 'number'",
            "set.more = '1'",
        ] {
            assert_eq!(accepted(keys, json!({})), None, "{keys}");
        }
        for schema in [
            json!({"properties": {"text": {"maxLength": 3}}}),
            json!({"additionalProperties": false}),
            json!({"maxProperties": 1}),
            json!({"allOf": [{"properties": {"text": false}}]}),
        ] {
            assert_eq!(accepted("", schema.clone()), None, "{schema}");
        }
    }
}
