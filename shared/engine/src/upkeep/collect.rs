//! Garbage collection: a sweep, a compaction, and another sweep for what that has freed.
//!
//! It goes by what the kept versions reach, never by the age of a file. Under a deadline it stores
//! its progress in a checkpoint and hands over by message, as a scan does.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use feedflip_core::config::{Keep, Period};
use feedflip_core::error::{Error, Result, unless_damaged};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::time::HOUR;
use feedflip_store::configs::Configs;
use feedflip_store::feed::{FeedFiles, RunId};
use feedflip_store::monitor::AlertKind;
use feedflip_store::runtime::Runtime;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::info;

use super::Compactor;
use super::sweep::{Sweep, oldest_to_keep};
use crate::delivery::DestinationStore;
use crate::dependencies::Dependencies;
use crate::derived::oldest_followed;
use crate::feed_store::FeedStore;
use crate::message::{Job, MAX_HOPS};
use crate::ports::Queue;
use crate::state::FeedState;

/// A pack of which less than this is in use is compacted.
const MOSTLY_DEAD_PERCENT: u64 = 50;

/// How long a reader may go on with a version after it has been replaced.
const DEFAULT_GRACE: Duration = HOUR;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Collected {
    /// Files removed.
    pub removed: u64,
    /// Packs emptied. They are deleted once the earlier versions have been collected.
    pub compacted: u64,
    pub oldest_kept: Option<u64>,
}

/// The progress of a collection. As a checkpoint it is a line of JSON, followed by the hashes of
/// the keys that its sweep has found.
#[derive(Debug, Serialize, Deserialize)]
struct Collection {
    started: Timestamp,
    grace: Duration,
    hops: u64,
    stage: Stage,
    is_after_compaction: bool,
    removed: u64,
    compacted: u64,
}

impl Versioned for Collection {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    BeforeSweep,
    Sweeping(Box<Sweep>),
    Compacting,
    Done,
}

impl Collection {
    fn new(started: Timestamp, grace: Duration) -> Self {
        // A sweep comes first, because compaction needs room, and may fail or die.
        let stage = Stage::BeforeSweep;
        Self {
            started,
            grace,
            hops: 0,
            stage,
            is_after_compaction: false,
            removed: 0,
            compacted: 0,
        }
    }

    /// The folder of its checkpoints. No run has the number 0, so a later collection removes any
    /// that are left behind.
    fn run(&self) -> RunId {
        RunId::new(0, self.started)
    }

    fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    fn encode(&self) -> Vec<u8> {
        let mut file = format::encode(self).into_bytes();
        file.push(b'\n');
        if let Stage::Sweeping(sweep) = &self.stage {
            sweep.reach.encode_found(&mut file);
        }
        file
    }

    fn decode(key: &str, mut file: Bytes) -> Result<Self> {
        let mut collection: Self = format::decode(key, &format::take_line(&mut file))?;
        if let Stage::Sweeping(sweep) = &mut collection.stage {
            sweep.reach.decode_found(&file);
        }
        Ok(collection)
    }
}

#[derive(Clone)]
pub struct Collector {
    feeds: FeedStore,
    destinations: DestinationStore,
    compactor: Compactor,
    queue: Arc<dyn Queue>,
    configs: Configs,
    runtime: Runtime,
}

