//! Collects the results of a sealed run's batches, and counts them.
//!
//! Only the batches that the seal lists count, and the edits of superseded records are dropped.
//! That leaves at most one edit for each id.

use std::collections::BTreeSet;
use std::sync::Arc;

use feedflip_core::config::{Child, FeedConfig};
use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::hash::Hash;
use feedflip_core::text::{count, sample};
use feedflip_store::concurrent;
use feedflip_store::feed::{Edit, EntryState, FeedFiles, Reject, SourceState};
use feedflip_store::ports::State;
use futures::TryStreamExt;
use jiff::Timestamp;

use crate::report::{Counts, Tally};
use crate::run::Run;
use crate::run::batch::{Receipt, Seal, TaskResult};
use crate::usage::Usage;

pub(super) enum Gathered {
    Results(Box<Results>),
    Lacking(Vec<Hash>),
}

pub(super) struct Results {
    pub is_full: bool,
    pub file: Option<(String, bool)>,
    pub source: SourceState,
    /// In order of id, each id once.
    pub edits: Vec<Edit>,
    /// In the order of the source.
    pub rejects: Vec<Reject>,
    /// Complete, except for `total`.
    pub tally: Tally,
    pub warnings: Vec<String>,
    /// The requests that the workers made.
    pub usage: Usage,
}

pub(super) async fn gather(
    files: &FeedFiles,
    records: &dyn State,
    run: &Run,
    config: &FeedConfig,
    seal: &str,
) -> Result<Gathered> {
    let seal: Seal = files.read_document(seal).await?;
    let receipts = records.batches(&run.token.feed, run.token.run.number()).await?.results;
    let (mut keys, mut lacking, mut usage) = (Vec::new(), BTreeSet::new(), Usage::default());
    for batch in seal.batches {
        let Some(text) = receipts.get(&batch.to_string()) else {
            lacking.insert(batch);
            continue;
        };
        let receipt: Receipt = format::decode("a batch's result", text.as_bytes())?;
        usage.add(&receipt.usage);
        keys.push(receipt.file);
    }
    if !lacking.is_empty() {
        return Ok(Gathered::Lacking(lacking.into_iter().collect()));
    }

    let tally = Tally { counts: seal.counts, ..Tally::zero(config) };
    let mut results = Results {
        is_full: seal.is_full,
        file: seal.file,
        source: seal.source,
        edits: Vec::new(),
        rejects: Vec::new(),
        tally,
        warnings: seal.warnings,
        usage,
    };
    let (mut uncounted, mut stubs, mut lagging) = (None, Vec::new(), Vec::new());
    let read = |key: String| async move { files.read_lines::<TaskResult>(&key).await };
    let mut batches = concurrent::in_groups(keys.into_iter().map(read), 16);
    while let Some(batch) = batches.try_next().await? {
        for mut done in batch {
            if done.number.is_none_or(|number| seal.superseded.binary_search(&number).is_err()) {
                uncounted = uncounted.or(done.uncounted.take());
                stubs.extend(
                    done.edit
                        .iter()
                        .filter(|_| done.hides_record)
                        .map(|edit| edit.after.id.clone()),
                );
                lagging.extend(
                    done.lags_behind.zip(done.id()).map(|(listed, id)| (listed, id.to_owned())),
                );
                results.add(done);
            } else if done.reject.as_ref().is_some_and(|reject| !reject.is_readable) {
                // A broken record is reported even when a readable one has its id.
                results.add(TaskResult { edit: None, ..done });
            }
        }
    }
    match uncounted {
        Some(cause) => results.warnings.push(format!("[collect stats] skipped: {cause}")),
        None => results.warnings.extend(absent_children(config, &results.tally)),
    }
    if !stubs.is_empty() {
        results.warnings.push(format!(
                "a stub overlays only what was published before, so an earlier record in the same scan is not applied, for {}",
                sample(stubs.iter().map(String::as_str))
            ));
    }
    results.note_lagging(&lagging);
    results.note_redactions();
    results.edits.sort_unstable_by(|a, b| a.after.id.cmp(&b.after.id));
    Ok(Gathered::Results(Box::new(results)))
}

impl Results {
    fn add(&mut self, done: TaskResult) {
        match done.reject {
            Some(reject) => {
                self.tally.counts.rejected += 1;
                self.rejects.push(reject);
            }
            None => self.tally.counts.unchanged += u64::from(done.edit.is_none()),
        }
        let Some(mut edit) = done.edit else { return };
        // The objects of a pack are consecutive, so they can share one allocation of its key.
        let last = self.edits.last().and_then(|last| last.after.object.as_ref());
        if let Some((place, last)) = edit.after.object.as_mut().zip(last)
            && place.key == last.key
        {
            place.key = Arc::clone(&last.key);
        }
        self.tally.add_edit(&edit);
        match edit.after.state {
            EntryState::Published if edit.op().is_none() => self.tally.counts.unchanged += 1,
            EntryState::Filtered | EntryState::Withdrawn => self.tally.counts.filtered += 1,
            _ => {}
        }
        self.edits.push(edit);
    }

    /// Moves the cursor back, so that the next run lists again the objects whose detail was older
    /// than their list entry.
    fn note_lagging(&mut self, lagging: &[(Timestamp, String)]) {
        let Some((oldest, _)) = lagging.iter().min() else { return };
        self.source.cursor = self.source.cursor.min(Some(*oldest));
        self.source.edition = None;
        self.warnings.push(format!(
            "{} had a detail older than its list entry, which a later run fetches again: {}",
            count(lagging.len() as u64, "object"),
            sample(lagging.iter().map(|(_, id)| id.as_str()))
        ));
    }

    /// Warns of redactions, which are in the version's changes but in none of its counts.
    fn note_redactions(&mut self) {
        let redacted = self.edits.iter().filter(|edit| edit.is_redaction);
        let ids = Vec::from_iter(redacted.map(|edit| edit.after.id.as_str()));
        if !ids.is_empty() {
            self.warnings.push(format!(
                "omitted fields are taken out of the last good form of {}: {}",
                count(ids.len() as u64, "object"),
                sample(ids)
            ));
        }
    }

    /// The reason to fail the run if every record was rejected. The rules or the source are then at
    /// fault, not the objects.
    pub fn all_rejected(&self) -> Option<String> {
        let Counts { seen, rejected, duplicates, .. } = self.tally.counts;
        let first = self.rejects.first().filter(|_| rejected + duplicates == seen)?;
        Some(format!("every record was rejected ({rejected}). The first: {}", first.describe()))
    }
}

/// Warnings for the `children` paths that matched nothing, and may be misspelt. They are given only
/// when a run has many objects, all of them new.
fn absent_children(config: &FeedConfig, tally: &Tally) -> Vec<String> {
    const MANY: u64 = 10;
    let Counts { inserted, updated, unchanged, .. } = tally.counts;
    if inserted < MANY || updated + unchanged > 0 {
        return Vec::new();
    }
    let children = config.children.iter().zip(tally.children.values());
    children
        .filter(|(_, counts)| counts.inserted == 0)
        .map(|(Child { entity, path, .. }, _)| {
            format!("no new object has a {entity} at `{path}`: check that path under `children`")
        })
        .collect()
}
