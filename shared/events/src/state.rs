//! The stream's state: how far its archive reaches, and how far that has been counted.

use std::collections::VecDeque;

use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use feedflip_store::lease::Lease;
use feedflip_store::monitor::{Watch, Watched};
use feedflip_store::state::StoredState;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::verdicts::Verdicts;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamState {
    /// The number of the last batch in the archive. The first is 1.
    pub archived: u64,
    pub forgotten: Forgotten,
    /// The counts that are read. It is there from before the first batch.
    pub active: Option<Generation>,
    /// A recount that is under way.
    pub next: Option<Generation>,
    /// The last numbers given out.
    pub generations: u64,
    pub folds: u64,
    pub revisions: u64,
    /// A period that closes by then is closed. Being stored, this cannot differ between clocks.
    pub closed_through: Timestamp,
    /// All events as they were judged on arrival, and how many of them the metrics have had.
    pub totals: Verdicts,
    pub measured: Verdicts,
    pub last_collected: Option<Timestamp>,
    /// What was in use at the last collection, and at the one before.
    pub spared: InUse,
    pub cleared: InUse,
    pub watch: Watch,
    tokens: VecDeque<u64>,
}

impl Versioned for StreamState {
    const FORMAT: u32 = 1;
}

/// The batches that have left the archive.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forgotten {
    pub through: u64,
    pub last_received: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InUse {
    pub forgotten: u64,
    pub generation: u64,
    pub folds: u64,
    pub summaries: Vec<String>,
}

/// The archive as one definition counts it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Generation {
    pub number: u64,
    pub definition: String,
    /// The last batch whose tally counts.
    pub counted: u64,
    #[serde(rename = "turn")]
    pub lease: Option<BatchLease>,
    /// The sum of the tallies through the batch `folded`.
    pub summary: Option<String>,
    pub folded: u64,
    /// The later tallies that have changed a closed period.
    pub revised: Vec<(u64, Revision)>,
    /// In a recount: the last batch whose late events count, what is left to the earlier
    /// generation, and the revision that the switch was.
    pub late_through: u64,
    pub carried: Option<Carried>,
    pub switch: Option<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
}

/// The key that was claimed last. If it is gone before its time, the keys have been lost, or
/// restored from an older backup.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Witness {
    pub key: Hash,
    pub until: Timestamp,
}

/// The lease on a generation's next batch. It only saves others the work: no count depends on it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BatchLease(#[serde(with = "StoredLease")] pub Lease);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Lease")]
struct StoredLease {
    holder: Option<String>,
    #[serde(rename = "ends")]
    expires: Timestamp,
}

/// A change to the periods that were closed at the time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub number: u64,
    pub closed_through: Timestamp,
}

impl Revision {
    /// The revision that this makes of a period that closes at `closes`, or else 0.
    pub fn of(revision: Option<Self>, closes: Timestamp) -> u64 {
        revision.filter(|revision| closes <= revision.closed_through).map_or(0, |r| r.number)
    }
}

/// The days that a recount could not rebuild. It starts with their old counts, which hold the
/// batches up to `through`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Carried {
    pub before: Timestamp,
    pub through: u64,
}

/// Which of the two generations.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    Active,
    Next,
}

impl Generation {
    /// What its counts carry as their definition.
    pub fn label(&self) -> String {
        let late = if self.late_through > 0 { "+late" } else { "" };
        format!("{}{late}", self.definition)
    }

    pub fn revision_by(&self, batch: u64) -> Option<Revision> {
        self.revised.iter().find(|(number, _)| *number == batch).map(|(_, revision)| *revision)
    }
}

impl StreamState {
    pub fn counted(&self) -> u64 {
        self.active.as_ref().map_or(0, |active| active.counted)
    }

    /// The generation in `lane`, if it has a batch to count. A recount stays behind the active
    /// generation, which also passes ids on to a feed.
    pub fn lagging(&mut self, lane: Lane) -> Option<&mut Generation> {
        let (goal, generation) = match lane {
            Lane::Active => (self.archived, &mut self.active),
            Lane::Next => (self.counted(), &mut self.next),
        };
        generation.as_mut().filter(|generation| generation.counted < goal)
    }

    pub fn generation(&mut self, number: u64) -> Option<&mut Generation> {
        self.active.iter_mut().chain(&mut self.next).find(|generation| generation.number == number)
    }

    /// Whether `attempt` is still at the batch that its generation has to count next.
    pub fn awaits(&mut self, attempt: &Generation) -> bool {
        self.generation(attempt.number).is_some_and(|stored| stored.counted == attempt.counted)
    }

    pub fn revise(&mut self) -> Revision {
        self.revisions += 1;
        Revision { number: self.revisions, closed_through: self.closed_through }
    }

    /// Closes the periods whose time has come, unless events for them may still be waiting.
    pub fn close_periods(&mut self, now: Timestamp) {
        if self.counted() == self.archived {
            self.closed_through = self.closed_through.max(now);
        }
    }

    /// Puts a recount that has caught up in the place of the active generation.
    pub fn switch_if_ready(&mut self) {
        let counted = self.counted();
        if let Some(next) = self.next.take_if(|next| next.counted == counted) {
            self.active = Some(Generation { switch: Some(self.revise()), ..next });
        }
    }
}

impl StoredState for StreamState {
    /// No feed has such a name.
    fn key(stream: &str) -> String {
        format!("{stream}#events")
    }

    fn new(_: &str, _: Timestamp) -> Self {
        Self::default()
    }

    fn tokens(&mut self) -> &mut VecDeque<u64> {
        &mut self.tokens
    }
}

impl Watched for StreamState {
    fn watch(&mut self) -> &mut Watch {
        &mut self.watch
    }
}
