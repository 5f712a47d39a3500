//! Makes the shared [functions](crate::functions) callable, as `slug(x)` and as `x.slug()`.
//!
//! The interpreter takes only plain function pointers. So each call becomes one of [`CALL`], with
//! the function's name as its first argument.

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::common::types::{CelString, DYN_TYPE};
use cel::common::value::CowVal;
use cel::{Env, ExecutionError, IdedExpr};
use itertools::Itertools;

use super::values::{to_cel, to_json};
use crate::functions::{FUNCTIONS, Function};

pub(super) const CALL: &str = "@call";

pub(super) fn declare(env: &mut Env) {
    let most = FUNCTIONS.iter().map(|function| *function.arguments.end()).max().unwrap_or(0);
    for count in 1..=most + 1 {
        let types = Vec::from_iter((0..count).map(|_| DYN_TYPE));
        env.add_overload(CALL, &format!("{CALL}{count}"), types, dispatch)
            .expect("no function of CEL's own begins with @");
    }
}

/// Turns `call` into one of [`CALL`], if it names a shared function.
pub(super) fn redirect(call: &mut CallExpr) {
    if Function::named(&call.func_name).is_none() {
        return;
    }
    let name = std::mem::replace(&mut call.func_name, CALL.to_owned());
    let name = IdedExpr { expr: Expr::Literal(LiteralValue::String(name.into())), id: 0 };
    call.args.splice(..0, [name].into_iter().chain(call.target.take().map(|target| *target)));
}

fn dispatch<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let fail = |cause: &str| ExecutionError::function_error(CALL, cause);
    let function = arguments[0].downcast_ref::<CelString>().and_then(|name| Function::named(name));
    let function = function.ok_or_else(|| fail("there is no such function"))?;
    let as_json = |argument: &CowVal| {
        to_json(&cel::Value::try_from(&**argument)?)
            .ok_or_else(|| fail(&format!("`{}` needs a value that JSON can hold", function.name)))
    };
    let values: Vec<_> = arguments[1..].iter().map(as_json).try_collect()?;
    let result = function.call(&values).map_err(|cause| fail(&cause))?;
    Ok(CowVal::Owned(to_cel(&result).try_into()?))
}
