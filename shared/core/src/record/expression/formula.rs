//! An expression that maps a record to a value. In it, whatever is absent is null.

use std::fmt;
use std::sync::Arc;

use cel::common::ast::{Expr, LiteralValue};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Expression;
use super::nulls::NOW;
use crate::record::{Path, Problem};

/// An expression in which an absent path is null, and so is any function of null.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Formula(Expression);

impl TryFrom<String> for Formula {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Expression::compile(text, true).map(Self)
    }
}

impl From<Formula> for String {
    fn from(formula: Formula) -> Self {
        formula.0.into()
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Formula {
    pub fn expression(&self) -> &Expression {
        &self.0
    }

    /// Whether it is just `null`, for a field that a source never has.
    pub fn is_null(&self) -> bool {
        matches!(self.0.program.expr, Expr::Literal(LiteralValue::Null))
    }

    pub fn uses_now(&self) -> bool {
        self.0.names.iter().any(|name| name == NOW)
    }

    pub fn value(&self, record: &Arc<Value>, now: Timestamp) -> Result<Value, Problem> {
        match self.as_path() {
            // Past the interpreter, a number keeps its digits and an object the order of its keys.
            Some(path) => Ok(path.value_in(record)),
            None => self.0.value_at(record, Some(now).filter(|_| self.uses_now())),
        }
    }

    fn as_path(&self) -> Option<&Path> {
        self.0.paths.first().filter(|_| matches!(self.0.program.expr, Expr::Ident(_)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::parse;

    fn value(text: &str) -> Result<String, String> {
        let record = r#"{"price": 20.950, "list": "a", "type": "flat", "Variant SKU": "s1", "no": null,
            "place": {"z": 1, "name": "ZWOLLE"}, "photos": [{"url": "u", "ok": true}, {"ok": false}]}"#;
        let formula = Formula::try_from(text.to_owned()).unwrap();
        assert_eq!(formula.expression().check(), Ok(()));
        let value =
            formula.value(&Arc::new(parse(record.as_bytes()).unwrap()), Timestamp::UNIX_EPOCH);
        value.map(|value| value.to_string()).map_err(|problem| problem.reason)
    }

    #[test]
    fn what_is_absent_is_null_and_so_is_any_function_of_it() {
        for text in [
            "absent",
            "place.absent.deeper",
            "no.name",
            "photos[7].url",
            "int(absent) * 2 + 1",
            "-absent",
            "type + ' ' + absent",
            "size(trim(absent))",
            "absent.startsWith('a')",
            "absent.filter(p, p.ok).map(p, p.url).sort()",
            "string(price > 30 ? price : null)",
        ] {
            assert_eq!(value(text).as_deref(), Ok("null"), "{text}");
        }
    }

    #[test]
    fn all_else_is_as_in_any_expression() {
        for (text, expected) in [
            ("title_case(place.name) + ' ' + type.upper() + list", json!("Zwolle FLATa")),
            ("record['Variant SKU'] + field('photos.0.url')", json!("s1u")),
            ("photos.map(p, p.url)", json!(["u", null])),
            ("photos.filter(p, has(p.url)).map(price, price.ok)", json!([true])),
            ("[has(record.no), has(absent.x), type(type) == string]", json!([true, false, true])),
            ("photos.exists_one(p, p.ok) && size(photos.map(p, 1)) == 2", json!(true)),
            ("coalesce(int(absent), no, price * 1.21)", json!(25.3495)),
            ("absent == 'ja' ? 1 : now", json!("1970-01-01T00:00:00Z")),
        ] {
            assert_eq!(value(text), Ok(expected.to_string()), "{text}");
        }
        assert!(value("absent > 1").unwrap_err().contains("null"));
        assert!(value("slug(place)").unwrap_err().contains("cannot be decided: `slug` needs text"));
    }

    #[test]
    fn a_plain_path_is_copied_as_it_is_written() {
        assert_eq!(value("price").unwrap(), "20.950");
        assert_eq!(value("place").unwrap(), r#"{"z":1,"name":"ZWOLLE"}"#);
        assert_eq!(value("photos.url").unwrap(), r#"["u"]"#);
    }
}
