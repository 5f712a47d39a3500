//! Streaming readers. Each cuts its input into records and turns them into JSON text.
//!
//! A reader holds one record at most, gives the same records however its input arrives, and can
//! go on after any of them from a [`Mark`]. It fails unless the input reaches its proper end.

mod csv;
mod detect;
mod input;
mod json;
mod jsonl;
#[cfg(test)]
mod tests;
mod xml;
mod xml_tree;

use bytes::Bytes;
use feedflip_engine::config::{FeedConfig, Format, Path};
use feedflip_engine::ports::{Flaw, MAX_RECORD_BYTES, Position, Record};
use serde::{Deserialize, Serialize};

pub(crate) use self::input::{Input, Records};

/// An error is a sentence about the source, such as "it ends inside a record".
type Result<T> = std::result::Result<T, String>;

/// The place just after a record.
#[derive(Debug, Clone)]
pub(crate) struct Mark {
    pub offset: u64,
    pub progress: Progress,
}

/// A reader between two records.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Progress {
    Jsonl(jsonl::Reader),
    Json(json::Reader),
    Csv(csv::Reader),
    Xml(xml::Reader),
}

/// Reads `input` to its end: from its start, or from where a reader had made this `progress`.
pub(crate) fn read(
    mut input: Input,
    config: &FeedConfig,
    name: &str,
    progress: Option<Progress>,
) -> Result<()> {
    let is_at_start = progress.is_none();
    let mut progress = match progress {
        Some(progress) => progress,
        None => begin(&mut input, config, name)?,
    };
    let path = config.records.as_ref().map_or("", |path| path.as_str());
    let has_head = is_at_start && !matches!(progress, Progress::Csv(_));
    let mut start = if has_head { Some(excerpt(input.peek(1)?)) } else { None };
    input.emit(None, &progress);
    loop {
        let next = match &mut progress {
            Progress::Jsonl(reader) => reader.next(&mut input),
            Progress::Json(reader) => reader.next(&mut input, path),
            Progress::Csv(reader) => reader.next(&mut input),
            Progress::Xml(reader) => reader.next(&mut input, path),
        };
        // A source that fails before its first record is often an error message or a login page.
        let record = next.map_err(|problem| match &start {
            Some(start) => format!("{problem}. It begins {start}"),
            None => problem,
        })?;
        start = None;
        if record.is_none() {
            return input.deliver();
        }
        input.emit(record, &progress);
    }
}

fn begin(input: &mut Input, config: &FeedConfig, name: &str) -> Result<Progress> {
    Ok(match detect::format(input, config, name)? {
        Format::Jsonl => Progress::Jsonl(jsonl::Reader::default()),
        Format::Json => Progress::Json(json::Reader::default()),
        Format::Csv => Progress::Csv(csv::Reader::begin(input, config.id.paths())?),
        Format::Xml => Progress::Xml(xml::Reader::default()),
    })
}

/// One record's bytes, or only their start if there are too many.
#[derive(Default)]
struct Capture {
    bytes: Vec<u8>,
    is_too_long: bool,
}

impl Capture {
    /// How much of a record that is too long is kept, to find its id in.
    const KEPT: usize = 64 << 10;

    fn push(&mut self, bytes: &[u8]) {
        if self.is_too_long {
            return;
        }
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > MAX_RECORD_BYTES {
            self.is_too_long = true;
            self.bytes.truncate(Self::KEPT);
            self.bytes.shrink_to_fit();
        }
    }

    /// The record that these bytes are, being JSON text already.
    fn into_record(self, position: Position) -> Record {
        let text = Bytes::from(self.bytes);
        match self.is_too_long {
            true => flawed(text.clone(), position, too_long(), text, false),
            false => Record { text, position, flaw: None },
        }
    }
}

fn too_long() -> String {
    format!("it is larger than {} MiB", MAX_RECORD_BYTES >> 20)
}

fn flawed(
    text: Bytes,
    position: Position,
    reason: String,
    readable: Bytes,
    may_hide_others: bool,
) -> Record {
    Record { text, position, flaw: Some(Box::new(Flaw { reason, readable, may_hide_others })) }
}

/// What is left of the dotted `path` after the key or element `name`, if it leads through it.
fn step<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    [name, "*"].into_iter().find_map(|first| match path.strip_prefix(first)? {
        "" if !path.is_empty() => Some(""),
        rest => rest.strip_prefix('.'),
    })
}

/// The text at `path` in a whole JSON or XML document. In XML the path begins with the root.
pub(crate) fn value_in(document: &[u8], path: &Path) -> Option<String> {
    let document = document.strip_prefix(b"\xef\xbb\xbf").unwrap_or(document).trim_ascii_start();
    if !document.starts_with(b"<") {
        return path.text_in(document);
    }
    let inside_root = Path::try_from(path.as_str().split_once('.')?.1.to_owned()).ok()?;
    inside_root.text_in(&xml_tree::to_json(document, false).0)
}

/// The start of some input, quoted on one line.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let bytes = bytes.trim_ascii();
    let more = if bytes.len() > 200 { "…" } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&bytes[..bytes.len().min(200)]))
}
