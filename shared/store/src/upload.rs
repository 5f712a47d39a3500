//! Writes many files together: on S3 at once, and in a folder with one flush.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_core::hash::Hash;

use crate::ports::Blobs;

/// The waiting files are written when there are this many, or this many bytes.
const MAX_WAITING_FILES: usize = 64;
const MAX_WAITING_BYTES: usize = 8 << 20;

/// Files on their way to one place. Each is named after the hash of its bytes.
pub struct Upload {
    blobs: Arc<dyn Blobs>,
    prefix: String,
    waiting: Vec<(String, Bytes)>,
}

impl Upload {
    /// Every key will start with `prefix`.
    pub fn new(blobs: Arc<dyn Blobs>, prefix: String) -> Self {
        Self { blobs, prefix, waiting: Vec::new() }
    }

    /// Returns the file's key. It is sure to be stored only after [`Upload::flush`].
    pub async fn add(&mut self, name: &str, bytes: impl Into<Bytes>) -> Result<String> {
        let bytes = bytes.into();
        let key = key_with_hash(&self.prefix, name, Hash::of(&bytes));
        self.waiting.push((key.clone(), bytes));
        let size: usize = self.waiting.iter().map(|(_, bytes)| bytes.len()).sum();
        if self.waiting.len() >= MAX_WAITING_FILES || size >= MAX_WAITING_BYTES {
            self.flush().await?;
        }
        Ok(key)
    }

    pub async fn flush(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        Ok(self.blobs.put(mem::take(&mut self.waiting)).await?)
    }
}

/// Builds a key from `prefix` and `name`, such as `index/lines.jsonl`, with the hash before the
/// extension.
pub(crate) fn key_with_hash(prefix: &str, name: &str, hash: Hash) -> String {
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, "bin"));
    format!("{prefix}{stem}.{hash}.{extension}")
}
