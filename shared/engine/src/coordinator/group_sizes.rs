//! Stops storing the rows of a group that is too large already.
//!
//! A reduce task holds all the rows of an id. With a wrong `id` that could be the whole source. A
//! large group soon has a row among the scan's samples, so only the ids of those are watched.

use std::collections::HashMap;

use crate::process::rows::size_of_row;
use crate::run::candidate::Candidate;

pub(super) struct GroupSizes {
    limit: u64,
    /// The bytes of each watched group, from its first sample on.
    watched: HashMap<String, u64>,
}

impl GroupSizes {
    pub fn new(limit: u64) -> Self {
        Self { limit, watched: HashMap::new() }
    }

    /// Whether `row` is needed. Those that have been let through are enough to reject its group.
    pub fn admit(&mut self, row: &Candidate, is_sample: bool) -> bool {
        if is_sample {
            self.watched.entry(row.id.clone()).or_default();
        }
        let Some(bytes) = self.watched.get_mut(&row.id) else { return true };
        let is_needed = *bytes <= self.limit;
        *bytes += size_of_row(row);
        is_needed
    }
}
