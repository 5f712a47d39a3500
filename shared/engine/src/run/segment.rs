//! A *segment* is a file of candidates in order of id, from which any range of ids can be read.
//!
//! It consists of blocks, and then a directory with each block's first id, end and hash. A reduce
//! task reads the directory and the blocks of its range: two requests, or one if it needs them all.

use std::ops::Range;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::hash::Hash;
use feedflip_store::blobs::read_range;
use feedflip_store::concurrent;
use feedflip_store::feed::{BlobRange, FeedFiles, RunId};
use feedflip_store::sorted::IdRange;
use serde::{Deserialize, Serialize};

use super::candidate::{Candidate, append, decode_block, encode_block};
use super::filled::FilledFields;

const SEGMENTS_AT_ONCE: usize = 32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    directory: BlobRange,
    /// Its lowest and its highest id.
    first: String,
    last: String,
    /// Of the objects that the map step has made of it.
    #[serde(default, skip_serializing_if = "FilledFields::is_empty")]
    pub filled: FilledFields,
}

/// A line of the directory.
#[derive(Serialize, Deserialize)]
struct Block<'a> {
    first: &'a str,
    bytes: Range<u64>,
    hash: Hash,
}

impl Segment {
    /// Returns the segment, and the file to store. `candidates` must be sorted.
    pub fn encode(
        files: &FeedFiles,
        run: &RunId,
        candidates: Vec<Candidate>,
        block_bytes: usize,
    ) -> (Self, (String, Bytes)) {
        let id_of = |one: Option<&Candidate>| one.map(|one| one.id.clone()).unwrap_or_default();
        let (first, last) = (id_of(candidates.first()), id_of(candidates.last()));
        let size = candidates.iter().map(|one| one.text.len() + size_of::<Candidate>()).sum();
        let (mut file, mut directory) = (Vec::with_capacity(size), Vec::new());
        let mut candidates = candidates.into_iter().peekable();
        while let Some(first) = candidates.peek().map(|first| first.id.clone()) {
            let start = file.len();
            encode_block(&mut candidates, &mut file, start + block_bytes);
            let (bytes, hash) = (start as u64..file.len() as u64, Hash::of(&file[start..]));
            append(&Block { first: &first, bytes, hash }, &mut directory);
        }
        let offset = file.len() as u64;
        file.extend_from_slice(&directory);
        let key = files.key(run, "work/segment.bin", Hash::of(&file));
        let directory = BlobRange::of(key.as_str().into(), offset, &directory);
        (Self { directory, first, last, filled: FilledFields::default() }, (key, file.into()))
    }

    /// The candidates of all `segments` that are in `ids`, sorted.
    pub async fn read_all(
        files: &FeedFiles,
        segments: &[&Self],
        ids: &IdRange,
    ) -> Result<Vec<Candidate>> {
        let mut reads = Vec::new();
        for segment in segments {
            if ids.begins_before(&segment.last) && !ids.ends_before(&segment.first) {
                reads.push(segment.read(files, ids));
            }
        }
        let slices = concurrent::collect(reads.into_iter(), SEGMENTS_AT_ONCE).await?;
        let mut candidates = Vec::with_capacity(slices.iter().map(Vec::len).sum());
        slices.into_iter().for_each(|slice| candidates.extend(slice));
        Candidate::sort(&mut candidates);
        Ok(candidates)
    }

    async fn read(&self, files: &FeedFiles, ids: &IdRange) -> Result<Vec<Candidate>> {
        let key = &self.directory.key;
        let needs_all = ids.contains(&self.first) && ids.contains(&self.last);
        let mut start = if needs_all { 0 } else { self.directory.offset };
        let mut part = read_range(&*files.blobs, key, start..self.directory.end()).await?;
        let blocks = self.blocks_in(&self.directory.cut_from(&part, start)?, ids)?;
        if let (false, Some(first), Some(last)) = (needs_all, blocks.first(), blocks.last()) {
            start = first.offset;
            part = read_range(&*files.blobs, key, start..last.end()).await?;
        }
        let mut candidates = Vec::new();
        for block in &blocks {
            let block = decode_block(key, block.cut_from(&part, start)?)?;
            candidates.extend(block.into_iter().filter(|candidate| ids.contains(&candidate.id)));
        }
        // A small slice would keep all the bytes around it in memory.
        for candidate in candidates.iter_mut().filter(|_| !needs_all && blocks.len() <= 2) {
            candidate.text = Bytes::copy_from_slice(&candidate.text);
        }
        Ok(candidates)
    }

    /// The blocks that may have an id in `ids`.
    fn blocks_in(&self, mut directory: &[u8], ids: &IdRange) -> Result<Vec<BlobRange>> {
        let (key, mut blocks) = (&self.directory.key, Vec::new());
        while !directory.is_empty() {
            let block: Block;
            (block, directory) =
                postcard::take_from_bytes(directory).map_err(|error| Error::damaged(key, error))?;
            if ids.ends_before(block.first) {
                break;
            }
            if !ids.begins_before(block.first) {
                blocks.clear();
            }
            blocks.push(block);
        }
        let place = |Block { bytes, hash, .. }| {
            let (offset, length) = (bytes.start, bytes.end - bytes.start);
            BlobRange { key: key.clone(), offset, length, hash }
        };
        Ok(blocks.into_iter().map(place).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use feedflip_core::record::{Position, Problem};
    use feedflip_store::memory::Memory;
    use jiff::Timestamp;

    use super::*;
    use crate::run::candidate::{Insert, Kind, Readable, Stage};

    /// Each id comes three times, and every other candidate has an object in one of two packs.
    fn candidate(number: u64) -> Candidate {
        let object = BlobRange::of(format!("pack-{}", number / 20).into(), number, b"{}");
        let insert = Insert { object, group: None, scope: None, children: Vec::new() };
        let readable = Readable {
            raw: Hash::of("raw"),
            fingerprint: Hash::of("content"),
            modified: Some(Timestamp::UNIX_EPOCH),
            may_be_stale: true,
            is_merged: false,
            is_retry: false,
            is_compact: true,
            stage: Stage::Inserted(Box::new(insert)),
        };
        let broken = Kind::Broken(Box::new(Problem::new(None, "it is cut off".to_owned())));
        Candidate {
            id: format!("{:02}", number / 3),
            number,
            position: Position::Line(number),
            links: None,
            archive: None,
            kind: if number.is_multiple_of(2) { Kind::Readable(readable) } else { broken },
            text: "x".repeat(number as usize % 4).into(),
        }
    }

    #[tokio::test]
    async fn any_range_reads_back_whatever_the_size_of_the_blocks() {
        let files = FeedFiles::new(Arc::new(Memory::default()), "homes");
        let (run, all) =
            (RunId::new(1, Timestamp::UNIX_EPOCH), Vec::from_iter((0..30).map(candidate)));
        for block_bytes in [1, 150, 400, 1 << 20] {
            let (segment, file) = Segment::encode(&files, &run, all.clone(), block_bytes);
            files.put(vec![file]).await.unwrap();
            let segments = [&segment];
            for bounds in [&[][..], &["00"], &["0", "04", "041", "05", "09"]] {
                let (bounds, mut read) =
                    (Vec::from_iter(bounds.iter().map(ToString::to_string)), vec![]);
                for range in 0..=bounds.len() {
                    let ids = IdRange::between(&bounds, range);
                    read.extend(Segment::read_all(&files, &segments, &ids).await.unwrap());
                }
                assert_eq!(read, all, "{block_bytes} {bounds:?}");
            }
        }
    }
}
