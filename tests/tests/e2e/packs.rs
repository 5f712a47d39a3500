//! The packed layout, and what a run costs.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Emulator, Proxy, Reply, Server, Site, assert_has, assert_like, homes, jsonl, repository,
    wait_for, with,
};

on_both_back_ends!(
    a_feed_switches_layout_and_reads_the_same,
    gc_compacts_a_pack_that_is_mostly_dead,
    damage_in_a_pack_is_found_and_repaired,
    what_is_omitted_can_be_purged_from_packs,
    a_portal_is_sent_objects_that_have_moved_meanwhile,
);

const PACKED: &str = "layout = 'packed'\nkeep = { versions = 1, age = '0s' }\nevery = '3650d'\n";

fn object_files(site: &Site) -> Vec<String> {
    site.keys().into_iter().filter(|key| key.contains("/objects/")).collect()
}

/// Collection keeps the version that `current.json` names, and spares an open run's files.
fn publish(site: &Site, records: &[Value], counts: Value) {
    site.feed(records);
    let version = site.sync_with("--no-deliver", "published", counts)["version"].take();
    wait_for("the mirror", || site.item("homes")["ended"] == json!([]));
    assert_has(site.read("feeds/homes/current.json"), &format!("\"version\":{version}"));
}

fn repriced(changed: u32, of: u32) -> Vec<Value> {
    [with(homes(0..changed), "price", 1), homes(changed..of)].concat()
}

fn a_feed_switches_layout_and_reads_the_same(site: &Site) {
    site.configure("");
    publish(site, &homes(0..10), json!({}));
    site.configure("layout = 'packed'");
    site.sync("unchanged", json!({"unchanged": 10}));
    publish(site, &repriced(3, 1500), json!({"updated": 3, "inserted": 1490}));
    assert_eq!(object_files(site).len(), 10 + 1);
    site.assert_published(&repriced(3, 1500));
    assert_eq!(site.json("get homes h01200"), json!(homes(1200..1201)));
    assert_eq!(site.json("changes homes --since 1")[2]["object"], repriced(3, 3)[2]);

    site.configure("layout = 'objects'");
    publish(site, &repriced(12, 1500), json!({"updated": 9, "unchanged": 1491}));
    assert_eq!(object_files(site).len(), 10 + 1 + 9);
    assert_like(&site.json("why homes h00011")[0]["history"][1], json!({"fields": ["price"]}));
    site.ok("rollback homes --to 2");
    site.assert_published(&repriced(3, 1500));
    site.ok("verify homes");
}

fn gc_compacts_a_pack_that_is_mostly_dead(site: &Site) {
    site.configure(PACKED);
    publish(site, &homes(0..100), json!({}));
    let first = object_files(site).remove(0);
    publish(site, &repriced(45, 100), json!({}));
    assert_like(&site.json("gc homes --grace 0s"), json!([{"compacted": 0}]));

    publish(site, &repriced(80, 100), json!({}));
    assert_has(site.ok("gc homes"), "1 packs compacted");
    assert!(object_files(site).contains(&first), "a reader may still be on the old manifest");
    assert_like(&site.json("gc homes --grace 0s"), json!([{"compacted": 0, "oldest_kept": 3}]));
    let lines = object_files(site).into_iter().map(|key| site.read(&key).lines().count());
    assert_eq!(Vec::from_iter(lines), [45, 35, 20]);

    // Nobody else notices.
    site.assert_published(&repriced(80, 100));
    assert_eq!(site.json("runs homes").as_array().unwrap().len(), 3);
    assert_like(&site.sync("unchanged", json!({"unchanged": 100})), json!({"version": 3}));
    publish(site, &repriced(81, 100), json!({"updated": 1}));
    site.ok("verify homes");
}

fn damage_in_a_pack_is_found_and_repaired(site: &Site) {
    site.configure(PACKED);
    publish(site, &homes(0..10), json!({}));
    let pack = object_files(site).remove(0);
    let spoilt = site.read(&pack).replace("1007", "9007");
    site.on_blobs(async |blobs| blobs.put(vec![(pack.clone(), spoilt.into())]).await.unwrap());
    assert_has(site.fails(1, "verify homes"), &pack);
    assert_has(site.fails(1, "get homes h00007"), "do not match");
    site.ok("get homes h00006");
    site.sync_with("--repair", "published", json!({"updated": 1, "unchanged": 9}));
    site.assert_published(&homes(0..10));
    wait_for("the damaged version to go", || {
        site.json("gc homes --grace 0s")[0]["oldest_kept"] == 2
    });
    site.ok("verify homes");
}

