//! `export`: a whole version, as JSON Lines, JSON or CSV.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use anyhow::{Result, bail};
use feedflip_engine::{Error, Object};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::Value;

use super::OnFeed;
use crate::args::ExportFormat;

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

type Objects<'a> = BoxStream<'a, Result<Object, Error>>;

impl OnFeed {
    pub async fn export(self, at: Option<u64>, format: ExportFormat) -> Result<()> {
        let objects = self.engine.export(&self.feed, at).await?;
        let mut out = BufWriter::new(io::stdout());
        match format {
            ExportFormat::Jsonl => write_lines(objects, &mut out).await?,
            ExportFormat::Json => write_list(objects, &mut out).await?,
            ExportFormat::Csv => write_csv(objects, &mut out).await?,
        }
        Ok(out.flush()?)
    }
}

async fn write_lines(mut objects: Objects<'_>, out: &mut impl Write) -> Result<()> {
    while let Some(object) = objects.try_next().await? {
        out.write_all(&object.json)?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

async fn write_list(mut objects: Objects<'_>, out: &mut impl Write) -> Result<()> {
    out.write_all(b"[")?;
    let mut separator = "\n";
    while let Some(object) = objects.try_next().await? {
        out.write_all(separator.as_bytes())?;
        out.write_all(&object.json)?;
        separator = ",\n";
    }
    Ok(out.write_all(b"\n]\n")?)
}

/// The header needs every object's fields, so the rows wait in a temporary file.
async fn write_csv(mut objects: Objects<'_>, out: &mut impl Write) -> Result<()> {
    let mut columns = IndexSet::new();
    let mut waiting = BufWriter::new(tempfile::tempfile()?);
    while let Some(object) = objects.try_next().await? {
        // The engine has bounded the depth, one level past serde_json's own limit.
        let mut parser = serde_json::Deserializer::from_slice(&object.json);
        parser.disable_recursion_limit();
        let mut row = Vec::new();
        fill_row(&Value::deserialize(&mut parser)?, "", &mut columns, &mut row);
        if columns.len() > MAX_COLUMNS {
            bail!(
                "the objects have over {MAX_COLUMNS} different fields: export them as JSON Lines"
            );
        }
        writeln!(waiting, "{}", serde_json::to_string(&row)?)?;
    }
    let mut waiting = waiting.into_inner()?;
    waiting.rewind()?;
    if !columns.is_empty() {
        out.write_all(&csv_line(columns.iter().map(|name| defused(name)))?)?;
    }
    for line in BufReader::new(waiting).lines() {
        let mut row: Vec<Option<String>> = serde_json::from_str(&line?)?;
        row.resize(columns.len(), None);
        out.write_all(&csv_line(row.into_iter().map(Option::unwrap_or_default))?)?;
    }
    Ok(())
}

fn csv_line(cells: impl IntoIterator<Item = String>) -> Result<Vec<u8>> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(1024).from_writer(Vec::new());
    line.write_record(cells)?;
    Ok(line.into_inner()?)
}

/// Nested fields get dotted columns, and a list is one cell of JSON.
fn fill_row(
    value: &Value,
    path: &str,
    columns: &mut IndexSet<String>,
    row: &mut Vec<Option<String>>,
) {
    let cell = match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (name, value) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                fill_row(value, &path, columns, row);
            }
            return;
        }
        Value::Null => String::new(),
        Value::String(text) => defused(text),
        other => other.to_string(),
    };
    // A key with a dot in it can share its path with a nested field, and neither may be lost.
    let mut name = path.to_owned();
    loop {
        let column = columns.insert_full(name.clone()).0;
        row.resize(row.len().max(column + 1), None);
        if row[column].is_none() {
            row[column] = Some(cell);
            return;
        }
        name.push('_');
    }
}

/// Text that a spreadsheet would run as a formula gets a leading `'`. A plain number is none.
fn defused(text: &str) -> String {
    let is_number = text
        .strip_prefix('-')
        .is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_digit() || b == b'.' || b == b','));
    let would_run =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if would_run && !is_number { format!("'{text}") } else { text.to_owned() }
}
