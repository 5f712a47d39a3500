//! JSON Lines. The engine parses each line, and only if it has not met those bytes before.

use feedflip_engine::ports::{Position, Record};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{Capture, Input, Result};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reader {
    /// Lines read.
    line: u64,
    has_records: bool,
}

impl Reader {
    pub(super) fn next(&mut self, input: &mut Input) -> Result<Option<Record>> {
        loop {
            let mut line = Capture::default();
            let has_line_break =
                input.take_until(|bytes| memchr::memchr(b'\n', bytes), &mut line)?.is_some();
            input.skip(usize::from(has_line_break));
            self.line += 1;
            line.bytes.truncate(line.bytes.trim_ascii_end().len());
            if line.bytes.is_empty() && !line.is_too_long {
                match (has_line_break, self.has_records) {
                    (true, _) => continue,
                    (false, true) => return Ok(None),
                    (false, false) => return Err("it is empty".to_owned()),
                }
            }
            // A last line that is broken, with no line break after it, is how a cut file ends.
            if !has_line_break && serde_json::from_slice::<IgnoredAny>(&line.bytes).is_err() {
                return Err(format!(
                    "it ends inside the record on line {}, so it has been cut off",
                    self.line
                ));
            }
            self.has_records = true;
            return Ok(Some(line.into_record(Position::Line(self.line))));
        }
    }
}
