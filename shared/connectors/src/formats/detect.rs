//! Tells a source's format from the configuration, its name, or its first bytes.

use feedflip_engine::config::{FeedConfig, Format};

use super::{Input, Result, excerpt};

/// How much is looked at.
pub(super) const HEAD_BYTES: usize = 64 << 10;

/// Also skips a byte order mark, and refuses input that is plainly something else.
pub(super) fn format(input: &mut Input, config: &FeedConfig, name: &str) -> Result<Format> {
    if input.peek(3)?.starts_with(b"\xef\xbb\xbf") {
        input.skip(3);
    }
    let head = input.peek(HEAD_BYTES)?;
    let is_whole = head.len() < HEAD_BYTES;
    let head = head[..head.len().min(HEAD_BYTES)].trim_ascii_start();
    if head.is_empty() && is_whole {
        return Err("it is empty".to_owned());
    }
    if let Some(what) = unreadable(head) {
        return Err(format!(
            "it is {what}: give feedflip the feed as UTF-8 text, plain or gzipped"
        ));
    }
    let has_records = config.records.is_some();
    let format = config
        .format
        .or_else(|| by_name(name, head, has_records))
        .unwrap_or_else(|| by_content(head, has_records));
    if format != Format::Xml && head.starts_with(b"<") {
        return Err(format!(
            "it is a web page or XML rather than the feed: it begins {}",
            excerpt(head)
        ));
    }
    if has_records && matches!(format, Format::Csv | Format::Jsonl) {
        return Err(format!("`records` is for JSON and XML, but it begins {}", excerpt(head)));
    }
    Ok(format)
}

fn unreadable(head: &[u8]) -> Option<&'static str> {
    match head {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("UTF-16"),
        [b'P', b'K', 3, 4, ..] => Some("a zip archive or a workbook"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("packed with zstd"),
        _ => None,
    }
}

fn by_name(name: &str, head: &[u8], has_records: bool) -> Option<Format> {
    let name = name.split('?').next()?.to_ascii_lowercase();
    match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
        "jsonl" | "ndjson" if !head.starts_with(b"[") => Some(Format::Jsonl),
        // JSON Lines often goes by this name too.
        "json" if !has_records && has_object_lines(head) => Some(Format::Jsonl),
        "json" => Some(Format::Json),
        "csv" | "tsv" => Some(Format::Csv),
        "xml" | "rss" | "atom" => Some(Format::Xml),
        _ => None,
    }
}

fn by_content(head: &[u8], has_records: bool) -> Format {
    let first_line = head.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    match head.first() {
        Some(b'<') => Format::Xml,
        Some(b'{') if !has_records && first_line != b"{" => Format::Jsonl,
        Some(b'{' | b'[') => Format::Json,
        _ => Format::Csv,
    }
}

fn has_object_lines(head: &[u8]) -> bool {
    let lines =
        head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let lines: Vec<_> = lines.take(2).collect();
    matches!(lines[..], [[b'{', .., b'}'], [b'{', ..]])
}
