//! The files that coordinator, workers and finalizer pass to each other during a run.
//!
//! A batch is a file of [`Task`]s, named by its hash. A worker turns it into a file of
//! [`TaskResult`]s, and records a [`Receipt`] that points to that file. The [`Seal`] tells the
//! finalizer which batches count.

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use feedflip_core::record::{Position, Problem};
use feedflip_store::feed::{BlobRange, Edit, Entry, Op, Reject, SourceState};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::report::{Counts, Tally};
use crate::usage::Usage;

pub(crate) const BATCH_FILE: &str = "work/batch.txt";

/// One thing for a worker to do. In a batch's file, each task's line is followed by its input.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Task {
    #[serde(rename = "Judge")]
    Process {
        #[serde(rename = "read")]
        occurrence: Occurrence,
        id: String,
        hashes: RecordHashes,
        modified: Option<Timestamp>,
    },
    Refuse {
        #[serde(rename = "read")]
        occurrence: Occurrence,
        id: Option<String>,
        problem: Problem,
    },
    /// Delete an object that was absent from a complete scan.
    Remove(Entry),
    /// Keep an absent object as missing, since an unreadable record or paging may explain its
    /// absence.
    Spare(Entry),
    /// Like `Spare`, and also remove the fields that are now in `omit`.
    SpareAndRedact(Entry),
}

impl Versioned for Task {
    const FORMAT: u32 = 1;
}

/// One appearance of a record in a scan.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Occurrence {
    /// Its number in the scan.
    pub number: u64,
    pub position: Position,
    pub length: usize,
    /// For a readable record: whether an earlier one with its id went to a worker, and is counted
    /// in that batch's summary. For a broken one: whether an earlier record decides the entry.
    pub is_repeat: bool,
    /// Whether its published object may have been shaped by earlier rules.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reshaped: bool,
    /// Its entry in the base index, which workers then need not read.
    pub before: Option<Entry>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RecordHashes {
    pub raw: Hash,
    pub fingerprint: Hash,
}

impl Task {
    pub fn occurrence(&self) -> Option<&Occurrence> {
        match self {
            Self::Process { occurrence, .. } | Self::Refuse { occurrence, .. } => Some(occurrence),
            Self::Remove(_) | Self::Spare(_) | Self::SpareAndRedact(_) => None,
        }
    }

    /// The size of the published object that a worker may have to write again.
    pub fn kept_bytes(&self) -> usize {
        self.kept_object().map_or(0, |place| place.length as usize)
    }

    /// The published object that it replaces or keeps.
    pub fn kept_object(&self) -> Option<&BlobRange> {
        let entry = match self {
            Self::Process { occurrence, .. } | Self::Refuse { occurrence, .. } => {
                occurrence.before.as_ref()
            }
            Self::SpareAndRedact(entry) => Some(entry),
            Self::Remove(_) | Self::Spare(_) => None,
        };
        entry?.object.as_ref()
    }

    pub fn append(&self, input: &[u8], batch: &mut Vec<u8>) {
        if batch.is_empty() {
            batch.extend(format::header_line::<Self>());
        }
        format::push_line(batch, self);
        batch.extend_from_slice(input);
        batch.push(b'\n');
    }

    /// Each task of a batch, with its input.
    pub fn decode_all(key: &str, mut batch: Bytes) -> Result<Vec<(Self, Bytes)>> {
        format::check::<Self>(key, &format::take_line(&mut batch))?;
        let mut tasks = Vec::new();
        while !batch.is_empty() {
            let task: Self = format::parse(key, &format::take_line(&mut batch))?;
            let length = task.occurrence().map_or(0, |occurrence| occurrence.length);
            if length >= batch.len() {
                return Err(Error::damaged(key, "it ends inside a record"));
            }
            tasks.push((task, batch.split_to(length + 1).slice(..length)));
        }
        Ok(tasks)
    }
}

/// The result of one task. A batch's result is a file of these.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TaskResult {
    /// The record's number in the scan; `None` for an absent object.
    pub number: Option<u64>,
    /// `None` for a record without an id, and for a detail that is older than what is known.
    pub edit: Option<Edit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reject: Option<Reject>,
    /// Why its children could not be counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncounted: Option<String>,
    /// Whether it is a stub that has superseded an earlier record of the same scan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hides_record: bool,
    /// The time in its list entry, if its detail is older than that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lags_behind: Option<Timestamp>,
}

impl Versioned for TaskResult {
    const FORMAT: u32 = 1;
}

impl TaskResult {
    pub fn id(&self) -> Option<&str> {
        self.edit.as_ref().map(|edit| edit.after.id.as_str())
    }
}

impl Tally {
    /// Counts the change that readers see from `edit`, if any.
    pub fn add_edit(&mut self, edit: &Edit) {
        match edit.op() {
            Some(Op::Insert) => self.counts.inserted += 1,
            // Its record, if it has one, is counted as rejected.
            Some(Op::Update) if edit.is_redaction => {}
            Some(Op::Update) => self.counts.updated += 1,
            Some(Op::Delete) => self.counts.deleted += 1,
            None => {}
        }
        for (sum, counts) in self.children.values_mut().zip(&edit.children) {
            *sum += *counts;
        }
    }
}

/// A batch's result as the [`State`](feedflip_store::ports::State) port stores it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// The key of the file of [`TaskResult`] lines.
    pub file: String,
    /// A random number, by which a worker tells whether its result was the first.
    pub token: u64,
    #[serde(default, skip_serializing_if = "Usage::is_empty")]
    pub usage: Usage,
}

impl Versioned for Receipt {
    const FORMAT: u32 = 1;
}

/// The summary of a finished scan, for the finalizer. Only the batches that it lists count.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Seal {
    /// Whether absence meant deletion.
    pub is_full: bool,
    /// Under `files = "each"`: the file that was read, and whether another is ready.
    #[serde(default)]
    pub file: Option<(String, bool)>,
    pub source: SourceState,
    pub batches: Vec<Hash>,
    /// The numbers of records in those batches that a duplicate has superseded, in order.
    #[serde(rename = "beaten")]
    pub superseded: Vec<u64>,
    /// `seen`, `duplicates`, and the records that no worker had to look at.
    pub counts: Counts,
    pub warnings: Vec<String>,
    /// Where the source ended, to tell later whether it is still the same.
    pub bookmark: Option<String>,
}

impl Versioned for Seal {
    const FORMAT: u32 = 1;
}
