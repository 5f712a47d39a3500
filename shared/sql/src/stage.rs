//! The stage: tables of feedflip's own, in which a load's changes wait until they are applied.
//!
//! One table has a numbered row for each id, which says what is to happen to it. For each of the
//! site's tables another has the new rows, under the same numbers and in columns of the same types.

use std::borrow::Cow;

use feedflip_core::format::{from_json, to_json};
use feedflip_core::text::quote;
use feedflip_engine::Parked;
use feedflip_engine::ports::RowChange;
use itertools::Itertools;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::dialect::Dialect;
use crate::driver::{Cause, Result, SqlError, Values};
use crate::layout::{Table, own_name, read_columns};
use crate::session::Session;

/// The values of the column `feedflip_op`.
pub(crate) const WRITE: &str = "0";
pub(crate) const REMOVE: &str = "1";
const PARK: &str = "2";

const PARKED_PER_PAGE: usize = 1000;

/// Notes are stored as ASCII, which a database in any encoding takes.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub(crate) struct Stage {
    dialect: Dialect,
    /// The name of the site's table of objects.
    owner: String,
    /// Whether it ends with the connection.
    pub is_temporary: bool,
    /// The number of its last id, as this connection last saw it.
    pub count: u64,
    /// The number of the last parked id that has been read.
    parked_read: u64,
}

/// A change on its way into the stage.
struct Staged {
    number: String,
    change: RowChange,
    /// Whether its id has a value in the key column. One that does not fit cannot be in the tables.
    has_key: bool,
}

impl Stage {
    pub fn new(dialect: Dialect, owner: &str, is_temporary: bool) -> Self {
        Self { dialect, owner: owner.to_owned(), is_temporary, count: 0, parked_read: 0 }
    }

    /// The quoted name of the table of ids.
    pub fn ids(&self) -> String {
        self.dialect.quote(&self.name(0))
    }

    /// The quoted name of the table with the rows for the site's table at this `place`.
    pub fn rows(&self, place: usize) -> String {
        self.dialect.quote(&self.name(1 + place))
    }

    fn name(&self, number: usize) -> String {
        own_name(&format!("stage{number}"), &self.owner)
    }

    /// The last id in a stage that an earlier sender has left, if that still fits the `tables`.
    pub async fn resume(
        &mut self,
        session: &mut Session,
        tables: &[Table],
    ) -> Result<Option<String>> {
        if self.is_temporary || read_columns(session, &self.name(0)).await?.is_empty() {
            return Ok(None);
        }
        for (place, table) in tables.iter().enumerate() {
            let staged = read_columns(session, &self.name(1 + place)).await?;
            let fits = staged.len() == 1 + table.columns().count()
                && table.columns().zip(&staged[1..]).all(|(column, (_, sql_type))| {
                    !table.exists || (column.exists && column.sql_type == *sql_type)
                });
            if !fits {
                return Ok(None);
            }
        }
        self.count = self.stored_count(session).await?;
        let last =
            format!("SELECT feedflip_id FROM {} WHERE feedflip_n = {}", self.ids(), self.count);
        Ok(Some(decode(&session.value(&last).await?.unwrap_or_default())))
    }

    pub async fn stored_count(&self, session: &mut Session) -> Result<u64> {
        session.number("max(feedflip_n)", &self.ids()).await
    }

