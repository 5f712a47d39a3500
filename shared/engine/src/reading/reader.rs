//! Serves many small reads. Manifests and index files never change, so it keeps them in memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_store::feed::{BlobRange, Manifest, Shard, Table};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use tokio::sync::Mutex;

use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;
use crate::state::FeedState;

const FEEDS: usize = 256;
const MANIFESTS: usize = 256;

/// Some two million entries of a packed feed.
const INDEX_BYTES: u64 = 256 << 20;

#[derive(Clone)]
struct BySize;

impl Weighter<String, Table> for BySize {
    fn weight(&self, _: &String, table: &Table) -> u64 {
        table.bytes() as u64 + 1
    }
}

/// The last read of a feed's state, which the requests that were waiting for it share.
#[derive(Default)]
struct Pointer {
    reads_begun: AtomicU64,
    /// With the number of its read.
    last: Mutex<Option<(u64, Arc<FeedState>)>>,
}

pub struct CachedReader {
    feeds: FeedStore,
    pointers: Cache<String, Arc<Pointer>>,
    manifests: Cache<String, Arc<Manifest>>,
    tables: Cache<String, Table, BySize>,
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
        // In one piece, since a file has to fit a piece.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(INDEX_BYTES)
            .build()
            .expect("both capacities are given");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        let tables = Cache::with_options(options, BySize, hasher, lifecycle);
        Self {
            feeds: FeedStore::new(dependencies),
            pointers: Cache::new(FEEDS),
            manifests: Cache::new(MANIFESTS),
            tables,
        }
    }

    /// One object of `version`, or of the active version, with the number of that version.
    pub async fn get(
        &self,
        feed: &str,
        id: &str,
        version: Option<u64>,
    ) -> Result<(u64, Option<Bytes>)> {
        let manifest = self.manifest(feed, version).await?;
        for layer in manifest.index.layers() {
            let Some(shard) = Shard::holding(layer, id.as_bytes()) else { continue };
            let table = self.table(feed, &layer[shard]).await?;
            let Some(row) = table.find(id) else { continue };
            let Some(place) = row.object() else { break };
            return Ok((manifest.version, Some(self.feeds.files(feed).read_range(&place).await?)));
        }
        Ok((manifest.version, None))
    }

    /// Up to `limit` objects whose ids follow `after`.
    pub async fn page(
        &self,
        feed: &str,
        version: Option<u64>,
        after: &str,
        limit: usize,
    ) -> Result<ObjectPage> {
        let manifest = self.manifest(feed, version).await?;
        let (mut wanted, mut bytes, mut last) = (Vec::new(), 0, after.to_owned());
        let has_more = loop {
            let Some((id, place)) = self.first_after(feed, &manifest, &last).await? else {
                break false;
            };
            last.clone_from(&id);
            let Some(place) = place else { continue };
            bytes += place.length;
            if wanted.len() == limit || (bytes > ObjectPage::BYTES && !wanted.is_empty()) {
                break true;
            }
            wanted.push((id, place));
        };
        let (ids, places): (Vec<_>, _) = wanted.into_iter().unzip();
        let objects =
            ids.into_iter().zip(self.feeds.files(feed).read_ranges(places).await?).collect();
        Ok(ObjectPage { version: manifest.version, objects, has_more })
    }

    /// The lowest id above `id` in any layer, as the newest layer that has it tells.
    async fn first_after(
        &self,
        feed: &str,
        manifest: &Manifest,
        id: &str,
    ) -> Result<Option<(String, Option<BlobRange>)>> {
        let mut first: Option<(String, Option<BlobRange>)> = None;
        for layer in manifest.index.layers() {
            for shard in &layer[Shard::holding(layer, id.as_bytes()).unwrap_or_default()..] {
                let table = self.table(feed, shard).await?;
                let Some(row) = table.first_after(id.as_bytes()) else { continue };
                if first.as_ref().is_none_or(|(lowest, _)| row.id() < lowest.as_bytes()) {
                    first = Some((String::from_utf8_lossy(row.id()).into_owned(), row.object()));
                }
                break;
            }
        }
        Ok(first)
    }

    /// From a read that began after this call did, so that a reader is never behind a flip.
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

    async fn manifest(&self, feed: &str, version: Option<u64>) -> Result<Arc<Manifest>> {
        let state = self.state(feed).await?;
        let version = version.or(state.version()).unwrap_or_default();
        self.feeds.check_is_kept(&state, version)?;
        let mut key = state.manifest_key().unwrap_or_default().to_owned();
        loop {
            let read =
                async { Manifest::read(&self.feeds.files(feed), Some(&key)).await.map(Arc::new) };
            let manifest = self.manifests.get_or_insert_async(&key, read).await?;
            match &manifest.parent {
                Some(parent) if manifest.version > version => key = parent.clone(),
                _ => return Ok(manifest),
            }
        }
    }

    async fn table(&self, feed: &str, shard: &Shard) -> Result<Table> {
        self.tables.get_or_insert_async(&shard.table, shard.read(&self.feeds.files(feed))).await
    }
}
