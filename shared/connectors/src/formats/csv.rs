//! The reader for CSV.
//!
//! The usual parsers read on past a quote that was never closed, and so fold the rows after it into
//! one value. Those rows would count as deleted. This one rejects the broken line, and reads the
//! later ones again. No line is put back twice, so the time stays linear in the input.

use std::cmp::Reverse;

use bytes::Bytes;
use feedflip_core::config::{FeedConfig, Limits};
use feedflip_core::record::{Position, Record};
use serde::{Deserialize, Serialize};

use super::columns::{Columns, MAX_COLUMNS, plain};
use super::csv_row::{PlainRow, Reach, Row, unclosed, unquote};
use super::detect::HEAD_BYTES;
use super::{Input, Repairs, Result, excerpt_for, flawed, without_mark};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Reader {
    pub(super) dialect: Dialect,
    /// Lines read.
    line: u64,
    /// The last line that an unclosed quote has swallowed. A row that begins before it is limited
    /// to one line. Otherwise each of many broken rows would be read to the end of them all.
    #[serde(default)]
    swallowed_until: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Dialect {
    separator: u8,
    columns: Columns,
}

impl Reader {
    /// Reads up to the header: the first row that, under some separator, names the id's columns.
    pub(super) fn begin(input: &mut Input, config: &FeedConfig) -> Result<Self> {
        let (head, id) = (input.peek(HEAD_BYTES)?, config.id.paths());
        let head = head[..head.len().min(HEAD_BYTES)].to_vec();
        let wanted: Vec<_> = id.iter().map(|path| plain(path.as_str())).collect();
        let has_id = |row: &Candidate| {
            wanted.iter().all(|id| row.names.iter().any(|name| plain(name) == *id))
        };
        let found =
            separators(&head).filter_map(|separator| candidates(&head, separator).find(has_id));
        // An id in the first column may be followed by any separator, so the most columns decide.
        let Some(header) = found.min_by_key(|row| (row.line, Reverse(row.names.len()))) else {
            let id = id.iter().map(|path| format!("`{path}`")).collect::<Vec<_>>().join(" and ");
            return Err(format!(
                "no row near its start has a column {id}: check `id`. It begins {}",
                excerpt_for(config, &head)
            ));
        };
        if header.names.len() > MAX_COLUMNS || header.end == HEAD_BYTES {
            return Err(format!(
                "its header has over {MAX_COLUMNS} columns or {} KiB",
                HEAD_BYTES >> 10
            ));
        }
        input.skip(header.end);
        input.repairs = header.repairs;
        let columns = Columns::new(header.names, config);
        let dialect = Dialect { separator: header.separator, columns };
        Ok(Self { dialect, line: header.line, swallowed_until: 0 })
    }

    pub(super) fn next(
        &mut self,
        input: &mut Input,
        config: &FeedConfig,
    ) -> Result<Option<Record>> {
        if let Some(record) = self.next_if_plain(input)? {
            return Ok(Some(record));
        }
        loop {
            let line = self.line + 1;
            let reach =
                if line < self.swallowed_until { Reach::OneLine } else { Reach::UntilStrayQuote };
            let Some(row) = Row::read(input, self.dialect.separator, line, reach)? else {
                return Ok(None);
            };
            if self.has_swallowed_rows(&row) {
                self.swallowed_until = self.swallowed_until.max(line + row.line_breaks_within);
                return self.reject_first_line(input, row).map(Some);
            }
            self.line = line + row.line_breaks_within;
            // DOS ended its files with the byte 0x1a.
            let is_blank = |field: Vec<u8>| matches!(field.trim_ascii(), [] | [0x1a]);
            if row.text.is_too_long || !row.fields(&mut Repairs::default()).all(is_blank) {
                return self.record(row, line, input, config).map(Some);
            }
        }
    }

    /// Takes a row that needs no second look, without copying it or splitting it into fields.
    fn next_if_plain(&mut self, input: &mut Input) -> Result<Option<Record>> {
        let line = self.line + 1;
        let row = PlainRow::at_start_of(input.peek(1)?, self.dialect.separator);
        let row = row.filter(|row| line >= self.swallowed_until && self.fits(row.fields));
        let Some((row, text)) = row.and_then(|row| Some((row, input.share(row.length)?))) else {
            return Ok(None);
        };
        self.line = line + row.line_breaks_within;
        Ok(Some(Record::new(text, Position::Line(line))))
    }

    fn fits(&self, fields: usize) -> bool {
        (self.dialect.columns.needed()..=self.dialect.columns.len()).contains(&fields)
    }

    fn record(
        &self,
        row: Row,
        line: u64,
        input: &mut Input,
        config: &FeedConfig,
    ) -> Result<Record> {
        if row.ends.len() < self.dialect.columns.needed()
            && !row.has_line_break
            && !row.text.is_too_long
        {
            return Err(format!("it ends inside the row on line {line}, so it has been cut off"));
        }
        if row.text.is_too_long {
            let flaw = Some(input.too_long());
            return Ok(self.dialect.record(
                row,
                Position::Line(line),
                flaw,
                config,
                &mut input.repairs,
            ));
        }
        // Copied, since a short row would keep its whole buffer allocated.
        Ok(Record::new(row.text.bytes.clone(), Position::Line(line)))
    }

    fn has_swallowed_rows(&self, row: &Row) -> bool {
        if row.line_breaks_within == 0 {
            return false;
        }
        let is_whole_row =
            |line: &[u8]| self.fits(line.split(|&byte| byte == self.dialect.separator).count());
        let mut later_lines = row.text.bytes.split(|byte| b"\r\n".contains(byte)).skip(1);
        row.has_stray_quote || (!self.fits(row.ends.len()) && later_lines.any(is_whole_row))
    }

    fn reject_first_line(&mut self, input: &mut Input, row: Row) -> Result<Record> {
        self.line += 1;
        if row.text.is_too_long {
            return Err(unclosed(self.line));
        }
        let text = row.text.bytes;
        let end = memchr::memchr2(b'\r', b'\n', &text).unwrap_or(text.len());
        let length = text.len().min(end + 1 + usize::from(text[end..].starts_with(b"\r\n")));
        let (text, later_lines) = text.split_at(length);
        input.unread(later_lines);
        let fields: Vec<_> = text
            .trim_ascii_end()
            .split(|&byte| byte == self.dialect.separator)
            .map(|field| unquote(field, &mut input.repairs))
            .collect();
        let (json, reason) = (
            self.dialect.columns.to_json(&fields, &mut input.repairs),
            "it has a quote that is not closed".to_owned(),
        );
        Ok(flawed(Bytes::copy_from_slice(text), Position::Line(self.line), reason, json, true))
    }
}

impl Dialect {
    /// `text` is a row that the reader has cut out.
    pub fn convert(
        &self,
        text: &[u8],
        position: Position,
        config: &FeedConfig,
        repairs: &mut Repairs,
    ) -> Record {
        let row = Row::read(&mut Input::of(text, config.limits), self.separator, 0, Reach::Any);
        self.record(row.ok().flatten().unwrap_or_default(), position, None, config, repairs)
    }

    fn record(
        &self,
        row: Row,
        position: Position,
        flaw: Option<String>,
        config: &FeedConfig,
        repairs: &mut Repairs,
    ) -> Record {
        let fields: Vec<_> = row.fields(repairs).collect();
        let (json, raggedness) =
            (self.columns.to_json(&fields, repairs), self.columns.raggedness(&fields));
        // In a ragged row, what stands in the id's column may be something else.
        let may_hide_others = raggedness.is_some();
        let doubt =
            || self.columns.doubtful_number(&fields, config).filter(|_| self.separator == b';');
        match flaw.or(raggedness).or_else(doubt) {
            Some(reason) => {
                let text = Bytes::copy_from_slice(&row.text.bytes);
                flawed(text, position, reason, json, may_hide_others)
            }
            None => Record::new(json, position),
        }
    }
}

/// A row near the start that may be the header.
struct Candidate {
    separator: u8,
    names: Vec<String>,
    repairs: Repairs,
    /// The lines and the bytes up to its end.
    line: u64,
    end: usize,
}

/// The separators to try: the one that a spreadsheet's `sep=` line names, or else all the usual
/// ones.
fn separators(head: &[u8]) -> impl Iterator<Item = u8> {
    let named = match head.strip_prefix(b"\"").unwrap_or(head) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, ..]
            if !b"\"\r\n".contains(separator) =>
        {
            Some(*separator)
        }
        _ => None,
    };
    named.into_iter().chain(SEPARATORS.into_iter().filter(move |_| named.is_none()))
}

