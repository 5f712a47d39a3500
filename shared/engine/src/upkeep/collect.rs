//! Garbage collection. It goes by what the kept versions reach, never by age.

use std::sync::Arc;
use std::time::Duration;

use feedflip_core::config::Keep;
use feedflip_core::error::Result;
use feedflip_core::time::{HOUR, age};
use feedflip_store::configs::Configs;
use feedflip_store::feed::{Manifest, RunId};
use feedflip_store::ports::Blobs;
use feedflip_store::runtime::Runtime;
use serde::Serialize;

use crate::delivery::DestinationStore;
use crate::dependencies::{Dependencies, Tuning};
use crate::feed_store::FeedStore;
use crate::follow_up::FollowUp;
use crate::run::Runs;
use crate::state::FeedState;

/// A pack of which less than this is in use is compacted.
const MOSTLY_DEAD_PERCENT: u64 = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Collected {
    /// Files removed.
    pub removed: u64,
    /// Packs emptied. They go when the versions before have gone.
    pub compacted: u64,
    pub oldest_kept: Option<u64>,
}

/// Collects garbage, compacts packs and verifies files.
#[derive(Clone)]
pub struct Upkeep {
    pub(super) feeds: FeedStore,
    pub(super) runs: Runs,
    pub(super) follow_up: FollowUp,
    pub(super) destinations: DestinationStore,
    pub(super) blobs: Arc<dyn Blobs>,
    pub(super) configs: Configs,
    pub(super) runtime: Runtime,
    pub(super) tuning: Tuning,
}

impl Upkeep {
    pub(crate) fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            runs: Runs::new(dependencies),
            follow_up: FollowUp::new(dependencies),
            destinations: DestinationStore::new(dependencies),
            blobs: Arc::clone(&dependencies.blobs),
            configs: dependencies.configs(),
            runtime: dependencies.runtime(),
            tuning: dependencies.tuning,
        }
    }

    /// How long a reader may go on with a version after it has been replaced.
    pub(crate) const DEFAULT_GRACE: Duration = HOUR;

    /// Empties the packs that are mostly dead, and removes the files that nothing kept reaches.
    pub async fn collect_garbage(&self, feed: &str, grace: Duration) -> Result<Collected> {
        self.feeds.check_state_matches_files(feed).await?;
        // This comes first, since compaction needs room, and may fail or die.
        let first = self.sweep(feed, grace).await?;
        let Some(compacted @ 1..) = self.compact(feed, MOSTLY_DEAD_PERCENT).await? else {
            return Ok(first);
        };
        let second = self.sweep(feed, grace).await?;
        Ok(Collected { removed: first.removed + second.removed, compacted, ..second })
    }

    /// It takes no lock, and may stall at any point.
    async fn sweep(&self, feed: &str, grace: Duration) -> Result<Collected> {
        let files = &self.feeds.files(feed);
        // In this order, a destination that is added meanwhile starts from a version that is kept.
        let (state, config) = (self.feeds.state(feed).await?, self.configs.current().await?);
        let config = config.feed(feed)?;
        let oldest = self.oldest_to_keep(&state, &config.keep, grace).await?;
        let oldest = oldest.min(self.destinations.oldest_position(feed, config).await?);
        // From this write on no rollback can reach below it. All else is judged by the state as it
        // stands in that write, since whatever comes later builds on what that state reaches.
        let state = self
            .feeds
            .update(feed, |state| {
                state.oldest_kept = state.oldest_kept.max(oldest);
                Ok(state.clone())
            })
            .await?;
        let mut reached = self.reach(&state).await?;
        self.reach_replaced(&state, grace, &mut reached).await?;

        let folder = files.versions_folder();
        let is_spared = |key: &str| {
            let run = key.strip_prefix(&folder).and_then(RunId::number_in);
            let held = state.held.as_ref().map(|held| held.run.number());
            run.is_none_or(|run| run >= state.first_open_run() || Some(run) == held)
        };
        let mut garbage = self.blobs.list(&folder).await?;
        garbage.retain(|key| !is_spared(key) && !reached.contains(key.as_str()));
        let removed = garbage.len() as u64;
        self.blobs.delete(garbage).await?;
        let oldest_kept = state.version().map(|_| state.oldest_version());
        Ok(Collected { removed, compacted: 0, oldest_kept })
    }

    /// The oldest version that has to stay, or 0 for all. A version's age counts from when it was
    /// replaced, since until then it was being read.
    async fn oldest_to_keep(&self, state: &FeedState, keep: &Keep, grace: Duration) -> Result<u64> {
        let files = &self.feeds.files(&state.feed);
        let mirror = self.feeds.read_mirror(files).await?;
        let mut manifest = Manifest::read(files, state.manifest_key()).await?;
        let active = manifest.version;
        while manifest.version > state.oldest_version() {
            let parent = manifest.version - 1;
            let keeps_parent = active - parent < keep.versions
                || age(manifest.published, self.runtime.now()) < keep.age.0.max(grace)
                || mirror.as_ref().is_none_or(|mirror| mirror.version <= parent);
            if !keeps_parent {
                return Ok(manifest.version);
            }
            manifest = Manifest::read(files, manifest.parent.as_deref()).await?;
        }
        Ok(0)
    }
}
