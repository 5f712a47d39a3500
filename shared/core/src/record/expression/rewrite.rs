//! Prepares a parsed expression for evaluation: adds the meters, and redirects arithmetic and calls.
//!
//! Outside a loop each part runs once, so only what builds a larger value is metered there. A plain
//! condition such as `price > 0` is left as it is.

use cel::IdedExpr;
use cel::common::ast::operators::{
    ADD, CONDITIONAL, EQUALS, IN, INDEX, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_EQUALS,
    NOT_STRICTLY_FALSE, OPT_INDEX, OPT_SELECT,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

use super::budget::{BYTES_PER_STEP, Meter};
use super::{arithmetic, calls};
use crate::functions::Function;

/// The variable in which `all`, `map` and the like gather their result.
pub(super) const ACCUMULATOR: &str = "@result";

/// `matches` compiles its pattern on every call.
const MATCH_STEPS: usize = 100;

pub(super) fn rewrite(node: &mut IdedExpr, in_loop: bool) {
    match &mut node.expr {
        Expr::Comprehension(comprehension) => rewrite_loop(comprehension, in_loop),
        Expr::Call(call) => {
            let returns_copy = matches!(call.func_name.as_str(), "field" | OPT_INDEX | OPT_SELECT);
            let is_shared = Function::named(&call.func_name).is_some();
            let may_grow = matches!(call.func_name.as_str(), "join" | "replace");
            rewrite_call(call, in_loop);
            if may_grow || (in_loop && (returns_copy || is_shared)) {
                wrap(node, Meter::Copy, None);
            }
        }
        Expr::List(_) | Expr::Map(_) => {
            for item in children(node) {
                rewrite(item, in_loop);
                charge(item, Meter::Copy);
            }
        }
        _ => children(node).into_iter().for_each(|child| rewrite(child, in_loop)),
    }
}

fn rewrite_loop(comprehension: &mut ComprehensionExpr, in_loop: bool) {
    let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } =
        comprehension;
    let steps_per_item = steps(loop_cond) + steps(loop_step);
    rewrite(iter_range, in_loop);
    wrap(iter_range, Meter::Loop, Some(steps_per_item));
    rewrite(loop_cond, true);
    rewrite(loop_step, true);
    for copied in [accu_init, result] {
        rewrite(copied, in_loop);
        charge(copied, Meter::Copy);
    }
}

fn rewrite_call(call: &mut CallExpr, in_loop: bool) {
    // The interpreter appends in place only while `@result + [item]` keeps this form.
    if let (ADD, [first, added]) = (call.func_name.as_str(), call.args.as_mut_slice())
        && is_variable(first, ACCUMULATOR)
    {
        for item in children(added) {
            rewrite(item, in_loop);
            wrap(item, Meter::Copy, None);
        }
        return;
    }
    let has_constant = call.args.iter().any(is_constant);
    // In `optional.of(x)` the target is part of the function's name.
    let target = call.target.as_deref_mut().filter(|target| !is_variable(target, "optional"));
    for (position, operand) in target.into_iter().chain(&mut call.args).enumerate() {
        rewrite(operand, in_loop);
        let meter = match (call.func_name.as_str(), position) {
            (ADD, _) => Meter::Copy,
            _ if !in_loop => continue,
            (CONDITIONAL | LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE, _) => {
                continue;
            }
            (EQUALS | NOT_EQUALS, _) if has_constant => continue,
            ("size" | INDEX | OPT_INDEX | OPT_SELECT, 0) => Meter::Peek,
            ("sort" | "sortBy", 0) => Meter::Copy,
            (IN, 1) => Meter::Search,
            _ => Meter::Read,
        };
        charge(operand, meter);
    }
    if let Some(name) = arithmetic::replacement(&call.func_name) {
        name.clone_into(&mut call.func_name);
    }
    calls::redirect(call);
}

/// Wraps `node` in a meter, unless its whole cost is static and so counted by `steps`.
fn charge(node: &mut IdedExpr, meter: Meter) {
    if !is_constant(node) && !is_variable(node, ACCUMULATOR) {
        wrap(node, meter, None);
    }
}

fn wrap(node: &mut IdedExpr, meter: Meter, steps_per_item: Option<usize>) {
    let mut args = vec![std::mem::take(node)];
    if let Some(steps) = steps_per_item {
        let expr = Expr::Literal(LiteralValue::Int((steps as i64).into()));
        args.push(IdedExpr { expr, ..IdedExpr::default() });
    }
    node.expr = Expr::Call(CallExpr { func_name: meter.name().to_owned(), target: None, args });
}

/// The part of the cost of evaluating `node` once that does not depend on the record.
fn steps(node: &mut IdedExpr) -> usize {
    let own = match &node.expr {
        Expr::Call(call) if call.func_name == "matches" => MATCH_STEPS,
        Expr::Literal(LiteralValue::String(text)) => 1 + text.len() / BYTES_PER_STEP,
        _ => 1,
    };
    own + children(node).into_iter().map(steps).sum::<usize>()
}

pub(super) fn is_constant(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Literal(_) => true,
        Expr::List(list) => list.elements.iter().all(is_constant),
        _ => false,
    }
}

pub(super) fn is_variable(node: &IdedExpr, name: &str) -> bool {
    matches!(&node.expr, Expr::Ident(own) if own == name)
}

pub(super) fn children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(comprehension) => {
            let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } =
                &mut **comprehension;
            vec![iter_range, accu_init, loop_cond, loop_step, result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => {
            let mut children = Vec::new();
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    children.extend([&mut entry.key, &mut entry.value]);
                }
            }
            children
        }
        Expr::Select(select) => vec![&mut select.operand],
        // No struct type is declared, so a struct fails before its fields are evaluated.
        Expr::Struct(_) | Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}
