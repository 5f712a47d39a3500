use serde_json::json;

use super::*;
use crate::message::{Job, Message, Role};
use crate::testing::{FEED, Rig, homes};

/// Takes a run of `count` records up to its finalizer, and returns the token for that.
async fn prepare(rig: &Rig, count: u32) -> (Finalizer, FencingToken) {
    rig.run_until(&homes(count, 1), Role::Finalizer).await;
    let Message(Job::Finalize(token)) = rig.take_messages().remove(0) else { unreachable!() };
    (Finalizer::new(rig.engine.dependencies()), token)
}

#[tokio::test(start_paused = true)]
async fn one_write_moves_the_pointer_frees_the_lock_and_queues_the_report() {
    let rig = Rig::new("").await;
    let (finalizer, token) = prepare(&rig, 5).await;
    assert!(rig.item()["head"].is_null());
    finalizer.finalize(&token).await.unwrap();
    let state = rig.item();
    assert_eq!((&state["head"]["total"], &state["lock"]), (&json!(5), &json!(null)));
    assert_eq!(state["ended"][0]["counts"]["inserted"], 5);

    finalizer.finalize(&token).await.unwrap();
    assert_eq!(rig.item(), state, "a repeated message has changed something");
}

#[tokio::test(start_paused = true)]
async fn a_suspicious_drop_is_built_but_not_published() {
    let rig = Rig::new("").await;
    rig.sync(&homes(50, 1)).await;
    let (finalizer, token) = prepare(&rig, 5).await;
    finalizer.finalize(&token).await.unwrap();
    let state = rig.item();
    assert_eq!(state["head"]["total"], 50);
    assert_eq!(rig.document(state["held"]["manifest"].as_str().unwrap())["counts"]["total"], 5);
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_result_has_expired_is_sent_again() {
    let rig = Rig::new("").await;
    let (finalizer, token) = prepare(&rig, 5).await;
    rig.memory.contents().results.clear();
    finalizer.finalize(&token).await.unwrap();
    assert_eq!(rig.outside().queue[0].role(), Role::Worker);
    rig.drain().await;
    assert_eq!(rig.published().await, homes(5, 1));
}

/// Each range has about three records.
async fn in_small_ranges(keys: &str) -> Rig {
    Rig::tuned(keys, Tuning { range_bytes: 2000, shard_entries: 4, ..Tuning::default() }).await
}

#[tokio::test(start_paused = true)]
async fn several_ranges_go_to_workers_and_a_single_one_does_not() {
    let rig = in_small_ranges("layout = 'packed'").await;
    rig.sync(&homes(30, 1)).await;
    let (finalizer, token) = prepare(&rig, 31).await;
    finalizer.finalize(&token).await.unwrap();
    assert_eq!((rig.item()["head"]["total"].clone(), rig.take_messages()), (json!(31), vec![]));

    let (finalizer, token) = prepare(&rig, 60).await;
    finalizer.finalize(&token).await.unwrap();
    let roles = Vec::from_iter(rig.outside().queue.iter().map(Message::role));
    assert!(roles.len() >= 8 && roles.iter().all(|role| *role == Role::Worker), "{roles:?}");
    rig.drain().await;
    assert_eq!(rig.published().await, homes(60, 1));
}

#[tokio::test(start_paused = true)]
async fn a_short_scan_deletes_nothing_in_any_range() {
    let (rig, all) = (in_small_ranges("guard.action = 'warn'").await, homes(30, 1));
    rig.outside().total = Some(30);
    rig.sync(&all).await;
    let changed = homes(15, 2);
    let report = rig.sync(&[&changed[..], &changed].concat()).await;
    assert_eq!((report.counts.updated, report.counts.deleted), (15, 0));
    assert_eq!(rig.published().await, [&changed, &all[15..]].concat());
    rig.collect_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn a_run_that_the_first_release_has_sealed_begins_anew() {
    for role in [Role::Worker, Role::Finalizer] {
        let rig = Rig::new("").await;
        rig.run_until(&homes(5, 1), role).await;
        let mut state = rig.item();
        state["lock"].as_object_mut().unwrap().remove("work_format").unwrap();
        rig.memory.contents().items.get_mut(FEED).unwrap().body = state.to_string();
        rig.memory.contents().files.retain(|key, _| !key.contains("/work/"));
        rig.drain().await;
        assert_eq!((rig.published().await, rig.item()["runs"].as_u64()), (homes(5, 1), Some(2)));
    }
}
