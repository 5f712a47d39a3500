//! The [`Seal`]: all that a finished scan leaves to the reduce tasks and the finalizer.

use std::collections::BTreeSet;

use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use feedflip_store::feed::SourceState;
use serde::{Deserialize, Serialize};

use super::anomalies::Anomalies;
use super::hits::Hits;
use super::segment::Segment;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Seal {
    /// The segments that the scan has stored, and the map tasks that give one each. Those of a
    /// coordinator that died before its checkpoint are not listed, and do not count.
    pub segments: Vec<Segment>,
    pub batches: Vec<Hash>,
    pub hits: Hits,
    /// Whether the reduce tasks go through the whole index, or only look up the candidates.
    pub visits_all_rows: bool,
    /// The last id of each range but the last.
    pub bounds: Vec<String>,
    /// How many layers of the index the reduce tasks rewrite. A single task decides that itself.
    pub rewritten: Option<usize>,
    /// Present if the scan asked for all objects.
    pub absence: Option<Absence>,
    /// The number of records, and how many the source says that it has.
    pub seen: u64,
    pub total: Option<u64>,
    pub anomalies: Anomalies,
    pub warnings: Vec<String>,
    /// Under `files = "each"`: the file that was read, and whether another is ready.
    pub file: Option<(String, bool)>,
    /// Its cursor has not moved yet, since only the reduce tasks see every record's time.
    pub source: SourceState,
    /// Where the source ended, to tell later whether it is still the same.
    pub bookmark: Option<String>,
}

impl Versioned for Seal {
    const FORMAT: u32 = 2;
}

impl Seal {
    /// A warning if the scan had `duplicates`, and fewer distinct ids than the `total` that its
    /// source states. The repeats have then displaced other records.
    pub fn shortfall(&self, duplicates: u64) -> Option<String> {
        let distinct = self.seen.saturating_sub(duplicates);
        let total = self.total.filter(|total| duplicates > 0 && distinct < *total)?;
        Some(format!(
            "the source says that it has {total} records, but repeated some and gave only \
             {distinct} different ids, so nothing absent is deleted. If this lasts, have it sort by \
             id, and check that `id` is unique"
        ))
    }
}

/// What a full scan knows about why an object may be absent.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Absence {
    /// In a feed with `scope`, the values that the scan has covered.
    pub scopes: Option<BTreeSet<String>>,
    /// Whether a record could not be parsed, and whether one of those is new.
    pub has_unparsed: bool,
    pub has_new_unparsed: bool,
    /// Whether pages may have shifted while they were read.
    pub may_skip_records: bool,
}
