//! Static analysis of an expression, for the lints: invalid calls, its result type and its inputs.

use std::sync::Arc;

use cel::common::ast::operators::{ADD, DIVIDE, MODULO, MULTIPLY, NEGATE, SUBSTRACT};
use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{Context, IdedExpr};
use itertools::Itertools;

use super::rewrite::{children, is_constant, is_variable};
use super::{ENV, Expression, explain};
use crate::functions::{FUNCTIONS, Function};
use crate::record::Path;
use crate::text::{clip, nearest};

/// The signatures of all functions but the shared ones. They are listed here because the interpreter cannot list them.
const SIGNATURES: &str = "\
    bool(_) bytes(_) double(_) duration(_) dyn(_) field(_) has(_) int(_) matches(_,_) size(_) \
    sort(_) sortBy(_,_) string(_) timestamp(_) type(_) uint(_) \
    _.all(_,_) _.contains(_) _.endsWith(_) _.exists(_,_) _.exists_one(_,_) _.filter(_,_) \
    _.map(_,_) _.map(_,_,_) _.matches(_) _.size() _.sort() _.sortBy(_) _.startsWith(_) \
    _.getDate() _.getDayOfMonth() _.getDayOfWeek() _.getDayOfYear() _.getFullYear() _.getHours() \
    _.getMilliseconds() _.getMinutes() _.getMonth() _.getSeconds() \
    _.getDate(_) _.getDayOfMonth(_) _.getDayOfWeek(_) _.getDayOfYear(_) _.getFullYear(_) \
    _.getHours(_) _.getMilliseconds(_) _.getMinutes(_) _.getMonth(_) _.getSeconds(_) \
    optional.none() optional.of(_) optional.ofNonZeroValue(_) \
    _.hasValue() _.or(_) _.orValue(_) _.value()";

impl Expression {
    /// Fails if a subexpression would fail for every record. The error continues a sentence that
    /// starts with the key's name, as in "calls the unknown function…".
    pub fn check(&self) -> Result<(), String> {
        check_calls(&mut self.parsed())
    }

    /// Whether it might evaluate to a boolean, judging by its outermost operation.
    pub fn may_be_condition(&self) -> bool {
        match &self.parsed().expr {
            Expr::Literal(value) => matches!(value, LiteralValue::Boolean(_)),
            Expr::List(_) | Expr::Map(_) => false,
            Expr::Call(call) => ![ADD, SUBSTRACT, MULTIPLY, DIVIDE, MODULO, NEGATE, "size"]
                .contains(&call.func_name.as_str()),
            _ => true,
        }
    }

    /// The paths that it reads from the record, except those that are computed at run time.
    pub fn inputs(&self) -> Vec<String> {
        let mut inputs = Vec::new();
        collect_inputs(&mut self.parsed(), &mut Vec::new(), &mut inputs);
        inputs
    }

    fn parsed(&self) -> IdedExpr {
        ENV.parser().parse(&self.text).unwrap_or_default()
    }
}

fn check_calls(node: &mut IdedExpr) -> Result<(), String> {
    match &node.expr {
        Expr::Struct(value) => return Err(format!("uses the unknown type `{}`", value.type_name)),
        // Skips operators, whose names do not begin with a letter.
        Expr::Call(call) if call.func_name.starts_with(char::is_alphabetic) => {
            check_signature(call)?;
            check_constants(call)?;
        }
        _ => {}
    }
    children(node).into_iter().try_for_each(check_calls)
}

fn check_signature(call: &CallExpr) -> Result<(), String> {
    if let Some(function) = Function::named(&call.func_name) {
        return function.check_count(call.args.len() + usize::from(call.target.is_some()));
    }
    let target = match &call.target {
        Some(target) if is_variable(target, "optional") => "optional.",
        Some(_) => "_.",
        None => "",
    };
    let name = call.func_name.as_str();
    let written = format!("{target}{name}({})", call.args.iter().map(|_| "_").join(","));
    let signatures = || SIGNATURES.split(' ');
    if signatures().contains(&written.as_str()) {
        return Ok(());
    }
    let right = signatures().filter(|signature| name_in(signature) == name).join(" or ");
    if !right.is_empty() {
        return Err(format!("calls {written}, which is written {right}"));
    }
    let names = || signatures().map(name_in).chain(FUNCTIONS.iter().map(|one| one.name));
    let advice = match nearest(name, names()) {
        Some(nearest) => format!("the nearest is `{nearest}`"),
        None => format!("the functions are {}", names().sorted().dedup().join(", ")),
    };
    Err(format!("calls the unknown function `{name}`; {advice}"))
}

