//! The anomalies that a scan finds in its records, and the warnings about them.

use std::collections::BTreeSet;

use feedflip_core::config::FeedConfig;
use feedflip_core::record::Path;
use feedflip_core::text::{count, sample};
use feedflip_store::feed::MAX_LISTED_REJECTS;
use serde::{Deserialize, Serialize};

/// How many conflicting duplicates a delta needs for a warning. A few are normal, since a delta may
/// contain an object twice.
const MANY_CONFLICTS: u64 = 10;

/// One more than a warning shows, so that it can tell that there are others.
const MAX_EXAMPLES: usize = 6;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Anomalies {
    /// Duplicates that differ in content, with no `modified` to say which is newer.
    pub conflicts: Examples,
    /// Records whose `modified` lies far ahead.
    pub ahead: Examples,
    /// The number of broken records that have no id, or repeat one. Only the first
    /// [`MAX_LISTED_REJECTS`] are stored, since nothing else bounds their number.
    pub nameless: u64,
    /// The paths in `omit` that some record had.
    #[serde(default)]
    pub omitted: BTreeSet<Path>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Examples {
    records: u64,
    ids: Vec<String>,
}

impl Examples {
    pub fn add(&mut self, id: &str) {
        self.records += 1;
        if self.ids.len() < MAX_EXAMPLES && !self.ids.iter().any(|known| known == id) {
            self.ids.push(id.to_owned());
        }
    }

    fn describe(&self) -> String {
        let ids = sample(self.ids.iter().map(String::as_str));
        format!("{} ({ids})", count(self.records, "record"))
    }
}

impl Anomalies {
    /// The rejects that are counted, but not stored.
    pub fn unlisted(&self) -> u64 {
        self.nameless.saturating_sub(MAX_LISTED_REJECTS as u64)
    }

    /// A warning about the paths in `omit` that no record had, since a typo there would publish
    /// private data. Valid only after a scan that has parsed every record.
    pub fn unmatched_omit(&self, config: &FeedConfig) -> Option<String> {
        // The field may be in the details, which only workers see.
        let paths = config.omit.iter().filter(|_| config.http.detail.is_none());
        let paths = sample(paths.filter(|path| !self.omitted.contains(*path)).map(Path::as_str));
        (!paths.is_empty()).then(|| {
            format!(
                "no record has {paths}, which `omit` names. If the source has such a field, check \
                 its spelling and case: a path starts inside the record"
            )
        })
    }

    pub fn warnings(&self, is_full: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.conflicts.records >= if is_full { 1 } else { MANY_CONFLICTS } {
            warnings.push(format!(
                "{} had the id of an earlier one but other content, and only the last of each id \
                 is published. If they are variants, add the field that tells them apart to `id`",
                self.conflicts.describe()
            ));
        }
        if self.ahead.records > 0 {
            warnings.push(format!(
                "{} had a `modified` over a day ahead, which counts as none: check the source's \
                 clock, and `time_format`",
                self.ahead.describe()
            ));
        }
        if self.unlisted() > 0 {
            warnings.push(format!(
                "{} could not be read or had no id. `rejects` lists the first {MAX_LISTED_REJECTS}",
                count(self.nameless, "record")
            ));
        }
        warnings
    }
}
