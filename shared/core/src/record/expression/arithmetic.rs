//! Arithmetic on any two numbers.
//!
//! CEL refuses `200 * 1.5`, because one is an `int` and the other a `double`. A feed has only one
//! kind of number, so these functions replace the operators and first give both the same type.

use cel::common::ast::operators::{ADD, DIVIDE, MODULO, MULTIPLY, SUBSTRACT};
use cel::common::functions::Function;
use cel::common::types::{CelDouble, CelInt, CelUInt, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError};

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
        env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function)
            .expect("no function of CEL's own begins with @");
    }
}

/// The name of the function that replaces `operator`, if that is arithmetic.
pub(super) fn replacement(operator: &str) -> Option<&'static str> {
    REPLACEMENTS.into_iter().find(|(own, ..)| *own == operator).map(|(_, name, _)| name)
}

fn apply<'b, 'v>(
    operator: &str,
    operands: Vec<CowVal<'b, 'v>>,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let wrong_kinds = || ExecutionError::no_such_overload(operator, Vec::new());
    let [left, right] = <[_; 2]>::try_from(operands).map_err(|_| wrong_kinds())?;
    if let Some((left, right)) = as_doubles(&*left, &*right) {
        return Ok(CowVal::owned(CelDouble::from(match operator {
            ADD => left + right,
            SUBSTRACT => left - right,
            MULTIPLY => left * right,
            DIVIDE => left / right,
            _ => left % right,
        })));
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
