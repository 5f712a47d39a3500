//! Rewrites an expression so that what is absent is null, and so is any function of null.
//!
//! That holds in a whole [`Formula`](super::Formula), and in any other expression for the arguments
//! of `coalesce`. Each path into the record becomes a variable of its own, so only the value at its
//! end is converted for the interpreter.

use std::mem;

use cel::common::ast::operators::{CONDITIONAL, EQUALS, INDEX, NEGATE};
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue};
use cel::common::types::{CelBool, CelNull, DYN_TYPE};
use cel::common::value::CowVal;
use cel::{Env, ExecutionError, IdedExpr};

use super::check::text_of;
use super::rewrite::{ACCUMULATOR, children, is_constant, is_variable};
use super::{ENV, arithmetic};
use crate::functions::{COALESCE, Function};
use crate::record::Path;

/// In a formula, the start of the run.
pub(super) const NOW: &str = "now";

const GET: &str = "@get";
const HAS: &str = "@has";

/// The functions of CEL's own that have a use for null.
const TAKE_NULL: [&str; 5] = ["dyn", "type", "of", "ofNonZeroValue", "orValue"];

pub(super) fn declare(env: &mut Env) {
    for (name, function) in [(GET, get as cel::common::functions::Function), (HAS, has)] {
        env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function)
            .expect("no function of CEL's own begins with @");
    }
}

/// The item or field that the second argument names in the first, or null.
fn get<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let found = arguments[0].as_indexer().and_then(|whole| whole.get(&*arguments[1]).ok());
    Ok(found.map_or(CowVal::owned(CelNull), |found| CowVal::Owned(found.into_owned())))
}

fn has<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let has = arguments[0].as_indexer().is_some_and(|whole| whole.get(&*arguments[1]).is_ok());
    Ok(CowVal::owned(CelBool::from(has)))
}

/// The variable that stands for the path with this number.
pub(super) fn variable_for(number: usize) -> String {
    format!("@{number}")
}

pub(super) struct NullRewriter {
    /// The paths that have become variables.
    pub paths: Vec<Path>,
    /// The names that are no fields of the record: the variables of the loops around a node, and
    /// [`NOW`].
    bound: Vec<String>,
    /// Whether a name like `list` is a type. Without a call of `type`, it is a field.
    has_types: bool,
    temporaries: usize,
}

impl NullRewriter {
    pub fn rewrite(program: &mut IdedExpr, is_formula: bool) -> Vec<Path> {
        let mut rewriter = Self {
            paths: Vec::new(),
            bound: Vec::from_iter(is_formula.then(|| NOW.to_owned())),
            has_types: program.references().has_function("type"),
            temporaries: 0,
        };
        rewriter.visit(program, is_formula);
        rewriter.paths
    }

    fn visit(&mut self, node: &mut IdedExpr, allows_null: bool) {
        if allows_null && let Some(path) = self.path_in(node).and_then(|path| path.try_into().ok())
        {
            node.expr = Expr::Ident(variable_for(self.paths.len()));
            return self.paths.push(path);
        }
        match &mut node.expr {
            Expr::Comprehension(comprehension) => self.visit_loop(comprehension, allows_null),
            _ => {
                let is_coalesce =
                    matches!(&node.expr, Expr::Call(call) if call.func_name == COALESCE);
                for child in children(node) {
                    self.visit(child, allows_null || is_coalesce);
                }
            }
        }
        if allows_null {
            self.pass_null_on(node);
        }
    }

