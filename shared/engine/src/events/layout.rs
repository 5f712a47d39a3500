//! Where a stream's files are. `docs/format.md` says what is in them.

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use serde::de::DeserializeOwned;

use crate::engine::Engine;

#[derive(Clone, Copy)]
pub(super) struct StreamLayout<'a>(pub &'a str);

impl StreamLayout<'_> {
    pub fn folder(self, name: &str) -> String {
        format!("events/{}/{name}/", self.0)
    }

    pub fn definition(self, name: &str) -> String {
        format!("{}{name}.json", self.folder("definitions"))
    }

    pub fn batch(self, batch: u64) -> String {
        format!("{}{batch:012}.jsonl", self.folder("archive"))
    }

    pub fn ids(self, batch: u64) -> String {
        format!("{}{batch:012}.jsonl", self.folder("ids"))
    }

    pub fn generation_folder(self, generation: u64) -> String {
        self.folder(&format!("generations/{generation}"))
    }

    pub fn tally(self, generation: u64, batch: u64) -> String {
        format!("{}tallies/{batch:012}.json", self.generation_folder(generation))
    }

    pub fn aside_folder(self, generation: u64) -> String {
        format!("{}aside/", self.generation_folder(generation))
    }

    pub fn aside(self, generation: u64, batch: u64) -> String {
        format!("{}{batch:012}.jsonl", self.aside_folder(generation))
    }

    /// A file of sums, written by the fold with this number.
    pub fn sums(self, fold: u64, bytes: &[u8]) -> String {
        format!("{}{fold:012}.{}.json", self.folder("sums"), Hash::of(bytes))
    }

    /// The number of the batch or fold that a file is named after.
    pub fn number_in(key: &str) -> Option<u64> {
        key.rsplit('/').next()?.split('.').next()?.parse().ok()
    }
}

impl Engine {
    pub(super) async fn read_file(&self, key: &str) -> Result<Bytes> {
        self.dependencies.blobs.get(key).await?.ok_or_else(|| Error::damaged(key, "it is missing"))
    }

    pub(super) async fn read_document<T: DeserializeOwned + Versioned>(
        &self,
        key: &str,
    ) -> Result<T> {
        format::decode(key, &self.read_file(key).await?)
    }
}
