//! The driver for SQLite. Its calls block, so each runs off the runtime's threads.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use itertools::Itertools;
use rusqlite::{Connection, ErrorCode, params_from_iter};

use super::{Cause, Driver, Result, SqlError, Values};

pub(crate) struct Sqlite(Arc<Mutex<Connection>>);

impl Sqlite {
    /// Unless it `creates` it, a file that does not exist reads as an empty database.
    pub async fn open(file: PathBuf, creates: bool, timeout: Duration) -> Result<Self> {
        let open = move || {
            if let Some(folder) = file.parent().filter(|_| creates) {
                std::fs::create_dir_all(folder)
                    .map_err(|error| SqlError::new(Cause::Other, error.to_string()))?;
            }
            let connection = match creates || file.exists() {
                true => Connection::open(file)?,
                false => Connection::open_in_memory()?,
            };
            connection.busy_timeout(timeout)?;
            connection.pragma_update(None, "foreign_keys", true)?;
            Ok(Self(Arc::new(Mutex::new(connection))))
        };
        blocking(open).await
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = Arc::clone(&self.0);
        blocking(move || Ok(work(&connection.lock().unwrap_or_else(PoisonError::into_inner))?))
            .await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.map_err(|error| SqlError::new(Cause::Other, error.to_string()))?
}

#[async_trait]
impl Driver for Sqlite {
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let (sql, parameters) = (sql.to_owned(), owned(parameters));
        let changed =
            self.call(move |connection| connection.execute(&sql, params_from_iter(parameters)));
        Ok(changed.await? as u64)
    }

    async fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let (sql, parameters) = (sql.to_owned(), owned(parameters));
        self.call(move |connection| {
            let mut statement = connection.prepare(&sql)?;
            let columns = 0..statement.column_count();
            let texts = |row: &rusqlite::Row<'_>| {
                let text = |column| Ok(row.get::<_, Option<String>>(column)?.unwrap_or_default());
                columns.clone().map(text).collect()
            };
            statement.query_map(params_from_iter(parameters), texts)?.collect()
        })
        .await
    }

    async fn insert(&mut self, table: &str, rows: &[Values<'_>]) -> Result<()> {
        let Some(first) = rows.first() else { return Ok(()) };
        let sql = format!("INSERT INTO {table} VALUES ({})", first.iter().map(|_| "?").join(","));
        let own =
            |row: &Values<'_>| Vec::from_iter(row.iter().map(|value| value.map(str::to_owned)));
        let rows = Vec::from_iter(rows.iter().map(own));
        self.call(move |connection| {
            let mut statement = connection.prepare(&sql)?;
            rows.into_iter().try_for_each(|row| statement.execute(params_from_iter(row)).map(drop))
        })
        .await
    }
}

fn owned(parameters: &[&str]) -> Vec<String> {
    parameters.iter().map(ToString::to_string).collect()
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let cause = match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
                Cause::Values
            }
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Cause::Busy,
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => Cause::Privilege,
            _ => Cause::Other,
        };
        Self::new(cause, error.to_string())
    }
}
