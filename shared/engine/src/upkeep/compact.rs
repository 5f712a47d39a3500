//! Compaction: moves the live objects and photo lists out of packs that are mostly dead. The
//! version stays the same.
//!
//! It holds the lock, because it moves the pointer. Scheduled runs wait for it, and a run that a
//! person asks for displaces it. It leaves no report.

use std::collections::BTreeMap;
use std::sync::Arc;

use feedflip_core::error::{Error, Result};
use feedflip_store::configs::Configs;
use feedflip_store::feed::{Manifest, Pack, PackKind, RunId, Snapshot};
use feedflip_store::runtime::Runtime;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::mover::Mover;
use crate::dependencies::{Dependencies, Tuning};
use crate::feed_store::FeedStore;
use crate::follow_up::FollowUp;
use crate::message::RunOptions;
use crate::report::RunKind;
use crate::run::{Run, Runs};
use crate::state::FeedState;

/// The limits of one compaction, so that it holds the lock only briefly. The sparsest packs go
/// first.
const MAX_BYTES: u64 = 1 << 30;
const MAX_OBJECTS: u64 = 500_000;
const MAX_PACKS: usize = 2000;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Compaction {
    /// The number of packs that are no longer in use.
    pub emptied: u64,
    /// Whether its deadline came first.
    pub is_cut_short: bool,
}

/// How much of a pack is in use.
#[derive(Clone, Copy, Default)]
struct Live {
    bytes: u64,
    objects: u64,
}

type Packs = BTreeMap<Arc<str>, Live>;

#[derive(Clone)]
pub struct Compactor {
    feeds: FeedStore,
    runs: Runs,
    follow_up: FollowUp,
    configs: Configs,
    runtime: Runtime,
    tuning: Tuning,
}

