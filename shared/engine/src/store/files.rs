//! Names a feed's files, and checks each against its name when it is read.
//!
//! The lock does not fence the blob store, so a file's name holds the hash of its bytes. A writer
//! that has lost its lock can then only add files that nothing refers to.

use std::fmt::Write;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::format;
use crate::hash::Hash;
use crate::message::RunId;
use crate::ports::Blobs;

/// The longest escaped id in a file name, which leaves room within 255 bytes.
const MAX_NAME_BYTES: usize = 120;

/// A range of bytes in a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub key: String,
    pub offset: u64,
    pub length: u64,
}

impl Place {
    /// These bytes of `file`, which is the one at `key`.
    pub fn cut_from(&self, file: &Bytes) -> Result<Bytes> {
        let range = self.offset as usize..self.offset.saturating_add(self.length) as usize;
        if range.end > file.len() {
            return Err(Error::damaged(&self.key, "it is shorter than the index says"));
        }
        Ok(file.slice(range))
    }

    /// Whether both places are known to hold the same bytes.
    pub fn has_same_bytes(&self, other: &Self) -> bool {
        (hash_in(&self.key), self.offset, self.length)
            == (hash_in(&other.key), other.offset, other.length)
    }
}

/// The hash in a key that ends in `.HASH.EXTENSION`.
pub(crate) fn hash_in(key: &str) -> Option<Hash> {
    key.rsplit('.').nth(1)?.parse().ok()
}

#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    blobs: &'a dyn Blobs,
    pub feed: &'a str,
}

impl<'a> Files<'a> {
    pub fn new(blobs: &'a dyn Blobs, feed: &'a str) -> Self {
        Self { blobs, feed }
    }

    pub fn mirror_key(self) -> String {
        format!("feeds/{}/current.json", self.feed)
    }

    pub fn downloads_folder(self) -> String {
        format!("feeds/{}/downloads/", self.feed)
    }

    pub fn versions_folder(self) -> String {
        format!("feeds/{}/versions/", self.feed)
    }

    /// Where a run keeps what is of no use once it has ended.
    pub fn work_folder(self, run: &RunId) -> String {
        format!("{}{run}/work/", self.versions_folder())
    }

    /// The key of a run's file. `name`, such as `index/base.jsonl`, gets the hash before its
    /// extension.
    pub fn key(self, run: &RunId, name: &str, hash: Hash) -> String {
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, "bin"));
        format!("{}{run}/{stem}.{hash}.{extension}", self.versions_folder())
    }

    /// Where an object goes. Each batch has a folder, so that none grows without bound.
    pub fn object_place(self, run: &RunId, batch: Hash, id: &str, object: &[u8]) -> Place {
        let name = format!("objects/{:08x}/{}.json", batch.short() >> 32, escape(id));
        Place {
            key: self.key(run, &name, Hash::of(object)),
            offset: 0,
            length: object.len() as u64,
        }
    }

    /// Writes one file and returns its key.
    pub async fn write(self, run: &RunId, name: &str, bytes: impl Into<Bytes>) -> Result<String> {
        let bytes = bytes.into();
        let key = self.key(run, name, Hash::of(&bytes));
        self.blobs.put(vec![(key.clone(), bytes)]).await?;
        Ok(key)
    }

    pub async fn read(self, key: &str) -> Result<Bytes> {
        let bytes =
            self.blobs.get(key).await?.ok_or_else(|| Error::damaged(key, "it is missing"))?;
        if hash_in(key) != Some(Hash::of(&bytes)) {
            return Err(Error::damaged(key, "its bytes do not match the hash in its name"));
        }
        Ok(bytes)
    }

    pub async fn read_place(self, place: &Place) -> Result<Bytes> {
        place.cut_from(&self.read(&place.key).await?)
    }

    pub async fn read_document<T: DeserializeOwned>(self, key: &str) -> Result<T> {
        format::decode(key, &self.read(key).await?)
    }

    pub async fn read_lines<T: DeserializeOwned>(self, key: &str) -> Result<Vec<T>> {
        format::decode_lines(key, self.read(key).await?)
    }
}

/// An id as part of a file name. It need not be unique: the hash beside it is.
fn escape(id: &str) -> String {
    let mut name = String::new();
    for byte in id.bytes() {
        if name.len() >= MAX_NAME_BYTES {
            break;
        }
        if byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_' {
            name.push(byte.into());
        } else {
            let _ = write!(name, "~{byte:02X}");
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_never_decides_a_path() {
        assert_eq!(escape("../a/é\0"), "~2E~2E~2Fa~2F~C3~A9~00");
        assert!(escape(&"/".repeat(1000)).len() <= MAX_NAME_BYTES + 2);
    }
}
