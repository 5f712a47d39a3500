//! The published objects that a batch compares its records with, and their lists of photos.

use std::collections::HashMap;

use bytes::Bytes;
use feedflip_core::error::{Result, unless_damaged};
use feedflip_core::hash::Hash;
use feedflip_store::feed::{BlobRange, FeedFiles, Pack};

use super::Task;

/// Those in packs are fetched together beforehand, since neighbours can share a request.
pub(super) struct OldObjects<'a> {
    files: &'a FeedFiles,
    fetched: HashMap<Hash, Bytes>,
}

impl<'a> OldObjects<'a> {
    pub async fn fetch(files: &'a FeedFiles, tasks: &[Task]) -> Result<Self> {
        let is_compared = |task: &&Task| {
            matches!(task, Task::Process { .. } | Task::Linger(_) | Task::AddPhotos { .. })
        };
        let entries = tasks.iter().filter(is_compared).filter_map(Task::kept_entry);
        let places = entries.flat_map(|entry| entry.object.iter().chain(entry.photo_list()));
        let places =
            Vec::from_iter(places.filter(|place| Pack::size_in(&place.key).is_some()).cloned());
        let hashes = Vec::from_iter(places.iter().map(|place| place.hash));
        // If any is damaged, each is read alone later, which shows the ones to write again.
        let objects = unless_damaged(files.read_ranges_cheaply(places).await)?.unwrap_or_default();
        Ok(Self { files, fetched: hashes.into_iter().zip(objects).collect() })
    }

    pub async fn read(&self, place: &BlobRange) -> Result<Bytes> {
        match self.fetched.get(&place.hash) {
            Some(object) => Ok(object.clone()),
            None => self.files.read_range(place).await,
        }
    }
}
