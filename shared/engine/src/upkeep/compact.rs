//! Moves the live objects out of packs that are mostly dead. The version stays the same.
//!
//! It holds the lock, since it moves the pointer, but gives way to a run that a person asks for.
//! Other runs wait for it. It leaves no report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_store::concurrent;
use feedflip_store::feed::{Entry, FeedFiles, Manifest, Pack, RunId};
use futures::TryStreamExt;
use tracing::warn;

use super::Upkeep;
use crate::message::RunOptions;
use crate::report::RunKind;
use crate::run::Run;

/// What one compaction takes on, so that it fits an invocation. The deadest packs go first.
const MAX_BYTES: u64 = 1 << 30;
const MAX_OBJECTS: u64 = 500_000;
const MAX_PACKS: usize = 2000;

const PACKS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Default)]
struct Live {
    bytes: u64,
    objects: u64,
}

impl Upkeep {
    /// Empties every pack that holds anything which the active version does not use, so that such
    /// data goes with the versions that have it. Returns how many.
    pub async fn compact_all(&self, feed: &str) -> Result<u64> {
        self.feeds.check_state_matches_files(feed).await?;
        let mut emptied = 0;
        loop {
            match self.compact(feed, 100).await? {
                Some(0) => return Ok(emptied),
                Some(more) => emptied += more,
                None => {
                    let advice = "a run is live or held: try again when it is over";
                    return Err(Error::Conflict(format!("cannot compact {feed}, since {advice}")));
                }
            }
        }
    }

    /// Empties packs of which less than `percent` is in use. Returns how many, or `None` if a run
    /// is in the way.
    pub(super) async fn compact(&self, feed: &str, percent: u64) -> Result<Option<u64>> {
        let (files, state) = (&self.feeds.files(feed), self.feeds.state(feed).await?);
        let packs = sparse_packs(files, state.manifest_key(), percent).await?;
        if packs.is_empty() {
            return Ok(Some(0));
        }
        let config = self.configs.last_valid().await?;
        let applicant = self.runs.applicant(config.feed(feed)?);
        let begun = self.feeds.update(feed, |state| {
            // A held run can replace only the manifest that it was built on.
            if state.lock.is_some() || state.held.is_some() {
                return Ok(None);
            }
            state.begin(&applicant, RunKind::Compaction, RunOptions::default());
            Ok(Run::of(state))
        });
        let Some(run) = begun.await? else { return Ok(None) };

        let built = self.runs.holding(&run, self.repack(files, &run, packs)).await;
        let ended = self.feeds.update(feed, |state| {
            state.locked(&run.token)?;
            state.lock = None;
            if let Ok(Some(manifest)) = &built {
                state.head = manifest.head();
            }
            Ok(())
        });
        let emptied = match ended.await.and(built) {
            Err(Error::LostLock) => return Ok(None),
            built => built?.map_or(0, |manifest| manifest.emptied_packs.len()),
        };
        self.follow_up.after_run(feed).await.map(|()| Some(emptied as u64))
    }

