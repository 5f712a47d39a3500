//! Judges records by the feed's rules, and builds their objects. The map and the reduce step both
//! do that.
//!
//! A [`Task`] is one record or absent object, with its entry in the base index. The
//! [`BatchProcessor`] gives a [`Verdict`] on each, and the files that those refer to.

pub(crate) mod details;
mod old_objects;
mod photos;
mod placing;
mod processor;
pub(crate) mod rows;
mod task;
mod verdict;

pub(crate) use self::processor::{BatchProcessor, Processed};
pub(crate) use self::task::{Occurrence, RecordHashes, Task};
pub(crate) use self::verdict::Verdict;
