//! Arithmetic on any two numbers.
//!
//! CEL refuses `200 * 1.5`, because one is an `int` and the other a `double`. A feed has only one
//! kind of number, so these functions replace the operators and first give both the same type.
//! Amounts with few decimals are reckoned in decimal, so that `0.1 + 0.2` is 0.3.
//!
//! A third operand asks for a variant. With null, an operator gives null if either of the others is
//! null. With `true`, it reckons in binary.

use cel::common::ast::operators::{ADD, DIVIDE, MODULO, MULTIPLY, SUBSTRACT};
use cel::common::ast::{Expr, LiteralValue};
use cel::common::functions::Function;
use cel::common::types::{CelDouble, CelInt, CelNull, CelUInt, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError, IdedExpr};
use rust_decimal::Decimal;

use super::rewrite::children;

/// A number with more decimals is a measurement, or the result of a division.
const MAX_DECIMALS: u32 = 10;

/// Each operator, with the name and the body of the function that replaces it.
const REPLACEMENTS: [(&str, &str, Function); 5] = [
    (ADD, "@add", |operands| apply(ADD, operands)),
    (SUBSTRACT, "@subtract", |operands| apply(SUBSTRACT, operands)),
    (MULTIPLY, "@multiply", |operands| apply(MULTIPLY, operands)),
    (DIVIDE, "@divide", |operands| apply(DIVIDE, operands)),
    (MODULO, "@modulo", |operands| apply(MODULO, operands)),
];

pub(super) fn declare(env: &mut Env) {
    for (_, name, function) in REPLACEMENTS {
        for types in [vec![DYN_TYPE, DYN_TYPE], vec![DYN_TYPE, DYN_TYPE, DYN_TYPE]] {
            env.add_overload(name, &format!("{name}{}", types.len()), types, function)
                .expect("no function of CEL's own begins with @");
        }
    }
}

/// The name of the function that replaces `operator`, if that is arithmetic.
pub(super) fn replacement(operator: &str) -> Option<&'static str> {
    REPLACEMENTS.into_iter().find(|(own, ..)| *own == operator).map(|(_, name, _)| name)
}

/// Has the arithmetic of a rewritten expression done in binary.
pub(super) fn make_binary(node: &mut IdedExpr) {
    children(node).into_iter().for_each(make_binary);
    if let Expr::Call(call) = &mut node.expr
        && call.args.len() == 2
        && REPLACEMENTS.iter().any(|(_, name, _)| *name == call.func_name)
    {
        call.args.push(IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Boolean(true.into())) });
    }
}

fn apply<'b, 'v>(
    operator: &str,
    mut operands: Vec<CowVal<'b, 'v>>,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let wrong_kinds = || ExecutionError::no_such_overload(operator, Vec::new());
    let is_null = |operand: &CowVal| operand.downcast_ref::<CelNull>().is_some();
    let variant = operands.split_off(2.min(operands.len())).pop();
    let is_binary = variant.as_ref().is_some_and(|variant| !is_null(variant));
    if variant.as_ref().is_some_and(is_null) && operands.iter().any(is_null) {
        return Ok(CowVal::owned(CelNull));
    }
    let [left, right] = <[_; 2]>::try_from(operands).map_err(|_| wrong_kinds())?;
    if let Some((left, right)) = as_doubles(&*left, &*right) {
        let exact = in_decimal(operator, left, right).filter(|_| !is_binary);
        let result = exact.unwrap_or_else(|| in_binary(operator, left, right));
        return Ok(CowVal::owned(CelDouble::from(result)));
    }
    let is_mixed = left.get_type() != right.get_type();
    let (left, right) = if is_mixed { (signed(left), signed(right)) } else { (left, right) };
    let result = match operator {
        ADD => left.as_adder().map(|left| left.add(&*right)),
        SUBSTRACT => left.as_subtractor().map(|left| left.sub(&*right)),
        MULTIPLY => left.as_multiplier().map(|left| left.mul(&*right)),
        DIVIDE => left.as_divider().map(|left| left.div(&*right)),
        _ => left.as_modder().map(|left| left.modulo(&*right)),
    };
    Ok(CowVal::Owned(result.ok_or_else(wrong_kinds)??.into_owned()))
}

/// `None` unless both are amounts, and the result is within range.
fn in_decimal(operator: &str, left: f64, right: f64) -> Option<f64> {
    // The shortest spelling of a double is the one that it was read from.
    let amount = |number: f64| {
        Decimal::from_str_exact(&number.to_string())
            .ok()
            .filter(|exact| exact.scale() <= MAX_DECIMALS)
    };
    let (left, right) = (amount(left)?, amount(right)?);
    let result = match operator {
        ADD => left.checked_add(right),
        SUBSTRACT => left.checked_sub(right),
        MULTIPLY => left.checked_mul(right),
        DIVIDE => left.checked_div(right),
        _ => left.checked_rem(right),
    };
    result?.to_string().parse().ok()
}

fn in_binary(operator: &str, left: f64, right: f64) -> f64 {
    match operator {
        ADD => left + right,
        SUBSTRACT => left - right,
        MULTIPLY => left * right,
        DIVIDE => left / right,
        _ => left % right,
    }
}

/// Both as doubles, if both are numbers and at least one is a double.
fn as_doubles(left: &dyn Val, right: &dyn Val) -> Option<(f64, f64)> {
    left.downcast_ref::<CelDouble>().or(right.downcast_ref::<CelDouble>())?;
    Some((as_double(left)?, as_double(right)?))
}

fn as_double(value: &dyn Val) -> Option<f64> {
    if let Some(whole) = value.downcast_ref::<CelInt>() {
        return Some(**whole as f64);
    }
    if let Some(whole) = value.downcast_ref::<CelUInt>() {
        return Some(**whole as f64);
    }
    value.downcast_ref::<CelDouble>().map(|double| **double)
}

/// A `uint` as an `int` if it fits, and any other value as it is.
fn signed<'b, 'v>(value: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    match value.downcast_ref::<CelUInt>().and_then(|whole| i64::try_from(**whole).ok()) {
        Some(whole) => CowVal::owned(CelInt::from(whole)),
        None => value,
    }
}
