//! Writes the manifest that follows another. Nothing is visible until the pointer flips to it.

use feedflip_core::error::Result;
use feedflip_core::format::encode_lines;
use feedflip_core::hash::Hash;
use itertools::Itertools;
use jiff::Timestamp;

use super::changes::ChangesFile;
use super::{Edit, FeedFiles, Manifest, Pack, RejectsFile, RunId, SourceState, Upload};

/// What a new manifest has in place of its base's.
pub struct Draft<'a> {
    pub run: &'a RunId,
    pub now: Timestamp,
    /// In order of id.
    pub edits: &'a [&'a Edit],
    pub rejects: Option<RejectsFile>,
    pub rules: Hash,
    pub shaping: Option<Hash>,
    pub source: SourceState,
    pub grouped_by: Option<String>,
    /// Whether the guard is to forget the versions before this one.
    pub resets_baseline: bool,
    pub shard_entries: usize,
    pub lowest_version: u64,
}

impl Draft<'_> {
    /// Returns `base` itself if nothing differs from it.
    pub async fn write(self, files: &FeedFiles, base: &Manifest) -> Result<Manifest> {
        let edited = self.edits.iter().filter(|edit| edit.before.as_deref() != Some(&edit.after));
        let entries: Vec<_> = edited.map(|edit| &edit.after).collect();
        let is_same = self.rejects == base.rejects
            && self.rules == base.rules
            && self.source == base.source
            && (self.shaping == base.shaping || base.shaping.is_none());
        if entries.is_empty() && is_same {
            return Ok(base.clone());
        }
        let mut upload = files.upload(self.run);
        let mut manifest = Manifest {
            counts: base.counts.after(self.edits),
            grouped_by: self.grouped_by.clone(),
            rules: self.rules,
            shaping: self.shaping,
            source: self.source.clone(),
            index: base.index.with(&mut upload, &entries, self.shard_entries).await?,
            rejects: self.rejects.clone(),
            ..base.successor(self.now)
        };
        let changes = self.write_changes(&mut upload).await?;
        if !changes.is_empty() {
            manifest.version = self.lowest_version.max(base.version + 1);
            manifest.published = self.now;
            manifest.run = Some(self.run.clone());
            manifest.parent = base.key.clone().filter(|_| base.version > 0);
            manifest.changes = changes;
            let noticed = self.edits.iter().filter(|edit| edit.op().is_some());
            let keys = noticed.flat_map(|edit| &edit.after.object).map(|place| &*place.key).dedup();
            let is_pack = |key: &&str| Pack::size_in(key).is_some();
            manifest.has_new_files = !keys.clone().all(|key| is_pack(&key));
            manifest.new_packs = keys.filter(is_pack).unique().map(str::to_owned).collect();
            manifest.marks = base.next_marks(self.now);
        }
        if self.resets_baseline {
            manifest.marks.clear();
        }
        manifest.write(upload).await
    }

    async fn write_changes(&self, upload: &mut Upload<'_>) -> Result<Vec<ChangesFile>> {
        let noticed: Vec<_> = self.edits.iter().filter(|edit| edit.op().is_some()).collect();
        let mut files = Vec::new();
        for edits in noticed.chunks(self.shard_entries) {
            let lines = encode_lines(edits.iter().filter_map(|edit| edit.change()));
            files.push(ChangesFile {
                key: upload.add("changes/list.jsonl", lines).await?,
                first: edits[0].after.id.clone(),
                lines: edits.len() as u64,
            });
        }
        Ok(files)
    }
}
