//! What becomes of a run whose source makes it wait, or has stopped answering.

use std::time::Duration;

use feedflip_core::error::{Result, SourceError};
use feedflip_core::time::{age, show};
use jiff::Timestamp;
use tracing::info;

use crate::engine::Engine;
use crate::message::{Job, Message};
use crate::state::{Ending, FeedState, Lock};

/// The longest delay that a queue has to support.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(15 * 60);

/// A source that fails this often in a row, with no progress between, fails the run for good.
const MAX_INTERRUPTIONS: u32 = 3;

pub(crate) enum Handled {
    /// The same work will come again.
    Queued,
    /// The run has failed or is put off, and there is a report of that.
    Reported,
}

impl Engine {
    /// Acts on a source's error for the run that `lock` finds. `again` repeats the work that met
    /// it, if a queue may be asked to deliver that later.
    pub(crate) async fn handle_source_error(
        &self,
        feed: &str,
        lock: impl Fn(&mut FeedState) -> Result<&mut Lock>,
        error: &SourceError,
        again: Option<Job>,
    ) -> Result<Handled> {
        let now = self.now();
        if let (SourceError::Deferred { until, reason }, Some(job)) = (error, again)
            && age(now, *until) <= MAX_DELAY
        {
            info!(feed, "{reason}; going on at {}", show(*until));
            self.update(feed, |state| lock(state).map(|lock| lock.keep_until(*until))).await?;
            self.dependencies.queue.send_after(Message(job), age(now, *until)).await?;
            return Ok(Handled::Queued);
        }
        self.update(feed, |state| {
            let lock = lock(state)?;
            match pause_for(error, lock, now) {
                Some((until, ending)) => state.defer(until, ending, now),
                None => drop(state.end(Ending::failed(error), now)),
            }
            Ok(Handled::Reported)
        })
        .await
    }
}

/// Until when the run rests, and what is reported of this attempt. `None` if it is over.
fn pause_for(error: &SourceError, lock: &mut Lock, now: Timestamp) -> Option<(Timestamp, Ending)> {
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
