//! The engine's [`Database`] port: the transactions of a load, and the position that fences them.

use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::error::SinkError;
use feedflip_core::format;
use feedflip_core::record::Mapping;
use feedflip_core::text::quote;
use feedflip_engine::Parked;
use feedflip_engine::ports::{
    Applied, Comparison, Database, Position, Purpose, RowChange, Survey, TableSurvey,
};
use itertools::Itertools;
use jiff::Timestamp;

use crate::apply::apply;
use crate::compare::compare;
use crate::connect::Wording;
use crate::dialect::Dialect;
use crate::driver::{Cause, Result, SqlError};
use crate::layout::{Table, own_name, read_columns};
use crate::merge::{Merge, writable_name};
use crate::session::Session;
use crate::stage::Stage;

/// The longest wait for a server that takes connections but no longer answers. It has to allow for
/// applying, comparing or indexing a whole feed.
const LONGEST_STEP: Duration = Duration::from_secs(2 * 3600);

pub(crate) struct Loader {
    session: Session,
    mapping: Mapping,
    purpose: Purpose,
    tables: Vec<Table>,
    /// For each table, whether the survey found a row in it.
    had_rows: Vec<bool>,
    stage: Stage,
    /// The stored position, as this connection last saw it.
    position: Option<String>,
    /// Of the load that is under way.
    token: u64,
}

impl Loader {
    pub async fn open(
        mut session: Session,
        mapping: &Mapping,
        purpose: Purpose,
    ) -> Result<(Self, Survey)> {
        // A stage in an SQLite file would double its size, and no process of SQLite's has a deadline.
        let is_temporary = purpose == Purpose::Compare || session.dialect == Dialect::Sqlite;
        match purpose {
            Purpose::Load => session.begin_writing().await?,
            Purpose::Compare => session.begin_reading().await?,
        }
        let mut this = Self {
            tables: Table::read_all(&mut session, mapping).await?,
            stage: Stage::new(session.dialect, &mapping.tables[0].name, is_temporary),
            session,
            mapping: mapping.clone(),
            purpose,
            position: None,
            had_rows: Vec::new(),
            token: 0,
        };
        let survey = this.survey().await?;
        this.session.commit().await?;
        Ok((this, survey))
    }

    async fn survey(&mut self) -> Result<Survey> {
        self.position = self.read_position().await?;
        let decode =
            |text: &String| format::decode::<Position>(&self.position_table(), text.as_bytes());
        let position = self.position.as_ref().map(decode).transpose();
        let position = position.map_err(|error| SqlError::new(Cause::Other, error.to_string()))?;
        self.token =
            position.as_ref().and_then(|position| position.staging).map_or(0, |load| load.token);
        let staged_up_to = self.stage.resume(&mut self.session, &self.tables).await?;
        let mut tables = Vec::new();
        for table in &self.tables {
            tables.push(TableSurvey {
                has_rows: table.exists && self.session.has_rows(&table.quoted()).await?,
                has_columns: table.columns().all(|column| column.exists),
                has_indexes: table.has_indexes(),
            });
        }
        self.had_rows = tables.iter().map(|table| table.has_rows).collect();
        Ok(Survey { position, staged_up_to, tables })
    }

    async fn begin_load(&mut self, position: &Position) -> Result<()> {
        if self.purpose == Purpose::Compare {
            self.session.begin_reading().await?;
            return self.stage.create(&mut self.session, &self.tables).await;
        }
        self.session.begin_writing().await?;
        self.check_position().await?;
        self.token = position.staging.map_or(0, |load| load.token);
        // MySQL commits after each of these steps. In this order no crash leaves a new position with
        // an old stage, or a new column without a position that says to fill it.
        self.stage.remove(&mut self.session, self.tables.len()).await?;
        self.write_position(position).await?;
        self.prepare_tables().await?;
        self.stage.create(&mut self.session, &self.tables).await?;
        self.session.commit().await
    }

