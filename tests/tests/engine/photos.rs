//! Photos beside the other rules, and through changes of the configuration.

use std::time::Duration;

use feedflip_engine::testing::{FEED, PORTAL, Rig, assert_has};
use feedflip_engine::{Outcome, Role, RunKind, RunOptions};
use serde_json::{Value, json};

const MEDIA: &str = "media.path = 'photos'\nmedia.to = 'm'\nmedia.base_url = '/m'\n";
const KEEP_LEAST: &str = "keep = { versions = 1, age = '0s' }\n";

fn home(id: &str, photos: &[&str]) -> Value {
    json!({"id": id, "price": 1, "photos": Value::from_iter(photos.iter().map(|name| format!("http://host/{name}")))})
}

/// The content of each of an object's files with this `name`.
fn shown(rig: &Rig, object: &Value, name: &str) -> Vec<String> {
    let content = |photo: &Value| {
        let file = rig.photos.place.contents().files[&photo[name].as_str().unwrap()[1..]].clone();
        String::from_utf8(file.to_vec()).unwrap()
    };
    object["photos"].as_array().unwrap().iter().map(content).collect()
}

async fn counts(rig: &Rig) -> [u64; 3] {
    let counts = rig.engine.status.status(FEED).await.unwrap().photos.unwrap().counts;
    [counts.stored, counts.failed, counts.waiting]
}

async fn collect(rig: &Rig) -> usize {
    rig.collect_and_verify().await;
    rig.engine.photos.collector.collect(FEED).await.unwrap().unwrap();
    rig.photos.place.contents().files.len()
}

