use super::*;
use crate::dependencies::Tuning;
use crate::message::{Message, Role};
use crate::testing::{FEED, Rig, homes};

/// With a sealed run of two batches, of two records each.
async fn rig() -> (Rig, Worker, Vec<Work>) {
    let rig = Rig::tuned("", Tuning { batch_records: 2, ..Tuning::default() }).await;
    rig.run_until(&homes(4, 1), Role::Worker).await;
    let work = |Message(job)| match job {
        Job::Work(work) => work,
        other => panic!("{other:?}"),
    };
    let batches = rig.take_messages().into_iter().map(work).collect();
    let worker = Worker::new(rig.engine.dependencies());
    (rig, worker, batches)
}

#[tokio::test(start_paused = true)]
async fn only_the_worker_that_finishes_last_calls_the_finalizer() {
    let (rig, worker, batches) = rig().await;
    worker.work(&batches[1], None).await.unwrap();
    assert_eq!((rig.keys("/objects/").len(), rig.take_messages()), (2, vec![]));
    worker.work(&batches[0], None).await.unwrap();
    assert!(matches!(rig.take_messages()[..], [Message(Job::Finalize(_))]));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_comes_twice_is_processed_once() {
    let (rig, worker, batches) = rig().await;
    worker.work(&batches[0], None).await.unwrap();
    let written = rig.memory.contents().written_bytes;
    worker.work(&batches[0], None).await.unwrap();
    assert_eq!(rig.memory.contents().written_bytes, written);
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_a_run_that_has_ended_writes_nothing() {
    let (rig, worker, batches) = rig().await;
    rig.engine.operator.pause(FEED).await.unwrap();
    worker.work(&batches[0], None).await.unwrap();
    assert_eq!((rig.keys("/objects/"), rig.take_messages()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_batch_fails_the_run() {
    let (rig, worker, batches) = rig().await;
    let key = rig.keys(&batches[0].batch.to_string()).remove(0);
    rig.memory.contents().files.insert(key, "damaged".into());
    worker.work(&batches[0], None).await.unwrap();
    assert_eq!(rig.item()["ended"][0]["outcome"], "failed");
}