    async fn prepare_tables(&mut self) -> Result<()> {
        let existing = self.tables.iter().filter(|table| table.exists);
        let statements = Vec::from_iter(existing.flat_map(|table| table.prepare(self.token)));
        if statements.is_empty() {
            return Ok(());
        }
        self.alter(statements).await?;
        self.tables = Table::read_all(&mut self.session, &self.mapping).await?;
        Ok(())
    }

    /// Commits before each statement, so that the site's queries do not wait for an index to be built.
    async fn alter(&mut self, statements: Vec<String>) -> Result<()> {
        for sql in statements {
            self.session.commit().await?;
            self.session.begin_writing().await?;
            self.check_position().await?;
            self.session.prepare_to_alter().await?;
            let explain =
                |error: SqlError| SqlError::new(error.cause, format!("{sql} fails: {error}"));
            self.session.run(&sql).await.map_err(explain)?;
        }
        Ok(())
    }

    async fn stage(&mut self, changes: Vec<RowChange>, now: Timestamp) -> Result<()> {
        if self.purpose == Purpose::Compare {
            return self.stage.add(&mut self.session, &self.tables, changes, now).await;
        }
        self.begin_on_stage().await?;
        self.stage.add(&mut self.session, &self.tables, changes, now).await?;
        self.session.commit().await
    }

    async fn apply(&mut self, is_full: bool, now: Timestamp) -> Result<Applied> {
        self.begin_on_stage().await?;
        for (table, had_rows) in self.tables.iter().zip(&self.had_rows) {
            if *had_rows && !self.session.has_rows(&table.quoted()).await? {
                return Err(SqlError::new(Cause::Busy, "a table has been emptied meanwhile"));
            }
        }
        for table in self.tables.iter().filter(|table| !table.exists) {
            let name = writable_name(table);
            if name != table.quoted() {
                self.session.run(&format!("DROP TABLE IF EXISTS {name}")).await?;
            }
            for sql in table.create(&name, self.token) {
                self.session.run(&sql).await?;
            }
        }
        let merge = Merge { tables: &self.tables, stage: &self.stage };
        let applied = apply(&mut self.session, merge, is_full, now).await?;
        if self.had_rows[0] && !applied.has_rows[0] {
            self.check_none_is_parked(&applied).await?;
        }
        Ok(applied)
    }

    /// A table may become empty with its feed, but not because it takes none of the objects.
    async fn check_none_is_parked(&mut self, applied: &Applied) -> Result<()> {
        let misfits = self.stage.next_parked(&mut self.session).await?;
        let Some(Parked { id, reason, .. }) = misfits.first().or(applied.refused.first()) else {
            return Ok(());
        };
        let text = format!(
            "its table would be left empty, since it takes no object, such as {}: {reason}. \
             Check `key`, and the table's own columns",
            quote(id)
        );
        Err(SqlError::new(Cause::Other, text))
    }

    async fn commit(&mut self, position: &Position) -> Result<()> {
        self.update_position(position).await?;
        // In MySQL the next statement commits. After a crash before the renaming, the next sender
        // finds the tables missing, and loads them again.
        let aside = self.tables.iter().filter(|table| writable_name(table) != table.quoted());
        let renames =
            aside.map(|table| format!("{} TO {}", writable_name(table), table.quoted())).join(", ");
        if !renames.is_empty() {
            self.session.run(&format!("RENAME TABLE {renames}")).await?;
        }
        self.stage.remove(&mut self.session, self.tables.len()).await?;
        // Last, so that an old value which an index refuses cannot keep its correction out.
        let existing = self.tables.iter().filter(|table| table.exists);
        let indexes = existing.flat_map(|table| table.create_indexes(&table.quoted(), self.token));
        self.alter(indexes.collect()).await?;
        self.session.commit().await
    }

