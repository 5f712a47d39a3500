//! When a feed with `from` is due.
//!
//! It has no schedule. It is due whenever its inputs' versions, or its configuration, are not those
//! that its last run began with.

use feedflip_core::hash::Hash;
use feedflip_core::time::{HOUR, age};
use feedflip_store::monitor::AlertKind;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Applicant, FeedState};

/// How a feed's inputs stand.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Readiness {
    /// Holds a hash of their versions.
    Ready(Hash),
    /// Holds the name of one that has never been synced.
    WaitingFor(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Followed {
    inputs: Hash,
    config: Hash,
    at: Timestamp,
}

impl FeedState {
    /// Whether a run is to be begun now because of the inputs.
    pub(super) fn take_news_of_inputs(&mut self, applicant: &Applicant) -> bool {
        if self.lock.is_some() || self.is_paused {
            return false;
        }
        self.has_news_of_inputs = false;
        let Some(Readiness::Ready(inputs)) = applicant.inputs else { return false };
        self.followed.as_ref().is_none_or(|last| {
            // The same run would most likely fail again, so it is not tried at every tick.
            let has_failed = self.watch.conditions.contains_key(&AlertKind::Failed);
            (last.inputs, last.config) != (inputs, applicant.pinned)
                || (has_failed && age(last.at, applicant.now) >= HOUR)
        })
    }

    /// Notes what a sync begins with.
    pub(super) fn note_inputs(&mut self, applicant: &Applicant) {
        self.followed = match applicant.inputs {
            Some(Readiness::Ready(inputs)) => {
                Some(Followed { inputs, config: applicant.pinned, at: applicant.now })
            }
            _ => None,
        };
    }
}