fn what_is_omitted_can_be_purged_from_packs(site: &Site) {
    let records = [with(homes(0..1), "owner", "Mrs Private"), homes(1..20)].concat();
    let is_stored = || site.keys().iter().any(|key| site.read(key).contains("Mrs Private"));
    site.configure(PACKED);
    publish(site, &records, json!({}));
    site.configure(&format!("{PACKED}omit = ['owner']"));
    publish(site, &records, json!({"updated": 1}));
    site.ok("gc homes --grace 0s");
    assert!(is_stored());
    assert_like(&site.json("gc homes --grace 0s --compact-all"), json!([{"compacted": 1}]));
    assert!(!is_stored());
    site.assert_published(&homes(0..20));
}

#[test]
fn damage_to_a_moved_object_counts_while_any_kept_version_has_it() {
    let site = Site::embedded();
    site.configure("layout = 'packed'");
    publish(&site, &homes(0..10), json!({}));
    publish(&site, &repriced(9, 10), json!({}));
    site.ok("gc homes");
    let pack = object_files(&site).pop().unwrap();
    publish(&site, &repriced(10, 10), json!({"updated": 1}));
    site.write(&format!(".feedflip/{pack}"), site.read(&pack).replace("1009", "9009"));
    assert_has(site.fails(1, "verify homes"), &pack);
}

fn a_portal_is_sent_objects_that_have_moved_meanwhile(site: &Site) {
    let portal = Server::start();
    portal.always(Reply::status(403, ""));
    let to = format!("destinations.p = {{ kind = 'http', url = '{}/{{{{ id }}}}' }}", portal.url);
    site.configure(&format!("{PACKED}{to}"));
    publish(site, &homes(0..10), json!({}));
    publish(site, &repriced(8, 10), json!({}));
    site.fails(1, "deliver homes");
    assert_like(&site.json("gc homes --grace 0s"), json!([{"compacted": 1, "oldest_kept": 2}]));
    portal.always(Reply::ok(""));
    assert_like(&site.json("deliver homes"), json!([{"sent": 10, "parked": 0}]));
}

#[test]
fn the_example_reader_takes_objects_out_of_packs() {
    let site = Site::embedded();
    site.configure(PACKED);
    publish(&site, &homes(0..50), json!({}));
    publish(&site, &repriced(2, 49), json!({}));
    let mut reader = Command::new(repository().join("examples/website/read_version.py"));
    let printed = site.run(0, reader.arg(site.path(".feedflip")).arg("homes"));
    let mut lines = Vec::from_iter(printed.split_inclusive('\n'));
    lines.sort_unstable();
    assert_eq!(lines.concat(), jsonl(&repriced(2, 49)));
}

#[test]
fn very_many_single_files_bring_advice() {
    let site = Site::embedded();
    site.feed(&homes(0..20_000));
    for (layout, warnings) in [("objects", 1), ("packed", 0)] {
        site.configure(&format!("layout = '{layout}'"));
        let report = site.sync_with("--dry-run", "published", json!({"inserted": 20_000}));
        assert_eq!(report["warnings"].to_string().matches("costs $0.10").count(), warnings);
    }
}

#[test]
fn on_lambda_a_report_counts_the_requests_that_aws_sees() {
    let proxy = Proxy::default();
    let site = Site::on(Emulator::start(&[], |url| proxy.start(url)));
    site.configure(PACKED);
    publish(&site, &homes(0..500), json!({}));
    site.wait_until_idle();
    proxy.take_seen();
    site.feed(&repriced(200, 500));
    let report = site.sync("published", json!({"updated": 200}));
    site.wait_until_idle();

    let seen = proxy.take_seen();
    let uncounted = |operation: &str| {
        let counted = ["count", "bytes"].map(|name| report["requests"][operation][name].as_u64());
        [0, 1].map(|at| seen[operation][at] - counted[at].unwrap_or_default())
    };
    // A report cannot have what follows its own writing, such as `current.json`.
    assert_eq!(uncounted("s3:PutObject"), [1, site.read("feeds/homes/current.json").len() as u64]);
    // The 200 old objects are read together.
    assert!(seen["s3:GetObject"][0] < 25 && uncounted("s3:GetObject")[0] <= 3, "{seen:?} {report}");
    for operation in ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Query", "sqs:SendMessage"] {
        assert!((1..=12).contains(&uncounted(operation)[0]), "{seen:?} {report}");
    }
}