fn candidates(head: &[u8], separator: u8) -> impl Iterator<Item = Candidate> {
    let (mut input, mut line) = (Input::of(head, Limits::default()), 0);
    std::iter::from_fn(move || {
        let row = Row::read(&mut input, separator, line, Reach::Any).ok()??;
        let mut repairs = Repairs::default();
        line += 1 + row.line_breaks_within;
        let fields: Vec<_> = row.fields(&mut repairs).collect();
        let names = fields.iter().map(|name| repairs.text(name).trim().to_owned()).collect();
        Some(Candidate { separator, names, repairs, line, end: input.offset() as usize })
    })
}

/// Guesses the header's names while the id is not known yet. The header is the first mostly filled
/// row among those with the most common number of fields.
pub(crate) fn likely_header(document: &[u8]) -> Vec<String> {
    let head = without_mark(&document[..document.len().min(HEAD_BYTES)]);
    let filled = |row: &Candidate| row.names.iter().filter(|name| !name.is_empty()).count();
    let header_under = |separator| {
        let rows: Vec<_> =
            candidates(head, separator).filter(|row| filled(row) > 0).take(200).collect();
        let rows_of = |width| rows.iter().filter(|row| row.names.len() == width).count();
        let width = rows
            .iter()
            .map(|row| row.names.len())
            .max_by_key(|&width| (width > 1, rows_of(width), width))?;
        let fitness = (width > 1, rows_of(width), width);
        let ends_blank = |row: &Candidate| row.names.last().is_some_and(String::is_empty);
        let has_trailing_separators =
            rows.iter().filter(|row| row.names.len() == width).all(ends_blank);
        let fits = |row: &&Candidate| {
            let has_width = match row.names.len() {
                length if length + 1 == width => has_trailing_separators,
                length => length == width || (length == width + 1 && ends_blank(row)),
            };
            has_width && 2 * filled(row) > width
        };
        // A title often has a date in it, and a header seldom.
        let has_only_words = |row: &&Candidate| {
            row.names.iter().all(|name| name.is_empty() || name.contains(char::is_alphabetic))
        };
        let mut first = rows.iter().filter(fits).take(3);
        let header = first.clone().find(has_only_words).or(first.next())?;
        Some((fitness, header.names.clone()))
    };
    let best = separators(head).filter_map(header_under).max_by_key(|(fitness, _)| *fitness);
    best.into_iter().flat_map(|(_, names)| names).filter(|name| !name.is_empty()).collect()
}
