//! Rightmove's BLM: a header that declares two separators, the columns, the rows, and `#END#`.
//!
//! Each row becomes a JSON object. A file without `#END#` is truncated, and fails the scan.

use feedflip_core::config::FeedConfig;
use feedflip_core::record::{Position, Record};
use memchr::memmem::find;
use serde::{Deserialize, Serialize};

use super::columns::{Columns, MAX_COLUMNS};
use super::detect::HEAD_BYTES;
use super::{Capture, Input, Result, excerpt_for, flawed};

const DEFINITION: &[u8] = b"#DEFINITION#";
const DATA: &[u8] = b"#DATA#";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Reader {
    field_end: u8,
    row_end: u8,
    columns: Columns,
    rows: u64,
}

impl Reader {
    pub(super) fn begin(input: &mut Input, config: &FeedConfig) -> Result<Self> {
        let head = input.peek(HEAD_BYTES)?;
        let head = head[..head.len().min(HEAD_BYTES)].to_vec();
        let sections =
            find(&head, DEFINITION).and_then(|at| Some((at, at + find(&head[at..], DATA)?)));
        let Some((definition, data)) =
            sections.filter(|(definition, data)| definition + DEFINITION.len() <= *data)
        else {
            return Err(format!(
                "it has no #DEFINITION# and #DATA# near its start. It begins {}",
                excerpt_for(config, &head)
            ));
        };
        let header = String::from_utf8_lossy(&head[..definition]);
        let (field_end, row_end) =
            (declared(&header, "EOF").unwrap_or(b'^'), declared(&header, "EOR").unwrap_or(b'~'));
        let names = head[definition + DEFINITION.len()..data].split(|&byte| byte == row_end).next();
        let names = names.unwrap_or_default().split(|&byte| byte == field_end).take(MAX_COLUMNS);
        let names = names.map(|name| input.repairs.text(name).trim().to_owned()).collect();
        input.skip(data + DATA.len());
        Ok(Self { field_end, row_end, columns: Columns::new(names, config), rows: 0 })
    }

    /// Reads the next row. It leaves `#END#` unread, so that a scan can be resumed at its very end.
    pub(super) fn next(&mut self, input: &mut Input) -> Result<Option<Record>> {
        input.skip_space()?;
        if input.peek(5)?.starts_with(b"#END#") {
            return Ok(None);
        }
        let text = self.read_row(input)?;
        self.rows += 1;
        let row = text.bytes.strip_suffix(&[self.row_end]).unwrap_or(&text.bytes);
        let fields: Vec<_> = row
            .split(|&byte| byte == self.field_end)
            .take(MAX_COLUMNS + 1)
            .map(<[u8]>::to_vec)
            .collect();
        let (json, position) =
            (self.columns.to_json(&fields, &mut input.repairs), Position::Record(self.rows));
        let flaw = if text.is_too_long {
            Some(input.too_long())
        } else {
            self.columns.raggedness(&fields)
        };
        Ok(Some(match flaw {
            Some(reason) => flawed(text.bytes.into(), position, reason, json, true),
            None => Record::new(json, position),
        }))
    }

    /// Reads the bytes of one row. The row separator, usually `~`, also occurs in descriptions, so
    /// it counts only at the end of a line or after the last field.
    fn read_row(&self, input: &mut Input) -> Result<Capture> {
        let (mut text, mut fields, needed) = (Capture::default(), 0, self.columns.needed());
        loop {
            let found = input.take_until(
                |bytes| memchr::memchr2(self.field_end, self.row_end, bytes),
                &mut text,
            )?;
            let found = found.ok_or("it has no #END#, so it has been cut off")?;
            input.take(1, &mut text);
            if found != self.row_end {
                fields += 1;
            } else if fields >= needed || matches!(input.peek_byte()?, Some(b'\r' | b'\n')) {
                return Ok(text);
            }
        }
    }
}

/// The separator in a line such as `EOF : '^'`.
fn declared(header: &str, name: &str) -> Option<u8> {
    let mut lines = header.split(['\r', '\n']).filter_map(|line| line.split_once(':'));
    let (_, value) = lines.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    value.trim().trim_matches(['\'', '"']).bytes().next()
}
