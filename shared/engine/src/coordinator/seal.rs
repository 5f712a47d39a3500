//! The end of a scan: sends the tasks for absent objects, and writes the [`Seal`].
//!
//! Absence deletes only after a complete full scan. Even then an object is *spared* if an
//! unparsable record or shifting pages may explain its absence.

use std::collections::BTreeSet;
use std::mem;

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::hash::Hash;
use feedflip_core::record::Record;
use feedflip_core::text::{count, sample};
use feedflip_core::time::age;
use feedflip_store::feed::{Entry, EntryState, Manifest, Reject, SourceState, in_portions};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::detector::ChangeDetector;
use super::journal::Journal;
use super::scan::Scanner;
use crate::report::Counts;
use crate::run::batch::{Seal, Task};

impl Scanner<'_> {
    /// Sends the last tasks, writes the seal, and returns its key.
    pub async fn seal(
        mut self,
        mut detector: ChangeDetector<'_>,
        base: &Manifest,
    ) -> Result<String> {
        let asked_for_all = self.plan.is_full || self.journal.is_full == Some(true);
        self.journal.warnings.extend(detector.anomalies.warnings(asked_for_all));
        let mut source = self.source_state(&base.source, detector.newest).await?;
        let shortfall = shortfall(detector.counts, self.journal.total);
        let is_full = asked_for_all && shortfall.is_none();
        // Hold the cursor back, so that the next run requests the same range. Only once, since a
        // source may always repeat records.
        if shortfall.is_some() && source.cursor.is_some() && !base.source.is_cursor_held {
            source.cursor = base.source.cursor.filter(|_| self.plan.since.is_some());
            source.is_cursor_held = true;
        }
        self.journal.warnings.extend(shortfall);
        if asked_for_all && detector.ids > 0 && base.rules != self.rules.hash {
            self.journal.warnings.extend(detector.anomalies.unmatched_omit(&self.rules.config));
        }
        let may_pass_now = base.rules != self.rules.hash || self.rules.config.http.detail.is_some();
        if !is_full && !self.plan.is_for_requested_ids && may_pass_now {
            let rejects = self.outbox.alongside(base.read_rejects(&self.files)).await?;
            self.offer_again(rejects, &mut detector).await?;
        }
        let counts = Counts { rejected: detector.anomalies.unlisted(), ..detector.counts };
        let mut superseded = mem::take(&mut detector.superseded);
        superseded.sort_unstable();
        let redacts = detector.is_reshaping || self.run.lock.options.repair;
        if asked_for_all {
            self.outbox.alongside(detector.fetch_index_if_worthwhile()).await?;
        }
        if is_full {
            let unplaced = sample(detector.absent_without_scope());
            if !unplaced.is_empty() {
                self.journal.warn(&format!("objects from before `scope` was set are kept until they are sent again: {unplaced}"));
            }
            self.deal_with_absent(detector.absent(), &detector.unparsed, base, redacts).await?;
        } else if asked_for_all && redacts && !self.rules.config.omit.is_empty() {
            for entry in detector.absent().filter(|entry| entry.object.is_some()) {
                self.stage(&Task::SpareAndRedact(entry), &[]).await?;
            }
        }
        self.flush().await?;
        let Journal { batches, warnings, bookmark, .. } = self.journal;
        // A scoped scan says nothing about the other scopes, so the finalizer treats it as a delta.
        let is_whole = is_full && self.rules.config.scope.is_none();
        let file = self.dropped.map(|file| (file.name, file.has_more));
        let seal = Seal {
            is_full: is_whole,
            file,
            source,
            batches,
            superseded,
            counts,
            warnings,
            bookmark,
        };
        self.files.write(&self.run.token.run, "work/seal.json", format::encode(&seal)).await
    }

    async fn source_state(
        &mut self,
        base: &SourceState,
        newest: Option<Timestamp>,
    ) -> Result<SourceState> {
        let edition = self.journal.edition.take();
        let mut state = self.plan.after(self.run, self.rules, base, newest, edition);
        if let Some(applied) = &self.applied {
            let (run, old) = (&self.run.token.run, &self.plan.applied);
            self.outbox.alongside(state.write_applied(&self.files, run, old, applied)).await?;
        }
        Ok(state)
    }

    /// Processes the stored rejects that this scan has not seen, since a delta does not resend
    /// them. New rules may accept them, or their details may be available now.
    async fn offer_again(
        &mut self,
        mut rejects: Vec<Reject>,
        detector: &mut ChangeDetector<'_>,
    ) -> Result<()> {
        rejects.sort_by(|a, b| a.input.key.cmp(&b.input.key));
        let mut unseen = Vec::new();
        for reject in rejects.into_iter().filter(|reject| reject.is_readable) {
            let Some(id) = &reject.id else { continue };
            if !self.outbox.alongside(detector.has_seen(id)).await? {
                unseen.push(reject);
            }
        }
        let mut portions =
            in_portions(stream::iter(unseen).map(Ok).boxed(), |reject| Some(&reject.input));
        while let Some(rejects) = portions.try_next().await? {
            let places = rejects.iter().map(|reject| reject.input.clone()).collect();
            let texts = self.outbox.alongside(self.files.read_ranges(places)).await?;
            for (reject, text) in rejects.into_iter().zip(texts) {
                let record = Record::new(text, reject.position);
                let raw = self.rules.raw_hash(&record);
                self.look_into(record, raw, detector).await?;
            }
        }
        Ok(())
    }

    /// Removes the objects that the scan did not see, with two exceptions. An object that vanished
    /// just as a record became unparsable is spared, since it may be that record. Where paging can
    /// skip records, an object must be absent twice. If the run `redacts`, spared objects lose
    /// their omitted fields.
    async fn deal_with_absent(
        &mut self,
        absent: impl Iterator<Item = Entry>,
        unparsed: &BTreeSet<Hash>,
        base: &Manifest,
        redacts: bool,
    ) -> Result<()> {
        let mut has_new_unparsed = false;
        if !unparsed.is_empty() {
            let rejects = self.outbox.alongside(base.read_rejects(&self.files)).await?;
            let known = rejects.iter().map(|reject| reject.input.hash).collect();
            has_new_unparsed = !unparsed.is_subset(&known);
        }
        let grace = self.rules.config.unidentified_grace;
        let may_skip = self.journal.may_skip_records || self.rules.config.http.may_skip_records();
        let mut spared = Vec::new();
        for entry in absent {
            let is_spared = match entry.state {
                EntryState::Missing => {
                    !unparsed.is_empty() && age(entry.since, self.run.lock.started) < grace.0
                }
                _ => {
                    entry.object.is_some() && (may_skip || (has_new_unparsed && !grace.0.is_zero()))
                }
            };
            if !is_spared {
                self.stage(&Task::Remove(entry), &[]).await?;
                continue;
            }
            spared.push(entry.id.clone());
            if redacts {
                self.stage(&Task::SpareAndRedact(entry), &[]).await?;
            } else if entry.state != EntryState::Missing {
                self.stage(&Task::Spare(entry), &[]).await?;
            }
        }
        if !spared.is_empty() {
            let why = match unparsed.is_empty() {
                true => "until the next scan, since paging may have skipped them".to_owned(),
                false => format!(
                    "for up to {grace}, since a record that could not be read may be to blame"
                ),
            };
            self.journal.warnings.push(format!(
                "{} absent from the source but kept {why}: {}",
                count(spared.len() as u64, "object"),
                sample(spared.iter().map(String::as_str)),
            ));
        }
        Ok(())
    }
}

/// A warning if the scan had duplicates, and fewer distinct ids than the `total` that its source
/// states. The repeats have then displaced other records.
fn shortfall(counts: Counts, total: Option<u64>) -> Option<String> {
    let distinct = counts.seen - counts.duplicates;
    let total = total.filter(|total| counts.duplicates > 0 && distinct < *total)?;
    Some(format!(
        "the source says that it has {total} records, but repeated some and gave only {distinct} \
             different ids, so nothing absent is deleted. If this lasts, have it sort by id, and \
             check that `id` is unique"
    ))
}
