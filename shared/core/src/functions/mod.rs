//! The functions for shaping values, which expressions and templates share.
//!
//! They work on JSON values. Each gives null if an argument is null, except for `coalesce`.

mod html;
mod numbers;

use std::ops::RangeInclusive;

use itertools::Itertools;
use serde_json::{Map, Value};

use self::html::strip_html;
use crate::record::{is_same, plain_text};
use crate::text::clip;

/// The longest text that `replace` or `join` builds. Their results can be far larger than their
/// arguments.
const MAX_TEXT_BYTES: usize = 64 << 20;

type Result<T> = std::result::Result<T, String>;

pub(crate) struct Function {
    pub name: &'static str,
    pub arguments: RangeInclusive<usize>,
    body: fn(&[Value]) -> Result<Value>,
}

pub(crate) const COALESCE: &str = "coalesce";

pub(crate) static FUNCTIONS: [Function; 17] = [
    Function::new(COALESCE, 2..=16, |values| Ok(coalesce(values))),
    Function::new("join", 1..=2, join),
    Function::new("lower", 1..=1, |values| Ok(text(&values[0])?.to_lowercase().into())),
    Function::new("max", 1..=1, |values| numbers::reduce(&values[0], |a, b| Some(a.max(b)))),
    Function::new("min", 1..=1, |values| numbers::reduce(&values[0], |a, b| Some(a.min(b)))),
    Function::new("nullif", 2..=2, |values| Ok(nullif(&values[0], &values[1]))),
    Function::new("number", 1..=2, numbers::number),
    Function::new("replace", 3..=4, replace),
    Function::new("round", 1..=2, numbers::round),
    Function::new("slug", 1..=1, |values| Ok(slug::slugify(text(&values[0])?).into())),
    Function::new("split", 2..=3, split),
    Function::new("strip_html", 1..=1, |values| Ok(strip_html(text(&values[0])?).into())),
    Function::new("substring", 2..=3, substring),
    Function::new("sum", 1..=1, |values| numbers::reduce(&values[0], |a, b| a.checked_add(b))),
    Function::new("title_case", 1..=1, |values| Ok(title_case(text(&values[0])?).into())),
    Function::new("trim", 1..=1, |values| Ok(text(&values[0])?.trim().into())),
    Function::new("upper", 1..=1, |values| Ok(text(&values[0])?.to_uppercase().into())),
];

impl Function {
    const fn new(
        name: &'static str,
        arguments: RangeInclusive<usize>,
        body: fn(&[Value]) -> Result<Value>,
    ) -> Self {
        Self { name, arguments, body }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    /// The error is a sentence.
    pub fn call(&self, values: &[Value]) -> Result<Value> {
        self.check_count(values.len()).map_err(|problem| format!("it {problem}"))?;
        if self.name != COALESCE && values.iter().any(is_null) {
            return Ok(Value::Null);
        }
        (self.body)(values).map_err(|problem| format!("`{}` {problem}", self.name))
    }

    /// The error continues a sentence about the caller.
    pub fn check_count(&self, count: usize) -> Result<()> {
        if self.arguments.contains(&count) {
            return Ok(());
        }
        let takes = [self.arguments.start(), self.arguments.end()].iter().dedup().join(" to ");
        Err(format!("gives `{}` the wrong number of values: {count}, not {takes}", self.name))
    }
}

/// A single value counts as a list of one, as a lone XML element is.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn text(value: &Value) -> Result<&str> {
    plain_text(value).ok_or_else(|| format!("needs text, not {}", clip(&value.to_string(), 60)))
}

/// An optional count, of which a negative one stands for no limit.
fn count(value: Option<&Value>) -> Result<usize> {
    let Some(value) = value else { return Ok(usize::MAX) };
    let count = value.as_i64().ok_or_else(|| "needs a whole number there".to_owned())?;
    Ok(count.try_into().unwrap_or(usize::MAX))
}

fn check_length(bytes: usize) -> Result<()> {
    match bytes > MAX_TEXT_BYTES {
        true => Err(format!("would make a text of over {} MiB", MAX_TEXT_BYTES >> 20)),
        false => Ok(()),
    }
}

/// An XML element with only attributes, such as `xsi:nil`, has no value either.
fn is_null(value: &Value) -> bool {
    let is_bare =
        |fields: &Map<_, _>| !fields.is_empty() && fields.keys().all(|name| name.starts_with('@'));
    value.is_null() || value.as_object().is_some_and(is_bare)
}

/// An empty text is how CSV and XML leave a value out.
fn is_given(value: &&Value) -> bool {
    !value.is_null() && value.as_str() != Some("")
}

fn coalesce(values: &[Value]) -> Value {
    values.iter().find(is_given).or(values.last()).cloned().unwrap_or_default()
}

