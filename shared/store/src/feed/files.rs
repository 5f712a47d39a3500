//! Names a feed's files, and checks each against its name when it is read.
//!
//! The lock does not fence the blob store, so a file's name holds the hash of its bytes. A writer
//! that has lost its lock can then only add files that nothing refers to.

use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use serde::de::DeserializeOwned;

use super::{IndexCache, RunId};
use crate::blobs::read_checked;
use crate::ports::Blobs;
use crate::upload::{Upload, key_with_hash};

/// Whether `key` names an object's file or a pack: `feeds/FEED/versions/RUN/objects/…`.
pub fn holds_objects(key: &str) -> bool {
    key.split('/').nth(4) == Some("objects")
}

/// The files of one feed. It is cheap to clone.
#[derive(Clone)]
pub struct FeedFiles {
    pub blobs: Arc<dyn Blobs>,
    pub feed: Arc<str>,
    pub(super) cache: Option<Arc<IndexCache>>,
}

impl FeedFiles {
    pub fn new(blobs: Arc<dyn Blobs>, feed: &str) -> Self {
        Self { blobs, feed: feed.into(), cache: None }
    }

    pub fn with_cache(self, cache: Option<Arc<IndexCache>>) -> Self {
        Self { cache, ..self }
    }

    pub fn mirror_key(&self) -> String {
        format!("feeds/{}/current.json", self.feed)
    }

    pub fn downloads_folder(&self) -> String {
        format!("feeds/{}/downloads/", self.feed)
    }

    /// The folder for the batches of photos that are being fetched, and their results.
    pub fn photos_folder(&self) -> String {
        format!("feeds/{}/photos/", self.feed)
    }

    /// The folder for the copies that a run makes of the members of a zip.
    pub fn members_folder(&self, run: &RunId) -> String {
        format!("{}members/", self.run_folder(run))
    }

    pub fn versions_folder(&self) -> String {
        format!("feeds/{}/versions/", self.feed)
    }

    fn run_folder(&self, run: &RunId) -> String {
        format!("{}{run}/", self.versions_folder())
    }

    /// The folder for a run's temporary files, which are deleted when it ends.
    pub fn work_folder(&self, run: &RunId) -> String {
        format!("{}work/", self.run_folder(run))
    }

    /// The key of the file `name` of a run, whose bytes have this `hash`.
    pub fn key(&self, run: &RunId, name: &str, hash: Hash) -> String {
        key_with_hash(&self.run_folder(run), name, hash)
    }

    pub fn upload(&self, run: &RunId) -> Upload {
        Upload::new(Arc::clone(&self.blobs), self.run_folder(run))
    }

    /// Writes one file and returns its key.
    pub async fn write(&self, run: &RunId, name: &str, bytes: impl Into<Bytes>) -> Result<String> {
        let bytes = bytes.into();
        let key = self.key(run, name, Hash::of(&bytes));
        self.blobs.put(vec![(key.clone(), bytes)]).await?;
        Ok(key)
    }

    /// Writes files whose keys come from [`Self::key`].
    pub async fn put(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        Ok(self.blobs.put(files).await?)
    }

    pub async fn read(&self, key: &str) -> Result<Bytes> {
        read_checked(&*self.blobs, key).await
    }

    /// Like [`Self::read`], through the cache if there is one. For index and span files.
    pub(super) async fn read_cached(&self, key: &str) -> Result<Bytes> {
        match &self.cache {
            Some(cache) => cache.files.get_or_insert_async(key, self.read(key)).await,
            None => self.read(key).await,
        }
    }

    pub async fn read_document<T: DeserializeOwned + Versioned>(&self, key: &str) -> Result<T> {
        format::decode(key, &self.read(key).await?)
    }

    pub async fn read_lines<T: DeserializeOwned + Versioned>(&self, key: &str) -> Result<Vec<T>> {
        format::decode_lines(key, self.read(key).await?)
    }
}
