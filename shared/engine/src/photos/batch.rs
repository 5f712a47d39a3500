//! The two files of a batch of photos: what it is working on, and what came of that.
//!
//! The feed's state names each by its hash. One that is gone counts as empty, since its photos are
//! then simply fetched again.

use std::collections::BTreeMap;
use std::sync::Arc;

use feedflip_core::error::{Result, unless_damaged};
use feedflip_core::format::{self, Versioned, to_json};
use feedflip_core::hash::Hash;
use feedflip_core::photos::{Outcome, Outcomes, Stored};
use feedflip_core::record::{Derivation, Position, Presence, Record};
use feedflip_store::feed::FeedFiles;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ports::Chunk;

/// What other fetchers have to leave alone.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Batch {
    /// Makes its file differ from every earlier one, which a collection may be about to delete.
    pub token: u64,
    pub ids: Vec<String>,
    /// The short identities of the photos that it downloads.
    pub downloads: Vec<u32>,
}

impl Versioned for Batch {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct BatchResult {
    /// As in [`Batch`].
    pub token: u64,
    /// By the id of each object.
    pub objects: BTreeMap<String, Outcomes>,
}

impl Versioned for BatchResult {
    const FORMAT: u32 = 1;
}

impl BatchResult {
    pub fn stored(&self) -> impl Iterator<Item = (Hash, &Stored)> {
        self.objects.values().flatten().filter_map(|(identity, outcome)| match outcome {
            Outcome::Stored(stored) => Some((*identity, stored)),
            Outcome::Failed(_) | Outcome::Lost => None,
        })
    }

    pub fn count_photos(&self) -> u64 {
        self.objects.values().map(|outcomes| outcomes.len() as u64).sum()
    }
}

pub(super) fn key_of(files: &FeedFiles, file: Hash) -> String {
    format!("{}batch.{file}.json", files.photos_folder())
}

pub(super) async fn write(
    files: &FeedFiles,
    document: &(impl Serialize + Versioned),
) -> Result<Hash> {
    let text = format::encode(document);
    let hash = Hash::of(&text);
    files.put(vec![(key_of(files, hash), text.into())]).await?;
    Ok(hash)
}

pub(super) async fn read<T: DeserializeOwned + Versioned + Default>(
    files: &FeedFiles,
    file: Hash,
) -> Result<T> {
    Ok(unless_damaged(files.read_document(&key_of(files, file)).await)?.unwrap_or_default())
}

/// The source of a run that publishes `results`: a chunk for each. A bookmark is the number read.
pub(crate) fn scan_results(
    files: &FeedFiles,
    results: &[Hash],
    bookmark: Option<&str>,
) -> BoxStream<'static, Result<Chunk>> {
    let done = bookmark.and_then(|bookmark| bookmark.parse().ok()).unwrap_or_default();
    let left = Vec::from_iter(results.iter().copied().enumerate().skip(done));
    let files = files.clone();
    stream::iter(left).then(move |(number, file)| chunk_of(files.clone(), file, number + 1)).boxed()
}

async fn chunk_of(files: FeedFiles, file: Hash, number: usize) -> Result<Chunk> {
    let position = Position::Feed(Arc::new(files.feed.to_string()));
    let record = |(id, outcomes): (String, Outcomes)| Record {
        derivation: Some(Box::new(Derivation {
            id,
            links: None,
            presence: Presence::HasNewPhotos,
        })),
        ..Record::new(to_json(&outcomes), position.clone())
    };
    let result: BatchResult = read(&files, file).await?;
    let records = result.objects.into_iter().map(record).collect();
    Ok(Chunk { records, bookmark: number.to_string(), ..Chunk::default() })
}
