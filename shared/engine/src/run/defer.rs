//! Decides whether a source error defers a run or fails it.
//!
//! A deferred run keeps its lock and its progress, and a later sync or tick takes it over.

use std::time::Duration;

use feedflip_core::error::SourceError;
use feedflip_core::time::show;
use jiff::Timestamp;

use crate::state::{Ending, Lock};

/// The longest delay that a queue has to support.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(15 * 60);

/// A source that fails this often in a row, with no progress between, fails the run for good.
const MAX_INTERRUPTIONS: u32 = 3;

pub(crate) enum Handled {
    /// A delayed message will retry the work.
    Queued,
    /// The run has failed or is deferred, and there is a report of that.
    Reported,
}

/// The time until which the run is deferred, and the report of this attempt. `None` if the run must
/// fail.
pub(super) fn pause_for(
    error: &SourceError,
    lock: &mut Lock,
    now: Timestamp,
) -> Option<(Timestamp, Ending)> {
    let run = &lock.run;
    match error {
        SourceError::Deferred { until, reason } => {
            lock.takeovers = 0;
            let reason = format!(
                "{reason}. The first sync or tick after {} goes on with run {run}",
                show(*until)
            );
            Some((*until, Ending::skipped(&reason)))
        }
        SourceError::Interrupted(reason) if lock.takeovers + 1 < MAX_INTERRUPTIONS => Some((
            now,
            Ending::failed(format!("{reason}. The next sync or tick goes on with run {run}")),
        )),
        _ => None,
    }
}