    /// The table of ids comes last, so a stage that has it is complete.
    pub async fn create(&mut self, session: &mut Session, tables: &[Table]) -> Result<()> {
        let create = match self.dialect {
            _ if self.is_temporary => "CREATE TEMPORARY TABLE",
            // After a crash such tables are empty, and the load simply starts again.
            Dialect::Postgres => "CREATE UNLOGGED TABLE",
            _ => "CREATE TABLE",
        };
        let options = self.dialect.table_options();
        for (place, table) in tables.iter().enumerate() {
            let columns =
                table.columns().map(|one| format!("{} {}", one.quoted, one.sql_type)).join(", ");
            let positions =
                String::from_iter(table.keys[1..].iter().map(|key| format!(", {}", key.quoted)));
            let sql = format!(
                "{create} {} (feedflip_n bigint, {columns}, PRIMARY KEY (feedflip_n{positions})){options}",
                self.rows(place)
            );
            session.run(&sql).await?;
        }
        let key = tables[0].key();
        let sql = format!(
            "{create} {} (feedflip_n bigint PRIMARY KEY, feedflip_op smallint NOT NULL, {} {}, \
             feedflip_id text, feedflip_parked {}, UNIQUE ({}, feedflip_n)){options}",
            self.ids(),
            key.quoted,
            key.sql_type,
            if self.dialect == Dialect::MySql { "mediumtext" } else { "text" },
            self.dialect.index_part(&key.name, &key.sql_type, true),
        );
        self.count = 0;
        session.run(&sql).await.map(drop)
    }

    /// Drops the stage. One from an earlier configuration may be for more than this many `tables`.
    pub async fn remove(&self, session: &mut Session, tables: usize) -> Result<()> {
        let mut number = 0;
        while !self.is_temporary
            && (number <= tables || !read_columns(session, &self.name(number)).await?.is_empty())
        {
            let name = self.dialect.quote(&self.name(number));
            session.run(&format!("DROP TABLE IF EXISTS {name}")).await?;
            number += 1;
        }
        Ok(())
    }

