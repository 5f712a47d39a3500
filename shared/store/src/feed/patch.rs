//! What a sorted list of edits adds to a version: shards of the index, changes, and counts.
//!
//! The [`Patch`]es of consecutive ranges of ids can be written side by side, and then joined.

use std::borrow::Borrow;
use std::sync::Arc;

use feedflip_core::error::Result;
use feedflip_core::time::earliest;
use futures::TryStreamExt;
use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::index::write_shards;
use super::{BlobRange, Census, Edit, Entry, FeedFiles, Index, Manifest, Pack, PhotoCensus, Shard};
use crate::sorted::{IdRange, Pages, Piece, PieceWriter, filter_map};
use crate::upload::Upload;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Patch {
    /// The index's new layer, and how many of the newest ones it replaces.
    pub(super) layer: Vec<Shard>,
    pub(super) rewritten: usize,
    pub(super) changed_entries: u64,
    pub(super) changes: Vec<Piece>,
    pub(super) has_new_files: bool,
    pub(super) new_packs: IndexSet<Arc<str>>,
    objects: Turnover,
    lingering: Turnover,
    photos_before: PhotoCensus,
    photos_after: PhotoCensus,
    /// The earliest time since which an edited entry lingers.
    pub(super) lingering_since: Option<Timestamp>,
}

/// What the edited ids had before, and what they have now.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Turnover {
    before: Census,
    after: Census,
}

impl Turnover {
    fn add(&mut self, edit: &Edit, counts: fn(&Entry) -> bool) {
        edit.before.iter().filter(|entry| counts(entry)).for_each(|entry| self.before.add(entry));
        if counts(&edit.after) {
            self.after.add(&edit.after);
        }
    }

    fn append(&mut self, later: &Self) {
        self.before.add_all(&later.before);
        self.after.add_all(&later.after);
    }

    fn applied_to(&self, mut counts: Census) -> Census {
        counts.remove_all(&self.before);
        counts.add_all(&self.after);
        counts
    }
}

impl Patch {
    /// Joins the patch of the next range, which has to rewrite the same layers.
    pub fn append(&mut self, later: Self) {
        self.layer.extend(later.layer);
        self.rewritten = later.rewritten;
        self.changed_entries += later.changed_entries;
        self.changes.extend(later.changes);
        self.has_new_files |= later.has_new_files;
        self.new_packs.extend(later.new_packs);
        self.objects.append(&later.objects);
        self.lingering.append(&later.lingering);
        self.photos_before.add_all(&later.photos_before);
        self.photos_after.add_all(&later.photos_after);
        self.lingering_since = earliest(self.lingering_since, later.lingering_since);
    }

    /// The counts of the version that it makes of `base`.
    pub fn counts_after(&self, base: &Manifest) -> Census {
        self.objects.applied_to(base.counts.clone())
    }

    /// Like [`Self::counts_after`], for the objects that linger.
    pub fn lingering_after(&self, base: &Manifest) -> Census {
        let before = base.lingering.as_ref().map(|lingering| lingering.counts.clone());
        self.lingering.applied_to(before.unwrap_or_default())
    }

    pub(super) fn photos_after(&self, base: &Manifest) -> PhotoCensus {
        let mut photos = base.photos.clone();
        photos.remove_all(&self.photos_before);
        photos.add_all(&self.photos_after);
        photos
    }

    fn count(&mut self, edit: &Edit) {
        self.changed_entries += u64::from(edit.changes_entry());
        self.objects.add(edit, |entry| entry.object.is_some());
        self.lingering.add(edit, Entry::lingers);
        edit.before.iter().for_each(|before| self.photos_before.add(before));
        self.photos_after.add(&edit.after);
        let since = edit.after.lingers().then_some(edit.after.since);
        self.lingering_since = earliest(self.lingering_since, since);
    }

    fn note_new_object(&mut self, BlobRange { key, .. }: BlobRange) {
        if Pack::size_in(&key).is_some() {
            self.new_packs.insert(key);
        } else {
            self.has_new_files = true;
        }
    }
}

/// Writes the patch for one range of ids.
pub struct PatchWriter<'a> {
    pub files: &'a FeedFiles,
    pub base: &'a Index,
    pub ids: &'a IdRange,
    /// How many of the newest layers to rewrite. With `None` the number of edits decides.
    pub rewritten: Option<usize>,
    pub shard_entries: usize,
}

impl PatchWriter<'_> {
    /// `edits` gives the edits in order of id. They are read twice, because their number may decide
    /// how the index is written.
    pub async fn write<'e, E: Borrow<Edit> + Send + Sync + 'e>(
        &self,
        upload: &mut Upload,
        edits: impl Fn() -> Pages<'e, E>,
    ) -> Result<Patch> {
        let (mut patch, mut pages) = (Patch::default(), edits());
        let mut changes = PieceWriter::new("changes/list.jsonl", self.shard_entries);
        while let Some(page) = pages.try_next().await? {
            for edit in &page {
                let edit: &Edit = edit.borrow();
                patch.count(edit);
                let Some(change) = edit.change() else { continue };
                changes.push(upload, &change, None).await?;
                change.object.into_iter().for_each(|object| patch.note_new_object(object));
            }
        }
        patch.changes = changes.finish(upload).await?;

        patch.rewritten =
            self.rewritten.unwrap_or_else(|| self.base.layers_to_rewrite(patch.changed_entries));
        if patch.changed_entries > 0 || patch.rewritten > 0 {
            let changed = filter_map(edits(), changed_entry);
            let entries = self.base.merged_with(self.files, patch.rewritten, self.ids, changed);
            patch.layer = write_shards(upload, entries, self.shard_entries).await?;
        }
        Ok(patch)
    }
}

fn changed_entry(edit: impl Borrow<Edit>) -> Option<Entry> {
    let edit = edit.borrow();
    edit.changes_entry().then(|| edit.after.clone())
}
