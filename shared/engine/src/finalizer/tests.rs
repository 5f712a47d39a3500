use serde_json::json;

use super::*;
use crate::message::{Job, Message, Role};
use crate::testing::{Rig, homes};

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
