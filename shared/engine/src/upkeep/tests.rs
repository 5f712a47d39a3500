use std::time::Duration;

use bytes::Bytes;
use feedflip_store::feed::{FeedFiles, RunId};
use jiff::Timestamp;
use serde_json::json;

use super::sweep::Sweep;
use crate::feed_store::FeedStore;
use crate::message::{Message, Role};
use crate::testing::{FEED, MIRROR, Rig, homes};

/// With a finished run that has left `count` files of garbage.
async fn rig_with_garbage(count: usize) -> Rig {
    let rig = Rig::new("").await;
    rig.sync(&homes(20, 1)).await;
    let folder = rig.keys("/manifest.")[0].split("manifest.").next().unwrap().to_owned();
    let garbage =
        (0..count).map(|number| (format!("{folder}objects/garbage-{number}"), Bytes::new()));
    rig.memory.contents().files.extend(garbage);
    rig
}

/// Handles messages with a deadline that has always passed. Returns how much garbage was left after each.
async fn drain_without_time(rig: &Rig) -> Vec<usize> {
    let mut left = Vec::new();
    loop {
        let Some(message) = rig.outside().queue.pop_front() else { return left };
        rig.engine.handle(&message, Some(rig.now())).await.unwrap();
        left.push(rig.keys("garbage").len());
    }
}

fn queue_tick(rig: &Rig) {
    let tick = Message::tick(rig.now());
    rig.outside().queue.push_back(tick);
}

#[tokio::test(start_paused = true)]
async fn a_collection_without_any_time_deletes_page_by_page_and_ends() {
    let rig = rig_with_garbage(3500).await;
    queue_tick(&rig);
    let mut left = drain_without_time(&rig).await;
    left.dedup();
    assert!(left.len() >= 5 && left.ends_with(&[0]), "{left:?}");
    assert_eq!(rig.keys("collection"), [""; 0]);
    assert_eq!(rig.item()["watch"]["conditions"], json!({}));
    rig.collect_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn a_collection_that_dies_while_it_sweeps_still_has_its_checkpoint() {
    let rig = rig_with_garbage(10).await;
    let (files, started) = (FeedFiles::new(rig.memory.clone(), FEED), rig.now());
    let own_run = RunId::new(0, started);
    let own = files.write(&own_run, "work/collection.bin", "own").await.unwrap();
    files
        .write(&RunId::new(0, Timestamp::UNIX_EPOCH), "work/collection.bin", "left")
        .await
        .unwrap();
    let state = FeedStore::new(rig.engine.dependencies()).state(FEED).await.unwrap();
    let mut sweep = Sweep::new(&state, own_run, Duration::ZERO, started);
    while !sweep.reach.is_complete() {
        sweep.reach.advance(&files).await.unwrap();
    }
    assert_eq!(sweep.delete_page(&files).await.unwrap(), (11, false));
    assert_eq!(rig.keys("collection"), [own]);
}

#[tokio::test(start_paused = true)]
async fn a_collection_that_was_handed_over_before_a_recovery_deletes_nothing_after_it() {
    let rig = rig_with_garbage(10).await;
    queue_tick(&rig);
    for _ in 0..2 {
        let message = rig.take_messages().remove(0);
        rig.engine.handle(&message, Some(rig.now())).await.unwrap();
    }
    assert_eq!(rig.keys("collection").len(), 1);
    rig.pass_hours(1);
    rig.engine.upkeep.recovery.recover(FEED).await.unwrap();
    assert_eq!(drain_without_time(&rig).await, [10]);
    assert_eq!(rig.keys("collection"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_compaction_without_any_time_goes_on_until_the_sparse_packs_are_empty() {
    let rig = Rig::new("layout = 'packed'\nkeep = { versions = 1, age = '0s' }").await;
    // Large enough that those which stay in the first packs make several portions.
    let home = |number: u32, price| json!({"id": format!("h{number:02}"), "price": price, "text": "x".repeat(300_000)});
    rig.sync(&Vec::from_iter((0..26).map(|number| home(number, 1)))).await;
    let first_packs = rig.keys("/pack-");
    let feed = Vec::from_iter((0..26).map(|number| home(number, 1 + u32::from(number % 5 > 1))));
    rig.sync(&feed).await;
    let sequence = rig.item()["head"]["sequence"].as_u64().unwrap();
    queue_tick(&rig);
    drain_without_time(&rig).await;
    assert!(
        rig.item()["head"]["sequence"].as_u64().unwrap() >= sequence + 2,
        "it was not cut short"
    );

    rig.collect_and_verify().await;
    assert!(rig.keys("/pack-").iter().all(|key| !first_packs.contains(key)));
    assert_eq!(rig.published().await, feed);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_version_to_keep_is_the_one_that_was_active_when_the_age_began() {
    for hours in [1, 7, 8, 9, 20, 39] {
        let rig = Rig::new(&format!("keep = {{ versions = 1, age = '{hours}h' }}")).await;
        for price in 0..40 {
            rig.pass_hours(1);
            rig.sync(&homes(1, price)).await;
        }
        let collected = rig.engine.upkeep.collector.collect(FEED, Duration::ZERO).await.unwrap();
        assert_eq!(collected.oldest_kept, Some(40 - hours));
        rig.collect_and_verify().await;
        let history = rig.engine.reader.why(FEED, "h00").await.unwrap().history;
        assert_eq!(
            Vec::from_iter(history.iter().map(|event| event.version)),
            Vec::from_iter(40 - hours..=40)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_span_is_reported_and_a_recovery_removes_it_without_losing_a_version() {
    for file in ["history/list.", "history/span."] {
        let rig = Rig::new("").await;
        for price in 0..12 {
            rig.sync(&homes(2, price)).await;
        }
        let key = rig.keys(file).remove(0);
        rig.memory.contents().files.insert(key.clone(), "damaged".into());
        assert!(rig.engine.upkeep.verifier.verify(FEED).await.unwrap().damage[0].contains(&key));

        rig.engine.upkeep.recovery.recover(FEED).await.unwrap();
        let explanation = rig.engine.reader.why(FEED, "h00").await.unwrap();
        assert_eq!((explanation.oldest_kept, explanation.history.len() as u64), (1, 12));
        rig.collect_and_verify().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_recovery_does_not_publish_a_first_load_that_never_flipped() {
    let rig = Rig::new("").await;
    rig.run_until(&homes(3, 1), Role::Finalizer).await;
    let before_the_flip = rig.memory.contents().items[FEED].clone();
    rig.drain().await;
    rig.memory.contents().items.insert(FEED.to_owned(), before_the_flip);
    rig.memory.contents().files.remove(MIRROR);
    assert_eq!(rig.engine.upkeep.recovery.recover(FEED).await.unwrap().version, None);
}
