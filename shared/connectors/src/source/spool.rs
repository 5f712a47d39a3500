//! The spool: a decompressed copy of a source in the blob store, in parts of a fixed size.
//!
//! Under a deadline, a source that cannot be read from an offset would be read from its start by
//! every invocation, and might never be finished.

use std::io::{self, Read};

use bytes::Bytes;
use feedflip_core::error::{SourceError, StoreError};
use feedflip_engine::ports::Spool;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::transport::Download;

const PART_BYTES: u64 = 8 << 20;

/// The keys of the parts. All but the last have `PART_BYTES`.
#[derive(Serialize, Deserialize)]
struct Parts {
    keys: Vec<String>,
    length: u64,
}

/// Copies `bytes`, and returns the key by which [`open`] finds them.
pub(crate) async fn copy(spool: &Spool, mut bytes: Box<dyn Read + Send>) -> io::Result<String> {
    let mut parts = Parts { keys: Vec::new(), length: 0 };
    loop {
        let read_part = move || {
            let mut part = Vec::new();
            bytes.by_ref().take(PART_BYTES).read_to_end(&mut part).map(|_| (bytes, part))
        };
        let part;
        (bytes, part) = tokio::task::spawn_blocking(read_part).await??;
        if part.is_empty() {
            return put(spool, serde_json::to_vec(&parts)?).await;
        }
        parts.length += part.len() as u64;
        parts.keys.push(put(spool, part).await?);
    }
}

pub(crate) async fn open(spool: &Spool, key: &str, offset: u64) -> io::Result<Download> {
    let parts: Parts = serde_json::from_slice(&get(spool.clone(), key.to_owned()).await?)?;
    let (skipped, spool) = (offset / PART_BYTES, spool.clone());
    let keys = stream::iter(parts.keys).skip(skipped as usize);
    let body = keys.then(move |key| get(spool.clone(), key)).boxed();
    Ok(Download::of(body, skipped * PART_BYTES, Some(parts.length), None, true))
}

/// Marks a blob store error as transient, since the source is not at fault.
pub(crate) fn interrupted(error: StoreError) -> io::Error {
    io::Error::other(SourceError::Interrupted(error.to_string()))
}

async fn put(spool: &Spool, bytes: Vec<u8>) -> io::Result<String> {
    let key = format!("{}spool.{:032x}.bin", spool.folder, xxh3_128(&bytes));
    spool.blobs.put(vec![(key.clone(), bytes.into())]).await.map_err(interrupted)?;
    Ok(key)
}

async fn get(spool: Spool, key: String) -> io::Result<Bytes> {
    let bytes = spool.blobs.get(&key).await.map_err(interrupted)?;
    bytes.ok_or_else(|| io::Error::other(SourceError::Changed))
}
