//! Serves the many small reads of a web server.
//!
//! Manifests and index files never change, so they are cached. The pointer to the active version is
//! read for every request, but requests that arrive together share one read.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_store::sorted::flatten;
use futures::TryStreamExt;
use quick_cache::sync::Cache;
use tokio::sync::Mutex;

use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;
use crate::state::FeedState;

const FEEDS: usize = 256;

/// The last read of a feed's state record, which the requests that were waiting for it share.
#[derive(Default)]
struct Pointer {
    reads_begun: AtomicU64,
    /// The number of the last read, and its result.
    last: Mutex<Option<(u64, Arc<FeedState>)>>,
}

pub struct CachedReader {
    feeds: FeedStore,
    pointers: Cache<String, Arc<Pointer>>,
}

#[non_exhaustive]
pub struct ObjectPage {
    pub version: u64,
    /// Each with its id, in order.
    pub objects: Vec<(String, Bytes)>,
    pub has_more: bool,
}

impl ObjectPage {
    /// A page ends early once it has this much, to fit a Lambda function's reply.
    pub const BYTES: u64 = 3 << 20;
}

impl CachedReader {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self { feeds: FeedStore::new(dependencies).with_cache(), pointers: Cache::new(FEEDS) }
    }

    /// One object of `version`, or of the active version, with the number of that version.
    pub async fn get(
        &self,
        feed: &str,
        id: &str,
        version: Option<u64>,
    ) -> Result<(u64, Option<Bytes>)> {
        let snapshot = self.feeds.snapshot(&*self.state(feed).await?, version).await?;
        Ok((snapshot.version(), snapshot.get(id).await?))
    }

    /// Up to `limit` objects whose ids sort after `after`.
    pub async fn page(
        &self,
        feed: &str,
        version: Option<u64>,
        after: &str,
        limit: usize,
    ) -> Result<ObjectPage> {
        let snapshot = self.feeds.snapshot(&*self.state(feed).await?, version).await?;
        let mut entries = flatten(snapshot.entries_after(after));
        let (mut ids, mut ranges, mut bytes) = (Vec::new(), Vec::new(), 0);
        let has_more = loop {
            let Some(entry) = entries.try_next().await? else { break false };
            let Some(range) = entry.object else { continue };
            bytes += range.length;
            if ids.len() == limit || (bytes > ObjectPage::BYTES && !ids.is_empty()) {
                break true;
            }
            ids.push(entry.id);
            ranges.push(range);
        };
        let objects = ids.into_iter().zip(snapshot.files().read_ranges(ranges).await?).collect();
        Ok(ObjectPage { version: snapshot.version(), objects, has_more })
    }

    /// The feed's state record, from a read that began after this call did. A reader therefore
    /// never misses a completed flip.
    async fn state(&self, feed: &str) -> Result<Arc<FeedState>> {
        let pointer = self
            .pointers
            .get_or_insert_async(feed, async { Ok::<_, Error>(Arc::default()) })
            .await?;
        let too_early = pointer.reads_begun.load(SeqCst);
        let mut last = pointer.last.lock().await;
        if let Some((_, state)) = last.as_ref().filter(|(number, _)| *number > too_early) {
            return Ok(Arc::clone(state));
        }
        let number = pointer.reads_begun.fetch_add(1, SeqCst) + 1;
        let state = Arc::new(self.feeds.state_to_read(feed).await?);
        *last = Some((number, Arc::clone(&state)));
        Ok(state)
    }
}
