//! Checks every kept file against the hash in its name.

use std::collections::BTreeMap;
use std::sync::Arc;

use feedflip_core::error::{Error, Result};
use feedflip_store::concurrent;
use feedflip_store::feed::{Manifest, Pack, READ_AHEAD};
use futures::TryStreamExt;
use serde::Serialize;

use super::Upkeep;
use crate::state::FeedState;

/// Damaged packs that are held in memory for a closer look.
const MAX_EXCUSED: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// Files checked.
    pub checked: u64,
    /// Each damaged file, and what is wrong with it.
    pub damage: Vec<String>,
}

impl Upkeep {
    pub async fn verify(&self, feed: &str) -> Result<Verified> {
        if let Some(mismatch) = self.feeds.find_mismatch(feed).await? {
            return Ok(Verified { checked: 1, damage: vec![mismatch] });
        }
        let (files, state) = (&self.feeds.files(feed), self.feeds.state(feed).await?);
        let reached = match self.reach(&state).await {
            Ok(reached) => reached,
            Err(error @ Error::Damaged { .. }) => {
                let damage = vec![format!("{error}, so what it lists could not be checked")];
                return Ok(Verified { checked: 1, damage });
            }
            Err(error) => return Err(error),
        };
        let checked = reached.len() as u64;
        let check = |key: Arc<str>| async move {
            match files.read(&key).await {
                Err(error @ Error::Damaged { .. }) => Ok(Some((key, error.to_string()))),
                other => other.map(|_| None),
            }
        };
        let checks = concurrent::collect(reached.into_iter().map(check), READ_AHEAD).await?;
        let mut damaged = BTreeMap::from_iter(checks.into_iter().flatten());
        self.excuse_dead_bytes(&state, &mut damaged).await?;
        let mut damage = Vec::from_iter(damaged.into_values());
        let is_mirrored =
            state.head.is_some_and(|head| head.version > 0 && head.sequence == state.mirrored);
        if is_mirrored && self.feeds.read_mirror(files).await?.is_none() {
            damage.push(
                Error::damaged(&files.mirror_key(), "it is missing or unreadable").to_string(),
            );
        }
        Ok(Verified { checked, damage })
    }

    /// After a repair a pack stays in use for its other objects, and its damage concerns nobody.
    async fn excuse_dead_bytes(
        &self,
        state: &FeedState,
        damaged: &mut BTreeMap<Arc<str>, String>,
    ) -> Result<()> {
        let files = &self.feeds.files(&state.feed);
        let mut sound = BTreeMap::new();
        for key in damaged.keys().filter(|key| Pack::size_in(key).is_some()).take(MAX_EXCUSED) {
            sound.extend(self.blobs.get(key).await?.map(|pack| (Arc::clone(key), pack)));
        }
        // With a damaged index there is no telling which bytes are dead.
        if damaged.keys().any(|key| key.ends_with(".bin")) {
            return Ok(());
        }
        let mut next = state.manifest_key().map(str::to_owned);
        while next.is_some() && !sound.is_empty() {
            let manifest = Manifest::read(files, next.as_deref()).await?;
            let mut pages = manifest.index.pages(files).await?;
            while let Some(page) = pages.try_next().await? {
                for place in page.iter().flat_map(|entry| &entry.object) {
                    if sound.get(&place.key).is_some_and(|pack| place.cut_from(pack, 0).is_err()) {
                        sound.remove(&place.key);
                    }
                }
            }
            next = manifest.parent.filter(|_| manifest.version > state.oldest_kept);
        }
        damaged.retain(|key, _| !sound.contains_key(key));
        Ok(())
    }
}
