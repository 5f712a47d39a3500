//! Merges the stage into the site's tables, within the caller's transaction.
//!
//! Rows are updated in place, and only if they differ, so the site's own columns, foreign keys and
//! triggers see nothing else. There is no upsert: MySQL's fires on any unique index, and could
//! overwrite the row of another id.

use std::ops::Range;

use feedflip_engine::Parked;
use feedflip_engine::ports::Applied;
use itertools::Itertools;
use jiff::Timestamp;

use crate::dialect::Dialect;
use crate::driver::{Cause, Result, SqlError};
use crate::layout::{Table, own_name};
use crate::session::Session;
use crate::stage::{REMOVE, Stage, WRITE};

/// The most ids in one statement, which bounds the work that a refusal undoes.
const IDS_AT_ONCE: u64 = 50_000;

/// Each refusal takes several statements to find. With more, the fault is hardly the objects'.
const MAX_REFUSED: usize = 10_000;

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
    pub async fn apply(
        &self,
        session: &mut Session,
        is_full: bool,
        now: Timestamp,
    ) -> Result<Applied> {
        if session.dialect == Dialect::Postgres {
            // A deferred constraint would fail the whole commit, rather than one object.
            session.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        if is_full {
            self.stage_absent_ids(session).await?;
        }
        let (mut applied, end) = (Applied::default(), self.stage.stored_count(session).await? + 1);
        // Removals go first, since they may free a value that has to be unique.
        for op in [REMOVE, WRITE] {
            for start in (1..end).step_by(IDS_AT_ONCE as usize) {
                self.apply_some(
                    session,
                    op,
                    start..end.min(start + IDS_AT_ONCE),
                    &mut applied,
                    now,
                )
                .await?;
            }
        }
        let writes = format!("{} WHERE feedflip_op = {WRITE}", self.stage.ids());
        let refused_writes = applied.refused.iter().filter(|parked| !parked.removal).count() as u64;
        applied.accepted += session.number("count(*)", &writes).await? - refused_writes;
        for table in self.tables {
            applied.has_rows.push(has_rows(session, &writable_name(table)).await?);
        }
        Ok(applied)
    }

    /// Stages a removal for each id that a table has and the stage lacks.
    async fn stage_absent_ids(&self, session: &mut Session) -> Result<()> {
        for table in self.tables.iter().rev().filter(|table| table.exists) {
            let key = &table.key().quoted;
            session.run(&format!("DELETE FROM {} WHERE {key} IS NULL", table.quoted())).await?;
        }
        for table in self.tables.iter().filter(|table| table.exists) {
            let (ids, key) = (self.stage.ids(), &table.key().quoted);
            let sql = format!(
                "INSERT INTO {ids} (feedflip_n, feedflip_op, {key}) \
                 SELECT {} + row_number() OVER (), {REMOVE}, absent.{key} FROM ( \
                   SELECT DISTINCT t.{key} FROM {} t LEFT JOIN {ids} i ON {} WHERE i.feedflip_n IS NULL \
                 ) absent",
                self.stage.stored_count(session).await?,
                table.quoted(),
                table.has_key_of("i")
            );
            session.run(&sql).await?;
        }
        Ok(())
    }

    /// Applies the ids with these `numbers` and this `op`. If the tables refuse some, they are halved
    /// until each one at fault is alone.
    async fn apply_some(
        &self,
        session: &mut Session,
        op: &str,
        numbers: Range<u64>,
        applied: &mut Applied,
        now: Timestamp,
    ) -> Result<()> {
        let mut parts = vec![numbers];
        while let Some(part) = parts.pop() {
            session.savepoint().await?;
            let result = self.run_statements(session, op, &part).await;
            let reason = match session.keep_or_undo(result).await? {
                Ok(removed) => {
                    applied.accepted += removed;
                    continue;
                }
                Err(reason) => reason,
            };
            if part.end - part.start > 1 {
                let middle = part.start.midpoint(part.end);
                parts.extend([middle..part.end, part.start..middle]);
                continue;
            }
            if applied.refused.len() == MAX_REFUSED {
                let text =
                    format!("its tables refuse over {MAX_REFUSED} objects, such as with: {reason}");
                return Err(SqlError::new(Cause::Other, text));
            }
            let key = session.dialect.as_text(&self.tables[0].key().quoted);
            let sql =
                format!("SELECT {key} FROM {} WHERE feedflip_n = {}", self.stage.ids(), part.start);
            let id = session.value(&sql).await?.unwrap_or_default();
            applied.refused.push(Parked::new(&id, op == REMOVE, &reason, now));
        }
        Ok(())
    }

    /// Returns the number of objects that it has removed.
    async fn run_statements(
        &self,
        session: &mut Session,
        op: &str,
        numbers: &Range<u64>,
    ) -> Result<u64> {
        let mut removed = 0;
        for (place, sql) in self.statements(op, Some(numbers)) {
            let rows = session.run(&sql).await?;
            removed += if place == 0 && op == REMOVE { rows } else { 0 };
        }
        Ok(removed)
    }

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
        let is_same = |key: &crate::layout::Column| match key.exists {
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
                "UPDATE {name} AS t SET {} FROM {rows} s WHERE {selection} AND {is_same} AND {differs}",
                assign("")
            ),
        }
    }

    fn insert(&self, place: usize, selection: &str) -> String {
        let (table, rows) = (&self.tables[place], self.stage.rows(place));
        let columns =
            |alias| table.columns().map(|one| format!("{alias}{}", one.quoted)).join(", ");
        let name = writable_name(table);
        let insert =
            format!("INSERT INTO {name} ({}) SELECT {} FROM {rows} s", columns(""), columns("s."));
        if !table.exists {
            return format!("{insert} WHERE {selection}");
        }
        let (is_same, key) = (table.is_same_row(), &table.key().quoted);
        format!("{insert} LEFT JOIN {name} t ON {is_same} WHERE {selection} AND t.{key} IS NULL")
    }
}

pub(crate) async fn has_rows(session: &mut Session, quoted_table: &str) -> Result<bool> {
    Ok(session.value(&format!("SELECT 'yes' FROM {quoted_table} LIMIT 1")).await?.is_some())
}
