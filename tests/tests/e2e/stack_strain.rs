//! A stack on an AWS that is slow, throttles and breaks off.

use serde_json::json;

use crate::support::{Emulator, Reply, Site, Strain, gzip, homes, jsonl, wait_for, with};

#[test]
fn a_first_load_and_a_collection_end_exactly_and_leave_no_dead_letter() {
    let strain = Strain::default();
    let site = Site::on(Emulator::start(&[], |url| strain.start(url)));
    let emulator = site.emulator.as_ref().unwrap();
    let records = with(homes(0..2100), "text", "x".repeat(400));
    site.drop_file("homes.jsonl", jsonl(&records));
    site.configure_source(&format!("{}/homes.jsonl", site.incoming()), "");
    let report = site.sync("published", json!({"seen": 2100, "inserted": 2100, "total": 2100}));
    assert_eq!(report["resumed"], false);

    let run = report["run"].as_str().unwrap();
    let garbage =
        (0..1100).map(|n| (format!("feeds/homes/versions/{run}/garbage-{n}"), "{}".into()));
    site.on_blobs(async |blobs| blobs.put(garbage.collect()).await.unwrap());
    site.ok("tick");
    let is_garbage = |key: &String| key.contains("garbage") || key.contains("/work/");
    wait_for("the garbage to go", || !site.keys().iter().any(is_garbage));
    site.assert_published(&records);
    assert_eq!(site.status()["conditions"], json!({}));
    site.wait_until_idle();
    for queue in ["coordinator", "worker", "finalizer"] {
        assert_eq!(emulator.waiting(&format!("{queue}-dead-letters")), 0);
    }
    for event in ["throttled s3", "throttled dynamodb", "cut", "spared"] {
        assert!(strain.count(event) > 0, "nothing was {event}");
    }
}

#[test]
fn copying_a_compressed_source_is_handed_over_and_stores_no_part_twice() {
    let strain = Strain::default();
    let site = Site::on(Emulator::start(&[("CoordinatorTimeout", "18")], |url| strain.start(url)));
    // Ten parts of 8 MB, which are quick to read.
    let padded = homes(0..160).into_iter().map(|home| format!("{home}{}\n", " ".repeat(500_000)));
    site.source.always(Reply::ok(gzip(String::from_iter(padded))));
    site.configure("layout = 'packed'");
    site.sync("published", json!({"inserted": 160}));
    assert!(site.source.requests().len() > 1, "it was not handed over");
    assert_eq!(strain.count("spooled"), 10);
    site.assert_published(&homes(0..160));
}