fn name_in(signature: &str) -> &str {
    signature.split(['.', '(']).nth_back(1).unwrap_or(signature)
}

/// Validates a constant argument that is a path, a regular expression, a duration or a timestamp.
fn check_constants(call: &CallExpr) -> Result<(), String> {
    let name = call.func_name.as_str();
    let Some(last) = call.args.last().filter(|last| is_constant(last)) else {
        return Ok(());
    };
    let args = match name {
        "field" | "sortBy" => {
            let path = Path::try_from(text_of(last).unwrap_or_default().to_owned());
            return path.map(drop).map_err(|cause| format!("gives `{name}` no path: {cause}"));
        }
        "matches" => vec![last.clone(), last.clone()],
        "duration" | "timestamp" => vec![last.clone()],
        _ => return Ok(()),
    };
    let expr = Expr::Call(CallExpr { func_name: name.to_owned(), target: None, args });
    match Context::with_env(Arc::clone(&ENV)).resolve(&IdedExpr { expr, ..IdedExpr::default() }) {
        Ok(_) => Ok(()),
        Err(error) => {
            let cause = explain(&error).split_whitespace().join(" ");
            Err(format!("has a call of `{name}` that always fails: {}", clip(&cause, 200)))
        }
    }
}

/// `bound` holds the variables of the loops around `node`.
fn collect_inputs(node: &mut IdedExpr, bound: &mut Vec<String>, inputs: &mut Vec<String>) {
    if let Some(path) = dotted_name(node) {
        let root = path.split('.').next().unwrap_or_default();
        let is_type = ENV.types().find_type(&path).is_some();
        if !bound.iter().any(|name| name == root) && !is_type && root != "optional" {
            let path = path.strip_prefix("record.").unwrap_or(&path);
            inputs.extend((path != "record").then(|| path.to_owned()));
        }
        return;
    }
    let outer = bound.len();
    match &mut node.expr {
        Expr::Call(call) if call.func_name == "field" => {
            inputs.extend(call.args.first().and_then(text_of).map(str::to_owned));
        }
        Expr::Comprehension(comprehension) => {
            // The range is outside the loop. It is taken out, so that it is not visited again.
            collect_inputs(&mut std::mem::take(&mut comprehension.iter_range), bound, inputs);
            bound.extend([comprehension.iter_var.clone(), comprehension.accu_var.clone()]);
        }
        _ => {}
    }
    for child in children(node) {
        collect_inputs(child, bound, inputs);
    }
    bound.truncate(outer);
}

fn dotted_name(node: &IdedExpr) -> Option<String> {
    match &node.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) => Some(format!("{}.{}", dotted_name(&select.operand)?, select.field)),
        _ => None,
    }
}

pub(super) fn text_of(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expression(text: &str) -> Expression {
        Expression::try_from(text.to_owned()).unwrap()
    }

    #[test]
    fn every_signature_passes_and_is_known_to_the_interpreter() {
        let record = Arc::new(json!({"x": {"y": 1}}));
        for signature in SIGNATURES.split(' ') {
            let text = signature.replace("has(_)", "has(x.y)").replace("_.", "x.");
            let call = expression(&text.replace("(_", "(x").replace(",_", ",x"));
            assert_eq!(call.check(), Ok(()), "{signature}");
            let reason = call.value(&record).err().map(|problem| problem.reason);
            assert!(!reason.unwrap_or_default().contains("no function"), "{signature}");
        }
    }

    #[test]
    fn a_call_that_cannot_work_is_found_in_any_branch() {
        for (text, expected) in [
            ("true || title.shout()", "unknown function `shout`; the functions are all, bool,"),
            ("a.all(b, {1: b.startswith('x')}[1])", "the nearest is `startsWith`"),
            ("contains(title, 'x')", "calls contains(_,_), which is written _.contains(_)"),
            ("a.slug('-')", "gives `slug` the wrong number of values: 2, not 1"),
            ("titlecase(a)", "the nearest is `title_case`"),
            ("a.all(true)", "which is written _.all(_,_)"),
            ("title.matches('(')", "`matches` that always fails"),
            ("timestamp(at) > timestamp('2026-01-02')", "`timestamp` that always fails"),
            ("duration('soon')", "`duration` that always fails"),
            ("field('')", "gives `field` no path"),
            ("Home{a: 1}", "unknown type `Home`"),
        ] {
            let error = expression(text).check().unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn inputs_are_the_paths_read_from_the_record() {
        let text = "a.b > 1 && record.c == field('d.@e') && p.all(p, type(p.x) == string && f) \
                    && record.?g.optMap(v, v + 1).hasValue()";
        assert_eq!(expression(text).inputs(), ["a.b", "c", "d.@e", "p", "f"]);
    }
}