impl Collector {
    pub(crate) fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            destinations: DestinationStore::new(dependencies),
            compactor: Compactor::new(dependencies),
            queue: Arc::clone(&dependencies.queue),
            configs: dependencies.configs(),
            runtime: dependencies.runtime(),
        }
    }

    /// Does a whole collection in this process.
    pub async fn collect(&self, feed: &str, grace: Duration) -> Result<Collected> {
        let mut collection = Collection::new(self.runtime.now(), grace);
        self.work_on(feed, &mut collection, None).await?;
        let state = self.feeds.state(feed).await?;
        let oldest_kept = state.version().map(|_| state.oldest_version());
        Ok(Collected { removed: collection.removed, compacted: collection.compacted, oldest_kept })
    }

    /// Begins the scheduled collection whose time, `started`, is the feed's `last_collected`.
    pub(crate) async fn start(
        &self,
        feed: &str,
        started: Timestamp,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        self.work_or_alert(feed, Collection::new(started, DEFAULT_GRACE), hand_over_at).await
    }

    /// Resumes the scheduled collection that was handed over in `checkpoint`.
    pub(crate) async fn resume(
        &self,
        feed: &str,
        checkpoint: &str,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        let files = self.feeds.files(feed);
        // If the checkpoint is gone, another copy of this message has done the work.
        let Some(file) = unless_damaged(files.read(checkpoint).await)? else { return Ok(()) };
        let collection = Collection::decode(checkpoint, file)?;
        // Otherwise a newer collection has begun, or the feed has been restored or recovered.
        if self.feeds.state(feed).await?.last_collected == Some(collection.started) {
            self.work_or_alert(feed, collection, hand_over_at).await?;
        }
        Ok(files.blobs.delete(vec![checkpoint.to_owned()]).await?)
    }

    /// Works on the collection, and hands over what is left. A failure ends it, and raises an
    /// alert.
    async fn work_or_alert(
        &self,
        feed: &str,
        mut collection: Collection,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        let mut result = self.work_on(feed, &mut collection, hand_over_at).await;
        if result.is_ok() && !collection.is_done() {
            result = self.hand_over(feed, collection).await;
            if result.is_ok() {
                return Ok(());
            }
        }
        let trouble = result.err().map(|error| format!("garbage collection failed: {error}"));
        let now = self.runtime.now();
        let note = |state: &mut FeedState| {
            state.note(AlertKind::Gc, trouble.clone(), now);
            Ok(())
        };
        self.feeds.update(feed, note).await
    }

    async fn hand_over(&self, feed: &str, mut collection: Collection) -> Result<()> {
        collection.hops += 1;
        if collection.hops > MAX_HOPS {
            return Err(Error::Invalid(format!("it did not finish in {MAX_HOPS} invocations")));
        }
        let folder = collection.run();
        let checkpoint = self
            .feeds
            .files(feed)
            .write(&folder, "work/collection.bin", collection.encode())
            .await?;
        info!(feed, "handing the garbage collection over");
        self.queue.push(Job::Collect { feed: feed.to_owned(), checkpoint }).await
    }

    /// Works until the collection is done or `deadline` has passed. It always makes some progress.
    async fn work_on(
        &self,
        feed: &str,
        collection: &mut Collection,
        deadline: Option<Timestamp>,
    ) -> Result<()> {
        self.feeds.check_state_matches_files(feed).await?;
        let files = &self.feeds.files(feed);
        loop {
            match &mut collection.stage {
                Stage::BeforeSweep => {
                    let sweep = self.begin_sweep(feed, collection.run(), collection.grace).await?;
                    collection.stage = Stage::Sweeping(Box::new(sweep));
                }
                Stage::Sweeping(sweep) if !sweep.reach.is_complete() => {
                    self.runtime.phase("mark", feed, self.mark(files, sweep, deadline)).await?;
                }
                Stage::Sweeping(sweep) => {
                    let deleting =
                        self.delete_garbage(files, sweep, &mut collection.removed, deadline);
                    if self.runtime.phase("sweep", feed, deleting).await? {
                        collection.stage = if collection.is_after_compaction {
                            Stage::Done
                        } else {
                            Stage::Compacting
                        };
                    }
                }
                Stage::Compacting => {
                    let compaction = self
                        .compactor
                        .compact(feed, MOSTLY_DEAD_PERCENT, deadline)
                        .await?
                        .unwrap_or_default();
                    collection.compacted += compaction.emptied;
                    collection.is_after_compaction = true;
                    if !compaction.is_cut_short {
                        collection.stage =
                            if collection.compacted > 0 { Stage::BeforeSweep } else { Stage::Done };
                    }
                }
                Stage::Done => {}
            }
            if collection.is_done() || self.runtime.is_past(deadline) {
                return Ok(());
            }
        }
    }

    /// Raises `oldest_kept` past the versions that need not stay, and starts a sweep from that
    /// write.
    async fn begin_sweep(&self, feed: &str, own_run: RunId, grace: Duration) -> Result<Sweep> {
        // The state record is read before the configuration, so that a destination that is added
        // meanwhile starts from a kept version.
        let state = self.feeds.state(feed).await?;
        let config = self.configs.current().await?;
        let followed = oldest_followed(&self.feeds, &config, feed).await?;
        let config = config.feed(feed)?;
        let keep = Keep { age: Period(config.keep.age.0.max(grace)), ..config.keep };
        let mirror = self.feeds.read_mirror(&self.feeds.files(feed)).await?;
        let (active, now) = (self.feeds.active(&state).await?, self.runtime.now());
        let oldest =
            oldest_to_keep(active, state.oldest_version(), mirror.as_ref(), &keep, now).await?;
        let oldest =
            oldest.min(followed).min(self.destinations.oldest_position(feed, config).await?);
        let fence = |state: &mut FeedState| {
            state.oldest_kept = state.oldest_kept.max(oldest);
            Ok(Sweep::new(state, own_run.clone(), grace, self.runtime.now()))
        };
        self.feeds.update(feed, fence).await
    }

    async fn mark(
        &self,
        files: &FeedFiles,
        sweep: &mut Sweep,
        deadline: Option<Timestamp>,
    ) -> Result<()> {
        loop {
            sweep.reach.advance(files).await?;
            if sweep.reach.is_complete() || self.runtime.is_past(deadline) {
                return Ok(());
            }
        }
    }

    /// Adds to `removed`, and returns whether the sweep has ended.
    async fn delete_garbage(
        &self,
        files: &FeedFiles,
        sweep: &mut Sweep,
        removed: &mut u64,
        deadline: Option<Timestamp>,
    ) -> Result<bool> {
        loop {
            let (count, has_more) = sweep.delete_page(files).await?;
            *removed += count;
            if !has_more || self.runtime.is_past(deadline) {
                return Ok(!has_more);
            }
        }
    }
}
