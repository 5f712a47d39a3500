//! Conversions between JSON and CEL values, and the functions that feedflip adds to CEL: `field`,
//! `sort` and `sortBy`.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use cel::ExecutionError;
use cel::extractors::This;
use cel::objects::Key;
use serde_json::{Map, Number, Value};

use super::budget::Budget;
use crate::record::Path;
use crate::record::identity::plain_text;

pub(super) fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => cel::Value::Int(whole),
            None => cel::Value::Float(number.as_str().parse().unwrap_or(f64::NAN)),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.clone(), to_cel(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}

/// Converts a CEL value to JSON, or `None` if JSON cannot represent it. CEL maps are unordered, so
/// fields are sorted by name.
pub(super) fn to_json(value: &cel::Value) -> Option<Value> {
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => Number::from_f64(*number)?.into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Timestamp(time) => time.to_rfc3339().into(),
        cel::Value::List(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        cel::Value::Map(map) => {
            let field = |(key, value): (&Key, _)| match key {
                Key::String(name) => Some((name.to_string(), to_json(value)?)),
                _ => None,
            };
            let mut fields = map.map.iter().map(field).collect::<Option<Map<_, _>>>()?;
            fields.sort_keys();
            fields.into()
        }
        _ => return None,
    })
}

fn path_for(function: &str, text: &str) -> Result<Path, ExecutionError> {
    Path::try_from(text.to_owned()).map_err(|error| ExecutionError::function_error(function, error))
}

/// The value at `path`: null if there is none, a list if there are several.
pub(super) fn field(
    record: &Value,
    path: &str,
    budget: &Budget,
) -> Result<cel::Value, ExecutionError> {
    budget.check()?;
    let search = path_for("field", path)?.search(record);
    budget.spend(search.visited)?;
    Ok(match search.found.as_slice() {
        [] => cel::Value::Null,
        [one] => to_cel(one),
        several => several.iter().map(|value| to_cel(value)).collect::<Vec<_>>().into(),
    })
}

type List = Arc<Vec<cel::Value>>;

pub(super) fn sort(This(items): This<List>) -> Result<cel::Value, ExecutionError> {
    Ok(sorted(&items, Some))
}

pub(super) fn sort_by(
    This(items): This<List>,
    path: Arc<String>,
) -> Result<cel::Value, ExecutionError> {
    let path = path_for("sortBy", &path)?;
    Ok(sorted(&items, |item| path.find(&item).first().copied().cloned()))
}

/// Numbers come first, also those written as text, then other text, then items without a value.
fn sorted(items: &[cel::Value], value_of: impl Fn(Value) -> Option<Value>) -> cel::Value {
    let rank = |item| {
        let value = to_json(item).and_then(&value_of);
        let text = value.as_ref().and_then(plain_text).map(str::to_owned);
        (text.as_ref().and_then(|text| text.parse::<f64>().ok()), text)
    };
    let mut ranked: Vec<_> = items.iter().map(|item| (rank(item), item)).collect();
    ranked.sort_by(|(a, _), (b, _)| match (a, b) {
        ((Some(a), _), (Some(b), _)) => a.total_cmp(b),
        ((Some(_), _), _) => Ordering::Less,
        (_, (Some(_), _)) => Ordering::Greater,
        ((_, a), (_, b)) => (a.is_none(), a).cmp(&(b.is_none(), b)),
    });
    ranked.into_iter().map(|(_, item)| item.clone()).collect::<Vec<_>>().into()
}
