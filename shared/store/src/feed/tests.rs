//! Random histories, written by [`Draft`] and read by [`Snapshot`], against a model in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::hash::Hash;
use futures::TryStreamExt;
use itertools::Itertools;
use jiff::Timestamp;

use super::*;
use crate::memory::Memory;
use crate::sorted::{Keyed, pages_of};

/// A feed, with each version's objects by id.
struct Feed {
    memory: Arc<Memory>,
    files: FeedFiles,
    manifest: Manifest,
    entries: BTreeMap<String, Entry>,
    versions: Vec<BTreeMap<String, Bytes>>,
}

impl Feed {
    fn new() -> Self {
        let memory = Arc::new(Memory::default());
        let files = FeedFiles::new(memory.clone(), "homes");
        Self {
            memory,
            files,
            manifest: Manifest::default(),
            entries: BTreeMap::new(),
            versions: vec![BTreeMap::new()],
        }
    }

    /// Publishes a version in which each of `ids` is new or changed, or is deleted if it `goes`.
    async fn publish(
        &mut self,
        ids: BTreeSet<String>,
        mut goes: impl FnMut() -> bool,
        span_parts: usize,
    ) {
        let (version, now) = (self.versions.len() as u64, Timestamp::UNIX_EPOCH);
        let (run, mut objects) =
            (RunId::new(version, now), self.versions[version as usize - 1].clone());
        let mut edits = Vec::new();
        for id in ids {
            let before = self.entries.remove(&id);
            let mut after = Entry::bare(&id, EntryState::Gone, now);
            if objects.remove(&id).is_none() || !goes() {
                let json = Bytes::from(format!("[{id:?},{version}]"));
                let key = self.files.write(&run, "objects/one.json", json.clone()).await.unwrap();
                after = Entry {
                    state: EntryState::Published,
                    object: Some(BlobRange::of(key.into(), 0, &json)),
                    ..after
                };
                self.entries.insert(id.clone(), after.clone());
                objects.insert(id, json);
            }
            edits.push(Edit::new(before, after));
        }
        let draft = Draft {
            lingering_since: None,
            run: &run,
            now,
            rejects: None,
            rules: Hash::default(),
            shaping: None,
            source: SourceState::default(),
            grouped_by: None,
            resets_baseline: false,
            shard_entries: 5,
            span_parts,
            oldest_kept: 0,
        };
        self.manifest =
            draft.write(&self.files, &self.manifest, || pages_of(&edits)).await.unwrap();
        self.versions.push(objects);
    }

    async fn random(seed: u64) -> Self {
        let (mut feed, mut random) = (Self::new(), fastrand::Rng::with_seed(seed));
        for version in 1..40 {
            let count = if version == 1 { 400 } else { random.usize(1..4) };
            let ids = (0..count).map(|_| format!("h{}", random.u32(..200))).collect();
            // As the first release wrote them, or as after a part was lost.
            if version < seed || random.u8(..30) == 0 {
                feed.manifest.history.clear();
            }
            feed.publish(ids, || random.bool(), 2 + seed as usize % 2).await;
        }
        if seed % 2 == 1 {
            let is_kept =
                |key: &String, _: &mut Bytes| !SpanFile::is_stored_at(key) || random.bool();
            feed.memory.contents().files.retain(is_kept);
        }
        feed
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot::new(&self.files, self.manifest.clone())
    }

    /// The versions after `since` that have changed `id`.
    fn changes_of(&self, id: &str, since: usize) -> Vec<u64> {
        let has_changed =
            |version: &usize| self.versions[*version].get(id) != self.versions[version - 1].get(id);
        (since + 1..self.versions.len()).filter(has_changed).map(|version| version as u64).collect()
    }

    fn take_reads(&self) -> u64 {
        mem::take(&mut self.memory.contents().reads)
    }
}

fn versions_of(events: &[ChangeEvent]) -> Vec<u64> {
    events.iter().map(|event| event.version).collect()
}

#[tokio::test]
async fn every_version_reads_back_whole_by_id_and_from_any_id_on() {
    for seed in 0..4 {
        let feed = Feed::random(seed).await;
        for (version, expected) in feed.versions.iter().enumerate().skip(1) {
            let snapshot = feed.snapshot().at_version(version as u64).await.unwrap();
            let objects: Vec<_> = snapshot
                .objects()
                .map_ok(|object| (object.id, object.json))
                .try_collect()
                .await
                .unwrap();
            assert_eq!(objects, Vec::from_iter(expected.clone()), "seed {seed}, version {version}");

            let id = format!("h{}", 5 * version);
            assert_eq!(snapshot.get(&id).await.unwrap().as_ref(), expected.get(&id));
            let later = snapshot.entries_after(&id).try_concat().await.unwrap();
            assert!(
                later
                    .iter()
                    .map(|entry| &entry.id)
                    .eq(expected.keys().filter(|other| **other > id))
            );
        }
    }
}

