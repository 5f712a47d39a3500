//! The changes that a run makes.
//!
//! An [`Edit`] pairs an id's old and new index entry. Only an edit that changes the published
//! object has an [`Op`], and is stored as a [`Changed`] line of the version.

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

/// An id's entry in the base index, and its new entry. All counts are derived from edits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    /// The old entry. It is boxed because a first load has none.
    pub before: Option<Box<Entry>>,
    pub after: Entry,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// The counts of child entities, in the order of the feed's `children`. Empty if not counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildCounts>,
    /// Whether it only removes omitted fields from a last good object.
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

    /// The change that readers see, if any. An unchanged object keeps its range, so comparing
    /// ranges is enough. The start of lingering always makes a version, since the guard compares
    /// with earlier versions.
    pub fn op(&self) -> Option<Op> {
        match (self.published_before(), &self.after.object) {
            (None, None) => None,
            (None, Some(_)) => Some(Op::Insert),
            (Some(_), None) => Some(Op::Delete),
            (Some(before), after) => {
                (before.object != *after || self.begins_to_linger()).then_some(Op::Update)
            }
        }
    }

    pub fn begins_to_linger(&self) -> bool {
        self.after.lingers() && !self.before.as_deref().is_some_and(Entry::lingers)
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
    /// Websites read these lines and refuse any higher number, so it stays 1.
    const FORMAT: u32 = 1;
}

impl Keyed for Changed {
    fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}
