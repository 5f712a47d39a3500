//! The spool: a decompressed copy of a source in the blob store, in parts of a fixed size.
//!
//! Under a deadline, a source that cannot be read from an offset would be read from its start by
//! every invocation, and might never be finished.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use feedflip_core::error::SourceError;
use feedflip_core::time::age;
use feedflip_engine::RateLimiter;
use feedflip_engine::ports::Spool;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::transport::Download;

const PART_BYTES: u64 = 8 << 20;

/// The keys of the parts. All but the last have `PART_BYTES`.
#[derive(Default, Serialize, Deserialize)]
struct Parts {
    keys: Vec<String>,
    length: u64,
}

impl Parts {
    async fn read(spool: &Spool, key: &str) -> io::Result<Self> {
        Ok(serde_json::from_slice(&get(spool.clone(), key.to_owned()).await?)?)
    }

    async fn store(&self, spool: &Spool) -> io::Result<String> {
        put(spool, serde_json::to_vec(self)?).await
    }
}

/// The key of a list of parts.
pub(crate) enum Copied {
    /// By this [`open`] finds the copy.
    Whole(String),
    /// Time is up. A copy that is given this key does not store these parts again.
    InPart(String),
}

/// Copies `bytes` in one go, and returns the key by which [`open`] finds them.
pub(crate) async fn copy_whole(
    spool: &Spool,
    mut bytes: Box<dyn Read + Send>,
) -> io::Result<String> {
    let mut parts = Parts::default();
    loop {
        let part;
        (bytes, part) = read_part(bytes).await?;
        if part.is_empty() {
            return parts.store(spool).await;
        }
        parts.length += part.len() as u64;
        parts.keys.push(put(spool, part).await?);
    }
}

/// Copies `bytes`, or as much as there is time for. `earlier` is from a copy that ran out of time.
///
/// A compressed stream cannot be resumed, so a successor has to read it from its start again, and
/// saves only the writing. Handing over is therefore of no use once reading takes most of the time.
pub(crate) async fn copy(
    spool: &Spool,
    mut bytes: Box<dyn Read + Send>,
    earlier: Option<&str>,
    limiter: &RateLimiter,
) -> io::Result<Copied> {
    let stored = match earlier {
        Some(key) => Parts::read(spool, key).await?.keys,
        None => Vec::new(),
    };
    let (mut parts, began, mut writing) = (Parts::default(), limiter.now(), Duration::ZERO);
    loop {
        let part;
        (bytes, part) = read_part(bytes).await?;
        if part.is_empty() {
            return parts.store(spool).await.map(Copied::Whole);
        }
        let key = key_of(spool, &part);
        parts.length += part.len() as u64;
        if stored.get(parts.keys.len()) != Some(&key) {
            let before = limiter.now();
            put(spool, part).await?;
            writing += age(before, limiter.now());
        }
        parts.keys.push(key);
        if limiter.is_out_of_time() && 3 * writing > age(began, limiter.now()) {
            return parts.store(spool).await.map(Copied::InPart);
        }
    }
}

async fn read_part(mut bytes: Box<dyn Read + Send>) -> io::Result<(Box<dyn Read + Send>, Vec<u8>)> {
    let read = move || {
        let mut part = Vec::new();
        bytes.by_ref().take(PART_BYTES).read_to_end(&mut part).map(|_| (bytes, part))
    };
    tokio::task::spawn_blocking(read).await?
}

pub(crate) async fn open(spool: &Spool, key: &str, offset: u64) -> io::Result<Download> {
    let parts = Parts::read(spool, key).await?;
    let (skipped, spool) = (offset / PART_BYTES, spool.clone());
    let keys = stream::iter(parts.keys).skip(skipped as usize);
    let body = keys.then(move |key| get(spool.clone(), key)).boxed();
    Ok(Download::of(body, skipped * PART_BYTES, Some(parts.length), None, true))
}

/// Marks a blob store error as transient, since the source is not at fault.
pub(crate) fn interrupted(error: impl ToString) -> io::Error {
    io::Error::other(SourceError::Interrupted(error.to_string()))
}

fn key_of(spool: &Spool, bytes: &[u8]) -> String {
    format!("{}spool.{:032x}.bin", spool.folder, xxh3_128(bytes))
}

async fn put(spool: &Spool, bytes: Vec<u8>) -> io::Result<String> {
    let key = key_of(spool, &bytes);
    spool.blobs.put(vec![(key.clone(), bytes.into())]).await.map_err(interrupted)?;
    Ok(key)
}

async fn get(spool: Spool, key: String) -> io::Result<Bytes> {
    let bytes = spool.blobs.get(&key).await.map_err(interrupted)?;
    bytes.ok_or_else(|| io::Error::other(SourceError::Changed))
}
