//! What garbage collection keeps, and what it removes.

use std::time::Duration;

use feedflip_engine::{Outcome, RunOptions};
use serde_json::{Value, json};

use feedflip_engine::testing::{FEED, MIRROR, PORTAL, Rig, homes};

const HOUR: Duration = Duration::from_secs(3600);
const KEEP_ONE: &str = "keep = { versions = 1, age = '0s' }";

/// Publishes versions 1 to 5, an hour apart, and stops the clock at the last.
async fn five_versions(keys: &str) -> Rig {
    let rig = Rig::new(keys).await;
    for price in 1..=5 {
        rig.pass_hours(1);
        rig.sync(&homes(20, price)).await;
    }
    rig
}

async fn oldest_after_collecting(rig: &Rig, grace: Duration) -> u64 {
    let oldest =
        rig.engine.upkeep.collector.collect(FEED, grace).await.unwrap().oldest_kept.unwrap();
    assert_eq!(rig.version(Some(oldest)).await, homes(20, oldest as u32));
    oldest
}

#[tokio::test(start_paused = true)]
async fn a_version_stays_for_its_number_its_age_or_the_readers_grace() {
    for (keep, grace, oldest) in [
        ("versions = 1, age = '0s'", 0, 5),
        ("versions = 3, age = '0s'", 0, 3),
        ("versions = 9, age = '0s'", 0, 1),
        // A version's age counts from when it was replaced.
        ("versions = 1, age = '1h'", 0, 4),
        ("versions = 1, age = '61m'", 0, 3),
        ("versions = 1, age = '0s'", 2, 3),
    ] {
        let rig = five_versions(&format!("keep = {{ {keep} }}")).await;
        assert_eq!(oldest_after_collecting(&rig, grace * HOUR).await, oldest, "{keep}, {grace}");
        assert_eq!(rig.keys("/objects/").len() as u64, 20 * (6 - oldest), "{keep}, {grace}");
    }
}

/// Syncs each of `feeds` as if `current.json` could not be written meanwhile.
async fn sync_without_mirror(rig: &Rig, feeds: &[Vec<Value>]) {
    let mirror = rig.memory.contents().files[MIRROR].clone();
    let mirrored = rig.item()["mirrored"].clone();
    for feed in feeds {
        rig.sync(feed).await;
    }
    let mut item = rig.item();
    item["mirrored"] = mirrored;
    rig.memory.contents().items.get_mut(FEED).unwrap().body = item.to_string();
    rig.memory.contents().files.insert(MIRROR.into(), mirror);
}

#[tokio::test(start_paused = true)]
async fn the_version_that_current_json_names_stays() {
    let rig = five_versions(KEEP_ONE).await;
    sync_without_mirror(&rig, &[homes(20, 6), homes(20, 7)]).await;
    assert_eq!(oldest_after_collecting(&rig, Duration::ZERO).await, 5);
}

