//! Tracks the objects that events have asked to be synced.
//!
//! The state record holds only a range of batch numbers for each stream. The ids are in the
//! stream's files, where an event-triggered run reads them.

use std::collections::BTreeMap;

use feedflip_store::monitor::AlertKind;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::FeedState;

/// The most batches of one stream that a run takes on. The rest go to the next.
const MAX_BATCHES: u64 = 2000;

/// The batches of one stream that come after `synced`, up to `through`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RequestedBatches {
    pub synced: u64,
    pub through: u64,
}

impl FeedState {
    pub fn want(&mut self, stream: &str, batch: u64) {
        let only_this = RequestedBatches { synced: batch - 1, through: batch };
        let wanted = self.wanted.entry(stream.to_owned()).or_insert(only_this);
        if batch > wanted.through {
            *wanted = if wanted.synced == wanted.through {
                only_this
            } else {
                RequestedBatches { through: batch, ..*wanted }
            };
        }
    }

    /// The batches that the next event-triggered run has to cover, by stream.
    pub(super) fn waiting(&self) -> BTreeMap<String, RequestedBatches> {
        let waiting = self.wanted.iter().filter(|(_, wanted)| wanted.synced < wanted.through);
        let share = |wanted: &RequestedBatches| RequestedBatches {
            through: wanted.through.min(wanted.synced + MAX_BATCHES),
            ..*wanted
        };
        waiting.map(|(stream, wanted)| (stream.clone(), share(wanted))).collect()
    }

    /// Events wait while a run is held, since any new version would prevent its approval.
    pub(super) fn has_events_to_sync(&self) -> bool {
        self.held.is_none() && !self.waiting().is_empty()
    }

    /// Whether a run should follow at once on the one that has ended.
    pub fn wants_another_run(&self, now: Timestamp) -> bool {
        let may_run = self.lock.is_none() && !self.is_paused;
        may_run
            && (self.is_sync_owed
                || self.has_news_of_inputs
                || self.is_file_due(now)
                || (self.held.is_none() && self.photos.wants_run(now))
                || (self.has_events_to_sync() && !self.is_failing()))
    }

    /// Whether the last event-triggered run failed. Retries are then left to the tick, so that a
    /// source that is down gets a pause.
    pub fn is_failing(&self) -> bool {
        self.watch.conditions.contains_key(&AlertKind::EventsFailed)
    }

    pub fn note_synced(&mut self, covered: &BTreeMap<String, RequestedBatches>) {
        for (stream, covered) in covered {
            self.wanted.entry(stream.clone()).or_insert(*covered).synced = covered.through;
        }
    }
}
