//! Streams of events, counted exactly once.
//!
//! Intake appends each batch to the stream's archive, under the next number. Batches are then
//! counted in that order, so the counts are a function of the archive and the definition alone.
//! Any number of attempts at a batch come to the same tally, because a dedup key names the batch
//! that owns it. One write to the stream's state makes the tally count.
//!
//! A recount is a second *generation* of keys and tallies that follows the same archive, and takes
//! the place of the first when it has caught up.

mod archive;
mod batch_counter;
mod count;
mod definition;
mod event;
mod fold;
mod layout;
mod open;
mod read;
mod recount;
mod state;
mod sync;
mod table;
mod upkeep;
mod verdicts;

pub use self::archive::as_event_lines;
pub use self::read::{CountQuery, PeriodCount, SetAside, StreamStatus};
pub use self::recount::Recounted;
pub use self::verdicts::{Verdict, Verdicts};
