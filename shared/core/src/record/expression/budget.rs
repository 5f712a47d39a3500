//! The budget of one evaluation, and the meters that charge to it.
//!
//! The interpreter has no limit of its own. So `rewrite` wraps costly operands in meters: functions
//! that charge for their argument and return it. The cost is in steps rather than time, so a record
//! gets the same verdict on every machine.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{ExecutionError, FunctionContext};
use itertools::Itertools;
use serde_json::Value;

use crate::record::to_text;

/// The base budget of an evaluation, about a second's work. Each byte of the record adds one step.
pub(super) const BASE_STEPS: u64 = 20_000_000;

pub(super) const BYTES_PER_STEP: usize = 64;

/// A copy costs this many reads, which bounds an evaluation's memory as well as its time.
const COPY_FACTOR: u64 = 8;

/// The form in which the interpreter takes a function that borrows its arguments.
type Function = Box<
    dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Result<CowVal<'c, 'v>, ExecutionError>
        + Send
        + Sync,
>;

pub(super) struct Budget {
    record: Arc<Value>,
    /// The record's size. It is measured only once the base budget is spent, which is rare.
    record_bytes: OnceLock<u64>,
    spent: AtomicU64,
}

impl Budget {
    pub fn new(record: Arc<Value>) -> Self {
        Self { record, record_bytes: OnceLock::new(), spent: AtomicU64::new(0) }
    }

    pub fn is_exceeded(&self) -> bool {
        let spent = self.spent.load(Ordering::Relaxed);
        let measure = || to_text(&self.record, 0).len() as u64;
        spent > BASE_STEPS && spent - BASE_STEPS > *self.record_bytes.get_or_init(measure)
    }

    /// Fails if the budget is exceeded. Call it before costly work too, since `all` and `||` keep
    /// evaluating after an error.
    pub fn check(&self) -> Result<(), ExecutionError> {
        if self.is_exceeded() {
            return Err(ExecutionError::function_error("budget", "it is exceeded"));
        }
        Ok(())
    }

    pub fn spend(&self, steps: u64) -> Result<(), ExecutionError> {
        self.spent.fetch_add(steps, Ordering::Relaxed);
        self.check()
    }
}

/// What is about to be done with a value, which decides its cost.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Meter {
    /// All of it may be read.
    Read,
    /// It is copied into a new value.
    Copy,
    /// Its length or one item is taken, which costs nothing unless it is text.
    Peek,
    /// It is the right side of `in`, which reads a list and only looks into a map.
    Search,
    /// It is looped over. A second argument gives the steps for each item.
    Loop,
}

impl Meter {
    pub const ALL: [Self; 5] = [Self::Read, Self::Copy, Self::Peek, Self::Search, Self::Loop];

    /// The meter's function name. A user's expression cannot call it, since `@` is invalid in a
    /// name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "@read",
            Self::Copy => "@copy",
            Self::Peek => "@peek",
            Self::Search => "@search",
            Self::Loop => "@loop",
        }
    }

    pub fn function(self, budget: Arc<Budget>) -> Function {
        Box::new(move |call| {
            budget.check()?;
            let mut value = call.args.remove(0);
            let is_map = value.downcast_ref::<CelMap>().is_some();
            let steps = match self {
                Self::Read => weight(&*value),
                Self::Copy => COPY_FACTOR * weight(&*value),
                Self::Peek => text_weight(&*value),
                Self::Search if is_map => 0,
                Self::Search => weight(&*value),
                Self::Loop => {
                    value = in_order(value);
                    let items = value.downcast_ref::<CelList>().map_or(0, |items| items.len());
                    let each = call.args[0].downcast_ref::<CelInt>().map_or(0, |steps| **steps);
                    weight(&*value) + items as u64 * each.unsigned_abs()
                }
            };
            budget.spend(steps).map(|()| value)
        })
    }
}

/// A map's keys as a sorted list, and any other value as it is. The map's own order is random, and
/// would make a loop's cost and result differ between runs.
fn in_order<'b, 'v>(range: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    let Some(map) = range.downcast_ref::<CelMap>() else {
        return range;
    };
    let keys = map.keys().sorted().map(|key| key.inner().clone_as_boxed());
    CowVal::owned(CelList::from(Vec::from_iter(keys)))
}

/// The steps that it takes to read `value`: one for each value in it, and more for long text.
fn weight(value: &dyn Val) -> u64 {
    let inside = if let Some(items) = value.downcast_ref::<CelList>() {
        items.iter().map(|item| weight(&**item)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.iter().map(|(key, value)| weight(key.inner()) + weight(&**value)).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, weight)
    } else {
        text_weight(value)
    };
    1 + inside
}

fn text_weight(value: &dyn Val) -> u64 {
    let text = value.downcast_ref::<CelString>().map(|text| text.len());
    let bytes = text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.len()));
    (bytes.unwrap_or(0) / BYTES_PER_STEP) as u64
}
