//! Finds the feed in a zip.
//!
//! The feed is the one member that matches `member`. Without that key, it is the only file, or the
//! only one with a feed's extension. Its CRC is checked at its end.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use feedflip_core::config::FeedConfig;
use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::{Stream, failure, too_large};
use crate::formats::has_known_extension;
use crate::source::pattern;

/// The member's name and bytes. A zip's directory is at its end, so it is first copied to a
/// temporary file, which has no name and is gone with its reader.
pub(super) fn open(bytes: Stream, config: &FeedConfig) -> io::Result<(String, Stream)> {
    let limit = config.limits.unpacked_size;
    let no_room = |error| failure(format!("cannot make a temporary copy of the zip: {error}"));
    let mut copy = tempfile::tempfile().map_err(no_room)?;
    if io::copy(&mut bytes.take(limit.0.saturating_add(1)), &mut copy)? > limit.0 {
        return Err(too_large(limit));
    }
    let damaged = |error| failure(format!("its zip data is cut off or damaged ({error})"));
    let mut archive = ZipArchive::new(BufReader::new(&copy)).map_err(damaged)?;
    let names: Vec<_> =
        archive.file_names().map(|name| name.unwrap_or_default().into_owned()).collect();
    let index = choose(&names, config.member.as_deref()).map_err(failure)?;
    let member = archive.by_index_raw(index).map_err(damaged)?;
    if member.encrypted() {
        return Err(failure("the zip has a password: unpack it first"));
    }
    if member.size() > limit.0 {
        return Err(too_large(limit));
    }
    let (start, length) = (member.data_start().unwrap_or_default(), member.compressed_size());
    let (method, crc) = (member.compression(), member.crc32());
    drop(member);
    copy.seek(SeekFrom::Start(start))?;
    let bytes = decoder(copy.take(length), method)?;
    Ok((names[index].clone(), Box::new(Checked { bytes: CrcReader::new(bytes), crc })))
}

/// A decompressor for a member's raw bytes. The zip crate's own reader borrows its archive, and so
/// cannot be returned.
fn decoder(packed: io::Take<File>, method: CompressionMethod) -> io::Result<Stream> {
    Ok(match method {
        CompressionMethod::STORE => Box::new(packed),
        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(packed)),
        CompressionMethod::ZSTD => Box::new(zstd::Decoder::new(packed)?),
        _ => return Err(failure("the zip is packed by an unusual method: pack it with deflate")),
    })
}

fn choose(names: &[String], wanted: Option<&str>) -> Result<usize, String> {
    if names.iter().any(|name| name == "xl/workbook.xml")
        || names.first().is_some_and(|name| name == "mimetype")
    {
        return Err("it is a workbook: save it as CSV".to_owned());
    }
    // macOS adds a hidden twin of each file.
    let is_file = |name: &str| !name.ends_with('/') && !pattern::file_name(name).starts_with('.');
    let files: Vec<_> = (0..names.len()).filter(|&index| is_file(&names[index])).collect();
    let wanted = wanted.map(pattern::compile).transpose()?;
    let is_feed = |name: &str| match &wanted {
        Some(wanted) => {
            pattern::matches(wanted, name) || pattern::matches(wanted, pattern::file_name(name))
        }
        None => has_known_extension(name) || files.len() == 1,
    };
    let feeds: Vec<_> = files.iter().copied().filter(|&index| is_feed(&names[index])).collect();
    let list = |indexes: &[usize]| {
        format!("{:?}", Vec::from_iter(indexes.iter().take(5).map(|&index| &names[index])))
    };
    match feeds[..] {
        [one] => Ok(one),
        [] => Err(format!(
            "the feed is not among the zip's files {}: name it with `member`",
            list(&files)
        )),
        _ => Err(format!("the zip has several feeds, {}: choose one with `member`", list(&feeds))),
    }
}

struct Checked {
    bytes: CrcReader<Stream>,
    crc: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        if length == 0 && !buffer.is_empty() && self.bytes.crc().sum() != self.crc {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(length)
    }
}
