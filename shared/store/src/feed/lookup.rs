//! Finds the entries of many ids, without reading shards that hold none of them.

use std::collections::BTreeMap;

use feedflip_core::error::Result;
use futures::TryStreamExt;

use super::{Entry, EntryState, FeedFiles, Index, Row, Shard, Table};

/// Looks up ids that come in order, a batch at a time. It keeps the last shard of each layer,
/// because the next batch often starts in it.
pub struct Lookup<'a> {
    files: &'a FeedFiles,
    /// Newest first.
    layers: Vec<LayerCursor<'a>>,
}

struct LayerCursor<'a> {
    shards: &'a [Shard],
    /// The last table that was read, and its position in `shards`.
    last: Option<(usize, Table)>,
}

impl<'a> Lookup<'a> {
    pub(super) fn new(files: &'a FeedFiles, index: &'a Index) -> Self {
        Self {
            files,
            layers: index.layers().map(|shards| LayerCursor { shards, last: None }).collect(),
        }
    }

    /// The entry for each of `ids`, which are sorted.
    pub async fn entries(&mut self, ids: &[&str]) -> Result<Vec<Option<Entry>>> {
        let mut entries = vec![None; ids.len()];
        for layer in &mut self.layers {
            layer.fill_in(self.files, ids, &mut entries).await?;
        }
        for entry in &mut entries {
            entry.take_if(|entry| entry.state == EntryState::Gone);
        }
        Ok(entries)
    }
}

impl LayerCursor<'_> {
    /// Looks up the ids that no newer layer has an entry for.
    async fn fill_in(
        &mut self,
        files: &FeedFiles,
        ids: &[&str],
        entries: &mut [Option<Entry>],
    ) -> Result<()> {
        let mut by_shard: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (number, id) in ids.iter().enumerate() {
            if entries[number].is_none()
                && let Some(shard) = Shard::holding(self.shards, id.as_bytes())
            {
                by_shard.entry(shard).or_default().push(number);
            }
        }
        let mut at_hand = self.last.clone();
        let is_needed = |shard: &&usize| at_hand.as_ref().is_none_or(|(last, _)| last != *shard);
        let needed = by_shard.keys().filter(is_needed).map(|&shard| self.shards[shard].clone());
        let mut tables = Shard::read_each(files, needed.collect());
        for (shard, numbers) in by_shard {
            let table = match at_hand.take_if(|(last, _)| *last == shard) {
                Some((_, table)) => table,
                None => tables.try_next().await?.unwrap_or_default(),
            };
            for number in numbers {
                entries[number] = table.find(ids[number]).map(Row::entry);
            }
            self.last = Some((shard, table));
        }
        Ok(())
    }
}
