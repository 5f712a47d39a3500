//! The engine on a back end in memory, without faults and with a clock that the test sets. Rules of
//! the data that span runs are tested here, in milliseconds.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod backups;
mod collection;
mod composing;
mod decisions;
mod details;
mod explore;
mod frozen;
mod locking;
mod photos;
mod portals;
mod recovery;
mod removal;
mod rules;
mod scans;
mod schedule;
mod shaping;
mod streams;
