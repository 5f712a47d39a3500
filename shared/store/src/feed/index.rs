//! The index of a version, which maps each id to its [`Entry`].
//!
//! It is a stack of *layers*: a base, and smaller patches on top of it. A run adds a patch with
//! only the entries that it has changed, and shares the rest with the version before. Each layer is
//! sorted by id and cut into *shards*, so one id costs one shard of each layer.

use feedflip_core::error::Result;
use feedflip_core::format::{Versioned, encode_lines};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::{BlobRange, Entry, EntryState, FeedFiles, Table};
use crate::concurrent;
use crate::sorted::{Pages, filter_map, keep_newer, merge, pages_of};
use crate::upload::Upload;

/// Past this many patches some are merged, which bounds the reads for one id.
const MAX_PATCHES: usize = 16;

/// The base is rewritten once the patches hold one line for this many of its own, so the cost of
/// rewriting follows change too.
const BASE_LINES_PER_PATCH_LINE: u64 = 8;

const SHARDS_AT_ONCE: usize = 16;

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

    /// The entries whose ids sort after `after`.
    pub(super) fn entries(&self, files: &FeedFiles, after: &str) -> Pages<'static, Entry> {
        let merged = merge(read_layers(files, &self.layers, after), keep_newer);
        filter_map(merged, |entry: Entry| (entry.state != EntryState::Gone).then_some(entry))
    }

    /// Writes the index that has the `changed` entries laid over this one. `count` is about how
    /// many they are, which decides how many layers are rewritten along with them.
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
        let kept = layers_to_keep(
            &Vec::from_iter(self.layers.iter().map(|layer| size_of_layer(layer))),
            count,
        );
        let mut layers: Vec<Pages<'_, Entry>> = read_layers(files, &self.layers[kept..], "");
        layers.push(changed);
        let mut pages = merge(layers, keep_newer);
        let (mut layer, mut waiting) = (Vec::new(), Vec::new());
        while let Some(page) = pages.try_next().await? {
            for entry in page {
                // The base needs no tombstones, since no older layer is left.
                if kept == 0 && entry.state == EntryState::Gone {
                    continue;
                }
                waiting.push(entry);
                if waiting.len() == shard_entries {
                    layer.push(write_shard(upload, &waiting).await?);
                    waiting.clear();
                }
            }
        }
        if !waiting.is_empty() {
            layer.push(write_shard(upload, &waiting).await?);
        }
        Ok(Self { layers: [&self.layers[..kept], &[layer]].concat() })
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

/// A stream for each layer. Each fetches ahead in proportion to its size, so that together they
/// hold about [`SHARDS_AT_ONCE`] shards, and one more for each layer.
fn read_layers(
    files: &FeedFiles,
    layers: &[Vec<Shard>],
    after: &str,
) -> Vec<Pages<'static, Entry>> {
    let all_shards: usize = layers.iter().map(Vec::len).sum();
    let mut streams = Vec::new();
    for layer in layers {
        let at_once = (SHARDS_AT_ONCE * layer.len() / all_shards.max(1)).max(1);
        let shards = layer[Shard::holding(layer, after.as_bytes()).unwrap_or_default()..].to_vec();
        let (files, after) = (files.clone(), after.to_owned());
        let read = move |shard: Shard| shard.read_owned(files.clone());
        let tables = concurrent::in_growing_groups(shards.into_iter().map(read), at_once);
        let entries = tables.map_ok(move |table| pages_of(table.into_entries_after(&after)));
        streams.push(entries.try_flatten().boxed());
    }
    streams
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
