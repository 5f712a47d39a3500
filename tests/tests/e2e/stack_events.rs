//! A stack among other AWS services: files that land, versions that are announced, data that is kept.

use aws_sdk_s3::types::{EventBridgeConfiguration, NotificationConfiguration};
use serde_json::{Value, json};

use crate::support::{Emulator, Inbox, Site, assert_like, homes, jsonl, wait_for, with};

fn wait_for_total(site: &Site, total: u64) {
    wait_for("the run", || site.status()["last_run"]["counts"]["total"] == total);
}

#[test]
fn a_file_that_lands_in_the_stack_s_bucket_starts_its_feed_and_is_read_only_once() {
    let site = Site::on_aws(&[("WatchIncoming", "true")]);
    site.configure_source(&format!("{}/all homes+.jsonl", site.incoming()), "every = '1d'");
    site.drop_file("other.jsonl", "");
    for total in [3, 4] {
        site.drop_file("all homes+.jsonl", jsonl(&homes(0..total)));
        wait_for_total(&site, total.into());
    }
    let report = site.sync("unchanged", json!({"seen": 0, "total": 4}));
    assert_like(
        &site.json("runs homes"),
        json!([{"version": 1}, {"version": 2}, {"run": report["run"]}]),
    );
    site.sync_with("--full", "unchanged", json!({"unchanged": 4}));
}

#[test]
fn files_that_land_together_in_another_bucket_start_one_run_through_eventbridge() {
    let site = Site::on_aws(&[("ReadBuckets", "drops")]);
    let emulator = site.emulator.as_ref().unwrap();
    emulator.create_bucket("drops");
    let events = NotificationConfiguration::builder()
        .event_bridge_configuration(EventBridgeConfiguration::builder().build());
    let enable = aws_sdk_s3::Client::new(&emulator.sdk)
        .put_bucket_notification_configuration()
        .bucket("drops");
    emulator.runtime.block_on(enable.notification_configuration(events.build()).send()).unwrap();
    emulator.set_parameter("/feedflip/shop/DROPS", "s3://drops/in/*.jsonl");
    site.configure_source("${DROPS}", "every = '1d'\nsettle = '10s'");
    for part in 0..3 {
        emulator.upload("drops", &format!("in/{part}.jsonl"), jsonl(&homes(part..part + 1)).into());
    }
    wait_for_total(&site, 3);
    wait_for("the other messages", || emulator.waiting_or_delayed("coordinator") == 0);
    assert_like(&site.json("runs homes"), json!([{"counts": {"inserted": 3}}]));
}

#[test]
fn each_new_version_is_announced_with_its_counts() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    let mut inbox = Inbox::new(emulator, &emulator.resources().version_topic.unwrap());
    site.configure("guard.action = 'hold_deletes'");
    site.feed(&homes(0..40));
    site.sync_with("--no-deliver", "published", json!({}));
    site.sync("unchanged", json!({}));
    site.feed(&with(homes(0..2), "price", 1));
    site.sync("held", json!({"deleted": 38}));
    site.ok("approve homes");
    site.ok("rollback homes --to 1");

    let mut announced = || {
        let parse = |sent: &Value| {
            serde_json::from_str::<Value>(sent["Message"].as_str().unwrap()).unwrap()
        };
        let mut versions = Vec::from_iter(inbox.about("homes: version").iter().map(parse));
        versions.sort_by_key(|one| one["version"].as_u64());
        versions.dedup();
        versions
    };
    wait_for("the announcements", || announced().len() >= 4);
    let expected = json!([
        {"feed": "homes", "version": 1, "kind": "sync", "counts": {"inserted": 40, "total": 40}},
        {"version": 2, "counts": {"updated": 2, "deleted": 0, "total": 40}},
        {"version": 3, "kind": "approve", "counts": {"deleted": 38, "total": 2}},
        {"version": 4, "kind": "rollback", "counts": {"inserted": 38, "total": 40}},
    ]);
    assert_like(&announced().into(), expected);
}

#[test]
fn a_new_stack_goes_on_with_the_bucket_and_the_table_that_were_kept() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    site.configure("");
    site.feed(&homes(0..3));
    site.sync("published", json!({"inserted": 3}));
    let kept = emulator.resources();
    emulator.delete_stack();
    let parameters = [("ExistingBucket", &*kept.bucket), ("ExistingTable", &kept.table)];
    emulator.create_stack("infra", &parameters);
    site.feed(&homes(0..4));
    assert_eq!(site.sync("published", json!({"inserted": 1, "unchanged": 3}))["version"], 2);
}

#[test]
fn only_the_queues_that_can_be_flooded_are_capped() {
    let caps = json!({"worker": "4", "ingest": 3, "coordinator": "4", "finalizer": null, "deliver": null, "photos": null});
    assert_eq!(Emulator::with_stack(&[("MaxWorkers", "4")]).concurrency_caps(), caps);
}
