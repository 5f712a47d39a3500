//! Notices the columns and child tables that no object fills. Their paths are most likely wrong.

use feedflip_core::record::{Mapping, Rows};
use feedflip_core::text::quote;

pub(super) struct Coverage {
    /// For each table: whether it has had a row, and whether each column has had a value.
    tables: Vec<(bool, Vec<bool>)>,
}

impl Coverage {
    pub fn new(mapping: &Mapping) -> Self {
        let tables = mapping.tables.iter().map(|table| (false, vec![false; table.columns.len()]));
        Self { tables: tables.collect() }
    }

    pub fn add(&mut self, rows: &Rows) {
        for ((has_rows, columns), rows) in self.tables.iter_mut().zip(rows) {
            for row in rows {
                *has_rows = true;
                columns
                    .iter_mut()
                    .zip(row)
                    .for_each(|(is_filled, cell)| *is_filled |= cell.is_some());
            }
        }
    }

    /// A warning, if there have been objects and they have left anything empty.
    pub fn gaps(&self, mapping: &Mapping) -> Option<String> {
        let mut gaps = Vec::new();
        for (table, (has_rows, columns)) in mapping.tables.iter().zip(&self.tables) {
            let name = quote(&table.name);
            let empty = table
                .columns
                .iter()
                .zip(columns)
                .filter(|(one, is_filled)| !**is_filled && !mapping.is_filled_later(one));
            match has_rows {
                true => gaps.extend(
                    empty.map(|(one, _)| format!("column {} of {name}", quote(&one.column))),
                ),
                false if table.list.is_some() => gaps.push(format!("table {name}")),
                false => return None,
            }
        }
        (!gaps.is_empty())
            .then(|| format!("no object has anything for {}: check `path`", gaps.join(", ")))
    }
}
