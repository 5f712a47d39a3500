//! One thing for the processor to do.

use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::hash::Hash;
use feedflip_core::record::{Detail, Position, Problem};
use feedflip_store::feed::{BlobRange, Entry};
use jiff::Timestamp;

use crate::run::candidate::{Candidate, Readable};

pub(crate) enum Task {
    Process {
        occurrence: Occurrence,
        id: String,
        hashes: RecordHashes,
        modified: Option<Timestamp>,
        /// Whether its rows are merged into those of the published group.
        is_merged: bool,
        /// What takes the record's place, if the source only lists ids.
        detail: Option<Detail>,
    },
    Refuse {
        occurrence: Occurrence,
        id: Option<String>,
        problem: Problem,
        /// False if another record with its id does.
        decides_entry: bool,
    },
    /// Delete an object that was absent from a complete scan.
    Remove(Entry),
    /// Let such an object begin to linger instead.
    Linger(Entry),
    /// Remove the fields that are now in `omit` from an object that lingers.
    Redact(Entry),
    /// Keep an absent object as missing, since an unreadable record or paging may explain its
    /// absence.
    Spare(Entry),
    /// Like `Spare`, and also remove the fields that are now in `omit`.
    SpareAndRedact(Entry),
    /// Publish the photos that have been fetched. Each text holds some
    /// [`Outcomes`](feedflip_core::photos::Outcomes), oldest first.
    AddPhotos { entry: Entry, outcomes: Vec<Bytes> },
}

/// One appearance of a record in a scan.
pub(crate) struct Occurrence {
    pub position: Position,
    pub text: Bytes,
    /// The key of the archive that it came in.
    pub archive: Option<Arc<str>>,
    /// Its id's entry in the base index.
    pub before: Option<Entry>,
}

impl Occurrence {
    pub fn of(candidate: &Candidate, before: Option<Entry>) -> Self {
        let Candidate { position, text, archive, .. } = candidate;
        Self { position: position.clone(), text: text.clone(), archive: archive.clone(), before }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RecordHashes {
    pub raw: Hash,
    pub fingerprint: Hash,
}

impl Task {
    /// The task for a `candidate` that is the readable `record`.
    pub fn process(candidate: &Candidate, record: &Readable, before: Option<Entry>) -> Self {
        Self::Process {
            occurrence: Occurrence::of(candidate, before),
            id: candidate.id.clone(),
            hashes: RecordHashes { raw: record.raw, fingerprint: record.fingerprint },
            modified: record.modified,
            is_merged: record.is_merged,
            detail: None,
        }
    }

    /// The task for an entry whose id has left the source.
    pub fn for_absent(entry: Entry, may_linger: bool) -> Self {
        if may_linger && entry.object.is_some() { Self::Linger(entry) } else { Self::Remove(entry) }
    }

    /// About what the processor holds in memory for it. A small record can stand for a large object,
    /// as a partial update does.
    pub fn weight(&self) -> usize {
        let input = match self {
            Self::Process { occurrence, .. } | Self::Refuse { occurrence, .. } => {
                occurrence.text.len()
            }
            _ => 0,
        };
        let length = |place: Option<&BlobRange>| place.map_or(0, |place| place.length as usize);
        input.max(length(self.kept_object()))
            + length(self.kept_entry().and_then(Entry::photo_list))
    }

    /// The published object that it replaces or keeps.
    pub fn kept_object(&self) -> Option<&BlobRange> {
        self.kept_entry()?.object.as_ref()
    }

    pub fn kept_entry(&self) -> Option<&Entry> {
        match self {
            Self::Process { occurrence, .. } | Self::Refuse { occurrence, .. } => {
                occurrence.before.as_ref()
            }
            Self::SpareAndRedact(entry)
            | Self::Linger(entry)
            | Self::Redact(entry)
            | Self::AddPhotos { entry, .. } => Some(entry),
            Self::Remove(_) | Self::Spare(_) => None,
        }
    }
}
