//! Fetches the details for a batch whose source lists only ids or summaries.
//!
//! A detail that fails rejects only its own object, unless the failures look like an outage.

use std::time::Duration;

use bytes::Bytes;
use feedflip_core::error::SourceError;
use feedflip_core::record::{Detail, Rules};
use feedflip_core::time::{DAY, age};
use feedflip_store::feed::EntryState;
use jiff::Timestamp;

use crate::ports::Sources;
use crate::rate::limiter::RateLimiter;
use crate::run::batch::Task;

/// Fetches the detail that replaces each task's record. It is `None` for a task that needs none.
pub(super) async fn fetch(
    tasks: &[(Task, Bytes)],
    rules: &Rules,
    sources: &dyn Sources,
    limiter: RateLimiter,
) -> Result<Vec<Option<Detail>>, SourceError> {
    let (mut places, mut ids) = (Vec::new(), Vec::new());
    for (place, (task, input)) in tasks.iter().enumerate() {
        if let (Some(_), Task::Process { id, .. }) = (&rules.config.http.detail, task)
            && !rules.is_withdrawal(input)
        {
            places.push(place);
            ids.push(id.clone());
        }
    }
    let mut details = vec![None; tasks.len()];
    if !ids.is_empty() {
        let fetched = sources.details(&rules.config, &ids, limiter).await?;
        for (place, detail) in places.into_iter().zip(fetched) {
            details[place] = Some(detail);
        }
    }
    Ok(details)
}

/// Fails if the source seems to be down: every detail request failed, and at least `several` failed
/// transiently for objects that were not already rejected. The batch is then retried later, and its
/// objects are not rejected.
pub(super) fn check_for_outage(
    tasks: &[(Task, Bytes)],
    details: &[Option<Detail>],
    several: usize,
) -> Result<(), SourceError> {
    let was_rejected = |task: &Task| {
        task.occurrence()
            .and_then(|occurrence| occurrence.before.as_ref())
            .is_some_and(|entry| entry.state == EntryState::Rejected)
    };
    let mut failures = tasks.iter().zip(details).filter_map(|((task, _), detail)| match detail {
        Some(Err(error @ SourceError::Interrupted(_))) if !was_rejected(task) => Some(error),
        _ => None,
    });
    match failures.nth(several - 1) {
        Some(error) if details.iter().flatten().all(Result::is_err) => {
            Err(error.clone().reworded(|cause| format!("no detail can be fetched: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Whether a detail has not caught up with its list entry yet. One that is still older after a day
/// never will be, since the two times then mean different things.
pub(super) fn lags(detail: Timestamp, listed: Timestamp, now: Timestamp) -> bool {
    // Only one of the two may have fractions of a second.
    age(detail, listed) >= Duration::from_secs(1) && age(listed, now) < DAY
}
