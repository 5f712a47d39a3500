//! The functions on numbers. They reckon in decimal, and take a number that is written as text too.

use rust_decimal::{Decimal, RoundingStrategy};
use serde_json::Value;

use super::{Result, is_given, items, text};
use crate::config::Decimal as Mark;
use crate::record::{plain_text, read_number};
use crate::text::quote;

/// The number that `types` would read in a text, or null if there is none.
pub(super) fn number(values: &[Value]) -> Result<Value> {
    let mark = match values.get(1).map(text).transpose()? {
        None | Some(".") => Mark::Point,
        Some(",") if values[0].is_number() => Mark::Point,
        Some(",") => Mark::Comma,
        Some(_) => return Err("takes '.' or ',' for the decimal mark".to_owned()),
    };
    let number = plain_text(&values[0]).and_then(|text| read_number(text.trim(), mark));
    number.and_then(|number| exact(&number.into()).ok()).map_or(Ok(Value::Null), to_json)
}

pub(super) fn round(values: &[Value]) -> Result<Value> {
    let digits = values.get(1).map_or(Some(0), Value::as_u64).filter(|digits| *digits <= 20);
    let digits = digits.ok_or_else(|| "takes 0 to 20 digits".to_owned())? as u32;
    to_json(
        exact(&values[0])?.round_dp_with_strategy(digits, RoundingStrategy::MidpointAwayFromZero),
    )
}

/// Combines the items of `list` that are neither null nor empty. Without any it gives null.
pub(super) fn reduce(
    list: &Value,
    combine: fn(Decimal, Decimal) -> Option<Decimal>,
) -> Result<Value> {
    let mut result = None;
    for item in items(list).iter().filter(is_given) {
        let number = exact(item)?;
        let combined = result.map_or(Some(number), |so_far| combine(so_far, number));
        result = Some(combined.ok_or_else(|| "gives too large a number".to_owned())?);
    }
    result.map_or(Ok(Value::Null), to_json)
}

fn exact(value: &Value) -> Result<Decimal> {
    let number = text(value)?.trim();
    let exact = number.parse().or_else(|_| Decimal::from_scientific(number));
    exact.map_err(|_| format!("needs a number, not {}", quote(number)))
}

fn to_json(number: Decimal) -> Result<Value> {
    number.normalize().to_string().parse().map_err(|error| format!("fails: {error}"))
}
