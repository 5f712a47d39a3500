use super::*;
use crate::message::{Message, Role, RunOptions};
use crate::testing::{FEED, Rig, homes};

async fn rig() -> (Rig, Coordinator) {
    let rig = Rig::tuned("", Tuning { batch_records: 4, ..Tuning::default() }).await;
    let coordinator = Coordinator::new(rig.engine.dependencies());
    (rig, coordinator)
}

fn request(number: u64) -> Trigger {
    Trigger::Request { number, options: RunOptions::default() }
}

fn roles(rig: &Rig) -> Vec<Role> {
    rig.take_messages().iter().map(Message::role).collect()
}

#[tokio::test(start_paused = true)]
async fn changed_records_go_to_workers_in_batches_and_the_run_is_sealed() {
    let (rig, coordinator) = rig().await;
    rig.feed(&homes(10, 1));
    coordinator.start(FEED, request(1000), None).await.unwrap();
    assert_eq!(roles(&rig), [Role::Worker; 3]);
    assert!(rig.item()["lock"]["phase"]["sealed"].is_object());
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_source_goes_straight_to_the_finalizer() {
    let (rig, coordinator) = rig().await;
    rig.sync(&homes(10, 1)).await;
    coordinator.start(FEED, request(1000), None).await.unwrap();
    assert_eq!(roles(&rig), [Role::Finalizer]);
}

#[tokio::test(start_paused = true)]
async fn at_its_deadline_it_hands_over_and_only_one_successor_goes_on() {
    let (rig, coordinator) = rig().await;
    rig.feed(&homes(3, 1));
    coordinator.start(FEED, request(1000), Some(rig.now())).await.unwrap();
    let messages = rig.take_messages();
    let [Message(Job::Work(_)), Message(Job::Resume(token))] = &messages[..] else {
        panic!("{messages:?}");
    };
    assert_eq!(rig.item()["lock"]["seen"], 3);

    coordinator.resume(token, None).await.unwrap();
    let sealed = rig.item();
    assert!(sealed["lock"]["phase"]["sealed"].is_object());
    coordinator.resume(token, None).await.unwrap();
    assert_eq!((rig.item(), roles(&rig)), (sealed, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_lands_during_a_run_gets_one_run_after_it() {
    let (rig, _) = rig().await;
    rig.run_until(&homes(3, 1), Role::Finalizer).await;
    let finalize = rig.take_messages();
    rig.feed(&homes(4, 1));
    for _ in 0..2 {
        rig.engine.note_landed_file(FEED, std::time::Duration::ZERO).await.unwrap();
    }
    rig.tick().await;
    rig.outside().queue.extend(finalize);
    rig.drain().await;
    assert_eq!((rig.published().await, rig.item()["runs"].as_u64()), (homes(4, 1), Some(2)));
}
