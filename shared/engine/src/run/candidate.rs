//! A *candidate* is a record whose bytes the scan did not recognise, so it may have changed.
//!
//! Candidates pass from the scan through the map step to the reduce step. They are stored in a
//! binary form, since a first load has one for every record.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::hash::Hash;
use feedflip_core::record::{Accepted, ChildCounts, Position, Problem};
use feedflip_store::feed::BlobRange;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// About what a candidate and the edit that is made of it take in memory, without any text.
pub(crate) const EDIT_BYTES: u64 = 600;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Candidate {
    /// For [`Kind::Nameless`] a made-up one, which spreads such records over the ranges.
    pub id: String,
    /// Its number in the scan, from 1.
    pub number: u64,
    pub position: Position,
    pub kind: Kind,
    /// In a feed with joins, what its entry has to keep of the ids that it is joined by.
    pub links: Option<Box<str>>,
    /// In a feed with `media`, the key of the archive that it came in.
    pub archive: Option<Arc<str>>,
    /// The record without its omitted fields, unless [`Stage`] says otherwise.
    #[serde(skip)]
    pub text: Bytes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Readable(Readable),
    /// It could not be read, but has an id.
    Broken(Box<Problem>),
    Nameless(Box<Problem>),
    /// No record, but word that the input of a derived feed has no such object.
    Absent {
        may_linger: bool,
    },
    /// No record, but what came of fetching an object's photos, which is its text.
    Photos,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Readable {
    pub raw: Hash,
    pub fingerprint: Hash,
    #[serde(with = "jiff::fmt::serde::timestamp::nanosecond::optional")]
    pub modified: Option<Timestamp>,
    /// Whether it came in a delta, where a record that is older than its entry does not apply.
    pub may_be_stale: bool,
    /// Whether it holds rows that are merged into those of the published group.
    pub is_merged: bool,
    /// Whether it is a stored reject, which counts only if the source has no record with its id.
    pub is_retry: bool,
    /// Whether its text has the published form.
    pub is_compact: bool,
    pub stage: Stage,
}

/// How far a readable record has been judged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Unjudged,
    /// Its entry in the base is known to settle it. It has no text.
    Settled,
    /// It is valid, its id is new, and its text is its object. The map step has yet to store that.
    Accepted(Box<Insert>),
    /// It is valid and its id is new, which is the usual result of the map step. It has no text.
    Inserted(Box<Insert>),
    /// Any other result of the map step. The text is the [`Verdict`](crate::process::Verdict).
    Judged,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Insert {
    pub object: BlobRange,
    pub group: Option<String>,
    pub scope: Option<String>,
    pub children: Vec<ChildCounts>,
}

/// An object that has no file yet.
pub(crate) struct NewObject<'a> {
    pub id: &'a str,
    pub place: &'a mut BlobRange,
    pub bytes: Bytes,
}

impl Candidate {
    pub fn readable(&self) -> Option<&Readable> {
        match &self.kind {
            Kind::Readable(record) => Some(record),
            Kind::Broken(_) | Kind::Nameless(_) | Kind::Absent { .. } | Kind::Photos => None,
        }
    }

    /// The record, if it is readable and nothing is known yet of how it counts.
    pub fn unjudged(&self) -> Option<&Readable> {
        self.readable().filter(|record| record.stage == Stage::Unjudged)
    }

    /// Whether its text has yet to be judged, or to be stored as an object.
    pub fn is_open(&self) -> bool {
        self.readable().is_some_and(|one| matches!(one.stage, Stage::Unjudged | Stage::Accepted(_)))
    }

    pub fn accept(&mut self, Accepted { group, scope, children }: Accepted) {
        let (object, text) = (BlobRange::unplaced(&self.text), mem::take(&mut self.text));
        self.advance(Stage::Accepted(Box::new(Insert { object, group, scope, children })), text);
    }

    /// Gives up the text of an accepted record. It counts as inserted once that has its place.
    pub fn take_object(&mut self) -> Option<NewObject<'_>> {
        let Kind::Readable(Readable { stage, .. }) = &mut self.kind else { return None };
        *stage = match mem::replace(stage, Stage::Unjudged) {
            Stage::Accepted(insert) => Stage::Inserted(insert),
            other => other,
        };
        let Stage::Inserted(insert) = stage else { return None };
        Some(NewObject {
            id: &self.id,
            place: &mut insert.object,
            bytes: mem::take(&mut self.text),
        })
    }

    pub fn advance(&mut self, stage: Stage, text: Bytes) {
        if let Kind::Readable(record) = &mut self.kind {
            (record.stage, self.text) = (stage, text);
        }
    }

    /// About what it takes in the memory of a reduce task.
    pub fn weight(&self) -> u64 {
        EDIT_BYTES + self.text.len() as u64
    }

    /// Sorts by id, and the records of an id in the order of the source.
    pub fn sort(candidates: &mut [Self]) {
        // Comparing numbers is much faster than following pointers to the ids.
        candidates.sort_by_cached_key(Self::id_prefix);
        for tied in candidates.chunk_by_mut(|a, b| a.id_prefix() == b.id_prefix()) {
            tied.sort_by(|a, b| (&a.id, a.number).cmp(&(&b.id, b.number)));
        }
    }

    fn id_prefix(&self) -> u128 {
        let mut prefix = [0; 16];
        prefix.iter_mut().zip(self.id.bytes()).for_each(|(place, byte)| *place = byte);
        u128::from_be_bytes(prefix)
    }

    fn object_key(&mut self) -> Option<&mut Arc<str>> {
        match &mut self.kind {
            Kind::Readable(Readable { stage: Stage::Inserted(insert), .. }) => {
                Some(&mut insert.object.key)
            }
            _ => None,
        }
    }
}

/// Appends `candidates` to `file` until it has `limit` bytes, or more. These are one *block*, which
/// can be decoded by itself.
pub(crate) fn encode_block(
    candidates: &mut impl Iterator<Item = Candidate>,
    file: &mut Vec<u8>,
    limit: usize,
) {
    let mut last_key = Arc::default();
    for mut candidate in candidates {
        // Neighbours share a pack, whose long key is stored once.
        match candidate.object_key() {
            Some(key) if *key == last_key => *key = Arc::default(),
            Some(key) => last_key = Arc::clone(key),
            None => {}
        }
        append(&(&candidate, candidate.text.len()), file);
        file.extend_from_slice(&candidate.text);
        if file.len() >= limit {
            return;
        }
    }
}

/// `key` names the block's file in an error.
pub(crate) fn decode_block(key: &str, mut block: Bytes) -> Result<Vec<Candidate>> {
    let (mut candidates, mut last_key) = (Vec::new(), Arc::default());
    while !block.is_empty() {
        let ((mut candidate, length), rest): ((Candidate, usize), _) =
            postcard::take_from_bytes(&block).map_err(|error| Error::damaged(key, error))?;
        let Some((text, rest)) = rest.split_at_checked(length) else {
            return Err(Error::damaged(key, "it ends inside a record"));
        };
        (candidate.text, block) = (block.slice_ref(text), block.slice_ref(rest));
        match candidate.object_key() {
            Some(key) if key.is_empty() => *key = Arc::clone(&last_key),
            Some(key) => last_key = Arc::clone(key),
            None => {}
        }
        candidates.push(candidate);
    }
    Ok(candidates)
}

/// Appends the binary form of `value`.
pub(super) fn append(value: &impl Serialize, file: &mut Vec<u8>) {
    postcard::to_io(value, file).expect("every list has a known length");
}
