//! The base index as a scan sees it: numbered rows, whose shards are fetched on demand.
//!
//! The *base* is the manifest that was active when the run began. Rows are numbered across all its
//! layers, so the detector and its checkpoints can refer to a known id by a `u32`.

use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use feedflip_store::feed::{EntryState, FeedFiles, Index, Row, Shard, Table};
use feedflip_store::sorted::{Keyed, Pages, keep_newer, merge};
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashTable;

pub(super) struct BaseIndex<'a> {
    files: &'a FeedFiles,
    index: &'a Index,
    /// One for each shard, newest layer first. Row numbers continue from one part to the next.
    parts: Vec<Part<'a>>,
    /// The number of each part's first row.
    starts: Vec<u32>,
    fetched: usize,
    whole: Option<Whole>,
}

struct Part<'a> {
    shard: &'a Shard,
    table: Option<Table>,
}

struct NumberedRow<'a> {
    id: &'a [u8],
    number: u32,
    row: Row<'a>,
}

impl Keyed for NumberedRow<'_> {
    fn id(&self) -> &[u8] {
        self.id
    }
}

/// Lookup tables over the current rows: those that are neither `Gone` nor overridden by a newer
/// layer.
struct Whole {
    in_order: Vec<u32>,
    by_raw: HashTable<u32>,
}

impl<'a> BaseIndex<'a> {
    pub fn new(files: &'a FeedFiles, index: &'a Index) -> Self {
        let (mut parts, mut starts, mut next) = (Vec::new(), Vec::new(), 0);
        for shard in index.layers().flatten() {
            parts.push(Part { shard, table: None });
            starts.push(next as u32);
            next += shard.lines;
        }
        Self { files, index, parts, starts, fetched: 0, whole: None }
    }

    /// The number of rows in all layers together.
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.shard.lines as usize).sum()
    }

    /// The row with this number, or `None` until its shard has been fetched.
    pub fn row(&self, number: u32) -> Option<Row<'_>> {
        let part = self.starts.partition_point(|&start| start <= number).checked_sub(1)?;
        self.parts[part].table.as_ref()?.row((number - self.starts[part]) as usize)
    }

    /// The number of the row for `id`. Shards are fetched one by one at first. After about a
    /// quarter of them, the rest are fetched together.
    pub async fn find(&mut self, id: &str) -> Result<Option<u32>> {
        if self.fetched > self.parts.len() / 4 + self.index.layers().count() {
            self.fetch_all().await?;
        }
        let mut passed = 0;
        for layer in self.index.layers() {
            let part = Shard::holding(layer, id.as_bytes()).map(|shard| passed + shard);
            passed += layer.len();
            let Some(part) = part else { continue };
            let Part { shard, table } = &mut self.parts[part];
            if table.is_none() {
                *table = Some(shard.read(self.files).await?);
                self.fetched += 1;
            }
            if let Some(row) = table.as_ref().and_then(|table| table.find(id)) {
                let number = self.starts[part] + row.number() as u32;
                return Ok((row.state() != EntryState::Gone).then_some(number));
            }
        }
        Ok(None)
    }

    pub async fn fetch_all(&mut self) -> Result<()> {
        if self.whole.is_some() {
            return Ok(());
        }
        let lacking = Vec::from_iter(self.parts.iter_mut().filter(|part| part.table.is_none()));
        let shards = lacking.iter().map(|part| part.shard.clone()).collect();
        let mut tables = Shard::read_each(self.files, shards);
        for part in lacking {
            part.table = tables.try_next().await?;
        }
        self.whole = Some(self.survey().await?);
        Ok(())
    }

    /// The number of the row whose record had the byte hash `raw`. It finds nothing before
    /// [`BaseIndex::fetch_all`].
    pub fn by_raw(&self, raw: Hash) -> Option<u32> {
        let has_it = |&number: &u32| self.row(number).is_some_and(|row| row.raw() == raw);
        self.whole.as_ref()?.by_raw.find(raw.short(), has_it).copied()
    }

    /// The number of each id's row, in order of id. It is empty before [`BaseIndex::fetch_all`].
    pub fn in_order(&self) -> &[u32] {
        self.whole.as_ref().map_or(&[], |whole| &whole.in_order)
    }

    async fn survey(&self) -> Result<Whole> {
        let mut in_order = Vec::with_capacity(self.rows());
        let mut by_raw = HashTable::with_capacity(self.rows());
        let hash_of = |&number: &u32| self.row(number).map_or(0, |row| row.raw().short());
        let mut pages = merge(self.layers_of_rows(), keep_newer);
        while let Some(page) = pages.try_next().await? {
            for NumberedRow { number, row, .. } in page {
                if row.state() == EntryState::Gone {
                    continue;
                }
                in_order.push(number);
                // A record that has only ever been rejected has no hash.
                if row.raw() != Hash::default() {
                    by_raw.insert_unique(row.raw().short(), number, hash_of);
                }
            }
        }
        Ok(Whole { in_order, by_raw })
    }

    /// The rows of each layer, oldest layer first.
    fn layers_of_rows(&self) -> Vec<Pages<'_, NumberedRow<'_>>> {
        let (mut layers, mut parts) = (Vec::new(), self.parts.iter().zip(&self.starts));
        for layer in self.index.layers() {
            let parts = Vec::from_iter(parts.by_ref().take(layer.len()));
            let pages = parts.into_iter().map(|(part, &start)| {
                let rows = part.table.iter().flat_map(Table::rows).zip(start..);
                Ok(rows.map(|(row, number)| NumberedRow { id: row.id(), number, row }).collect())
            });
            layers.push(stream::iter(pages).boxed());
        }
        layers.reverse();
        layers
    }
}
