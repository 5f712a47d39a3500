//! Validation against a feed's JSON Schema.
//!
//! It wraps the `jsonschema` crate to avoid two cases whose cost grows much faster than the record:
//! explaining a failure under a recursive schema, and `uniqueItems` on long numbers.

use std::borrow::Cow;
use std::collections::HashSet;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Keyword, ValidationError, Validator};
use serde_json::Value;

use super::Problem;
use super::content::levels;
use super::fingerprint::fingerprint_with;
use crate::format::to_json;
use crate::hash::Hash;
use crate::text::clip;

/// The deepest record whose failure is explained under a recursive schema with alternatives. To
/// explain one, the validator tries every alternative at every level, which takes exponential time.
const MAX_EXPLAINED_LEVELS: usize = 10;

pub struct CompiledSchema {
    validator: Validator,
    may_nest_alternatives: bool,
}

impl CompiledSchema {
    pub fn new(document: &Value) -> Result<Self, String> {
        let options = jsonschema::options().with_keyword("uniqueItems", |_, value, _| {
            Ok(Box::new(UniqueItems { is_required: *value == true }))
        });
        let validator = options.build(document).map_err(|error| error.to_string())?;
        let text = to_json(document);
        let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| text.contains(keyword));
        let may_nest_alternatives =
            has_any(&["anyOf", "oneOf"]) && has_any(&["$ref", "$dynamicRef", "$recursiveRef"]);
        Ok(Self { validator, may_nest_alternatives })
    }

    pub fn check(&self, record: &Value) -> Result<(), Problem> {
        if self.may_nest_alternatives && levels(record) > MAX_EXPLAINED_LEVELS {
            if self.validator.is_valid(record) {
                return Ok(());
            }
            let reason = "it does not meet the schema, and is nested too deeply to say where";
            return Err(Problem::new(None, reason.to_owned()));
        }
        self.validator.validate(record).map_err(|error| explain(&error))
    }
}

fn explain(error: &ValidationError) -> Problem {
    let pointer = error.instance_path().to_string();
    let mut steps: Vec<_> =
        pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
    if let ValidationErrorKind::Required { property: Value::String(name) } = error.kind() {
        steps.push(name.clone());
    }
    // The message quotes the value first, and a long one would crowd out the reason.
    let value = clip(&error.instance().to_string(), 60);
    let field = Some(steps.join(".")).filter(|field| !field.is_empty());
    Problem::new(field, error.masked_with(value).to_string())
}

/// Replaces the validator's own check, which hashes numbers as doubles. That takes quadratic time
/// on long numbers that differ only in their last digits.
struct UniqueItems {
    is_required: bool,
}

impl<'i> Keyword<'i> for UniqueItems {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        let list = clip(&instance.to_string(), 60);
        Err(ValidationError::custom(format!("{list} has non-unique elements")))
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        let Some(items) = instance.as_array().filter(|_| self.is_required) else {
            return true;
        };
        let mut seen = HashSet::with_capacity(items.len());
        items.iter().all(|item| seen.insert(fingerprint_with(Hash::default(), item, by_value)))
    }
}

/// One spelling for all equal numbers, such as `10`, `10.0` and `1e+1`.
fn by_value(number: &str) -> Cow<'_, str> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let Ok(exponent) = exponent.parse::<i64>() else {
        return number.into();
    };
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_start_matches('0');
    if significant.is_empty() {
        return "0".into();
    }
    let magnitude = i128::from(exponent) + significant.len() as i128 - fraction.len() as i128;
    format!("{sign}0.{}e{magnitude}", significant.trim_end_matches('0')).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn items_are_unique_by_value() {
        let schema =
            json!({"properties": {"a": {"uniqueItems": true}, "b": {"uniqueItems": false}}});
        let schema = CompiledSchema::new(&schema).unwrap();
        let check =
            |list: &str| schema.check(&format!(r#"{{"a": {list}, "b": [1, 1]}}"#).parse().unwrap());
        let long = Vec::from_iter((0..20_000).map(|number| format!("1{number:030}"))).join(",");
        for list in [r#"[1, "1", -1, 10, 0.1, 0, false, [1], {"a": 1}]"#, "7", &format!("[{long}]")]
        {
            assert_eq!(check(list), Ok(()));
        }
        for list in
            ["[10, 1.00e1]", "[0, -0.0]", "[0.05, 5e-2]", r#"[{"a":1,"b":2},{"b":2.0,"a":1}]"#]
        {
            let problem = check(list).unwrap_err();
            assert_eq!(problem.field.as_deref(), Some("a"));
            assert!(problem.reason.ends_with("] has non-unique elements"), "{}", problem.reason);
        }
    }

    #[test]
    fn a_deep_record_gets_its_verdict_under_a_schema_that_refers_to_itself() {
        let kind =
            |n| json!({"type": "object", "properties": {"c": {"$ref": "#"}, "k": {"const": n}}});
        let schema = CompiledSchema::new(&json!({"anyOf": [kind(1), kind(2)]})).unwrap();
        let check =
            |levels, leaf| schema.check(&(0..levels).fold(leaf, |inner, _| json!({"c": inner})));
        assert_eq!(check(60, json!({})), Ok(()));
        assert!(check(60, json!(5)).unwrap_err().reason.contains("too deeply"));
        assert!(check(3, json!(5)).unwrap_err().reason.contains("anyOf"));
    }
}