#[tokio::test]
async fn a_lookup_finds_the_same_entries_however_its_ids_are_cut_into_batches() {
    let feed = Feed::random(0).await;
    let all = BTreeSet::from_iter((0..220).map(|number| format!("h{number}")));
    let ids = Vec::from_iter(all.iter().map(String::as_str));
    let expected = Vec::from_iter(all.iter().map(|id| feed.entries.get(id).cloned()));
    let (snapshot, mut reads) = (feed.snapshot(), Vec::new());
    for size in [1, 7, 220] {
        let (mut lookup, mut found) = (snapshot.lookup(), Vec::new());
        feed.take_reads();
        for batch in ids.chunks(size) {
            found.extend(lookup.entries(batch).await.unwrap());
        }
        assert_eq!(found, expected);
        reads.push(feed.take_reads());
    }
    assert!(reads.iter().all_equal(), "a shard is read twice: {reads:?}");
}

#[tokio::test]
async fn the_history_since_any_version_has_each_change_once_with_or_without_spans() {
    for seed in [0, 1, 2, 3, 17, 40] {
        let feed = Feed::random(seed).await;
        let (snapshot, active) = (feed.snapshot(), feed.versions.last().unwrap());
        let ids = BTreeSet::from_iter(feed.versions.iter().flat_map(BTreeMap::keys));
        for since in 0..feed.versions.len() {
            let history = snapshot.history_since(since as u64).await.unwrap();
            let after = if since % 2 == 0 { "" } else { "h150" };
            let touched = history.touched(after).try_concat().await.unwrap();
            let expected = ids
                .iter()
                .filter(|id| id.as_str() > after)
                .map(|id| (id.as_str(), feed.changes_of(id, since)));
            let expected = Vec::from_iter(expected.filter(|(_, versions)| !versions.is_empty()));
            let found =
                touched.iter().map(|touched| (touched.id.as_str(), versions_of(&touched.events)));
            assert_eq!(Vec::from_iter(found), expected, "seed {seed}, since {since}");
            for Touched { id, object, events } in touched.iter().take(5) {
                assert_eq!(object.as_ref().map(|range| range.hash), active.get(id).map(Hash::of));
                assert_eq!(history.events_of(id).await.unwrap(), *events);
            }
        }
    }
}

#[tokio::test]
async fn the_differences_of_two_versions_are_the_ids_whose_objects_differ() {
    let feed = Feed::random(0).await;
    let (old, new) = (&feed.versions[3], feed.versions.last().unwrap());
    let earlier = feed.snapshot().at_version(3).await.unwrap();
    let differences = earlier.differences_to(&feed.snapshot()).try_concat().await.unwrap();
    let ids =
        BTreeSet::from_iter(old.keys().chain(new.keys()).filter(|id| old.get(*id) != new.get(*id)));
    let expected =
        ids.iter().map(|id| (id.as_bytes(), old.contains_key(*id), new.contains_key(*id)));
    let found =
        differences.iter().map(|pair| (pair.id(), pair.before.is_some(), pair.after.is_some()));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
}

#[tokio::test]
async fn a_long_history_is_read_in_a_few_dozen_requests() {
    let mut feed = Feed::new();
    for version in 0..600 {
        feed.publish([format!("h{}", version % 3)].into(), || false, 8).await;
    }
    let snapshot = feed.snapshot();
    feed.take_reads();
    let events = snapshot.history_since(0).await.unwrap().events_of("h1").await.unwrap();
    assert_eq!(versions_of(&events), feed.changes_of("h1", 0));
    assert!(feed.take_reads() < 40);
    assert_eq!(snapshot.at_version(77).await.unwrap().version(), 77);
    assert_eq!(feed.take_reads(), 4);
}

#[tokio::test]
async fn a_version_is_published_though_the_files_for_its_span_are_gone() {
    let mut feed = Feed::new();
    for _ in 0..3 {
        feed.publish(["a".to_owned()].into(), || false, 2).await;
    }
    feed.memory.contents().files.retain(|key, _| !key.contains("/changes/"));
    feed.publish(["a".to_owned()].into(), || false, 2).await;
    assert_eq!((feed.manifest.version, feed.manifest.history.len()), (4, 0));
}