#[tokio::test(start_paused = true)]
async fn the_manifest_that_current_json_names_stays_though_its_version_has_a_newer_one() {
    let rig = five_versions(&format!("{KEEP_ONE}\nrequired = ['price']")).await;
    sync_without_mirror(&rig, &[[homes(20, 5), vec![json!({"id": "bad"})]].concat()]).await;
    let manifest = rig.document(MIRROR)["manifest"].clone();
    assert_ne!(rig.item()["head"]["manifest"], manifest);
    assert_eq!(oldest_after_collecting(&rig, Duration::ZERO).await, 5);
    assert_eq!(rig.keys(manifest.as_str().unwrap()).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_longer_keep_looks_for_no_version_that_has_gone() {
    let rig = five_versions(KEEP_ONE).await;
    rig.pass_hours(48);
    rig.sync(&homes(20, 6)).await;
    rig.collect_and_verify().await;
    rig.sync(&homes(20, 7)).await;
    rig.pass_hours(48);
    rig.sync(&homes(20, 8)).await;
    rig.configure("keep = { versions = 9 }").await;
    // The manifest of version 5 was the guard's baseline, and goes only in the first of these.
    for _ in 0..2 {
        assert_eq!(oldest_after_collecting(&rig, Duration::ZERO).await, 6);
    }
}

#[tokio::test(start_paused = true)]
async fn what_goes_before_and_after_a_compaction_is_counted_together() {
    let rig = Rig::new(&format!("layout = 'packed'\n{KEEP_ONE}")).await;
    rig.sync(&homes(20, 1)).await;
    rig.sync(&[homes(18, 2), homes(20, 1).split_off(18)].concat()).await;
    let before = rig.keys("/versions/");
    let collected = rig.engine.upkeep.collector.collect(FEED, Duration::ZERO).await.unwrap();
    let removed = before.iter().filter(|key| rig.keys(key).is_empty()).count();
    assert_eq!((collected.compacted, collected.removed), (1, removed as u64));
}

#[tokio::test(start_paused = true)]
async fn the_version_that_a_portal_has_stays() {
    let rig = five_versions(&format!("{KEEP_ONE}\n{PORTAL}")).await;
    rig.feed(&homes(20, 6));
    rig.sync_with(RunOptions { no_deliver: true, ..RunOptions::default() }).await;
    assert_eq!(oldest_after_collecting(&rig, Duration::ZERO).await, 5);
}

#[tokio::test(start_paused = true)]
async fn the_files_of_a_held_and_of_a_live_run_stay() {
    let rig = five_versions(KEEP_ONE).await;
    assert_eq!(rig.sync(&homes(2, 6)).await.outcome, Outcome::Held);
    rig.engine.upkeep.collector.collect(FEED, Duration::ZERO).await.unwrap();
    rig.engine.operator.approve(FEED, None).await.unwrap();
    assert_eq!(rig.published().await, homes(2, 6));

    rig.feed(&homes(2, 7));
    rig.engine.request_run(FEED, RunOptions::default()).await.unwrap();
    while rig.step().await {
        rig.engine.upkeep.collector.collect(FEED, Duration::ZERO).await.unwrap();
    }
    assert_eq!(rig.published().await, homes(2, 7));
    rig.collect_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn a_discarded_runs_files_go_and_files_of_others_stay() {
    let rig = five_versions(KEEP_ONE).await;
    rig.collect_and_verify().await;
    rig.memory.contents().files.insert("feeds/homes/versions/README".into(), "".into());
    let needed = rig.keys("/versions/");
    rig.sync(&homes(2, 6)).await;
    rig.engine.operator.discard(FEED, None).await.unwrap();
    let garbage = rig.keys("/versions/").len() - needed.len();
    let collected = rig.engine.upkeep.collector.collect(FEED, Duration::ZERO).await.unwrap();
    assert_eq!((collected.removed, rig.keys("/versions/")), (garbage as u64, needed));
}

#[tokio::test(start_paused = true)]
async fn every_kept_version_keeps_the_objects_and_rejects_that_it_shares_with_older_ones() {
    for layout in ["objects", "packed"] {
        let keys = format!(
            "layout = '{layout}'\nkeep = {{ versions = 2, age = '0s' }}\nrequired = ['price']"
        );
        let (rig, mut feed) = (Rig::new(&keys).await, homes(20, 0));
        let mut versions: Vec<Vec<Value>> = Vec::new();
        for day in 0..5 {
            feed[day]["price"] = json!(1);
            rig.sync(&[&feed[..], &[json!({"id": "bad"})]].concat()).await;
            versions.push(feed.clone());
            rig.collect_and_verify().await;
            for (version, objects) in (1..).zip(&versions).skip(day.saturating_sub(1)) {
                assert_eq!(rig.version(Some(version)).await, *objects);
            }
            assert_eq!(rig.keys("/rejects/").len(), 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_has_the_grace_period_to_finish_with_a_manifest_that_compaction_has_replaced() {
    let rig = Rig::new(&format!("layout = 'packed'\n{KEEP_ONE}")).await;
    rig.sync(&homes(20, 1)).await;
    rig.sync(&[homes(18, 2), homes(20, 1).split_off(18)].concat()).await;
    rig.pass_hours(2);
    let (manifest, first_pack) =
        (rig.document(MIRROR)["manifest"].clone(), rig.keys("/objects/").remove(0));
    let are_there =
        || [manifest.as_str().unwrap(), &first_pack].map(|key| rig.keys(key).len() == 1);

    let before = rig.keys("/versions/");
    let collected = rig.engine.upkeep.collector.collect(FEED, HOUR).await.unwrap();
    let removed = before.iter().filter(|key| rig.keys(key).is_empty()).count();
    assert_eq!((collected.compacted, collected.removed), (1, removed as u64));
    assert_eq!(are_there(), [true, true]);
    rig.pass_hours(1);
    rig.engine.upkeep.collector.collect(FEED, HOUR).await.unwrap();
    assert_eq!(are_there(), [false, false]);
}
