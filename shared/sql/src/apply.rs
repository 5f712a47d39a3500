//! Runs the merge within the caller's transaction, and singles out the objects that the site's
//! constraints refuse.

use std::ops::Range;

use feedflip_engine::Parked;
use feedflip_engine::ports::Applied;
use jiff::Timestamp;

use crate::dialect::Dialect;
use crate::driver::{Cause, Result, SqlError};
use crate::merge::{Merge, writable_name};
use crate::session::Session;
use crate::stage::{REMOVE, WRITE};

/// The most ids in one statement, which bounds the work that a refusal undoes.
const IDS_AT_ONCE: u64 = 50_000;

/// Each refusal takes several statements to find. With more, the fault is hardly the objects'.
const MAX_REFUSED: usize = 10_000;

/// How often refused objects are tried again. One may want a unique value that a later one gave up.
const MAX_RETRIES: usize = 4;

struct Refusal {
    op: &'static str,
    number: u64,
    reason: String,
}

struct Applier<'a> {
    merge: Merge<'a>,
    session: &'a mut Session,
    /// The rows that broke a deferred foreign key before anything was applied.
    old_orphans: u64,
    removed: u64,
    refusals: Vec<Refusal>,
}

pub(crate) async fn apply(
    session: &mut Session,
    merge: Merge<'_>,
    is_full: bool,
    now: Timestamp,
) -> Result<Applied> {
    // A deferred constraint would fail the whole commit, rather than one object.
    if session.dialect == Dialect::Postgres {
        session.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
    }
    let old_orphans = count_orphans(session).await?;
    let mut applier = Applier { merge, session, old_orphans, removed: 0, refusals: Vec::new() };
    if is_full {
        applier.stage_absent_ids().await?;
    }
    applier.apply_all().await?;
    applier.summary(now).await
}

/// SQLite cannot be told to check deferred foreign keys at once, so their breaches are counted.
async fn count_orphans(session: &mut Session) -> Result<u64> {
    if session.dialect != Dialect::Sqlite {
        return Ok(0);
    }
    let orphans = "(SELECT name FROM sqlite_schema WHERE type = 'table' AND sql LIKE '%INITIALLY%DEFERRED%') \
         AS deferring, pragma_foreign_key_check(deferring.name)";
    session.number("count(*)", orphans).await
}

impl Applier<'_> {
    /// Stages a removal for each id that a table has and the stage lacks.
    async fn stage_absent_ids(&mut self) -> Result<()> {
        let Self { merge, session, .. } = self;
        for table in merge.tables.iter().rev().filter(|table| table.exists) {
            let key = &table.key().quoted;
            session.run(&format!("DELETE FROM {} WHERE {key} IS NULL", table.quoted())).await?;
        }
        for table in merge.tables.iter().filter(|table| table.exists) {
            let (ids, key) = (merge.stage.ids(), &table.key().quoted);
            let sql = format!(
                "INSERT INTO {ids} (feedflip_n, feedflip_op, {key}) \
                 SELECT {} + row_number() OVER (), {REMOVE}, absent.{key} FROM ( \
                   SELECT DISTINCT t.{key} FROM {} t LEFT JOIN {ids} i ON {} WHERE i.feedflip_n IS NULL \
                 ) absent",
                merge.stage.stored_count(session).await?,
                table.quoted(),
                table.has_key_of("i")
            );
            session.run(&sql).await?;
        }
        Ok(())
    }

    async fn apply_all(&mut self) -> Result<()> {
        let end = self.merge.stage.stored_count(self.session).await? + 1;
        // Removals go first, since they may free a value that has to be unique.
        for op in [REMOVE, WRITE] {
            for start in (1..end).step_by(IDS_AT_ONCE as usize) {
                self.apply_some(op, start..end.min(start + IDS_AT_ONCE)).await?;
            }
        }
        for _ in 0..MAX_RETRIES {
            let refusals = std::mem::take(&mut self.refusals);
            for &Refusal { op, number, .. } in refusals.iter().rev() {
                self.apply_some(op, number..number + 1).await?;
            }
            if self.refusals.len() == refusals.len() {
                break;
            }
        }
        Ok(())
    }

    /// Applies the ids with these `numbers` and this `op`. If the tables refuse some, they are halved
    /// until each one at fault is alone.
    async fn apply_some(&mut self, op: &'static str, numbers: Range<u64>) -> Result<()> {
        let mut parts = vec![numbers];
        while let Some(part) = parts.pop() {
            self.session.savepoint().await?;
            let result = self.run_statements(op, &part).await;
            match self.session.keep_or_undo(result).await? {
                Ok(removed) => self.removed += removed,
                Err(_) if part.end - part.start > 1 => {
                    let middle = part.start.midpoint(part.end);
                    parts.extend([middle..part.end, part.start..middle]);
                }
                Err(reason) if self.refusals.len() < MAX_REFUSED => {
                    self.refusals.push(Refusal { op, number: part.start, reason });
                }
                Err(reason) => {
                    let text = format!(
                        "its tables refuse over {MAX_REFUSED} objects, such as with: {reason}. Loosen \
                         that constraint, or give the column a value or a default"
                    );
                    return Err(SqlError::new(Cause::Other, text));
                }
            }
        }
        Ok(())
    }

    /// Returns the number of objects that it has removed.
    async fn run_statements(&mut self, op: &str, numbers: &Range<u64>) -> Result<u64> {
        let mut removed = 0;
        for (place, sql) in self.merge.statements(op, Some(numbers)) {
            let rows = self.session.run(&sql).await?;
            removed += if place == 0 && op == REMOVE { rows } else { 0 };
        }
        if count_orphans(self.session).await? > self.old_orphans {
            return Err(SqlError::new(Cause::Values, "FOREIGN KEY constraint failed"));
        }
        Ok(removed)
    }

    async fn summary(self, now: Timestamp) -> Result<Applied> {
        let Self { merge: Merge { tables, stage }, session, removed, refusals, .. } = self;
        let writes = format!("{} WHERE feedflip_op = {WRITE}", stage.ids());
        let accepted = removed + session.number("count(*)", &writes).await?;
        let mut applied = Applied { accepted, ..Applied::default() };
        let key = session.dialect.as_text(&tables[0].key().quoted);
        for Refusal { op, number, reason } in refusals {
            let sql = format!("SELECT {key} FROM {} WHERE feedflip_n = {number}", stage.ids());
            let id = session.value(&sql).await?.unwrap_or_default();
            applied.refused.push(Parked::new(&id, op == REMOVE, &reason, now));
            applied.accepted -= u64::from(op == WRITE);
        }
        for table in tables {
            applied.has_rows.push(session.has_rows(&writable_name(table)).await?);
        }
        Ok(applied)
    }
}
