//! Keeps manifests and index files in memory, for a server that answers many small reads. They
//! never change, so nothing in the cache goes stale.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::Manifest;

const MANIFESTS: usize = 64;

/// The capacity for index files: about 600,000 entries of a packed feed.
const FILE_BYTES: u64 = 64 << 20;

pub struct IndexCache {
    pub(super) manifests: Cache<String, Arc<Manifest>>,
    pub(super) files: Cache<String, Bytes, BySize>,
}

#[derive(Clone)]
pub(super) struct BySize;

impl Weighter<String, Bytes> for BySize {
    fn weight(&self, key: &String, file: &Bytes) -> u64 {
        (key.len() + file.len()) as u64
    }
}

impl Default for IndexCache {
    fn default() -> Self {
        // One shard, because a file has to fit into a shard of the cache.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(FILE_BYTES)
            .build()
            .expect("both capacities are given");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        let files = Cache::with_options(options, BySize, hasher, lifecycle);
        Self { manifests: Cache::new(MANIFESTS), files }
    }
}
