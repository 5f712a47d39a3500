//! A record as a source delivers it, before any rule has looked at it.
//!
//! Most records are the same as in the last run. So a reader passes on their bytes as they came,
//! with a [`Converter`] that makes JSON of them only if they turn out to have changed.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::SourceError;

/// What separates a repair from its position, in a warning.
const FIRST_IN: &str = ", first in ";

/// One object's JSON text, or why the source did not give this one.
pub type Detail = Result<Bytes, SourceError>;

#[derive(Debug, Clone)]
pub struct Record {
    /// Unvalidated JSON text. If `flaw` or `converter` is set, the raw input instead. It may be a
    /// slice of the reader's buffer, and keep all of that in memory.
    pub text: Bytes,
    pub position: Position,
    pub flaw: Option<Box<Flaw>>,
    /// The pending conversion to JSON. It is lazy because unchanged records never need it.
    pub converter: Option<Arc<dyn Converter>>,
    /// Present in a feed that has `from`.
    pub derivation: Option<Box<Derivation>>,
    /// In a feed with `media`: the key of the [`Archive`](crate::photos::Archive) that it came in.
    pub archive: Option<Arc<str>>,
}

/// What is known of a record that is another feed's object.
#[derive(Debug, Clone, Serialize)]
pub struct Derivation {
    pub id: String,
    /// The ids by which it is joined, in the form in which its index entry keeps them.
    pub links: Option<String>,
    pub presence: Presence,
}

/// Whether an input has an object. If it has none, the record only says so, and has no text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    Published,
    Absent,
    /// By the input's `deleted_when` or `where`, so it must not linger.
    Removed,
    /// The record is about one of the feed's own objects. Its text is what came of fetching the
    /// photos.
    HasNewPhotos,
}

pub trait Converter: fmt::Debug + Send + Sync {
    /// A value that is mixed into the raw hash. It must differ between converters that would make
    /// different records of the same bytes.
    fn salt(&self) -> u64;

    /// Sets the JSON text or the flaw of `record`. Returns a description of each repair it made.
    fn convert(&self, record: &mut Record) -> Vec<String>;
}

impl Record {
    pub fn new(json: impl Into<Bytes>, position: Position) -> Self {
        Self {
            text: json.into(),
            position,
            flaw: None,
            converter: None,
            derivation: None,
            archive: None,
        }
    }

    /// Runs the pending conversion, if any. Adds a warning for each kind of repair that `warnings`
    /// does not mention yet.
    pub fn convert(&mut self, warnings: &mut Vec<String>) {
        let Some(converter) = self.converter.take() else { return };
        // A converter replaces the whole record, and knows nothing of where it came from.
        let archive = self.archive.take();
        for repair in converter.convert(self) {
            note_repair(warnings, format!("{repair}{FIRST_IN}{}", self.position));
        }
        self.archive = archive;
    }
}

/// Adds a `warning` that [`Record::convert`] has given, unless `warnings` mention its kind of repair.
pub fn note_repair(warnings: &mut Vec<String>, warning: String) {
    let repair = warning.split_once(FIRST_IN).map_or(warning.as_str(), |(repair, _)| repair);
    if !warnings.iter().any(|known| known.contains(repair)) {
        warnings.push(warning);
    }
}

/// Why a reader could not turn its input into a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    pub reason: String,
    /// The readable part, as JSON text that may be truncated. It is searched for the id.
    pub readable: Bytes,
    /// Whether the input may have swallowed other records, or its id may be the wrong one.
    pub may_hide_others: bool,
}

/// A record's position in its source, counted from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Line(u64),
    Record(u64),
    /// A file name and a position in that file, for a source of several files.
    In(Box<(Arc<str>, Position)>),
    /// The name of the feed whose object it is.
    Feed(Arc<String>),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Record(number) => write!(f, "record {number}"),
            Self::In(place) => write!(f, "{} of {}", place.1, place.0),
            Self::Feed(name) => write!(f, "from {name}"),
        }
    }
}
