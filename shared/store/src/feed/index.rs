//! The index of a version: a base, and smaller patches on top of it, each cut into shards.

use std::collections::BTreeMap;

use feedflip_core::error::Result;
use feedflip_core::format::{Versioned, encode_lines};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use serde::{Deserialize, Serialize};

use super::{BlobRange, Entry, EntryState, FeedFiles, Row, Table, Upload};
use crate::concurrent;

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
    /// The place in `layer` of the only shard that can hold `id`.
    pub fn holding(layer: &[Self], id: &[u8]) -> Option<usize> {
        layer.partition_point(|shard| shard.first.as_bytes() <= id).checked_sub(1)
    }

    pub async fn read(&self, files: &FeedFiles) -> Result<Table> {
        Table::decode(&self.table, files.read(&self.table).await?)
    }

    /// The tables of `shards`, in order.
    pub fn read_each(files: &FeedFiles, shards: Vec<Self>) -> BoxStream<'static, Result<Table>> {
        let files = files.clone();
        let read = move |shard: Self| {
            let files = files.clone();
            async move { shard.read(&files).await }
        };
        concurrent::in_groups(shards.into_iter().map(read), SHARDS_AT_ONCE)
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

    pub async fn get(&self, files: &FeedFiles, id: &str) -> Result<Option<Entry>> {
        Ok(self.get_many(files, vec![id]).await?.pop())
    }

    /// The entries that there are for `ids`. Both are in order of id.
    pub async fn get_many(&self, files: &FeedFiles, mut ids: Vec<&str>) -> Result<Vec<Entry>> {
        let mut found = BTreeMap::new();
        for layer in self.layers() {
            let mut wanted: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for &id in &ids {
                let Some(shard) = Shard::holding(layer, id.as_bytes()) else { continue };
                wanted.entry(shard).or_default().push(id);
            }
            let shards = wanted.keys().map(|&shard| layer[shard].clone()).collect();
            let mut tables = Shard::read_each(files, shards);
            for ids in wanted.into_values() {
                let table = tables.try_next().await?.unwrap_or_default();
                found.extend(ids.into_iter().filter_map(|id| Some((id, table.find(id)?.entry()))));
            }
            ids.retain(|id| !found.contains_key(id));
        }
        Ok(found.into_values().filter(|entry| entry.state != EntryState::Gone).collect())
    }

    /// Every entry, in order of id.
    pub async fn load(&self, files: &FeedFiles) -> Result<Vec<Entry>> {
        self.pages(files).await?.try_concat().await
    }

    /// Every entry, in order of id, a shard at a time.
    pub async fn pages(&self, files: &FeedFiles) -> Result<BoxStream<'static, Result<Vec<Entry>>>> {
        let without_gone = |mut page: Vec<Entry>| {
            page.retain(|entry| entry.state != EntryState::Gone);
            page
        };
        Ok(merged(files, &self.layers).await?.map_ok(without_gone).boxed())
    }

    /// The index with `changed` entries, which are in order of id, laid over it.
    pub async fn with(
        &self,
        upload: &mut Upload<'_>,
        changed: &[&Entry],
        shard_entries: usize,
    ) -> Result<Self> {
        if changed.is_empty() {
            return Ok(self.clone());
        }
        let sizes = self.layers.iter().map(|layer| layer.iter().map(|shard| shard.lines).sum());
        let kept = layers_to_keep(&Vec::from_iter(sizes), changed.len() as u64);
        let mut pages = merged(upload.files, &self.layers[kept..]).await?;
        let (mut layer, mut changed, mut waiting) = (Vec::new(), changed, Vec::new());
        loop {
            let page = pages.try_next().await?;
            let is_last = page.is_none();
            waiting.extend(page.unwrap_or_default());
            let is_due =
                |new: &&Entry| is_last || waiting.last().is_some_and(|old| new.id <= old.id);
            let due = changed.split_off(..changed.partition_point(is_due)).unwrap_or_default();
            let mut entries = overlaid(waiting.iter(), due.iter().copied());
            // In the base there is nothing left for them to cancel.
            entries.retain(|entry| kept > 0 || entry.state != EntryState::Gone);
            let spare = if is_last { 0 } else { entries.len() % shard_entries };
            let (ready, rest) = entries.split_at(entries.len() - spare);
            for entries in ready.chunks(shard_entries) {
                layer.push(write_shard(upload, entries).await?);
            }
            if is_last {
                return Ok(Self { layers: [&self.layers[..kept], &[layer]].concat() });
            }
            waiting = rest.iter().map(|&entry| entry.clone()).collect();
        }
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

/// The entries of `layers`, a shard of the lowest at a time. Only the others are held whole.
async fn merged(
    files: &FeedFiles,
    layers: &[Vec<Shard>],
) -> Result<BoxStream<'static, Result<Vec<Entry>>>> {
    let Some((lowest, higher)) = layers.split_first() else {
        return Ok(stream::empty().boxed());
    };
    let entries_in = |table: Table| Vec::from_iter(table.rows().map(Row::entry));
    let tables = Shard::read_each(files, higher.iter().rev().flatten().cloned().collect());
    let mut patch = tables.map_ok(entries_in).try_concat().await?;
    // The sort is stable, and the newest came first.
    patch.sort_by(|a, b| a.id.cmp(&b.id));
    patch.dedup_by(|a, b| a.id == b.id);
    let mut patch = patch.into_iter().peekable();
    let pages = Shard::read_each(files, lowest.clone()).map_ok(entries_in);
    // An empty page at the end takes what sorts after the whole layer.
    let pages = pages.chain(stream::once(future::ok(Vec::new()))).map_ok(move |page| {
        let is_due = |new: &Entry| page.last().is_none_or(|old| new.id <= old.id);
        let due = Vec::from_iter(std::iter::from_fn(|| patch.next_if(is_due)));
        overlaid(page, due)
    });
    Ok(pages.boxed())
}

/// Both are in order of id.
fn overlaid<T: std::borrow::Borrow<Entry>>(
    old: impl IntoIterator<Item = T>,
    new: impl IntoIterator<Item = T>,
) -> Vec<T> {
    let by_id = |old: &T, new: &T| old.borrow().id.cmp(&new.borrow().id);
    itertools::merge_join_by(old, new, by_id).map(|both| both.reduce(|_, new| new)).collect()
}

async fn write_shard(upload: &mut Upload<'_>, entries: &[&Entry]) -> Result<Shard> {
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
