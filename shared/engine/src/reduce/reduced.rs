//! What a reduce task has found and written. The finalizer adds those of all ranges up.

use feedflip_core::config::FeedConfig;
use feedflip_core::format::Versioned;
use feedflip_core::time::earliest;
use feedflip_store::feed::{MAX_LISTED_REJECTS, Patch, Reject};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Deletions;
use crate::report::{Counts, Tally};
use crate::run::anomalies::Anomalies;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reduced {
    /// Without `total`. Its `seen` has only what the scan has not read: the stored rejects that
    /// were tried again, and the objects that begin to linger.
    pub tally: Tally,
    pub deletions: Deletions,
    pub patch: Patch,
    /// The edits that the plan withholds, which are in neither of the patch's lists.
    pub withheld: Patch,
    pub withheld_tally: Tally,
    pub(super) rejects: Vec<NumberedReject>,
    /// In a run that is not full: the ids of earlier rejects that it has dealt with.
    pub outdated_rejects: Vec<String>,
    pub anomalies: Anomalies,
    /// Why children could not be counted.
    pub uncounted: Option<String>,
    /// The highest `modified`, and the lowest one whose detail lagged behind it.
    pub newest: Option<Timestamp>,
    pub oldest_lagging: Option<Timestamp>,
    /// The earliest time since which an entry lingers, among those that it has seen.
    pub lingering_since: Option<Timestamp>,
}

impl Versioned for Reduced {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct NumberedReject {
    /// Its record's number in the scan.
    pub number: u64,
    /// Whether it is broken, and has no id or repeats one.
    pub is_nameless: bool,
    pub reject: Reject,
}

impl Reduced {
    pub fn new(config: &FeedConfig) -> Self {
        Self {
            tally: Tally::zero(config),
            deletions: Deletions::default(),
            patch: Patch::default(),
            withheld: Patch::default(),
            withheld_tally: Tally::zero(config),
            rejects: Vec::new(),
            outdated_rejects: Vec::new(),
            anomalies: Anomalies::default(),
            uncounted: None,
            newest: None,
            oldest_lagging: None,
            lingering_since: None,
        }
    }

    /// Adds the next range.
    pub fn append(&mut self, later: Self) {
        self.tally.add(&later.tally);
        self.deletions.append(later.deletions);
        self.patch.append(later.patch);
        self.withheld.append(later.withheld);
        self.withheld_tally.add(&later.withheld_tally);
        self.rejects.extend(later.rejects);
        self.outdated_rejects.extend(later.outdated_rejects);
        self.anomalies.append(later.anomalies);
        self.uncounted = self.uncounted.take().or(later.uncounted);
        self.newest = self.newest.max(later.newest);
        self.oldest_lagging = earliest(self.oldest_lagging, later.oldest_lagging);
        self.lingering_since = earliest(self.lingering_since, later.lingering_since);
    }

    /// How many records the source has sent more than once.
    pub fn repeats(&self) -> u64 {
        self.tally.counts.duplicates + self.anomalies.repeated_rows
    }

    /// The rejects to list, in the order of the source.
    pub fn take_rejects(&mut self) -> Vec<Reject> {
        self.rejects.sort_unstable_by_key(|one| one.number);
        let (mut listed, mut nameless) = (Vec::new(), 0);
        for NumberedReject { is_nameless, reject, .. } in self.rejects.drain(..) {
            nameless += usize::from(is_nameless);
            if !is_nameless || nameless <= MAX_LISTED_REJECTS {
                listed.push(reject);
            }
        }
        listed
    }

    /// The line for the log, unless no record was judged to any effect.
    pub fn summary(&self) -> Option<String> {
        let Counts { inserted, updated, deleted, rejected, .. } = self.tally.counts;
        (inserted + updated + deleted + rejected > 0)
            .then(|| format!("[batch summary] {}", self.tally.summary()))
    }
}
