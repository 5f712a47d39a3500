//! Writes the manifest that follows another, with its index and its list of changes. Nothing of it
//! is visible until the feed's pointer flips to it.

use std::borrow::Borrow;
use std::sync::Arc;

use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use futures::TryStreamExt;
use indexmap::IndexSet;
use jiff::Timestamp;

use super::span::SpanWriter;
use super::{
    BlobRange, Census, Edit, Entry, FeedFiles, Manifest, Pack, RejectsFile, RunId, SourceState,
};
use crate::sorted::{Pages, Piece, PieceWriter, filter_map};
use crate::upload::Upload;

/// The fields of a new manifest that replace those of its base.
pub struct Draft<'a> {
    pub run: &'a RunId,
    pub now: Timestamp,
    pub rejects: Option<RejectsFile>,
    pub rules: Hash,
    pub shaping: Option<Hash>,
    pub source: SourceState,
    pub grouped_by: Option<String>,
    /// Whether the guard is to forget the versions before this one.
    pub resets_baseline: bool,
    pub shard_entries: usize,
    pub span_parts: usize,
    /// The feed's oldest kept version. Earlier ones may have been collected, and the new one may
    /// not have a lower number.
    pub oldest_kept: u64,
}

/// What the first pass over the edits has found and written.
struct Summary {
    counts: Census,
    changed_entries: u64,
    changes: Vec<Piece>,
    has_new_files: bool,
    new_packs: IndexSet<Arc<str>>,
}

impl Draft<'_> {
    /// Writes the new manifest, or returns `base` itself if nothing differs from it.
    ///
    /// `edits` gives the edits in order of id. They are read twice, because their number decides
    /// how the index is written.
    pub async fn write<'e, E: Borrow<Edit> + Send + Sync + 'e>(
        self,
        files: &FeedFiles,
        base: &Manifest,
        edits: impl Fn() -> Pages<'e, E>,
    ) -> Result<Manifest> {
        let mut upload = files.upload(self.run);
        let summary = self.write_changes(&mut upload, base, edits()).await?;
        if summary.changed_entries == 0 && self.has_metadata_of(base) {
            return Ok(base.clone());
        }
        let entries = filter_map(edits(), changed_entry);
        let index = base.index.with(
            files,
            &mut upload,
            entries,
            summary.changed_entries,
            self.shard_entries,
        );
        let mut manifest = Manifest {
            index: index.await?,
            counts: summary.counts,
            grouped_by: self.grouped_by,
            rules: self.rules,
            shaping: self.shaping,
            source: self.source,
            rejects: self.rejects,
            ..base.successor(self.now)
        };
        if !summary.changes.is_empty() {
            let mut spans = SpanWriter {
                files,
                upload: &mut upload,
                oldest_kept: self.oldest_kept,
                lines_per_piece: self.shard_entries,
                parts: self.span_parts,
            };
            manifest.history = spans.history_after(base).await?;
            manifest.version = self.oldest_kept.max(base.version + 1);
            manifest.published = self.now;
            manifest.run = Some(self.run.clone());
            manifest.parent = base.key.clone().filter(|_| base.version > 0);
            manifest.changes = summary.changes;
            manifest.has_new_files = summary.has_new_files;
            manifest.new_packs = summary.new_packs.iter().map(ToString::to_string).collect();
            manifest.marks = base.next_marks(self.now);
        }
        if self.resets_baseline {
            manifest.marks.clear();
        }
        manifest.write(upload).await
    }

    fn has_metadata_of(&self, base: &Manifest) -> bool {
        self.rejects == base.rejects
            && self.rules == base.rules
            && self.source == base.source
            && (self.shaping == base.shaping || base.shaping.is_none())
    }

    async fn write_changes<E: Borrow<Edit> + Send + Sync>(
        &self,
        upload: &mut Upload,
        base: &Manifest,
        mut edits: Pages<'_, E>,
    ) -> Result<Summary> {
        let mut summary = Summary {
            counts: base.counts.clone(),
            changed_entries: 0,
            changes: Vec::new(),
            has_new_files: false,
            new_packs: IndexSet::new(),
        };
        let mut writer = PieceWriter::new("changes/list.jsonl", self.shard_entries);
        while let Some(page) = edits.try_next().await? {
            for edit in &page {
                let edit: &Edit = edit.borrow();
                summary.counts.apply(edit);
                summary.changed_entries += u64::from(edit.changes_entry());
                let Some(change) = edit.change() else { continue };
                writer.push(upload, &change, None).await?;
                let Some(BlobRange { key, .. }) = change.object else { continue };
                if Pack::size_in(&key).is_some() {
                    summary.new_packs.insert(key);
                } else {
                    summary.has_new_files = true;
                }
            }
        }
        summary.changes = writer.finish(upload).await?;
        Ok(summary)
    }
}

fn changed_entry(edit: impl Borrow<Edit>) -> Option<Entry> {
    let edit = edit.borrow();
    edit.changes_entry().then(|| edit.after.clone())
}
