//! The index's entry for one id.
//!
//! The index also has entries for ids that are rejected, filtered or withdrawn. `object`, not
//! `state`, says whether readers see an object: a rejected or missing record keeps its last good
//! one.

use feedflip_core::hash::Hash;
use feedflip_core::photos::PhotoSummary;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::BlobRange;
use crate::sorted::Keyed;

/// What is known of one id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub state: EntryState,
    /// The published object. A rejected or missing record keeps its last good one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<BlobRange>,
    /// The byte hash (`raw`) and the content hash (`fingerprint`) of the last record that was not
    /// rejected. The byte hash recognises an unchanged record without parsing it.
    pub raw: Hash,
    pub fingerprint: Hash,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified: Option<Timestamp>,
    /// The object's value for `guard.by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The record's values for `scope`. In a feed with joins, the ids that it is joined by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// The start of the run that first published the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<Timestamp>,
    /// The start of the run that last changed the entry's state or object.
    pub since: Timestamp,
    /// In a feed with `media`, if the object has any photos.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub photos: Option<Box<EntryPhotos>>,
}

/// A table stores this in a binary form without names, so its fields must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryPhotos {
    /// The object's [`PhotoList`](feedflip_core::photos::PhotoList).
    pub list: BlobRange,
    pub summary: PhotoSummary,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryState {
    Published,
    Rejected,
    Filtered,
    Withdrawn,
    /// Absent from the source, but perhaps inside a record that could not be read.
    Missing,
    /// A tombstone for an id that is absent from the source. Only patches have these, to cancel
    /// older entries.
    Gone,
    /// Absent from the source since the entry's `since`, and kept for a while by `linger`.
    Lingering,
}

impl Entry {
    pub fn lingers(&self) -> bool {
        self.state == EntryState::Lingering
    }

    pub fn photo_list(&self) -> Option<&BlobRange> {
        self.photos.as_ref().map(|photos| &photos.list)
    }

    /// An entry without an object.
    pub fn bare(id: &str, state: EntryState, since: Timestamp) -> Self {
        Self {
            id: id.to_owned(),
            state,
            object: None,
            raw: Hash::default(),
            fingerprint: Hash::default(),
            modified: None,
            group: None,
            scope: None,
            added: None,
            since,
            photos: None,
        }
    }
}

impl Keyed for Entry {
    fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}
