//! CSV.
//!
//! The usual parsers read on past a quote that was never closed, and so fold the rows after it
//! into one value. Those rows would count as deleted. This one notices, and reads them again.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_engine::config::Path;
use feedflip_engine::ports::{Position, Record};
use serde::{Deserialize, Serialize, Serializer};

use super::detect::HEAD_BYTES;
use super::{Capture, Input, Result, excerpt, flawed, too_long};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_COLUMNS: usize = 16_384;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Reader {
    separator: u8,
    columns: Arc<[String]>,
    /// Lines read.
    line: u64,
}

/// A row as it was written.
#[derive(Default)]
struct Row {
    /// With its line break.
    text: Capture,
    /// Where each field ends in `text`.
    ends: Vec<usize>,
    line_breaks_within: u64,
    /// Whether text follows a closing quote, a sign that this quote was meant to open.
    has_stray_quote: bool,
    has_line_break: bool,
}

impl Reader {
    /// Reads up to the header: the first row that, under some separator, names the id's columns.
    pub(super) fn begin(input: &mut Input, id: &[Path]) -> Result<Self> {
        let head = input.peek(HEAD_BYTES)?;
        let head = head[..head.len().min(HEAD_BYTES)].to_vec();
        let found =
            SEPARATORS.into_iter().filter_map(|separator| find_header(&head, separator, id));
        // An id in the first column may be followed by any separator, so the most columns decide.
        let best = found.min_by_key(|(reader, _)| (reader.line, usize::MAX - reader.columns.len()));
        let Some((reader, length)) = best else {
            let id = id.iter().map(|path| format!("`{path}`")).collect::<Vec<_>>().join(" and ");
            return Err(format!(
                "no row near its start has a column {id}: check `id`. It begins {}",
                excerpt(&head)
            ));
        };
        if reader.columns.len() > MAX_COLUMNS || length == HEAD_BYTES {
            return Err(format!(
                "its header has over {MAX_COLUMNS} columns or {} KiB",
                HEAD_BYTES >> 10
            ));
        }
        input.skip(length);
        Ok(reader)
    }

    pub(super) fn next(&mut self, input: &mut Input) -> Result<Option<Record>> {
        loop {
            let line = self.line + 1;
            let Some(row) = read_row(input, self.separator, line)? else {
                return Ok(None);
            };
            if self.has_swallowed_rows(&row) {
                return self.reject_first_line(input, row).map(Some);
            }
            self.line = line + row.line_breaks_within;
            if row.text.is_too_long || row.fields().any(|field| !field.trim_ascii().is_empty()) {
                return self.record(row, line).map(Some);
            }
        }
    }

    fn record(&self, row: Row, line: u64) -> Result<Record> {
        let (found, wanted) = (row.ends.len(), self.columns.len());
        if found < wanted && !row.has_line_break && !row.text.is_too_long {
            return Err(format!("it ends inside the row on line {line}, so it has been cut off"));
        }
        let fields: Vec<_> = row.fields().collect();
        let has_extra =
            fields.iter().skip(wanted).any(|field| !field.is_empty()) || found > MAX_COLUMNS;
        let is_ragged = found < wanted || has_extra;
        let flaw = match () {
            () if row.text.is_too_long => Some(too_long()),
            () if is_ragged => Some(format!("the header has {wanted} fields, but it has {found}")),
            () if str::from_utf8(&row.text.bytes).is_err() => Some("it is not UTF-8".to_owned()),
            () => None,
        };
        let (json, position) = (self.to_json(&fields)?, Position::Line(line));
        Ok(match flaw {
            // In a ragged row, what stands in the id's column may be something else.
            Some(reason) => flawed(row.text.bytes.into(), position, reason, json, is_ragged),
            None => Record { text: json, position, flaw: None },
        })
    }

    fn has_swallowed_rows(&self, row: &Row) -> bool {
        if row.line_breaks_within == 0 {
            return false;
        }
        let is_whole_row =
            |line: &[u8]| line.split(|&byte| byte == self.separator).count() == self.columns.len();
        let mut later_lines = row.text.bytes.split(|byte| b"\r\n".contains(byte)).skip(1);
        row.has_stray_quote
            || (row.ends.len() != self.columns.len() && later_lines.any(is_whole_row))
    }

    fn reject_first_line(&mut self, input: &mut Input, row: Row) -> Result<Record> {
        self.line += 1;
        if row.text.is_too_long {
            return Err(unclosed(self.line));
        }
        let mut text = row.text.bytes;
        let end = memchr::memchr2(b'\r', b'\n', &text).unwrap_or(text.len());
        let length = text.len().min(end + 1 + usize::from(text[end..].starts_with(b"\r\n")));
        input.unread(&text.split_off(length));
        let fields: Vec<_> =
            text.trim_ascii_end().split(|&byte| byte == self.separator).map(unquote).collect();
        let (json, reason) =
            (self.to_json(&fields)?, "it has a quote that is not closed".to_owned());
        Ok(flawed(text.into(), Position::Line(self.line), reason, json, true))
    }

