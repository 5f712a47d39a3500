//! The index of a version, which maps each id to its [`Entry`].
//!
//! It is a stack of *layers*: a base, and smaller patches on top of it. A run adds a patch with
//! only the entries that it has changed, and shares the rest with the version before. Each layer is
//! sorted by id and cut into *shards*, so one id costs one shard of each layer.
//!
//! Rows are numbered through all layers, newest first. A run uses these numbers to say which rows
//! its scan has seen.

use feedflip_core::error::Result;
use feedflip_core::format::{Versioned, encode_lines};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::{BlobRange, CurrentRows, Entry, EntryState, FeedFiles, Lookup, Table};
use crate::concurrent;
use crate::sorted::{IdRange, Pages, filter_map, keep_newer, merge, pages_of};
use crate::upload::Upload;

/// Past this many patches some are merged, which bounds the reads for one id.
const MAX_PATCHES: usize = 16;

/// The base is rewritten once the patches hold one line for this many of its own, so the cost of
/// rewriting follows change too.
const BASE_LINES_PER_PATCH_LINE: u64 = 8;

const SHARDS_AT_ONCE: usize = 16;

/// The tables of one layer, each with the number of its first row.
pub(super) type Tables = BoxStream<'static, Result<(u64, Table)>>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Index {
    /// The base, then the patches. An id's entry in one overrides those in all before it.
    layers: Vec<Vec<Shard>>,
}

/// Entries that follow each other by id, in two files: lines for websites, and a [`Table`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    key: String,
    pub table: String,
    /// The id on its first line.
    pub first: String,
    pub lines: u64,
    /// Whether any of its entries has photos.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_photos: bool,
}

/// What a website needs of an entry.
#[derive(Serialize)]
struct Line<'a> {
    id: &'a str,
    state: EntryState,
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<&'a BlobRange>,
}

impl Versioned for Line<'_> {
    /// Websites read this and refuse any higher number, so it stays 1.
    const FORMAT: u32 = 1;
}

impl Shard {
    /// The position in `layer` of the only shard that can hold `id`.
    pub fn holding(layer: &[Self], id: &[u8]) -> Option<usize> {
        layer.partition_point(|shard| shard.first.as_bytes() <= id).checked_sub(1)
    }

    pub async fn read(&self, files: &FeedFiles) -> Result<Table> {
        Table::decode(&self.table, files.read_cached(&self.table).await?)
    }

    /// The tables of `shards`, in order.
    pub fn read_each(files: &FeedFiles, shards: Vec<Self>) -> BoxStream<'static, Result<Table>> {
        let files = files.clone();
        let read = move |shard: Self| shard.read_owned(files.clone());
        concurrent::in_groups(shards.into_iter().map(read), SHARDS_AT_ONCE)
    }

    async fn read_owned(self, files: FeedFiles) -> Result<Table> {
        self.read(&files).await
    }
}

