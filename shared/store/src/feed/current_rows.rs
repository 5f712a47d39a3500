//! Walks the current rows of an index in order of id, without decoding them.
//!
//! A full scan visits every row, and nearly all of them are unchanged. Most lie in long *stretches*
//! of one table that no other layer interrupts, so the layers are compared once for each stretch.

use std::ops::Range;

use feedflip_core::error::Result;
use futures::TryStreamExt;

use super::index::Tables;
use super::{EntryState, Row, Table};
use crate::sorted::IdRange;

pub struct CurrentRows {
    /// Newest first.
    layers: Vec<Layer>,
    ids: IdRange,
}

struct Layer {
    tables: Tables,
    table: Table,
    /// The number in the index of the table's first row.
    first_row: u64,
    unread: Range<usize>,
}

/// Rows of one table that follow each other in the whole index too.
pub struct Stretch<'a> {
    table: &'a Table,
    first_row: u64,
    rows: Range<usize>,
}

impl<'a> Iterator for Stretch<'a> {
    /// A row, and its number in the index.
    type Item = (u64, Row<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let Self { table, first_row, .. } = *self;
        let mut rows = self.rows.by_ref().filter_map(|number| table.row(number));
        let row = rows.find(|row| row.state() != EntryState::Gone)?;
        Some((first_row + row.number() as u64, row))
    }
}

impl CurrentRows {
    pub(super) fn new(layers: Vec<Tables>, ids: &IdRange) -> Self {
        let layer = |tables| Layer { tables, table: Table::default(), first_row: 0, unread: 0..0 };
        Self { layers: layers.into_iter().map(layer).collect(), ids: ids.clone() }
    }

    pub async fn next(&mut self) -> Result<Option<Stretch<'_>>> {
        loop {
            self.refill().await?;
            let Some((lead, second)) = self.two_lowest() else { return Ok(None) };
            let Layer { table, unread, .. } = &self.layers[lead];
            let mut rows = unread.clone();
            if let Some(second) = second {
                let rival = self.layers[second].head();
                if rival == table.id(rows.start) {
                    self.layers[second].unread.start += 1;
                    continue;
                }
                rows.end = table.count_before(rival).clamp(rows.start + 1, rows.end);
            }
            let Layer { table, first_row, unread, .. } = &mut self.layers[lead];
            unread.start = rows.end;
            return Ok(Some(Stretch { table, first_row: *first_row, rows }));
        }
    }

    /// Gives every layer something to read, and drops those that have ended.
    async fn refill(&mut self) -> Result<()> {
        for layer in &mut self.layers {
            while layer.unread.is_empty()
                && let Some((first_row, table)) = layer.tables.try_next().await?
            {
                layer.unread = table.numbers_in(&self.ids);
                (layer.first_row, layer.table) = (first_row, table);
            }
        }
        self.layers.retain(|layer| !layer.unread.is_empty());
        Ok(())
    }

    /// The two layers with the lowest next ids. Among equals the newer comes first.
    fn two_lowest(&self) -> Option<(usize, Option<usize>)> {
        let mut heads = self.layers.iter().map(Layer::head).zip(0..);
        let (mut lowest, mut second) = (heads.next()?, None);
        for head in heads {
            if head < lowest {
                (lowest, second) = (head, Some(lowest));
            } else if second.is_none_or(|second| head < second) {
                second = Some(head);
            }
        }
        Some((lowest.1, second.map(|(_, layer)| layer)))
    }
}

impl Layer {
    fn head(&self) -> &[u8] {
        self.table.id(self.unread.start)
    }
}