    fn to_json(&self, fields: &[Vec<u8>]) -> Result<Bytes> {
        let mut json = Vec::with_capacity(fields.iter().map(|field| field.len() + 24).sum());
        let named =
            self.columns.iter().zip(fields.iter().map(|field| String::from_utf8_lossy(field)));
        serde_json::Serializer::new(&mut json)
            .collect_map(named)
            .map_err(|error| error.to_string())?;
        Ok(json.into())
    }
}

impl Row {
    fn fields(&self) -> impl Iterator<Item = Vec<u8>> {
        let starts = [0].into_iter().chain(self.ends.iter().map(|end| end + 1));
        starts
            .zip(&self.ends)
            .map_while(|(start, &end)| self.text.bytes.get(start..end))
            .map(unquote)
    }
}

/// A field's value. One whose quotes are not at its two ends is taken as it is written.
fn unquote(field: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = field else {
        return field.to_vec();
    };
    let mut value = Vec::with_capacity(inner.len());
    let mut rest = inner;
    while let Some(at) = memchr::memmem::find(rest, b"\"\"") {
        value.extend_from_slice(&rest[..=at]);
        rest = &rest[at + 2..];
    }
    value.extend_from_slice(rest);
    value
}

/// Reads the row that begins on `line`, unless the input has ended.
fn read_row(input: &mut Input, separator: u8, line: u64) -> Result<Option<Row>> {
    if input.peek_byte()?.is_none() {
        return Ok(None);
    }
    let mut row = Row::default();
    loop {
        if input.peek_byte()? == Some(b'"') {
            read_quoted(input, &mut row, line)?;
            row.has_stray_quote |=
                input.peek_byte()?.is_some_and(|byte| ![separator, b'\n', b'\r'].contains(&byte));
        }
        let end = input
            .take_until(|bytes| memchr::memchr3(separator, b'\n', b'\r', bytes), &mut row.text)?;
        if row.ends.len() <= MAX_COLUMNS && !row.text.is_too_long {
            row.ends.push(row.text.bytes.len());
        }
        let Some(end) = end else {
            return Ok(Some(row));
        };
        input.take(1, &mut row.text);
        if end != separator {
            if end == b'\r' && input.peek_byte()? == Some(b'\n') {
                input.take(1, &mut row.text);
            }
            return Ok(Some(Row { has_line_break: true, ..row }));
        }
    }
}

fn read_quoted(input: &mut Input, row: &mut Row, line: u64) -> Result<()> {
    input.take(1, &mut row.text);
    loop {
        let found =
            input.take_until(|bytes| memchr::memchr3(b'"', b'\r', b'\n', bytes), &mut row.text)?;
        let found = found.ok_or_else(|| unclosed(line))?;
        input.take(1, &mut row.text);
        match found {
            b'\r' if input.peek_byte()? == Some(b'\n') => {}
            b'\r' | b'\n' => row.line_breaks_within += 1,
            _ if input.peek_byte()? == Some(b'"') => input.take(1, &mut row.text),
            _ => return Ok(()),
        }
    }
}

fn unclosed(line: u64) -> String {
    format!("a quote in the row on line {line} is never closed, or the file has been cut off")
}

/// The reader for the rows after the header, and where in `head` they begin.
fn find_header(head: &[u8], separator: u8, id: &[Path]) -> Option<(Reader, usize)> {
    let mut input = Input::new(Box::new(head), 0, &|_| true);
    let mut line = 0;
    loop {
        let row = read_row(&mut input, separator, line).ok()??;
        line += 1 + row.line_breaks_within;
        let names: Vec<_> =
            row.fields().map(|name| String::from_utf8_lossy(&name).trim().to_owned()).collect();
        if id.iter().all(|path| names.iter().any(|name| name == path.as_str())) {
            return Some((
                Reader { separator, columns: distinct(names), line },
                input.offset() as usize,
            ));
        }
    }
}

/// Gives a blank or repeated name its column's number, as in `column_3` and `price_4`.
fn distinct(names: Vec<String>) -> Arc<[String]> {
    let mut taken = HashSet::new();
    let mut columns = Vec::new();
    for (number, mut name) in (1..).zip(names) {
        if name.is_empty() {
            name = format!("column_{number}");
        }
        while !taken.insert(name.clone()) {
            name = format!("{name}_{number}");
        }
        columns.push(name);
    }
    columns.into()
}
