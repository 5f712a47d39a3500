//! The name of a run, which is also the name of the folder that its files are in.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A run's number within its feed and the time it began, such as `000012-20260102T030405Z`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId(Arc<str>);

impl RunId {
    pub fn new(number: u64, started: Timestamp) -> Self {
        Self(format!("{number:06}-{}", started.strftime("%Y%m%dT%H%M%SZ")).into())
    }

    pub fn number(&self) -> u64 {
        Self::number_in(&self.0).unwrap_or_default()
    }

    pub fn number_in(id: &str) -> Option<u64> {
        id.split_once('-')?.0.parse().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
