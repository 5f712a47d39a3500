//! One connection to a database, reduced to what all three drivers can do.

pub(crate) mod mysql;
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod tls;

use async_trait::async_trait;

/// The values of one row, to be inserted.
pub(crate) type Values<'a> = Vec<Option<&'a str>>;

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

/// Parameters and results are text. After an error in a transaction, the caller has to roll back.
#[async_trait]
pub(crate) trait Driver: Send {
    /// Returns the number of rows that the statement has changed.
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64>;

    /// A NULL in the result is empty text.
    async fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>>;

    /// Inserts `rows` in the fastest way that the database has. `table` is quoted, and a row has a
    /// value for each of its columns.
    async fn insert(&mut self, table: &str, rows: &[Values<'_>]) -> Result<()>;
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{text}")]
pub(crate) struct SqlError {
    pub cause: Cause,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// No connection could be made, or it has broken.
    Connection,
    Tls,
    Login,
    Privilege,
    /// The fault lies with some row's values, and other rows may be fine.
    Values,
    /// A lock, a restart or another sender is in the way.
    Busy,
    Other,
}

impl SqlError {
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self { cause, text: text.into() }
    }

    /// For an error that did not come from the server.
    fn of_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = std::iter::successors(Some(error), |error| error.source());
        let mut text = String::new();
        for part in chain.map(ToString::to_string) {
            if !text.contains(&part) {
                text = if text.is_empty() { part } else { format!("{text}: {part}") };
            }
        }
        let is_tls = ["TLS", "SSL", "certificate"].iter().any(|word| text.contains(word));
        Self::new(if is_tls { Cause::Tls } else { Cause::Connection }, text)
    }
}
