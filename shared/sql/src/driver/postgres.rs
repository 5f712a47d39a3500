//! The driver for PostgreSQL.
//!
//! Behind a pooler each transaction may get another server process. So no statement is prepared
//! for longer than one call, and the session's settings are made for each transaction.

use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use feedflip_core::config::{DatabaseServer, SslMode};
use futures::SinkExt;
use tokio_postgres::config::{self, ChannelBinding};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::Tls;
use super::{Cause, Driver, Result, SqlError, Values};

/// Few, so that the server works on the first rows of a `COPY` while the next are encoded.
const ROWS_PER_MESSAGE: usize = 256;

pub(crate) struct Postgres(Client);

impl Postgres {
    pub async fn connect(server: &DatabaseServer, tls: &Tls) -> Result<Self> {
        let mut config = Config::new();
        config.host(&server.host).port(server.port).user(&server.user).dbname(&server.database);
        config.application_name("feedflip").keepalives_idle(Duration::from_secs(60));
        config.ssl_mode(match tls.mode {
            SslMode::Disable => config::SslMode::Disable,
            SslMode::Prefer => config::SslMode::Prefer,
            _ => config::SslMode::Require,
        });
        if let Some(password) = &server.password {
            config.password(password);
        }
        if let Some(options) = &server.options {
            config.options(options);
        }
        if server.requires_channel_binding {
            config.channel_binding(ChannelBinding::Require);
        }
        let (client, connection) =
            config.connect(MakeRustlsConnect::new(tls.client_config()?)).await?;
        // It ends when the client is dropped, and its errors reach the client's calls.
        tokio::spawn(connection);
        Ok(Self(client))
    }
}

#[async_trait]
impl Driver for Postgres {
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        Ok(self.0.execute_typed(sql, &as_text(parameters)).await?)
    }

    async fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for row in self.0.query_typed(sql, &as_text(parameters)).await? {
            let text =
                |column| row.try_get::<_, Option<String>>(column).map(Option::unwrap_or_default);
            rows.push((0..row.len()).map(text).collect::<Result<_, _>>()?);
        }
        Ok(rows)
    }

    async fn insert(&mut self, table: &str, rows: &[Values<'_>]) -> Result<()> {
        let mut sink = pin!(self.0.copy_in(&format!("COPY {table} FROM STDIN")).await?);
        for rows in rows.chunks(ROWS_PER_MESSAGE) {
            sink.send(Bytes::from(copy_text(rows))).await?;
        }
        sink.finish().await?;
        Ok(())
    }
}

fn as_text<'a>(parameters: &'a [&str]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    parameters.iter().map(|text| (text as _, Type::TEXT)).collect()
}

/// The text format of `COPY`.
fn copy_text(rows: &[Values<'_>]) -> Vec<u8> {
    let size = rows.iter().flatten().map(|value| 3 + value.map_or(0, str::len)).sum::<usize>();
    let mut text = Vec::with_capacity(size + size / 16);
    for row in rows {
        for (column, value) in row.iter().enumerate() {
            text.extend((column > 0).then_some(b'\t'));
            match value {
                Some(value) => push_escaped(&mut text, value.as_bytes()),
                None => text.extend_from_slice(br"\N"),
            }
        }
        text.push(b'\n');
    }
    text
}

fn push_escaped(text: &mut Vec<u8>, mut rest: &[u8]) {
    while let Some(at) = rest.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
    {
        let letter = match rest[at] {
            b'\t' => b't',
            b'\n' => b'n',
            b'\r' => b'r',
            backslash => backslash,
        };
        text.extend_from_slice(&rest[..at]);
        text.extend([b'\\', letter]);
        rest = &rest[at + 1..];
    }
    text.extend_from_slice(rest);
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(reply) = error.as_db_error() else {
            let error = Self::of_transport(&error);
            let is_login = error.text.contains("password") || error.text.contains("authentication");
            return if is_login { Self::new(Cause::Login, error.text) } else { error };
        };
        let (code, message) = (reply.code().code(), reply.message());
        let cause = match (code, code.get(..2).unwrap_or_default()) {
            (_, "28") => Cause::Login,
            // PgBouncer has one code for everything.
            (_, "08") if message.contains("authentication failed") => Cause::Login,
            ("42501", _) => Cause::Privilege,
            ("54000", _) | (_, "22" | "23" | "44" | "P0") => Cause::Values,
            (_, "08") => Cause::Connection,
            (_, "25" | "40" | "53" | "55" | "57") => Cause::Busy,
            _ => Cause::Other,
        };
        if code == "3F000" {
            return Self::new(
                cause,
                format!("{message}: check that `schema` exists, and that the user may use it"),
            );
        }
        // Only its context says which column a value of a COPY was for.
        let context = reply.where_().and_then(|context| context.split_once(", column "));
        match context.and_then(|(_, rest)| rest.split(": ").next()) {
            Some(column) => Self::new(cause, format!("column {column:?}: {message}")),
            None => Self::new(cause, message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_can_end_a_column_a_row_or_the_copy() {
        let rows = [vec![Some("a\tb\r\n\\.\n"), None], vec![Some("\\N"), Some("")]];
        assert_eq!(copy_text(&rows), b"a\\tb\\r\\n\\\\.\\n\t\\N\n\\\\N\t\n");
    }
}