#[tokio::test(start_paused = true)]
async fn a_photo_is_fetched_once_whichever_object_has_it_and_equal_ones_are_stored_once() {
    let rig = Rig::new(MEDIA).await;
    rig.sync(&[home("a", &["1", "2"]), home("b", &["2", "2?copy"])]).await;
    let report = rig.last_run(FEED).await;
    assert_eq!((report.kind, report.counts.seen, report.counts.updated), (RunKind::Photos, 2, 2));
    rig.sync(&[home("b", &["2"])]).await;
    rig.sync(&[home("b", &["2"]), home("c", &["2", "1"])]).await;
    assert_eq!(shown(&rig, &rig.published().await[1], "original"), ["2", "1"]);
    assert_eq!((collect(&rig).await, rig.photos.requests().len()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn old_files_stay_until_the_new_ones_are_there_and_little_is_fetched_again() {
    let rig = Rig::new(&format!("{MEDIA}{KEEP_LEAST}mode = 'delta'")).await;
    rig.sync(&[home("a", &["1"])]).await;
    let with = |keys: &str| format!("{MEDIA}{KEEP_LEAST}mode = 'delta'\n{keys}");
    rig.configure(&with("media.sizes.card = '2x2'")).await;
    assert_eq!((counts(&rig).await, collect(&rig).await), ([0, 0, 1], 1));
    rig.tick().await;
    assert_eq!(shown(&rig, &rig.published().await[0], "card"), ["1 2x2"]);
    assert_eq!((collect(&rig).await, rig.photos.requests().len()), (1, 1));

    rig.configure(&with("media.sizes.card = '2x2'").replace("'/m'", "'https://cdn'")).await;
    rig.tick().await;
    assert_has(&rig.published().await[0]["photos"][0]["card"], "https://cdn/homes/");
    assert_eq!(rig.photos.requests().len(), 1);

    rig.configure(&with("media.sizes.card = '3x3'")).await;
    rig.tick().await;
    assert_eq!(shown(&rig, &rig.published().await[0], "card"), ["1 3x3"]);
    assert_eq!((counts(&rig).await, rig.photos.requests().len()), ([1, 0, 0], 2));
}

#[tokio::test(start_paused = true)]
async fn a_failed_photo_is_tried_less_and_less_often_and_makes_no_version() {
    let rig = Rig::new(MEDIA).await;
    rig.sync(&[home("a", &["gone"])]).await;
    for _ in 0..48 {
        rig.pass_hours(1);
        rig.tick().await;
    }
    assert!((11..=14).contains(&rig.photos.requests().len()), "{:?}", rig.photos.requests());
    assert_eq!((counts(&rig).await, &rig.item()["head"]["version"]), ([0, 1, 0], &json!(1)));
}

#[tokio::test(start_paused = true)]
async fn objects_without_a_record_get_their_photos_and_keep_their_state() {
    let rules = "rules = [{ check = 'price > 0' }]\nlinger.for = '48h'\nguard.max_drop = 1\n";
    let rig = Rig::new(rules).await;
    rig.sync(&[home("a", &["1"]), home("b", &["2"]), home("c", &[])]).await;
    let records = [json!({"id": "b", "price": 0}), home("c", &[])];
    rig.sync(&records).await;
    rig.pass_hours(30);
    rig.configure(&format!("{rules}{MEDIA}")).await;
    rig.sync(&records).await;
    let published = rig.published().await;
    assert_eq!([0, 1].map(|at| shown(&rig, &published[at], "original")), [["1"], ["2"]]);
    assert_eq!(rig.rejects().await.len(), 1);
    rig.pass_hours(18);
    rig.tick().await;
    assert_eq!((rig.published().await.len(), counts(&rig).await), (2, [1, 0, 0]));

    rig.configure(rules).await;
    rig.sync(&records).await;
    assert_eq!(rig.published().await, [home("b", &["2"]), home("c", &[])]);
}

#[tokio::test(start_paused = true)]
async fn a_stub_and_a_delta_of_rows_keep_the_photos_that_they_do_not_mention() {
    let rig = Rig::new(&format!("{MEDIA}merge_when = '!has(record.photos)'")).await;
    rig.sync(&[home("a", &["1"])]).await;
    rig.sync(&[json!({"id": "a", "price": 2})]).await;
    assert_eq!(shown(&rig, &rig.published().await[0], "original"), ["1"]);

    let rig = Rig::new(&format!(
        "{}mode = 'delta'\ngroup = {{ into = 'rows', id = 'sku' }}",
        MEDIA.replace("'photos'", "'rows.photos'")
    ))
    .await;
    for sku in ["1", "2"] {
        rig.sync(&[json!({"id": "a", "sku": sku, "photos": format!("http://host/{sku}")})]).await;
    }
    let rows = rig.published().await[0]["rows"].clone();
    assert_eq!([0, 1].map(|at| shown(&rig, &rows[at], "original")), [["1"], ["2"]]);
    assert_eq!(rig.photos.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_and_a_follower_keep_their_photos_through_a_collection() {
    let follower =
        "[feeds.covers]\nfrom = 'homes'\nfields.cover = 'photos[0].original'\nonce = ['cover']\n";
    let rig =
        Rig::new(&format!("{MEDIA}keep = {{ versions = 3, age = '0s' }}\n{follower}{KEEP_LEAST}"))
            .await;
    for name in ["1", "2", "3", "4"] {
        rig.sync(&[home("a", &[name])]).await;
    }
    assert_eq!(collect(&rig).await, 3);
    rig.engine.operator.rollback(FEED, 6).await.unwrap();
    rig.drain().await;
    assert_eq!((collect(&rig).await, counts(&rig).await), (3, [1, 0, 0]));
    assert_eq!(shown(&rig, &rig.published().await[0], "original"), ["3"]);
    assert_eq!(
        shown(&rig, &json!({"photos": rig.objects_of("covers", None).await}), "cover"),
        ["1"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_sync_displaces_a_run_for_photos_which_is_then_made_up_for() {
    let rig = Rig::new(MEDIA).await;
    rig.run_until(&[home("a", &["1"])], Role::Photos).await;
    while rig.item()["lock"]["kind"] != "photos" {
        assert!(rig.step().await);
    }
    rig.take_messages();
    assert_eq!(rig.sync(&[home("a", &["1"]), home("b", &[])]).await.outcome, Outcome::Published);
    assert_eq!((counts(&rig).await, rig.photos.requests().len()), ([1, 0, 0], 1));
}

#[tokio::test(start_paused = true)]
async fn new_versions_do_not_prolong_the_wait_of_a_destination() {
    let rig = Rig::new(&format!("{MEDIA}media.wait = '150m'\n{PORTAL}")).await;
    let mut sent = Vec::new();
    for price in 0..4 {
        let mut record = home("a", &["1"]);
        record["price"] = price.into();
        rig.run_until(&[record], Role::Deliver).await;
        // No fetcher is ever called.
        let deliver = rig.take_messages().remove(0);
        rig.engine.handle(&deliver, Some(rig.now() + Duration::from_secs(60))).await.unwrap();
        sent.push(rig.outside().requests.len());
        rig.pass_hours(1);
    }
    assert_eq!(sent, [0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_s_portal_waits_for_photos_at_whichever_read_its_sender_comes() {
    for read in 0.. {
        let rig = Rig::new(&format!("{MEDIA}[feeds.shop]\nfrom = 'homes'\n{PORTAL}")).await;
        rig.run_until(&[home("a", &["1"])], Role::Photos).await;
        let fetch = rig.outside().queue.pop_front().unwrap();
        while rig.outside().queue[0].role() != Role::Deliver {
            rig.step().await;
        }
        // The follower now has the object without its photo.
        let deliver = rig.take_messages().remove(0);
        rig.outside().queue.push_back(fetch);

        // As on Lambda: without a deadline a sender would sleep through its wait.
        let handle = async |message| {
            rig.engine.handle(&message, Some(rig.now() + Duration::from_secs(600))).await.unwrap();
        };
        let drain = async || loop {
            let Some(message) = rig.outside().queue.pop_front() else { break };
            handle(message).await;
        };
        let reads = rig.memory.contents().reads;
        rig.memory.contents().gives_way_at = Some(reads + read);
        let meanwhile = async {
            let has_interrupted = rig.memory.contents().gives_way_at.take().is_none();
            handle(deliver).await;
            has_interrupted
        };
        let ((), has_interrupted) = futures::future::join(drain(), meanwhile).await;
        drain().await;
        let sent = std::mem::take(&mut rig.outside().requests);
        assert_eq!(sent.len(), 1, "at read {read}");
        assert_has(&sent[0].body, "/m/");
        if !has_interrupted {
            return assert!(read > 5, "there are only {read} reads");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_list_stops_no_other_object_and_the_next_sync_mends_it() {
    let rig = Rig::new(MEDIA).await;
    let records = [home("a", &["1"]), home("b", &["2"])];
    rig.run_until(&records, Role::Photos).await;
    let pack = rig.keys("/photos/pack-").remove(0);
    let spoilt = [b"x", &rig.memory.contents().files[&pack][1..]].concat();
    rig.memory.contents().files.insert(pack, spoilt.into());
    assert_eq!(rig.engine.upkeep.verifier.verify(FEED).await.unwrap().damage.len(), 1);
    rig.drain().await;
    assert_has(rig.last_run(FEED).await.warnings, "keeps 1 object from getting photos");
    assert_eq!(counts(&rig).await, [1, 0, 0]);
    rig.sync_with(RunOptions::default()).await;
    assert_eq!(counts(&rig).await, [2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_object_with_too_many_photos_is_rejected() {
    let rig = Rig::new(MEDIA).await;
    rig.sync(&[home("a", &["1"; 1001]), home("b", &["1"; 1000])]).await;
    assert_has(rig.rejects().await, "it has 1001 photos, and the limit is 1000");
    assert_eq!(counts(&rig).await, [1000, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn compaction_leaves_no_address_of_a_removed_object() {
    let rig = Rig::new(&format!("{MEDIA}{KEEP_LEAST}")).await;
    let is_stored = |text: &str| {
        let files = rig.memory.contents().files.clone();
        files.values().any(|file| String::from_utf8_lossy(file).contains(text))
    };
    rig.sync(&[home("a", &["1"]), home("b", &["private"])]).await;
    rig.sync(&[home("a", &["1"])]).await;
    assert_eq!(rig.engine.upkeep.compactor.compact_all(FEED).await.unwrap(), 1);
    assert_eq!(collect(&rig).await, 1);
    assert!(is_stored("host/1") && !is_stored("host/private"));
    rig.sync(&[home("a", &["2", "1"])]).await;
    assert_eq!((counts(&rig).await, rig.photos.requests().len()), ([2, 0, 0], 3));
}

#[tokio::test(start_paused = true)]
async fn one_tick_brings_back_a_photo_that_was_found_to_be_lost() {
    let rig = Rig::new(MEDIA).await;
    rig.sync(&[home("a", &["1"])]).await;
    rig.photos.place.contents().files.clear();
    rig.engine.photos.verifier.verify(FEED).await.unwrap();
    rig.take_messages();
    rig.tick().await;
    assert_eq!(shown(&rig, &rig.published().await[0], "original"), ["1"]);
}

#[tokio::test(start_paused = true)]
async fn a_path_or_an_id_that_no_object_has_is_a_warning() {
    let photos = json!([{"key": 1, "url": "http://host/1"}]);
    for (list, id, expected) in [
        ("photos", "key", None),
        ("Photos", "key", Some("check `media.path`")),
        ("photos", "Key", Some("check `media.id`")),
    ] {
        let rig = Rig::new(&format!("{MEDIA}media.url = 'url'\nmedia.id = '{id}'")).await;
        let warnings = rig.sync(&[json!({"id": "a", list: photos})]).await.warnings;
        assert_eq!(warnings.len(), usize::from(expected.is_some()), "{warnings:?}");
        assert_has(warnings, expected.unwrap_or_default());
    }
}
