//! The objects that events ask to be synced. Each batch that names any leaves a file of their ids.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_store::blobs::replace_file;
use feedflip_store::concurrent;
use feedflip_store::ports::Blobs;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::layout::StreamLayout;

/// A line of a batch's file of ids.
#[derive(Serialize, Deserialize)]
struct ObjectId(String);

impl Versioned for ObjectId {
    const FORMAT: u32 = 1;
}

/// Writes a batch's file of ids, unless it exists. The first attempt's file is kept, because a
/// retry may run under another configuration.
pub(crate) async fn write_requested_ids(
    blobs: &dyn Blobs,
    stream: &str,
    batch: u64,
    ids: BTreeSet<String>,
) -> Result<()> {
    let file = format::encode_lines(ids.into_iter().map(ObjectId));
    let key = StreamLayout(stream).ids(batch);
    replace_file(blobs, &key, &String::from_utf8_lossy(&file), |_| Ok(true)).await
}

/// The ids that these `batches` of a stream have named, each once.
pub async fn read_requested_ids(
    blobs: &dyn Blobs,
    stream: &str,
    batches: RangeInclusive<u64>,
) -> Result<BTreeSet<String>> {
    let read = |batch| async move {
        let key = StreamLayout(stream).ids(batch);
        match blobs.get(&key).await? {
            Some(file) => format::decode_lines::<ObjectId>(&key, file),
            None => Ok(Vec::new()),
        }
    };
    let mut files = concurrent::in_groups(batches.map(read), 16);
    let mut ids = BTreeSet::new();
    while let Some(file) = files.try_next().await? {
        ids.extend(file.into_iter().map(|ObjectId(id)| id));
    }
    Ok(ids)
}

/// Removes the files of the batches up to and including `through`.
pub(crate) async fn remove_requested_ids(
    blobs: &dyn Blobs,
    stream: &str,
    through: u64,
) -> Result<()> {
    let mut keys = blobs.list(&StreamLayout(stream).folder("ids")).await?;
    keys.retain(|key| StreamLayout::number_in(key).is_some_and(|batch| batch <= through));
    Ok(blobs.delete(keys).await?)
}
