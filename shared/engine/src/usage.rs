//! Counts of the billable requests that a run has made.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Requests by service and operation, such as `s3:GetObject`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Usage(BTreeMap<String, Requests>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Requests {
    count: u64,
    /// The size of the request and response bodies together.
    bytes: u64,
}

impl Usage {
    pub fn note(&mut self, operation: &str, count: u64, bytes: u64) {
        let sum = self.0.entry(operation.to_owned()).or_default();
        (sum.count, sum.bytes) = (sum.count + count, sum.bytes + bytes);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (operation, Requests { count, bytes }) in &other.0 {
            self.note(operation, *count, *bytes);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
