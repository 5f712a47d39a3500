//! What a run does to an id, and the record of it that each version keeps.

use feedflip_core::format::Versioned;
use feedflip_core::record::ChildCounts;
use serde::{Deserialize, Serialize};

use super::{BlobRange, Entry, EntryState};
use crate::sorted::Keyed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Insert,
    Update,
    Delete,
}

impl Op {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// An id's entry in the base index, and the one it is to get. All counts are taken from these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    /// Boxed, since a first load has none, and the finalizer holds all its edits.
    pub before: Option<Box<Entry>>,
    pub after: Entry,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// In the order of the feed's `children`; empty if they were not counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildCounts>,
    /// Whether it only takes omitted fields out of a last good object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_redaction: bool,
}

impl Edit {
    pub fn new(before: Option<Entry>, after: Entry) -> Self {
        Self {
            before: before.map(Box::new),
            after,
            fields: Vec::new(),
            children: Vec::new(),
            is_redaction: false,
        }
    }

    /// The old entry, if it had an object published.
    pub fn published_before(&self) -> Option<&Entry> {
        self.before.as_deref().filter(|entry| entry.object.is_some())
    }

    /// What a reader would notice. An object that is unchanged keeps its place.
    pub fn op(&self) -> Option<Op> {
        match (self.published_before(), &self.after.object) {
            (None, None) => None,
            (None, Some(_)) => Some(Op::Insert),
            (Some(_), None) => Some(Op::Delete),
            (Some(before), after) => (before.object != *after).then_some(Op::Update),
        }
    }

    pub fn changes_entry(&self) -> bool {
        self.before.as_deref() != Some(&self.after)
    }

    pub fn change(&self) -> Option<Changed> {
        Some(Changed {
            op: self.op()?,
            id: self.after.id.clone(),
            state: self.after.state,
            object: self.after.object.clone(),
            fields: self.fields.clone(),
        })
    }
}

/// A line of a version's `changes/`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    pub op: Op,
    pub id: String,
    pub state: EntryState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<BlobRange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

impl Versioned for Changed {
    /// Websites read this and refuse any higher number, so it stays 1.
    const FORMAT: u32 = 1;
}

impl Keyed for Changed {
    fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}
