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

    /// Whether a version of an input is on its way into this feed. The versions are compared,
    /// because an input tells its followers only some time after its flip.
    pub(crate) fn is_catching_up(&self, inputs: &Readiness) -> bool {
        let Readiness::Ready(inputs) = inputs else { return false };
        let is_behind = self.followed.as_ref().is_some_and(|last| last.inputs != *inputs);
        !self.is_paused && (is_behind || self.has_news_of_inputs || self.lock.is_some())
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
