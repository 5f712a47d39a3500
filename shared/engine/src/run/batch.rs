//! A batch is the work of one worker: a map task or a reduce task.
//!
//! The worker stores what it has made, and then records a [`Receipt`] that leads to it.

use std::fmt;
use std::str::FromStr;

use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use serde::{Deserialize, Serialize};

use super::segment::Segment;
use crate::usage::Usage;

/// The candidates of a map task.
pub(crate) const BATCH_FILE: &str = "work/batch.bin";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum BatchName {
    /// Holds the hash of its [`BATCH_FILE`].
    Map(Hash),
    /// Holds the hash of the plan, and the number of one of its ranges.
    Reduce(Hash, usize),
}

impl fmt::Display for BatchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Map(file) => write!(f, "{file}"),
            Self::Reduce(plan, range) => write!(f, "{plan}-{range}"),
        }
    }
}

impl FromStr for BatchName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let parsed = match name.split_once('-') {
            None => name.parse().ok().map(Self::Map),
            Some((plan, range)) => {
                plan.parse().ok().zip(range.parse().ok()).map(|(plan, at)| Self::Reduce(plan, at))
            }
        };
        parsed.ok_or("it is not the name of a batch")
    }
}

impl From<BatchName> for String {
    fn from(name: BatchName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for BatchName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

/// A batch's result as the [`State`](feedflip_store::ports::State) port stores it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub output: Output,
    /// A random number, by which a worker tells whether its result was the first.
    pub token: u64,
    #[serde(default, skip_serializing_if = "Usage::is_empty")]
    pub usage: Usage,
}

impl Versioned for Receipt {
    const FORMAT: u32 = 2;
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Output {
    Mapped(Segment),
    /// Holds the key of a [`Reduced`](crate::reduce::Reduced).
    Reduced(String),
}
