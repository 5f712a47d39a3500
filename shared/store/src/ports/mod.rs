//! The traits that a back end implements.

mod runtime;
mod storage;

pub use self::runtime::*;
pub use self::storage::*;
