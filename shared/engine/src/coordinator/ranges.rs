//! Cuts the ids into ranges that are about equal work, one for each reduce task.
//!
//! The scan keeps a random sample of its candidates, in which each has a chance in proportion to its
//! *weight*: about the memory that it takes in a reduce task. The shards of the index weigh in too.

use feedflip_core::config::Layout;
use feedflip_core::hash::Hash;
use serde::{Deserialize, Serialize};

use super::sieve::Sieve;
use crate::dependencies::Tuning;
use crate::map;
use crate::run::RunContext;
use crate::run::candidate::{Candidate, EDIT_BYTES, Kind};

/// With this many samples in a range, its weight is off by about a fifth.
const SAMPLES_PER_RANGE: u64 = 32;

/// A row of the index is only passed through, so its weight stands for time.
const ROW_WEIGHT: u64 = 16;

/// Each range reads a slice of each segment. So ranges grow with the number of either, to keep
/// those slices worth a request, up to a size that still fits the smallest worker.
const SEGMENTS_PER_GROWTH: u64 = 512;
const RANGES_PER_GROWTH: u64 = 128;
const MAX_GROWTH: u64 = 6;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Sample {
    id: String,
    /// That of all the candidates that it stands for.
    weight: u64,
}

pub(super) struct Ranges {
    range_bytes: u64,
    /// Whether the map step takes the candidates' text away.
    is_mapped: bool,
    /// The least weight of a record that a reduce task has to judge.
    least_weight: u64,
}

impl Ranges {
    pub fn new(context: &RunContext, tuning: &Tuning) -> Self {
        // Such a record takes a request of its own, or may stand for a far larger object.
        let config = &context.rules.config;
        let is_slow = config.layout == Layout::Objects
            || config.merge_when.is_some()
            || config.merges_groups()
            || config.media.is_some();
        let share = tuning.range_bytes / tuning.batch_records as u64;
        Self {
            range_bytes: tuning.range_bytes,
            is_mapped: map::is_needed(context),
            least_weight: if is_slow { share } else { 0 },
        }
    }

    pub fn sample(&self, candidate: &Candidate) -> Option<Sample> {
        let weight = match (candidate.is_open(), self.is_mapped) {
            (true, true) => EDIT_BYTES,
            (true, false) => candidate.weight().max(self.least_weight),
            (false, _) if candidate.kind == Kind::Photos => {
                candidate.weight().max(self.least_weight)
            }
            (false, _) => candidate.weight(),
        };
        let step = (self.range_bytes / SAMPLES_PER_RANGE).max(1);
        let is_drawn = Hash::of(candidate.number.to_le_bytes()).short() % step < weight;
        is_drawn.then(|| Sample { id: candidate.id.clone(), weight: weight.max(step) })
    }

    /// A sample for each shard of the base's `newest` layers. With a `sieve`, the rows that it has
    /// not seen count as edits.
    pub fn of_shards(context: &RunContext, newest: usize, sieve: Option<&Sieve>) -> Vec<Sample> {
        let (mut samples, mut first_row) = (Vec::new(), 0);
        let lingering = context.base.lingering.as_ref().filter(|_| context.may_have_expired());
        let expiring = lingering.map_or(0, |lingering| lingering.counts.total);
        let row_weight = ROW_WEIGHT + expiring * EDIT_BYTES / context.base.counts.total.max(1);
        for shard in context.base.index.layers().take(newest).flatten() {
            let rows = first_row..first_row + shard.lines;
            first_row = rows.end;
            let unseen = sieve.map_or(0, |sieve| sieve.unseen(rows));
            let weight = shard.lines * row_weight + unseen * EDIT_BYTES;
            samples.push(Sample { id: shard.first.clone(), weight });
        }
        samples
    }

    /// The last id of each range but the last.
    pub fn bounds(&self, mut samples: Vec<Sample>, segments: usize) -> Vec<String> {
        let total: u64 = samples.iter().map(|sample| sample.weight).sum();
        let by_ranges = total / self.range_bytes / RANGES_PER_GROWTH;
        let growth = by_ranges.max(segments as u64 / SEGMENTS_PER_GROWTH).clamp(1, MAX_GROWTH);
        let ranges = total.div_ceil(self.range_bytes * growth);
        samples.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let (mut bounds, mut sum, mut next) = (Vec::new(), 0, 1);
        for Sample { id, weight } in samples {
            sum += weight;
            if sum >= next * (total / ranges.max(1)) && sum < total && next < ranges {
                next = sum / (total / ranges) + 1;
                bounds.push(id);
            }
        }
        bounds.dedup();
        bounds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(weights: &[(&str, u64)]) -> Vec<String> {
        let ranges = Ranges { range_bytes: 10, is_mapped: false, least_weight: 0 };
        let sample = |&(id, weight): &(&str, u64)| Sample { id: id.to_owned(), weight };
        ranges.bounds(weights.iter().map(sample).collect(), 1)
    }

    #[test]
    fn ranges_are_equal_and_never_split_an_id() {
        assert_eq!([bounds(&[]), bounds(&[("a", 4), ("b", 6)])], [[""; 0]; 2]);
        assert_eq!(bounds(&[("d", 3), ("c", 3), ("b", 3), ("a", 3)]), ["b"]);
        assert_eq!(bounds(&[("a", 10), ("a", 10), ("a", 10), ("b", 5), ("c", 5)]), ["a"]);
        assert_eq!(bounds(&[("a", 35), ("b", 5), ("c", 5), ("d", 5)]), ["a", "b"]);
    }
}
