//! The cache of a source's last download, for `http.reuse`. Some sources allow only a few
//! downloads.
//!
//! Each download is spooled to a folder named after its time. The label, `latest.json`, points to
//! the current one, and is written only once that copy is complete.

use std::io::{self, Read};
use std::time::Duration;

use feedflip_engine::ports::Spool;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::source::spool;

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    /// A hash of the source as it is configured.
    source: u64,
    downloaded: Timestamp,
    copy: String,
}

fn label_key(cache: &Spool) -> String {
    format!("{}latest.json", cache.folder)
}

/// The key of a copy of `source` that is younger than `reuse`.
pub(crate) async fn find(
    cache: &Spool,
    source: u64,
    reuse: Duration,
    now: Timestamp,
) -> io::Result<Option<String>> {
    let stored = cache.blobs.get(&label_key(cache)).await.map_err(spool::interrupted)?;
    let label = stored.and_then(|bytes| serde_json::from_slice::<Label>(&bytes).ok());
    let is_fresh = |label: &Label| now.duration_since(label.downloaded).unsigned_abs() < reuse;
    Ok(label
        .filter(|label| label.format == 1 && label.source == source && is_fresh(label))
        .map(|label| label.copy))
}

/// Stores a download in place of the last, and returns its key.
pub(crate) async fn store(
    cache: &Spool,
    source: u64,
    bytes: Box<dyn Read + Send>,
    now: Timestamp,
) -> io::Result<String> {
    let own =
        Spool { folder: format!("{}{:020}/", cache.folder, now.as_millisecond()), ..cache.clone() };
    let copy = spool::copy_whole(&own, bytes).await?;
    let label =
        serde_json::to_vec(&Label { format: 1, source, downloaded: now, copy: copy.clone() })?;
    let replace = async {
        let key = label_key(cache);
        let old = cache.blobs.get_tagged(&key).await?;
        cache.blobs.replace(&key, old.as_ref().map(|old| old.tag.as_str()), label.into()).await?;
        // Only older copies are deleted, so a stalled writer cannot remove a newer one.
        let older =
            cache.blobs.list(&cache.folder).await?.into_iter().filter(|key| *key < own.folder);
        cache.blobs.delete(older.collect()).await
    };
    replace.await.map(|()| copy).map_err(spool::interrupted)
}