impl Compactor {
    pub(crate) fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            runs: Runs::new(dependencies),
            follow_up: FollowUp::new(dependencies),
            configs: dependencies.configs(),
            runtime: dependencies.runtime(),
            tuning: dependencies.tuning,
        }
    }

    /// Empties every pack that has data which the active version does not use, so that this data is
    /// deleted with the older versions. Returns the number of packs.
    pub async fn compact_all(&self, feed: &str) -> Result<u64> {
        self.feeds.check_state_matches_files(feed).await?;
        let mut emptied = 0;
        loop {
            let Some(compaction) = self.compact(feed, 100, None).await? else {
                let advice = "a run is live or held: try again when it is over";
                return Err(Error::Conflict(format!("cannot compact {feed}, since {advice}")));
            };
            if compaction.emptied == 0 {
                return Ok(emptied);
            }
            emptied += compaction.emptied;
        }
    }

    /// Empties packs of which less than `percent` is in use. `None` if a run is in the way.
    pub(super) async fn compact(
        &self,
        feed: &str,
        percent: u64,
        deadline: Option<Timestamp>,
    ) -> Result<Option<Compaction>> {
        let mut emptied = 0;
        for kind in PackKind::ALL {
            let Some(one) = self.compact_kind(feed, kind, percent, deadline).await? else {
                return Ok((emptied > 0).then_some(Compaction { emptied, is_cut_short: false }));
            };
            emptied += one.emptied;
            if one.is_cut_short {
                return Ok(Some(Compaction { emptied, ..one }));
            }
        }
        Ok(Some(Compaction { emptied, is_cut_short: false }))
    }

    async fn compact_kind(
        &self,
        feed: &str,
        kind: PackKind,
        percent: u64,
        deadline: Option<Timestamp>,
    ) -> Result<Option<Compaction>> {
        let surveyed = self.feeds.active(&self.feeds.state(feed).await?).await?;
        let mut packs = sparse_packs(&surveyed, kind, percent).await?;
        if packs.is_empty() {
            return Ok(Some(Compaction::default()));
        }
        let Some(run) = self.take_lock(feed).await? else { return Ok(None) };
        let build = async {
            let base = Snapshot::open(surveyed.files(), run.base.as_deref()).await?;
            if base.manifest().key != surveyed.manifest().key {
                packs = sparse_packs(&base, kind, percent).await?;
            }
            self.repack(&base, &run.token.run, kind, packs, deadline).await
        };
        let built = self.runtime.phase("compact", feed, self.runs.holding(&run, build)).await;
        let ended = self.feeds.update(feed, |state| {
            state.locked(&run.token)?;
            state.lock = None;
            if let Ok(Some((manifest, _))) = &built {
                state.head = manifest.head();
            }
            Ok(())
        });
        let compaction = match ended.await.and(built) {
            Err(Error::LostLock) => return Ok(None),
            built => built?.map(|(_, compaction)| compaction).unwrap_or_default(),
        };
        self.follow_up.after_run(feed).await?;
        Ok(Some(compaction))
    }

    async fn take_lock(&self, feed: &str) -> Result<Option<Run>> {
        let config = self.configs.last_valid().await?;
        let applicant = self.runs.applicant(config.feed(feed)?);
        let begin = |state: &mut FeedState| {
            // A held run can replace only the manifest that it was built on.
            if state.lock.is_some() || state.held.is_some() {
                return Ok(None);
            }
            state.begin(&applicant, RunKind::Compaction, RunOptions::default());
            Ok(Run::of(state))
        };
        self.feeds.update(feed, begin).await
    }

    /// Moves the live objects of `packs`, and writes the new manifest. `None` if that achieved
    /// nothing.
    async fn repack(
        &self,
        base: &Snapshot,
        run: &RunId,
        kind: PackKind,
        packs: Packs,
        deadline: Option<Timestamp>,
    ) -> Result<Option<(Manifest, Compaction)>> {
        let (files, count) = (base.files(), packs.values().map(|live| live.objects).sum());
        let objects = packs.into_iter().map(|(key, live)| (key, live.objects)).collect();
        let mut mover = Mover::new(base, run, kind, objects, self.tuning.batch_bytes);
        let moved = stream::try_unfold(&mut mover, |mover| async move {
            if mover.has_begun() && self.runtime.is_past(deadline) {
                mover.is_cut_short = true;
                return Ok(None);
            }
            Ok(mover.move_some().await?.map(|entries| (entries, mover)))
        });
        let mut upload = files.upload(run);
        let index = base
            .manifest()
            .index
            .with(files, &mut upload, moved.boxed(), count, self.tuning.shard_entries)
            .await?;
        // The readers' grace period starts at this manifest's `created`.
        let mut manifest = Manifest { index, ..base.manifest().successor(self.runtime.now()) };
        manifest.emptied_packs = mover.emptied();
        let compaction = Compaction {
            emptied: manifest.emptied_packs.len() as u64,
            is_cut_short: mover.is_cut_short,
        };
        if compaction.emptied == 0 && (!compaction.is_cut_short || mover.new_packs.is_empty()) {
            return Ok(None);
        }
        manifest.new_packs.append(&mut mover.new_packs);
        Ok(Some((manifest.write(upload).await?, compaction)))
    }
}

/// The packs of which `snapshot` uses less than `limit` percent, as many as one compaction takes
/// on.
async fn sparse_packs(snapshot: &Snapshot, kind: PackKind, limit: u64) -> Result<Packs> {
    if kind == PackKind::PhotoLists
        && snapshot.manifest().index.shards_with_photos().next().is_none()
    {
        return Ok(Packs::new());
    }
    let (mut packs, mut pages) = (Packs::new(), snapshot.entries());
    while let Some(page) = pages.try_next().await? {
        let ranges = page.iter().filter_map(|entry| kind.range_of(entry));
        for range in ranges.filter(|range| Pack::size_in(&range.key).is_some()) {
            let live = packs.entry(Arc::clone(&range.key)).or_default();
            live.bytes += range.length + 1;
            live.objects += 1;
        }
    }
    let percent =
        |key: &str, live: &Live| 100 * live.bytes / Pack::size_in(key).unwrap_or(1).max(1);
    let mut sparse =
        Vec::from_iter(packs.into_iter().filter(|(key, live)| percent(key, live) < limit));
    sparse.sort_by_cached_key(|(key, live)| percent(key, live));
    let (mut chosen, mut taken) = (Packs::new(), Live::default());
    for (key, live) in sparse.into_iter().take(MAX_PACKS) {
        if taken.bytes >= MAX_BYTES || taken.objects >= MAX_OBJECTS {
            break;
        }
        taken.bytes += live.bytes;
        taken.objects += live.objects;
        chosen.insert(key, live);
    }
    Ok(chosen)
}