    fn visit_loop(&mut self, comprehension: &mut ComprehensionExpr, allows_null: bool) {
        let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } =
            comprehension;
        self.visit(iter_range, allows_null);
        self.visit(accu_init, allows_null);
        let outer = self.bound.len();
        self.bound.extend([comprehension.iter_var.clone(), comprehension.accu_var.clone()]);
        for part in [loop_cond, loop_step, result] {
            self.visit(part, allows_null);
        }
        self.bound.truncate(outer);
    }

    /// The path into the record that `node` spells, if it is nothing else.
    fn path_in(&self, node: &IdedExpr) -> Option<String> {
        let below = |parent: &IdedExpr, name: &str| match self.is_record(parent) {
            true => Some(name.to_owned()),
            false => Some(format!("{}.{name}", self.path_in(parent)?)),
        };
        match &node.expr {
            Expr::Ident(name) => self.is_field(name).then(|| name.clone()),
            Expr::Select(select) if !select.test => below(&select.operand, &select.field),
            Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
                ("field", [path]) => text_of(path).map(str::to_owned),
                (INDEX, [parent, name]) => below(parent, text_of(name)?),
                _ => None,
            },
            _ => None,
        }
    }

    fn is_record(&self, node: &IdedExpr) -> bool {
        is_variable(node, "record") && !self.bound.iter().any(|name| name == "record")
    }

    fn is_field(&self, name: &str) -> bool {
        let is_type = self.has_types && name != "type" && ENV.types().find_type(name).is_some();
        !is_type
            && !matches!(name, "record" | "optional")
            && !self.bound.iter().any(|own| own == name)
    }

    /// Makes `node` give null where it would fail on null, or on something that is absent.
    fn pass_null_on(&mut self, node: &mut IdedExpr) {
        let call = match &mut node.expr {
            Expr::Select(select) => {
                let name = literal(LiteralValue::String(mem::take(&mut select.field).into()));
                let function = if select.test { HAS } else { GET };
                *node = call_of(function, vec![mem::take(&mut select.operand), name]);
                return;
            }
            Expr::Comprehension(_) => return self.guard(node, 1),
            Expr::Call(call) => call,
            _ => return,
        };
        let name = call.func_name.as_str();
        if name == INDEX {
            GET.clone_into(&mut call.func_name);
        } else if arithmetic::replacement(name).is_some() {
            let gathers = call.args.first().is_some_and(|first| is_variable(first, ACCUMULATOR));
            call.args.extend((!gathers).then(|| literal(LiteralValue::Null)));
        } else if (name == NEGATE || name.starts_with(char::is_alphabetic))
            && !TAKE_NULL.contains(&name)
            && Function::named(name).is_none()
        {
            self.guard(node, usize::MAX);
        }
    }

    /// Makes `node` give null if one of its first `operands` is null. Each is evaluated once.
    fn guard(&mut self, node: &mut IdedExpr, operands: usize) {
        let mut taken = Vec::new();
        for operand in children(node).into_iter().take(operands) {
            match &operand.expr {
                _ if is_constant(operand) || is_variable(operand, "optional") => {}
                Expr::Ident(name) => taken.push((name.clone(), None)),
                _ => {
                    self.temporaries += 1;
                    let name = format!("@operand{}", self.temporaries);
                    taken.push((name.clone(), Some(mem::replace(operand, variable(name)))));
                }
            }
        }
        for (name, value) in taken {
            let null = || literal(LiteralValue::Null);
            let is_null = call_of(EQUALS, vec![variable(name.clone()), null()]);
            *node = call_of(CONDITIONAL, vec![is_null, null(), mem::take(node)]);
            if let Some(value) = value {
                *node = bind(name, value, mem::take(node));
            }
        }
    }
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn literal(value: LiteralValue) -> IdedExpr {
    node(Expr::Literal(value))
}

fn variable(name: String) -> IdedExpr {
    node(Expr::Ident(name))
}

fn call_of(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: name.to_owned(), target: None, args }))
}

/// `body`, in which the variable `name` has this `value`. CEL writes that as a loop over nothing.
fn bind(name: String, value: IdedExpr, body: IdedExpr) -> IdedExpr {
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::new(Vec::new()))),
        iter_var: "@unused".to_owned(),
        iter_var2: None,
        accu_init: value,
        loop_cond: literal(LiteralValue::Boolean(false.into())),
        loop_step: variable(name.clone()),
        accu_var: name,
        result: body,
    })))
}
