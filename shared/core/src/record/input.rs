//! A record as a source delivers it, before any rule has looked at it.
//!
//! Most records are the same as in the last run. So a reader passes on their bytes as they came,
//! with a [`Converter`] that makes JSON of them only if they turn out to have changed.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::SourceError;

/// One object's JSON text, or why the source did not give this one.
pub type Detail = Result<Bytes, SourceError>;

#[derive(Debug, Clone)]
pub struct Record {
    /// JSON text, still unchecked. With a `flaw` or a `converter`, the input as it came.
    pub text: Bytes,
    pub position: Position,
    pub flaw: Option<Box<Flaw>>,
    /// Most records are the same as last time, and never need to become JSON.
    pub converter: Option<Arc<dyn Converter>>,
}

pub trait Converter: fmt::Debug + Send + Sync {
    /// Differs between converters that would make different records of the same bytes.
    fn salt(&self) -> u64;

    /// Gives `record` its JSON text or its flaw. Returns, in words, what had to be repaired.
    fn convert(&self, record: &mut Record) -> Vec<String>;
}

impl Record {
    pub fn new(json: impl Into<Bytes>, position: Position) -> Self {
        Self { text: json.into(), position, flaw: None, converter: None }
    }

    /// Each kind of repair that is not among the `warnings` yet is added.
    pub fn convert(&mut self, warnings: &mut Vec<String>) {
        let Some(converter) = self.converter.take() else { return };
        for repair in converter.convert(self) {
            if !warnings.iter().any(|warning| warning.contains(&repair)) {
                warnings.push(format!("{repair}, first in {}", self.position));
            }
        }
    }
}

/// Why a reader could not turn its input into a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    pub reason: String,
    /// As much as could be made out, as JSON text that may be cut off. The id is sought in it.
    pub readable: Bytes,
    /// Whether the input may have swallowed other records, or its id may be the wrong one.
    pub may_hide_others: bool,
}

/// Where a record stands in its source, counted from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Line(u64),
    Record(u64),
    /// In the file of this name, where the source is several.
    In(Box<(Arc<str>, Position)>),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Record(number) => write!(f, "record {number}"),
            Self::In(place) => write!(f, "{} of {}", place.1, place.0),
        }
    }
}
