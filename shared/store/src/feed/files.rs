//! Names a feed's files, and checks each against its name when it is read.
//!
//! The lock does not fence the blob store, so a file's name holds the hash of its bytes. A writer
//! that has lost its lock can then only add files that nothing refers to.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use serde::de::DeserializeOwned;

use super::RunId;
use crate::ports::Blobs;

/// An upload is sent on at this many files, or bytes.
const UPLOAD_FILES: usize = 64;
const UPLOAD_BYTES: usize = 32 << 20;

/// The hash in a key that ends in `.HASH.EXTENSION`.
pub fn hash_in(key: &str) -> Option<Hash> {
    key.rsplit('.').nth(1)?.parse().ok()
}

/// Whether `key` names an object's file or a pack: `feeds/FEED/versions/RUN/objects/…`.
pub fn holds_objects(key: &str) -> bool {
    key.split('/').nth(4) == Some("objects")
}

pub async fn read_checked(blobs: &dyn Blobs, key: &str) -> Result<Bytes> {
    let bytes = blobs.get(key).await?.ok_or_else(|| Error::damaged(key, "it is missing"))?;
    if hash_in(key) != Some(Hash::of(&bytes)) {
        return Err(Error::damaged(key, "its bytes do not match the hash in its name"));
    }
    Ok(bytes)
}

/// The files of one feed. It is cheap to clone.
#[derive(Clone)]
pub struct FeedFiles {
    pub(super) blobs: Arc<dyn Blobs>,
    pub feed: Arc<str>,
}

impl FeedFiles {
    pub fn new(blobs: Arc<dyn Blobs>, feed: &str) -> Self {
        Self { blobs, feed: feed.into() }
    }

    pub fn mirror_key(&self) -> String {
        format!("feeds/{}/current.json", self.feed)
    }

    pub fn downloads_folder(&self) -> String {
        format!("feeds/{}/downloads/", self.feed)
    }

    pub fn versions_folder(&self) -> String {
        format!("feeds/{}/versions/", self.feed)
    }

    /// Where a run keeps what is of no use once it has ended.
    pub fn work_folder(&self, run: &RunId) -> String {
        format!("{}{run}/work/", self.versions_folder())
    }

    /// The key of a run's file. `name`, such as `index/lines.jsonl`, gets the hash before its
    /// extension.
    pub fn key(&self, run: &RunId, name: &str, hash: Hash) -> String {
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, "bin"));
        format!("{}{run}/{stem}.{hash}.{extension}", self.versions_folder())
    }

    pub fn upload<'a>(&'a self, run: &'a RunId) -> Upload<'a> {
        Upload { files: self, run, waiting: Vec::new() }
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

    pub async fn read_document<T: DeserializeOwned + Versioned>(&self, key: &str) -> Result<T> {
        format::decode(key, &self.read(key).await?)
    }

    pub async fn read_lines<T: DeserializeOwned + Versioned>(&self, key: &str) -> Result<Vec<T>> {
        format::decode_lines(key, self.read(key).await?)
    }
}

/// Files that are written together: on S3 at once, and in a folder with one flush.
pub struct Upload<'a> {
    pub files: &'a FeedFiles,
    pub run: &'a RunId,
    waiting: Vec<(String, Bytes)>,
}

impl Upload<'_> {
    /// Returns the file's key. It is sure to be stored only after [`Upload::flush`].
    pub async fn add(&mut self, name: &str, bytes: impl Into<Bytes>) -> Result<String> {
        let bytes = bytes.into();
        let key = self.files.key(self.run, name, Hash::of(&bytes));
        self.waiting.push((key.clone(), bytes));
        let size: usize = self.waiting.iter().map(|(_, bytes)| bytes.len()).sum();
        if self.waiting.len() >= UPLOAD_FILES || size >= UPLOAD_BYTES {
            self.flush().await?;
        }
        Ok(key)
    }

    pub async fn flush(&mut self) -> Result<()> {
        Ok(self.files.blobs.put(mem::take(&mut self.waiting)).await?)
    }
}