    /// Adds `changes`. If the server refuses some, they are halved until each one at fault is alone.
    pub async fn add(
        &mut self,
        session: &mut Session,
        tables: &[Table],
        changes: Vec<RowChange>,
        now: Timestamp,
    ) -> Result<()> {
        let mut staged = Vec::with_capacity(changes.len());
        for change in changes {
            self.count += 1;
            let mut one = Staged { number: self.count.to_string(), change, has_key: true };
            if let Err(reason) = check_capacity(&one.change, tables) {
                one.set_aside(&reason, now);
            }
            staged.push(one);
        }
        let mut parts = vec![&mut staged[..]];
        while let Some(part) = parts.pop() {
            session.savepoint().await?;
            let inserted = self.insert(session, tables, part).await;
            let Err(reason) = session.keep_or_undo(inserted).await? else { continue };
            match part {
                [one] if one.key().is_none() => return Err(SqlError::new(Cause::Other, reason)),
                [one] => {
                    one.set_aside(&self.with_site_names(reason, tables), now);
                    parts.push(std::slice::from_mut(one));
                }
                _ => {
                    let (first, second) = part.split_at_mut(part.len() / 2);
                    parts.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    async fn insert(&self, session: &mut Session, tables: &[Table], part: &[Staged]) -> Result<()> {
        let notes = Vec::from_iter(part.iter().map(Staged::notes));
        let mut ids = Vec::new();
        for (one, (id, parked)) in part.iter().zip(&notes) {
            ids.push(vec![
                Some(&*one.number),
                Some(one.op()),
                one.key(),
                Some(id),
                parked.as_deref(),
            ]);
        }
        session.driver.insert(&self.ids(), &ids).await?;
        self.check_keys(session, &tables[0], part).await?;
        for (place, table) in tables.iter().enumerate() {
            let longest = part.iter().map(|one| one.rows(place).len()).max().unwrap_or_default();
            let positions = Vec::from_iter((0..longest).map(|position| position.to_string()));
            let mut rows: Vec<Values<'_>> = Vec::new();
            for one in part {
                for (row, position) in one.rows(place).iter().zip(&positions) {
                    let keys = [Some(&*one.number), one.key(), Some(position)];
                    let keys = keys.into_iter().take(1 + table.keys.len());
                    rows.push(keys.chain(row.iter().map(Option::as_deref)).collect());
                }
            }
            if !rows.is_empty() {
                session.driver.insert(&self.rows(place), &rows).await?;
            }
        }
        Ok(())
    }

    /// Refuses an id that the site's type of key has changed, as a number would `007`. It could
    /// otherwise meet another id.
    async fn check_keys(
        &self,
        session: &mut Session,
        table: &Table,
        part: &[Staged],
    ) -> Result<()> {
        let (key, Some(first)) = (table.key(), part.first()) else { return Ok(()) };
        if key.sql_type.split(' ').next() == self.dialect.key_type().split(' ').next() {
            return Ok(());
        }
        let sql = format!(
            "SELECT {} FROM {} WHERE feedflip_n >= {} ORDER BY feedflip_n",
            self.dialect.as_text(&key.quoted),
            self.ids(),
            first.number
        );
        for (one, stored) in part.iter().zip(session.rows(&sql).await?.iter().flatten()) {
            if one.key().is_some_and(|id| id != stored) {
                let problem = format!("its id would be stored as {}", quote(stored));
                return Err(SqlError::new(
                    Cause::Values,
                    table.mapping.misfit(&key.name, &problem),
                ));
            }
        }
        Ok(())
    }

    /// A server's message, with the site's tables in place of the stage's.
    fn with_site_names(&self, message: String, tables: &[Table]) -> String {
        let names = tables.iter().take(1).chain(tables).map(|table| &table.mapping.name);
        names
            .zip(0..)
            .fold(message, |message, (name, number)| message.replace(&self.name(number), name))
    }

    pub async fn next_parked(&mut self, session: &mut Session) -> Result<Vec<Parked>> {
        let sql = format!(
            "SELECT {}, feedflip_parked FROM {} i WHERE i.feedflip_n > {} AND feedflip_op = {PARK} \
             ORDER BY i.feedflip_n LIMIT {PARKED_PER_PAGE}",
            self.dialect.as_text("feedflip_n"),
            self.ids(),
            self.parked_read
        );
        let (mut parked, damaged) =
            (Vec::new(), || SqlError::new(Cause::Other, "its stage is damaged"));
        for row in session.rows(&sql).await? {
            self.parked_read = row[0].parse().map_err(|_| damaged())?;
            parked.push(from_json(decode(&row[1]).as_bytes()).map_err(|_| damaged())?);
        }
        Ok(parked)
    }
}

impl Staged {
    fn op(&self) -> &'static str {
        match self.change {
            RowChange::Write { .. } => WRITE,
            RowChange::Remove { .. } => REMOVE,
            RowChange::Park(_) => PARK,
        }
    }

    fn key(&self) -> Option<&str> {
        self.has_key.then(|| self.change.id())
    }

    fn rows(&self, place: usize) -> &[feedflip_core::record::Row] {
        match &self.change {
            RowChange::Write { rows, .. } => &rows[place],
            _ => &[],
        }
    }

    /// The values of `feedflip_id` and `feedflip_parked`.
    fn notes(&self) -> (Cow<'_, str>, Option<String>) {
        let parked = match &self.change {
            RowChange::Park(parked) => {
                Some(utf8_percent_encode(&to_json(parked), ESCAPED).to_string())
            }
            _ => None,
        };
        (utf8_percent_encode(self.change.id(), ESCAPED).into(), parked)
    }

    /// Call this when the server refuses it. The first call parks a write. If it is refused even
    /// without rows, then its id does not fit the key column, and is left out too.
    fn set_aside(&mut self, reason: &str, now: Timestamp) {
        match &self.change {
            RowChange::Write { id, .. } => {
                self.change = RowChange::Park(Parked::new(id, false, reason, now))
            }
            _ => self.has_key = false,
        }
    }
}

fn check_capacity(change: &RowChange, tables: &[Table]) -> Result<(), String> {
    let RowChange::Write { rows, .. } = change else { return Ok(()) };
    for (table, rows) in tables.iter().zip(rows) {
        for (column, value) in rows.iter().flat_map(|row| table.values.iter().zip(row)) {
            let checked = value.as_deref().map_or(Ok(()), |value| column.capacity.check(value));
            checked.map_err(|problem| table.mapping.misfit(&column.name, &problem))?;
        }
    }
    Ok(())
}

fn decode(note: &str) -> String {
    percent_decode_str(note).decode_utf8_lossy().into_owned()
}
