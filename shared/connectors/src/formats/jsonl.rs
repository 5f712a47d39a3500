//! The reader for JSON Lines.
//!
//! It only splits the input into lines. The engine parses a line, and only if it has not seen those
//! bytes before.

use feedflip_core::record::{Position, Record};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{BYTE_ORDER_MARK, Capture, Input, Result};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reader {
    /// Lines read.
    line: u64,
    has_records: bool,
}

impl Reader {
    pub(super) fn next(&mut self, input: &mut Input) -> Result<Option<Record>> {
        if let Some((length, line_break)) = plain_line(input.peek(1)?)
            && let Some(text) = input.share(length)
        {
            input.skip(line_break);
            (self.line, self.has_records) = (self.line + 1, true);
            return Ok(Some(Record::new(text, Position::Line(self.line))));
        }
        loop {
            let mut line = Capture::default();
            // Concatenated files may each begin with a byte order mark.
            if input.peek_byte()? == Some(BYTE_ORDER_MARK[0])
                && input.peek(3)?.starts_with(BYTE_ORDER_MARK)
            {
                input.skip(3);
            }
            let line_break =
                input.take_until(|bytes| memchr::memchr2(b'\n', b'\r', bytes), &mut line)?;
            let has_line_break = line_break.is_some();
            input.skip(usize::from(has_line_break));
            if line_break == Some(b'\r') && input.peek_byte()? == Some(b'\n') {
                input.skip(1);
            }
            self.line += 1;
            // DOS ended its files with this byte.
            line.bytes.pop_if(|last| *last == 0x1a);
            line.bytes.truncate(line.bytes.trim_ascii_end().len());
            if line.bytes.is_empty() && !line.is_too_long {
                match (has_line_break, self.has_records) {
                    (true, _) => continue,
                    (false, true) => return Ok(None),
                    (false, false) => return Err("it is empty".to_owned()),
                }
            }
            // Invalid JSON on the last line, with no line break after it, means a truncated file.
            let is_broken = || {
                serde_json::from_str::<IgnoredAny>(&String::from_utf8_lossy(&line.bytes)).is_err()
            };
            if !has_line_break && !line.is_too_long && is_broken() {
                return Err(format!(
                    "it ends inside the record on line {}, so it has been cut off",
                    self.line
                ));
            }
            self.has_records = true;
            return Ok(Some(line.into_record(Position::Line(self.line), input)));
        }
    }
}

/// The lengths of the first line and of its line break, if the line is whole and needs no mending.
fn plain_line(bytes: &[u8]) -> Option<(usize, usize)> {
    let (line, rest) = bytes.split_at(memchr::memchr2(b'\n', b'\r', bytes)?);
    let line_break = match rest {
        [b'\n', ..] => 1,
        [b'\r', b'\n', ..] => 2,
        _ => return None,
    };
    let is_plain = matches!(line, [b'{', .., b'}']) && simdutf8::basic::from_utf8(line).is_ok();
    is_plain.then_some((line.len(), line_break))
}