fn nullif(value: &Value, unwanted: &Value) -> Value {
    if is_same(value, unwanted) { Value::Null } else { value.clone() }
}

fn join(values: &[Value]) -> Result<Value> {
    let parts: Vec<_> = items(&values[0]).iter().filter(is_given).map(text).try_collect()?;
    let separator = values.get(1).map_or(Ok(""), text)?;
    check_length(parts.len().saturating_mul(separator.len()))?;
    Ok(parts.join(separator).into())
}

fn replace(values: &[Value]) -> Result<Value> {
    let (whole, old, new) = (text(&values[0])?, text(&values[1])?, text(&values[2])?);
    let most = count(values.get(3))?;
    check_length(whole.matches(old).take(most).count().saturating_mul(new.len()))?;
    Ok(whole.replacen(old, new, most).into())
}

fn split(values: &[Value]) -> Result<Value> {
    let (whole, separator, most) = (text(&values[0])?, text(&values[1])?, count(values.get(2))?);
    Ok(match (whole, separator) {
        ("", _) => Value::Array(Vec::new()),
        (_, "") => return Err("needs a separator that is not empty".to_owned()),
        _ => whole.splitn(most, separator).collect(),
    })
}

/// It counts characters, and stops at the end of a shorter text.
fn substring(values: &[Value]) -> Result<Value> {
    let (start, end) = (count(values.get(1))?, count(values.get(2))?);
    Ok(String::from_iter(text(&values[0])?.chars().take(end).skip(start)).into())
}

/// A word that mixes cases already, like "IJssel" or "McLean", stays as it is.
fn title_case(text: &str) -> String {
    let mut title = String::with_capacity(text.len());
    for word in text.split_inclusive(|c: char| !c.is_alphanumeric() && !matches!(c, '\'' | '’')) {
        if word.contains(char::is_uppercase) && word.contains(char::is_lowercase) {
            title.push_str(word);
            continue;
        }
        let mut characters = word.chars();
        title.extend(characters.next().into_iter().flat_map(char::to_uppercase));
        title.push_str(&characters.as_str().to_lowercase());
    }
    title
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn call(name: &str, values: Value) -> Result<Value> {
        Function::named(name).unwrap().call(values.as_array().unwrap())
    }

    #[test]
    fn each_function_gives_what_a_site_would_show() {
        for (name, values, expected) in [
            (
                "title_case",
                json!(["'S-HERTOGENBOSCH aan de IJssel"]),
                json!("'s-Hertogenbosch Aan De IJssel"),
            ),
            ("slug", json!([" Große Straße 7/b, Évora"]), json!("grosse-strasse-7-b-evora")),
            ("slug", json!([7]), json!("7")),
            ("upper", json!([{"@lang": "nl", "#text": "é"}]), json!("É")),
            ("trim", json!([null]), json!(null)),
            ("join", json!([["a", null, "", 7], " "]), json!("a 7")),
            ("split", json!(["a|b|c", "|", 2]), json!(["a", "b|c"])),
            ("split", json!(["", "|"]), json!([])),
            ("replace", json!(["aaa", "a", "b", 2]), json!("bba")),
            ("substring", json!(["één", 1, 160]), json!("én")),
            ("round", json!([1.005, 2]), json!(1.01)),
            ("round", json!(["-2.5"]), json!(-3)),
            ("trim", json!([{"@nil": "true"}]), json!(null)),
            ("number", json!(["£1,250.00"]), json!(1250)),
            ("number", json!(["1.250,5", ","]), json!(1250.5)),
            ("number", json!(["POA"]), json!(null)),
            ("sum", json!([[0.1, "0.2", null]]), json!(0.3)),
            ("max", json!([["9", 10]]), json!(10)),
            ("min", json!([[]]), json!(null)),
            ("nullif", json!([0.0, 0]), json!(null)),
            ("coalesce", json!([null, "", 0, 1]), json!(0)),
            ("coalesce", json!([null, ""]), json!("")),
        ] {
            assert_eq!(call(name, values), Ok(expected), "{name}");
        }
    }

    #[test]
    fn a_wrong_value_is_named() {
        let long = "x".repeat(10_000);
        for (name, values, expected) in [
            ("lower", json!([["a"]]), r#"`lower` needs text, not ["a"]"#),
            ("round", json!(["x"]), r#"`round` needs a number, not "x""#),
            ("round", json!([]), "it gives `round` the wrong number of values: 0, not 1 to 2"),
            ("replace", json!([long, "x", long]), "`replace` would make a text of over 64 MiB"),
        ] {
            assert_eq!(call(name, values), Err(expected.to_owned()));
        }
    }
}