impl Index {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().flatten().flat_map(|shard| [shard.key.as_str(), &shard.table])
    }

    /// Newest first.
    pub fn layers(&self) -> impl Iterator<Item = &[Shard]> {
        self.layers.iter().rev().map(Vec::as_slice)
    }

    pub fn shards_with_photos(&self) -> impl Iterator<Item = &Shard> {
        self.layers().flatten().filter(|shard| shard.has_photos)
    }

    /// The number of rows in all layers together.
    pub fn rows(&self) -> u64 {
        self.layers().map(size_of_layer).sum()
    }

    pub fn lookup<'a>(&'a self, files: &'a FeedFiles) -> Lookup<'a> {
        Lookup::new(files, self)
    }

    /// The rows in `ids` that are neither overridden nor tombstones.
    pub fn current_rows(&self, files: &FeedFiles, ids: &IdRange) -> CurrentRows {
        CurrentRows::new(self.read_tables(files, self.layers.len(), ids), ids)
    }

    /// The entries whose ids sort after `after`.
    pub(super) fn entries(&self, files: &FeedFiles, after: &str) -> Pages<'static, Entry> {
        let layers = self.read_entries(files, self.layers.len(), &IdRange::after(after));
        let merged = merge(layers, keep_newer);
        filter_map(merged, |entry: Entry| (entry.state != EntryState::Gone).then_some(entry))
    }

    /// How many of the newest layers are rewritten along with about `count` changed entries.
    pub fn layers_to_rewrite(&self, count: u64) -> usize {
        if count == 0 {
            return 0;
        }
        let sizes = Vec::from_iter(self.layers.iter().map(|layer| size_of_layer(layer)));
        sizes.len() - layers_to_keep(&sizes, count)
    }

    /// Writes the index that has about `count` `changed` entries laid over this one.
    pub async fn with(
        &self,
        files: &FeedFiles,
        upload: &mut Upload,
        changed: Pages<'_, Entry>,
        count: u64,
        shard_entries: usize,
    ) -> Result<Self> {
        if count == 0 {
            return Ok(self.clone());
        }
        let rewritten = self.layers_to_rewrite(count);
        let entries = self.merged_with(files, rewritten, &IdRange::default(), changed);
        Ok(self.with_layer(rewritten, write_shards(upload, entries, shard_entries).await?))
    }

    /// The index in which `layer` takes the place of the `rewritten` newest ones.
    pub(super) fn with_layer(&self, rewritten: usize, layer: Vec<Shard>) -> Self {
        let kept = self.layers.len().saturating_sub(rewritten);
        Self { layers: [&self.layers[..kept], &[layer]].concat() }
    }

    /// The entries in `ids` of the `rewritten` newest layers, with `changed` laid over them.
    pub(super) fn merged_with<'a>(
        &self,
        files: &FeedFiles,
        rewritten: usize,
        ids: &IdRange,
        changed: Pages<'a, Entry>,
    ) -> Pages<'a, Entry> {
        let mut layers: Vec<Pages<'a, Entry>> = self.read_entries(files, rewritten, ids);
        layers.push(changed);
        // The base needs no tombstones, since no older layer is left.
        let is_base = rewritten == self.layers.len();
        let is_needed = move |entry: &Entry| !is_base || entry.state != EntryState::Gone;
        filter_map(merge(layers, keep_newer), move |entry| Some(entry).filter(is_needed))
    }

    /// The entries in `ids` of each of the `newest` layers, oldest first.
    fn read_entries(
        &self,
        files: &FeedFiles,
        newest: usize,
        ids: &IdRange,
    ) -> Vec<Pages<'static, Entry>> {
        let entries_of = |tables: Tables| {
            let ids = ids.clone();
            tables
                .map_ok(move |(_, table)| pages_of(table.into_entries(&ids)))
                .try_flatten()
                .boxed()
        };
        self.read_tables(files, newest, ids).into_iter().rev().map(entries_of).collect()
    }

    /// The tables that overlap `ids`, for each of the `newest` layers, newest first. Each layer
    /// fetches ahead in proportion to its size, so that together they hold about [`SHARDS_AT_ONCE`]
    /// shards, and one more for each layer.
    fn read_tables(&self, files: &FeedFiles, newest: usize, ids: &IdRange) -> Vec<Tables> {
        let all_shards: usize = self.layers().take(newest).map(<[Shard]>::len).sum();
        let (mut streams, mut next_row) = (Vec::new(), 0);
        for layer in self.layers().take(newest) {
            let first = Shard::holding(layer, ids.after.as_bytes()).unwrap_or_default();
            let mut shards = Vec::new();
            for (position, shard) in layer.iter().enumerate() {
                if position >= first && !ids.ends_before(&shard.first) {
                    shards.push((next_row, shard.clone()));
                }
                next_row += shard.lines;
            }
            let files = files.clone();
            let read = move |(first_row, shard): (u64, Shard)| {
                shard.read_owned(files.clone()).map_ok(move |table| (first_row, table))
            };
            let at_once = (SHARDS_AT_ONCE * layer.len() / all_shards.max(1)).max(1);
            streams.push(concurrent::in_growing_groups(shards.into_iter().map(read), at_once));
        }
        streams
    }
}

/// How many layers stay as they are. The others are merged with the `changed` entries.
fn layers_to_keep(sizes: &[u64], changed: u64) -> usize {
    let above = |layer: usize| sizes[layer + 1..].iter().sum::<u64>() + changed;
    if sizes.is_empty() || above(0) * BASE_LINES_PER_PATCH_LINE > sizes[0] {
        return 0;
    }
    if sizes.len() <= MAX_PATCHES {
        return sizes.len();
    }
    // A patch is rewritten only once those above it are as large, so a small run stays cheap.
    1 + (1..sizes.len() - 1).rfind(|&layer| sizes[layer] > above(layer)).unwrap_or(0)
}

fn size_of_layer(layer: &[Shard]) -> u64 {
    layer.iter().map(|shard| shard.lines).sum()
}

pub(super) async fn write_shards(
    upload: &mut Upload,
    mut entries: Pages<'_, Entry>,
    shard_entries: usize,
) -> Result<Vec<Shard>> {
    let (mut shards, mut waiting) = (Vec::new(), Vec::new());
    while let Some(page) = entries.try_next().await? {
        for entry in page {
            waiting.push(entry);
            if waiting.len() == shard_entries {
                shards.push(write_shard(upload, &waiting).await?);
                waiting.clear();
            }
        }
    }
    if !waiting.is_empty() {
        shards.push(write_shard(upload, &waiting).await?);
    }
    Ok(shards)
}

async fn write_shard(upload: &mut Upload, entries: &[Entry]) -> Result<Shard> {
    let lines = encode_lines(entries.iter().map(|entry| Line {
        id: &entry.id,
        state: entry.state,
        object: entry.object.as_ref(),
    }));
    Ok(Shard {
        key: upload.add("index/lines.jsonl", lines).await?,
        table: upload.add("index/table.bin", Table::encode(entries)?).await?,
        first: entries[0].id.clone(),
        lines: entries.len() as u64,
        has_photos: entries.iter().any(|entry| entry.photos.is_some()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_runs_rewrite_little_and_leave_few_layers() {
        let large = [1_000_000, 20_000, 20_000, 20_000];
        let (mut sizes, mut written) = (large.to_vec(), 0);
        for _ in 0..1900 {
            let merged = 10 + sizes.split_off(layers_to_keep(&sizes, 10)).iter().sum::<u64>();
            sizes.push(merged);
            written += merged;
            assert!(sizes.len() <= 1 + MAX_PATCHES && sizes.starts_with(&large), "{sizes:?}");
        }
        assert!(written < 1900 * 10 * 8, "{written}");
        assert_eq!(layers_to_keep(&sizes, 60_000), 0);
    }
}
