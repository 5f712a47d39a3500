//! The anomalies that a run finds in its records, and the warnings about them.

use std::collections::BTreeSet;

use feedflip_core::config::FeedConfig;
use feedflip_core::record::Path;
use feedflip_core::text::{SAMPLE_IDS, count, sample};
use feedflip_store::feed::MAX_LISTED_REJECTS;
use serde::{Deserialize, Serialize};

use super::filled::FilledFields;

/// How many conflicting duplicates a delta needs for a warning. A few are normal, since a delta may
/// contain an object twice.
const MANY_CONFLICTS: u64 = 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Anomalies {
    /// Duplicates that differ in content, with no `modified` to say which is newer.
    pub conflicts: Examples,
    /// Records whose `modified` lies far ahead.
    pub ahead: Examples,
    /// The number of broken records that have no id, or repeat one. Only the first
    /// [`MAX_LISTED_REJECTS`] are stored, since nothing else bounds their number.
    pub nameless: u64,
    /// The paths in `omit` that some record had.
    pub omitted: BTreeSet<Path>,
    /// Stubs that have superseded an earlier record of the same scan.
    pub hiding_stubs: Examples,
    /// Objects whose detail was older than their list entry.
    pub lagging: Examples,
    /// Last good objects that have lost their omitted fields. They are in the version's changes,
    /// but in none of its counts.
    pub redacted: Examples,
    /// Absent objects that were published before the feed had a `scope`, and so belong to none.
    pub unscoped: Examples,
    /// Absent objects that are kept as missing.
    pub spared: Examples,
    /// Objects whose earlier form was damaged, in a feed with `once` or `track`.
    pub forgetful: Examples,
    /// Objects that could not be given their photos, because a file was damaged.
    pub without_photo_list: Examples,
    /// Why `linger.set` failed for the first object for which it did.
    pub unset: Option<String>,
    /// Records that `seen` leaves out: a group's rows after the first, and word of an absence.
    pub uncounted: u64,
    /// Rows that are the same as an earlier one of their group.
    pub repeated_rows: u64,
    /// Objects that `seen` counts although they have no record.
    pub begin_to_linger: u64,
    pub filled: FilledFields,
}

/// A number of occurrences, with the first few ids.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Examples {
    count: u64,
    ids: Vec<String>,
}

impl Examples {
    pub fn add(&mut self, id: &str) {
        self.count += 1;
        self.keep(id);
    }

    fn append(&mut self, later: &Self) {
        self.count += later.count;
        later.ids.iter().for_each(|id| self.keep(id));
    }

    fn keep(&mut self, id: &str) {
        if self.ids.len() < SAMPLE_IDS && !self.ids.iter().any(|known| known == id) {
            self.ids.push(id.to_owned());
        }
    }

    /// How many of `noun` there are, and their ids. `None` if there are none.
    fn describe(&self, noun: &str) -> Option<(String, String)> {
        let ids = self.ids.iter().map(String::as_str);
        (self.count > 0).then(|| (count(self.count, noun), sample(ids)))
    }
}

impl Anomalies {
    pub fn append(&mut self, later: Self) {
        self.conflicts.append(&later.conflicts);
        self.ahead.append(&later.ahead);
        self.nameless += later.nameless;
        self.omitted.extend(later.omitted);
        self.hiding_stubs.append(&later.hiding_stubs);
        self.lagging.append(&later.lagging);
        self.redacted.append(&later.redacted);
        self.unscoped.append(&later.unscoped);
        self.spared.append(&later.spared);
        self.forgetful.append(&later.forgetful);
        self.without_photo_list.append(&later.without_photo_list);
        self.unset = self.unset.take().or(later.unset);
        self.uncounted += later.uncounted;
        self.repeated_rows += later.repeated_rows;
        self.begin_to_linger += later.begin_to_linger;
        self.filled.append(&later.filled);
    }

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

    /// The warnings about the source's records.
    pub fn of_records(&self, is_full: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        if (is_full || self.conflicts.count >= MANY_CONFLICTS)
            && let Some((records, ids)) = self.conflicts.describe("record")
        {
            warnings.push(format!(
                "{records} ({ids}) had the id of an earlier one but other content, and only the last \
                 of each id is published. If they are variants, add the field that tells them apart \
                 to `id`, or `group` them"
            ));
        }
        if let Some((records, ids)) = self.ahead.describe("record") {
            warnings.push(format!(
                "{records} ({ids}) had a `modified` over a day ahead, which counts as none: check \
                 the source's clock, and `time_format`"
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

    /// The warnings about objects. `why_spared` completes the sentence about those that are kept.
    pub fn of_objects(&self, why_spared: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some((_, ids)) = self.unscoped.describe("object") {
            warnings.push(format!(
                "objects from before `scope` was set are kept until they are sent again: {ids}"
            ));
        }
        if let Some((objects, ids)) = self.spared.describe("object") {
            warnings.push(format!("{objects} absent from the source but kept {why_spared}: {ids}"));
        }
        if let Some((_, ids)) = self.hiding_stubs.describe("stub") {
            warnings.push(format!(
                "a stub overlays only what was published before, so an earlier record in the same \
                 scan is not applied, for {ids}"
            ));
        }
        if let Some((objects, ids)) = self.lagging.describe("object") {
            warnings.push(format!(
                "{objects} had a detail older than its list entry, which a later run fetches again: \
                 {ids}"
            ));
        }
        if let Some((objects, ids)) = self.forgetful.describe("object") {
            warnings.push(format!(
                "`once` and `track` begin anew for {objects} whose file was damaged: {ids}"
            ));
        }
        if let Some((objects, ids)) = self.without_photo_list.describe("object") {
            warnings.push(format!(
                "a damaged file keeps {objects} from getting photos until the source sends them \
                 again, as in `sync --repair`: {ids}"
            ));
        }
        let unset = |cause| format!("`linger.set` failed, so an object lingers as it was: {cause}");
        warnings.extend(self.unset.as_ref().map(unset));
        if let Some((objects, ids)) = self.redacted.describe("object") {
            warnings.push(format!(
                "omitted fields are taken out of the last good form of {objects}, or it is fitted to \
                 the new `fields` or `media`: {ids}"
            ));
        }
        warnings
    }
}
