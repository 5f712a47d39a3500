//! Compaction, garbage collection, verification and recovery.

mod collect;
mod compact;
mod reach;
mod recover;
mod remains;
mod verify;

pub use self::collect::{Collected, Upkeep};
pub use self::recover::Recovery;
pub use self::verify::Verified;
