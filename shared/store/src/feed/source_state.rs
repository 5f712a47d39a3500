//! How far a version has read its source: a cursor, a tag, a list of applied files, or the
//! versions of other feeds.
//!
//! [`SourceState`] is part of the manifest, so it advances only with a flip, and a rollback
//! restores it.

use std::collections::{BTreeMap, BTreeSet};

use feedflip_core::error::Result;
use feedflip_core::format::{Versioned, encode_lines};
use feedflip_core::hash::Hash;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FeedFiles, RunId};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// The highest `modified` read, and when the last full sweep began.
    pub cursor: Option<Timestamp>,
    pub swept: Option<Timestamp>,
    /// Whether the last scan missed records, and so did not advance the cursor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cursor_held: bool,
    pub edition: Option<SourceVersion>,
    /// In a feed with `from`: the version of each input that it is made of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, InputVersion>,
    /// In a feed with `media`: the key of the [`Archive`](feedflip_core::photos::Archive) of each
    /// zip that was last read. The next scan copies only the members that these lack.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub archives: BTreeSet<String>,
    /// The dropped files that have been applied, oldest layer first. A run writes only what it
    /// has changed, since the whole list in each manifest would cost the square of its length.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    applied_layers: Vec<Layer>,
    /// The applied files as the oldest manifests store them: each name with its version tag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    applied: BTreeMap<String, String>,
}

/// The files that have been applied under `files = "each"` and are still in the source, by name.
pub type Applied = BTreeMap<String, AppliedFile>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedFile {
    pub edition: String,
    /// A hash of its bytes, which tells changed content from a mere change of time. The oldest
    /// lists have none.
    pub content: Option<String>,
}

/// The source's tag for what was read, and the hash of the configuration it was read with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceVersion {
    pub config: Hash,
    pub tag: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InputVersion {
    pub version: u64,
    /// The run that published it. A feed that was set up anew uses the same numbers again.
    pub run: Option<RunId>,
}

/// A file of [`Line`]s.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Layer {
    key: String,
    lines: usize,
}

/// A file's name and its entry, or `None` if it has been removed from the list.
#[derive(Serialize, Deserialize)]
struct Line(String, Option<AppliedFile>);

impl Versioned for Line {
    const FORMAT: u32 = 1;
}

impl SourceState {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.applied_layers.iter().map(|layer| layer.key.as_str())
    }

    pub fn forget_applied(&mut self) {
        self.applied_layers.clear();
        self.applied.clear();
    }

    pub async fn read_applied(&self, files: &FeedFiles) -> Result<Applied> {
        let mut applied = Applied::new();
        for (name, edition) in &self.applied {
            applied.insert(name.clone(), AppliedFile { edition: edition.clone(), content: None });
        }
        for layer in &self.applied_layers {
            for Line(name, file) in files.read_lines::<Line>(&layer.key).await? {
                match file {
                    Some(file) => applied.insert(name, file),
                    None => applied.remove(&name),
                };
            }
        }
        Ok(applied)
    }

    /// Writes a layer that changes the list of applied files from `old`, its current content, to
    /// `new`.
    pub async fn write_applied(
        &mut self,
        files: &FeedFiles,
        run: &RunId,
        old: &Applied,
        new: &Applied,
    ) -> Result<()> {
        if old == new {
            return Ok(());
        }
        let writes_all = self.applied_layers.is_empty();
        let mut lines = BTreeMap::new();
        for name in old.keys().chain(new.keys()) {
            if writes_all || old.get(name) != new.get(name) {
                lines.insert(name.clone(), new.get(name).cloned());
            }
        }
        // Each layer stays over twice as long as the next, so there are few.
        while let Some(top) = self.applied_layers.pop_if(|top| top.lines <= 2 * lines.len()) {
            for Line(name, file) in files.read_lines::<Line>(&top.key).await? {
                lines.entry(name).or_insert(file);
            }
        }
        if self.applied_layers.is_empty() {
            self.applied.clear();
            lines.retain(|_, file| file.is_some());
        }
        let lines = Vec::from_iter(lines.into_iter().map(|(name, file)| Line(name, file)));
        let key = files.write(run, "source/applied.jsonl", encode_lines(&lines)).await?;
        self.applied_layers.push(Layer { key, lines: lines.len() });
        Ok(())
    }
}
