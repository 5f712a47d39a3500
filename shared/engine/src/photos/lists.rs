//! Reads the private lists of photos.

use bytes::Bytes;
use feedflip_core::error::{Result, unless_damaged};
use feedflip_core::format;
use feedflip_core::photos::PhotoList;
use feedflip_store::feed::{BlobRange, FeedFiles};

/// The list at each of `ranges`, or `None` if it is damaged.
pub(crate) async fn read_photo_lists(
    files: &FeedFiles,
    ranges: Vec<BlobRange>,
) -> Result<Vec<Option<PhotoList>>> {
    let decode = |range: &BlobRange, text: Bytes| format::decode(&range.key, &text);
    if let Some(texts) = unless_damaged(files.read_ranges(ranges.clone()).await)? {
        return ranges
            .iter()
            .zip(texts)
            .map(|(range, text)| unless_damaged(decode(range, text)))
            .collect();
    }
    let mut lists = Vec::new();
    for range in &ranges {
        lists.push(unless_damaged(
            files.read_range(range).await.and_then(|text| decode(range, text)),
        )?);
    }
    Ok(lists)
}