    /// Returns the new manifest, unless nothing could be moved.
    async fn repack(
        &self,
        files: &FeedFiles,
        run: &Run,
        packs: BTreeSet<Arc<str>>,
    ) -> Result<Option<Manifest>> {
        let (base, run) = (Manifest::read(files, run.base.as_deref()).await?, &run.token.run);
        let mut by_pack: BTreeMap<_, Vec<Entry>> = BTreeMap::new();
        let mut pages = base.index.pages(files).await?;
        while let Some(page) = pages.try_next().await? {
            for entry in page {
                let Some(key) = entry.object.as_ref().and_then(|place| packs.get(&place.key))
                else {
                    continue;
                };
                by_pack.entry(Arc::clone(key)).or_default().push(entry);
            }
        }
        let mut manifest = base.successor(self.runtime.now());
        let (mut moved, mut waiting, mut bytes) = (Vec::new(), Vec::new(), 0);
        let reads = by_pack.into_iter().map(|(key, entries)| read_live(files, key, entries));
        let mut read = concurrent::in_groups(reads, PACKS_AT_ONCE);
        loop {
            let next = read.try_next().await?;
            if next.is_none() || bytes >= self.tuning.batch_bytes {
                manifest.new_packs.extend(self.write_pack(files, run, &mut waiting).await?);
                moved.extend(waiting.drain(..).map(|(entry, _)| entry));
                bytes = 0;
            }
            let Some((key, objects)) = next else { break };
            manifest.emptied_packs.extend((!objects.is_empty()).then(|| key.to_string()));
            bytes += objects.iter().map(|(_, json)| json.len()).sum::<usize>();
            waiting.extend(objects);
        }
        if moved.is_empty() {
            return Ok(None);
        }
        moved.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let (mut upload, shard_entries) = (files.upload(run), self.tuning.shard_entries);
        manifest.index =
            base.index.with(&mut upload, &Vec::from_iter(&moved), shard_entries).await?;
        // The readers' grace counts from here.
        Manifest { created: self.runtime.now(), ..manifest }.write(upload).await.map(Some)
    }

    /// Gives each entry its new place. Returns the pack's key, unless there are no `objects`.
    async fn write_pack(
        &self,
        files: &FeedFiles,
        run: &RunId,
        objects: &mut [(Entry, Bytes)],
    ) -> Result<Option<String>> {
        objects.sort_unstable_by(|(a, _), (b, _)| a.id.cmp(&b.id));
        let mut pack = Pack::default();
        for (entry, json) in objects {
            entry.object.iter_mut().for_each(|place| pack.push(place, json.clone()));
        }
        let Some((key, bytes)) = pack.finish(files, run) else { return Ok(None) };
        self.blobs.put(vec![(key.clone(), bytes)]).await?;
        Ok(Some(key))
    }
}

/// The packs of which the manifest at `key` uses less than `limit` percent.
async fn sparse_packs(
    files: &FeedFiles,
    key: Option<&str>,
    limit: u64,
) -> Result<BTreeSet<Arc<str>>> {
    let mut packs: BTreeMap<_, Live> = BTreeMap::new();
    let mut pages = Manifest::read(files, key).await?.index.pages(files).await?;
    while let Some(page) = pages.try_next().await? {
        let places = page.into_iter().filter_map(|entry| entry.object);
        for place in places.filter(|place| Pack::size_in(&place.key).is_some()) {
            let live = packs.entry(place.key).or_default();
            (live.bytes, live.objects) = (live.bytes + place.length + 1, live.objects + 1);
        }
    }
    let percent =
        |key: &str, live: &Live| 100 * live.bytes / Pack::size_in(key).unwrap_or(1).max(1);
    let mut packs =
        Vec::from_iter(packs.into_iter().filter(|(key, live)| percent(key, live) < limit));
    packs.sort_by_cached_key(|(key, live)| percent(key, live));
    let mut taken = Live::default();
    let chosen = packs.into_iter().take(MAX_PACKS).take_while(|(_, live)| {
        let has_room = taken.bytes < MAX_BYTES && taken.objects < MAX_OBJECTS;
        taken = Live { bytes: taken.bytes + live.bytes, objects: taken.objects + live.objects };
        has_room
    });
    Ok(chosen.map(|(key, _)| key).collect())
}

/// The objects of `entries`, which lie in the pack at `key`. None if one of them is damaged.
async fn read_live(
    files: &FeedFiles,
    key: Arc<str>,
    entries: Vec<Entry>,
) -> Result<(Arc<str>, Vec<(Entry, Bytes)>)> {
    let places = entries.iter().filter_map(|entry| entry.object.clone()).collect();
    match files.read_ranges(places).await {
        Ok(read) => Ok((key, entries.into_iter().zip(read).collect())),
        Err(error @ Error::Damaged { .. }) => {
            warn!(feed = &*files.feed, "{error}");
            Ok((key, Vec::new()))
        }
        Err(error) => Err(error),
    }
}
