//! The storage of objects: each in a file of its own, or many in a [`Pack`].
//!
//! An index entry refers to its object by a [`BlobRange`] in both layouts. Each range has its own
//! hash, so a partial read can be checked. Nearby ranges in a pack are fetched with one request.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::hash::Hash;
use serde::{Deserialize, Serialize};

use super::{Entry, FeedFiles, RunId};
use crate::blobs::read_range;
use crate::concurrent;

/// Reads of objects under way at once.
pub const READ_AHEAD: usize = 32;

/// The longest escaped id in a file name, which leaves room within 255 bytes.
const MAX_NAME_BYTES: usize = 120;

/// How the ranges in a pack are combined into requests.
#[derive(Clone, Copy)]
struct Coalescing {
    /// Objects this close together are fetched with one request.
    gap: u64,
    /// The most that one request fetches beyond the objects that it is for.
    waste: u64,
    at_once: usize,
}

const FOR_SPEED: Coalescing = Coalescing { gap: 32 << 10, waste: 1 << 20, at_once: READ_AHEAD };

/// A range of bytes in a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobRange {
    pub key: Arc<str>,
    pub offset: u64,
    pub length: u64,
    /// The hash of the range, so that it can be checked without the rest of the file.
    pub hash: Hash,
}

impl BlobRange {
    pub fn of(key: Arc<str>, offset: u64, bytes: &[u8]) -> Self {
        Self { key, offset, length: bytes.len() as u64, hash: Hash::of(bytes) }
    }

    /// The range of `bytes` that have no file yet.
    pub fn unplaced(bytes: &[u8]) -> Self {
        Self::of(Arc::default(), 0, bytes)
    }

    /// Cuts this range out of `part`, and checks its hash. `part` is the file from offset `start`
    /// on.
    pub fn cut_from(&self, part: &Bytes, start: u64) -> Result<Bytes> {
        let range = (self.offset - start) as usize..(self.end() - start) as usize;
        match part.get(range.clone()) {
            Some(bytes) if Hash::of(bytes) == self.hash => Ok(part.slice(range)),
            _ => Err(Error::damaged(&self.key, "its bytes do not match their hash")),
        }
    }

    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}

/// What the lines of a [`Pack`] are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackKind {
    Objects,
    PhotoLists,
}

impl PackKind {
    pub const ALL: [Self; 2] = [Self::Objects, Self::PhotoLists];

    /// Where `entry` has its line of this kind.
    pub fn range_of(self, entry: &Entry) -> Option<&BlobRange> {
        match self {
            Self::Objects => entry.object.as_ref(),
            Self::PhotoLists => entry.photo_list(),
        }
    }

    pub fn range_of_mut(self, entry: &mut Entry) -> Option<&mut BlobRange> {
        match self {
            Self::Objects => entry.object.as_mut(),
            Self::PhotoLists => entry.photos.as_mut().map(|photos| &mut photos.list),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Objects => "objects/pack-",
            Self::PhotoLists => "photos/pack-",
        }
    }
}

/// A file of many objects, one per line, while it is being built.
///
/// Its name includes its size, so the index alone shows how much of it is unused. Writers add
/// objects in order of id, which makes reading a whole version cheap.
#[derive(Default)]
pub struct Pack<'a> {
    size: usize,
    lines: Vec<(&'a mut BlobRange, Bytes)>,
}

impl<'a> Pack<'a> {
    pub fn size_in(key: &str) -> Option<u64> {
        let (_, rest) = PackKind::ALL.iter().find_map(|kind| key.rsplit_once(kind.name()))?;
        rest.split_once('.')?.0.parse().ok()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Appends an object. `place` gets its offset now, and its key when the pack is finished.
    pub fn push(&mut self, place: &'a mut BlobRange, line: Bytes) {
        place.offset = self.size as u64;
        self.size += line.len() + 1;
        self.lines.push((place, line));
    }

    /// The file to write, unless it is empty.
    pub fn finish(self, files: &FeedFiles, run: &RunId, kind: PackKind) -> Option<(String, Bytes)> {
        let name = format!("{}{}.jsonl", kind.name(), self.size);
        self.finish_as(files, run, &name)
    }

    pub fn finish_as(self, files: &FeedFiles, run: &RunId, name: &str) -> Option<(String, Bytes)> {
        let mut bytes = Vec::with_capacity(self.size);
        for (_, line) in &self.lines {
            bytes.extend_from_slice(line);
            bytes.push(b'\n');
        }
        let key = files.key(run, name, Hash::of(&bytes));
        let shared = Arc::from(key.as_str());
        self.lines.into_iter().for_each(|(place, _)| place.key = Arc::clone(&shared));
        (!bytes.is_empty()).then(|| (key, bytes.into()))
    }
}

impl FeedFiles {
    /// The key of an object's own file. Each batch has a folder, so that none grows without bound.
    pub fn object_key(&self, run: &RunId, batch: Hash, id: &str, object: Hash) -> String {
        self.key(run, &format!("objects/{:08x}/{}.json", batch.short() >> 32, escape(id)), object)
    }

