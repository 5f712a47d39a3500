//! Keeping within a rate, across processes.

pub(crate) mod budget;
pub(crate) mod limiter;
