//! What coordinator, worker and finalizer share: their hold on a run, and the files that they pass
//! to each other.

pub(crate) mod batch;
pub(crate) mod defer;
pub(crate) mod pinned;
mod runs;

pub(crate) use self::runs::{Run, Runs};
