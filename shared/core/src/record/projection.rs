//! Judges a record by just the fields that the rules read.
//!
//! Most rules look at a few small fields, and change nothing. A record that passes them, and is
//! compact, is published as it came, so the rest of it need never be built.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::{ChildCounts, Judgement, Path, Rules, count_children};
use crate::config::FeedConfig;

/// Keywords of a schema that say nothing about the fields of an object.
const NEUTRAL_KEYWORDS: [&str; 8] =
    ["$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "type"];

/// The top-level fields that a feed's rules read, its id included.
pub(super) struct Projection {
    names: Vec<String>,
    paths: Vec<Path>,
}

/// What the rules have read in a record that they publish as it came.
#[derive(Debug, PartialEq)]
pub struct Accepted {
    pub group: Option<String>,
    pub scope: Option<String>,
    pub children: Vec<ChildCounts>,
}

impl Projection {
    /// `None` if the rules may change a record, or read any of its fields.
    pub fn of(config: &FeedConfig) -> Option<Self> {
        let FeedConfig { omit, ignore, lists, types, set, merge_when, .. } = config;
        let keeps_all = omit.is_empty() && ignore.is_empty() && merge_when.is_none();
        let is_shaped = config.group.is_some() || !config.fields.is_empty() || config.remembers();
        if is_shaped
            || config.media.is_some()
            || !(keeps_all && lists.is_empty() && types.is_empty() && set.is_empty())
        {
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
        let paths = paths.chain(config.id.paths()).chain(scope).chain(children).cloned().collect();
        Some(Self { names: Vec::from_iter(names), paths })
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name) || self.paths.iter().any(|path| path.enters(name))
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

impl Rules {
    /// Judges a compact record by its projected `fields`. Its `modified` has been checked. `None`
    /// says nothing: the whole record then has to be judged, which also gives the reason.
    pub(super) fn accept_fields(&self, fields: Value) -> Option<Accepted> {
        let fields = Arc::new(fields);
        if self.judge(&fields).ok()? != Judgement::Wanted {
            return None;
        }
        self.check_content(&fields).ok()?;
        let children = count_children(&self.config.children, None, Some(&fields)).ok()?;
        Some(Accepted { group: self.group(&fields), scope: self.scope_of(&fields), children })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RECORD: &str = r#"{"id":1,"price":5,"a":{"b":"x"},"tags":["t"],"text":"long"}"#;

    fn rules(keys: &str, schema: Value) -> Rules {
        let mut config: FeedConfig =
            toml::from_str(&format!("source = 'a'\nid = 'id'\nschema = 's'\n{keys}")).unwrap();
        config.schema.as_mut().unwrap().document = schema;
        Rules::new(config).unwrap()
    }

    fn accepted(keys: &str, schema: Value) -> Option<Accepted> {
        rules(keys, schema).accept(RECORD.as_bytes())
    }

    #[test]
    fn only_what_the_rules_read_is_built() {
        let keys = "guard.by = 'a.b'\nrules = [{ check = 'price > 0' }]";
        let rules = rules(keys, json!({"properties": {"tags": {"minItems": 1}}}));
        let has = |name| rules.projection.as_ref().unwrap().has(name);
        assert_eq!(["price", "a", "tags", "text"].map(has), [true, true, true, false]);
        assert_eq!(rules.accept(RECORD.as_bytes()).unwrap().group.as_deref(), Some("x"));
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