    pub async fn read_range(&self, place: &BlobRange) -> Result<Bytes> {
        let (start, part) = self.read_part(&place.key, place.offset..place.end()).await?;
        place.cut_from(&part, start)
    }

    /// The bytes of each of `ranges`, in order.
    pub async fn read_ranges(&self, ranges: Vec<BlobRange>) -> Result<Vec<Bytes>> {
        self.read_coalesced(ranges, FOR_SPEED).await
    }

    /// Like [`Self::read_ranges`], with fewer and larger requests where they are billed.
    pub async fn read_ranges_cheaply(&self, ranges: Vec<BlobRange>) -> Result<Vec<Bytes>> {
        let for_cost = |gap| Coalescing { gap, waste: 4 * gap, at_once: READ_AHEAD / 2 };
        self.read_coalesced(ranges, self.blobs.cheap_gap().map_or(FOR_SPEED, for_cost)).await
    }

    async fn read_coalesced(&self, ranges: Vec<BlobRange>, how: Coalescing) -> Result<Vec<Bytes>> {
        let mut ranges = Vec::from_iter(ranges.into_iter().enumerate());
        ranges.sort_unstable_by(|(_, a), (_, b)| (&a.key, a.offset).cmp(&(&b.key, b.offset)));
        let groups = group_into_requests(ranges, how);
        let read = |group: Vec<(usize, BlobRange)>| async move {
            let (first, last) = (&group[0].1, &group[group.len() - 1].1);
            let (start, part) = self.read_part(&first.key, first.offset..last.end()).await?;
            // Copied, so that the fetched buffer and its gaps can be freed.
            let cut = |(at, place): &(usize, BlobRange)| {
                Ok((*at, Bytes::copy_from_slice(&place.cut_from(&part, start)?)))
            };
            group.iter().map(cut).collect::<Result<Vec<_>>>()
        };
        let groups = concurrent::collect(groups.into_iter().map(read), how.at_once).await?;
        let mut read = Vec::from_iter(groups.into_iter().flatten());
        read.sort_unstable_by_key(|(at, _)| *at);
        Ok(read.into_iter().map(|(_, bytes)| bytes).collect())
    }

    /// Bytes that cover `range`, and where they start. Any file but a pack is checked whole.
    async fn read_part(&self, key: &str, range: Range<u64>) -> Result<(u64, Bytes)> {
        if Pack::size_in(key).is_none() {
            return Ok((0, self.read(key).await?));
        }
        Ok((range.start, read_range(&*self.blobs, key, range).await?))
    }
}

/// Groups numbered ranges, which are sorted by file and offset, into those that one request
/// fetches.
fn group_into_requests(
    ranges: Vec<(usize, BlobRange)>,
    how: Coalescing,
) -> Vec<Vec<(usize, BlobRange)>> {
    let mut groups: Vec<Vec<(usize, BlobRange)>> = Vec::new();
    let mut waste = 0;
    for (number, range) in ranges {
        if let Some(group) = groups.last_mut()
            && let Some((_, last)) = group.last().filter(|(_, last)| last.key == range.key)
        {
            let gap = range.offset.saturating_sub(last.end());
            let is_read_whole = || Pack::size_in(&range.key).is_none();
            if (gap <= how.gap && waste + gap <= how.waste) || is_read_whole() {
                waste += gap;
                group.push((number, range));
                continue;
            }
        }
        waste = 0;
        groups.push(vec![(number, range)]);
    }
    groups
}

/// An id as part of a file name. It need not be unique: the hash beside it is.
fn escape(id: &str) -> String {
    let mut name = String::new();
    for byte in id.bytes() {
        if name.len() >= MAX_NAME_BYTES {
            break;
        }
        if byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_' {
            name.push(byte.into());
        } else {
            let _ = write!(name, "~{byte:02X}");
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_never_decides_a_path() {
        assert_eq!(escape("../a/é\0"), "~2E~2E~2Fa~2F~C3~A9~00");
        assert!(escape(&"/".repeat(1000)).len() <= MAX_NAME_BYTES + 2);
        assert_eq!(Pack::size_in(&format!("objects/0a/{}.1.json", escape("objects/pack-5"))), None);
    }
}
