//! Cuts a long list of objects into portions that are fetched, and held, at once.
//!
//! A pack holds the objects that stood together in the source, whatever their ids, so a portion in
//! order of id may need a part of every pack. Within a pack the objects are in order of id, which
//! makes that part one range. The larger the portions, the fewer requests a whole version takes.

use bytes::Bytes;
use feedflip_core::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::{BlobRange, FeedFiles, Pack};

/// The first portion is small, for a reader that wants only the start. Each next one is twice as
/// large, up to the last size.
const FIRST_BYTES: u64 = 1 << 20;
const LAST_BYTES: u64 = 24 << 20;

/// What an item takes in memory beside its object, including what the allocator keeps back.
const ITEM_BYTES: u64 = 1200;

/// Objects with a file of their own take a request each, however large the portion.
const MAX_FILES: usize = 1024;

/// Pairs each item with the bytes of its object, if `range` says that it has one.
pub fn with_objects<T: Send + 'static>(
    files: &FeedFiles,
    items: BoxStream<'static, Result<T>>,
    range: fn(&T) -> Option<&BlobRange>,
) -> BoxStream<'static, Result<(T, Option<Bytes>)>> {
    let files = files.clone();
    let load = move |portion: Vec<T>| {
        let files = files.clone();
        async move {
            let ranges = portion.iter().filter_map(range).cloned().collect();
            let mut objects = files.read_ranges(ranges).await?.into_iter();
            let pair = move |item| {
                let object = range(&item).and_then(|_| objects.next());
                Ok((item, object))
            };
            Ok(stream::iter(portion).map(pair))
        }
    };
    in_portions(items, range).and_then(load).try_flatten().boxed()
}

/// Groups `items` into portions. `range` gives an item's object, if it has one.
pub fn in_portions<'a, T: Send + 'a>(
    items: BoxStream<'a, Result<T>>,
    range: fn(&T) -> Option<&BlobRange>,
) -> BoxStream<'a, Result<Vec<T>>> {
    let next = move |(mut items, limit): (BoxStream<'a, Result<T>>, u64)| async move {
        let (mut portion, mut bytes, mut files) = (Vec::new(), 0, 0);
        while bytes < limit && files < MAX_FILES {
            let Some(item) = items.try_next().await? else { break };
            bytes += ITEM_BYTES;
            if let Some(range) = range(&item) {
                bytes += range.length;
                files += usize::from(Pack::size_in(&range.key).is_none());
            }
            portion.push(item);
        }
        if portion.is_empty() {
            return Ok(None);
        }
        Ok(Some((portion, (items, LAST_BYTES.min(2 * limit)))))
    };
    stream::try_unfold((items.fuse().boxed(), FIRST_BYTES), next).boxed()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn sizes(key: &str, length: u64, count: usize) -> Vec<usize> {
        let range = BlobRange { length, ..BlobRange::of(key.into(), 0, b"") };
        let items = stream::repeat(range).take(count).map(Ok).boxed();
        let portions = in_portions(items, |range| Some(range)).map_ok(|portion| portion.len());
        portions.try_collect().now_or_never().unwrap().unwrap()
    }

    #[test]
    fn portions_grow_to_a_limit_and_take_few_single_files() {
        let pack = "objects/pack-9.1.jsonl";
        assert_eq!(sizes(pack, (1 << 20) - ITEM_BYTES, 100), [1, 2, 4, 8, 16, 24, 24, 21]);
        assert_eq!(sizes(pack, 1 << 30, 2), [1, 1]);
        assert_eq!(sizes("objects/0a/id.1.json", 10, 2500), [867, 1024, 609]);
        assert_eq!(sizes(pack, 10, 0), [0; 0]);
    }
}
