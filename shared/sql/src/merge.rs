//! The statements that merge the stage into the site's tables.
//!
//! Rows are updated in place, and only if they differ, so the site's own columns, foreign keys and
//! triggers see nothing else. There is no upsert: MySQL's fires on any unique index, and could
//! overwrite the row of another id.

use std::ops::Range;

use itertools::Itertools;

use crate::dialect::Dialect;
use crate::layout::{Column, Table, own_name};
use crate::stage::{REMOVE, Stage, WRITE};

/// The quoted name under which the rows of `table` are written. MySQL cannot create a table within
/// a transaction, so a new one is filled aside and renamed, or the site would see it empty.
pub(crate) fn writable_name(table: &Table) -> String {
    match table.dialect == Dialect::MySql && !table.exists {
        true => table.dialect.quote(&own_name("new", &table.mapping.name)),
        false => table.quoted(),
    }
}

pub(crate) struct Merge<'a> {
    pub tables: &'a [Table],
    pub stage: &'a Stage,
}

impl Merge<'_> {
    /// The statements for the ids with this `op`, each with the place of its table. Children are
    /// deleted before their parent, and written after it.
    pub fn statements(&self, op: &str, numbers: Option<&Range<u64>>) -> Vec<(usize, String)> {
        let within = |alias: &str| match numbers {
            Some(Range { start, end }) => {
                format!("{alias}.feedflip_n >= {start} AND {alias}.feedflip_n < {end}")
            }
            None => "true".to_owned(),
        };
        let mut statements = Vec::new();
        for (place, table) in self.tables.iter().enumerate().rev() {
            if table.exists && (op == REMOVE || place > 0) {
                let selection = format!("{} AND i.feedflip_op = {op}", within("i"));
                statements.push((place, self.delete(place, &selection)));
            }
        }
        for (place, table) in self.tables.iter().enumerate().filter(|_| op == WRITE) {
            statements.extend(table.exists.then(|| (place, self.update(place, &within("s")))));
            statements.push((place, self.insert(place, &within("s"))));
        }
        statements
    }

    /// Deletes the rows of the selected ids `i` that the stage has no row for.
    fn delete(&self, place: usize, selection: &str) -> String {
        let (table, ids) = (&self.tables[place], self.stage.ids());
        let (name, is_of_id) = (table.quoted(), table.has_key_of("i"));
        let condition = format!("{selection} AND {}", self.is_not_staged(place));
        match table.dialect {
            Dialect::Postgres => {
                format!("DELETE FROM {name} t USING {ids} i WHERE {is_of_id} AND {condition}")
            }
            Dialect::MySql => {
                format!(
                    "DELETE t FROM {ids} i STRAIGHT_JOIN {name} t ON {is_of_id} WHERE {condition}"
                )
            }
            Dialect::Sqlite => {
                let key = &table.key().quoted;
                format!(
                    "DELETE FROM {name} AS t WHERE t.{key} IN (SELECT i.{key} FROM {ids} i WHERE {selection}) \
                     AND EXISTS (SELECT 1 FROM {ids} i WHERE i.{key} = t.{key} AND {is_of_id} AND {condition})"
                )
            }
        }
    }

    /// Whether the stage has no row for the site's row `t`, which belongs to the id `i`.
    pub fn is_not_staged(&self, place: usize) -> String {
        let is_same = |key: &Column| match key.exists {
            true => format!(" AND s.{0} = t.{0}", key.quoted),
            false => " AND false".to_owned(),
        };
        let position = String::from_iter(self.tables[place].keys[1..].iter().map(is_same));
        let rows = self.stage.rows(place);
        format!("NOT EXISTS (SELECT 1 FROM {rows} s WHERE s.feedflip_n = i.feedflip_n{position})")
    }

    fn update(&self, place: usize, selection: &str) -> String {
        let (table, rows) = (&self.tables[place], self.stage.rows(place));
        let (name, is_same, differs) = (table.quoted(), table.is_same_row(), table.differs());
        let assign =
            |to| table.values.iter().map(|one| format!("{to}{0} = s.{0}", one.quoted)).join(", ");
        match table.dialect {
            Dialect::MySql => format!(
                "UPDATE {rows} s STRAIGHT_JOIN {name} t ON {is_same} SET {} WHERE {selection} AND {differs}",
                assign("t.")
            ),
            Dialect::Postgres | Dialect::Sqlite => format!(
                "UPDATE{} {name} AS t SET {} FROM {rows} s WHERE {selection} AND {is_same} AND {differs}",
                table.dialect.or_abort(),
                assign("")
            ),
        }
    }

    fn insert(&self, place: usize, selection: &str) -> String {
        let (table, rows) = (&self.tables[place], self.stage.rows(place));
        let columns =
            |alias| table.columns().map(|one| format!("{alias}{}", one.quoted)).join(", ");
        let name = writable_name(table);
        let insert = format!(
            "INSERT{} INTO {name} ({}) SELECT {} FROM {rows} s",
            table.dialect.or_abort(),
            columns(""),
            columns("s.")
        );
        if !table.exists {
            return format!("{insert} WHERE {selection}");
        }
        let (is_same, key) = (table.is_same_row(), &table.key().quoted);
        format!("{insert} LEFT JOIN {name} t ON {is_same} WHERE {selection} AND t.{key} IS NULL")
    }
}