    async fn compare(&mut self, is_full: bool) -> Result<Comparison> {
        let merge = Merge { tables: &self.tables, stage: &self.stage };
        let comparison = compare(&mut self.session, &merge, is_full).await?;
        self.check_position().await?;
        self.session.run("ROLLBACK").await?;
        Ok(comparison)
    }

    /// Begins a transaction, unless another sender or a crash has changed the position or the stage.
    async fn begin_on_stage(&mut self) -> Result<()> {
        self.session.begin_writing().await?;
        self.check_position().await?;
        match self.stage.stored_count(&mut self.session).await? == self.stage.count {
            true => Ok(()),
            false => Err(SqlError::new(Cause::Busy, "its stage has changed meanwhile")),
        }
    }

    async fn check_position(&mut self) -> Result<()> {
        match self.read_position().await? == self.position {
            true => Ok(()),
            false => Err(SqlError::new(Cause::Busy, "another sender has changed it meanwhile")),
        }
    }

    fn position_table(&self) -> String {
        own_name("position", &self.mapping.tables[0].name)
    }

    async fn read_position(&mut self) -> Result<Option<String>> {
        let name = self.position_table();
        if self.position.is_none() && read_columns(&mut self.session, &name).await?.is_empty() {
            return Ok(None);
        }
        let sql = format!("SELECT details FROM {}", self.session.dialect.quote(&name));
        self.session.value(&sql).await
    }

    async fn write_position(&mut self, position: &Position) -> Result<()> {
        if self.position.is_none() {
            let dialect = self.session.dialect;
            let name = dialect.quote(&self.position_table());
            let text = dialect.column_type(feedflip_core::config::ColumnType::Text);
            let columns = format!("id integer PRIMARY KEY, version bigint, details {text}");
            let options = dialect.table_options();
            self.session
                .run(&format!("CREATE TABLE IF NOT EXISTS {name} ({columns}){options}"))
                .await?;
            self.session.run(&format!("INSERT INTO {name} (id) VALUES (1)")).await?;
        }
        self.update_position(position).await
    }

    /// The version has a column of its own, for sites to read.
    async fn update_position(&mut self, position: &Position) -> Result<()> {
        let (dialect, details) = (self.session.dialect, format::encode(position));
        let sql = format!(
            "UPDATE {} SET version = {}, details = {}",
            dialect.quote(&self.position_table()),
            position.shown.map_or("NULL".to_owned(), |load| load.version.to_string()),
            dialect.parameter(1)
        );
        self.session.driver.execute(&sql, &[&details]).await?;
        self.position = Some(details);
        Ok(())
    }
}

/// A [`Loader`] whose calls have a time limit, and whose errors are worded for people.
pub(crate) struct SqlDatabase {
    pub loader: Loader,
    pub wording: Wording,
}

#[async_trait]
impl Database for SqlDatabase {
    async fn begin_load(&mut self, position: &Position) -> Result<(), SinkError> {
        self.wording.within(LONGEST_STEP, self.loader.begin_load(position)).await
    }

    async fn stage(&mut self, changes: Vec<RowChange>, now: Timestamp) -> Result<(), SinkError> {
        self.wording.within(LONGEST_STEP, self.loader.stage(changes, now)).await
    }

    async fn apply(&mut self, is_full: bool, now: Timestamp) -> Result<Applied, SinkError> {
        self.wording.within(LONGEST_STEP, self.loader.apply(is_full, now)).await
    }

    async fn next_parked(&mut self) -> Result<Vec<Parked>, SinkError> {
        let Loader { stage, session, .. } = &mut self.loader;
        self.wording.within(LONGEST_STEP, stage.next_parked(session)).await
    }

    async fn commit(&mut self, position: &Position) -> Result<(), SinkError> {
        self.wording.within(LONGEST_STEP, self.loader.commit(position)).await
    }

    async fn compare(&mut self, is_full: bool) -> Result<Comparison, SinkError> {
        self.wording.within(LONGEST_STEP, self.loader.compare(is_full)).await
    }
}
