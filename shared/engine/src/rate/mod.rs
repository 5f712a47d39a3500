//! Rate limits that hold across processes. `budget` does the arithmetic, for sources and
//! destinations alike, and `limiter` applies it to a source.

pub(crate) mod budget;
pub(crate) mod limiter;
