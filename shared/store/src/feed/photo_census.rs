//! The numbers of a version's photos.

use std::collections::BTreeMap;

use feedflip_core::hash::Hash;
use feedflip_core::photos::{Look, PhotoCounts};
use serde::{Deserialize, Serialize};

use super::Entry;

/// The counts by the look that their entries go by. So a change of sizes shows in them at once.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PhotoCensus(BTreeMap<Hash, PhotoCounts>);

impl PhotoCensus {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The counts, where every photo of another `look` is waiting.
    pub fn counts(&self, look: &Look) -> PhotoCounts {
        let mut counts = self.0.get(&look.hash()).copied().unwrap_or_default();
        counts.waiting +=
            self.0.values().map(|counts| counts.total()).sum::<u64>() - counts.total();
        counts
    }

    /// The counts as their entries have them.
    pub fn as_stored(&self) -> PhotoCounts {
        let mut sum = PhotoCounts::default();
        self.0.values().for_each(|counts| sum += *counts);
        sum
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        if let Some(photos) = &entry.photos {
            *self.0.entry(photos.summary.look).or_default() += photos.summary.counts();
        }
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        for (look, counts) in &other.0 {
            *self.0.entry(*look).or_default() += *counts;
        }
    }

    pub(super) fn remove_all(&mut self, other: &Self) {
        for (look, counts) in &other.0 {
            *self.0.entry(*look).or_default() -= *counts;
        }
        self.0.retain(|_, counts| counts.total() > 0);
    }
}
