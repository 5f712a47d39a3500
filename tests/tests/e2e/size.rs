//! What goes wrong only with many objects, or many feeds.

use serde_json::{Value, json};

use crate::support::{
    Api, Gate, Reply, Server, Site, assert_has, assert_like, homes, jsonl, wait_for, with,
};

on_both_back_ends!(
    every_command_ends_on_a_feed_of_many_shards,
    a_long_history_reads_the_same_before_and_after_its_start_is_collected,
    a_backlog_of_several_pieces_is_sent_or_parked
);

/// More shards than are ever read at once.
const MANY: u32 = 17 * 4096 + 1;

fn lines(site: &Site, command: &str) -> u32 {
    site.ok(command).lines().count() as u32
}

/// Each command has the deadline that [`Site::run`] gives it.
fn every_command_ends_on_a_feed_of_many_shards(site: &Site) {
    site.configure(&format!(
        "layout = 'packed'\nkeep = {{ versions = 2, age = '0s' }}
         destinations.file = {{ kind = 'file', path = '{}/all.jsonl' }}",
        site.exports()
    ));
    let mut feed = homes(0..MANY);
    let mut shuffled: Vec<Value> = feed.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);

    site.feed(&shuffled);
    site.sync("published", json!({"inserted": MANY}));
    assert_eq!(site.read_export("all.jsonl"), jsonl(&feed));

    feed.splice(..100, with(homes(0..100), "price", 1));
    site.feed(&feed);
    site.sync_with("--dry-run", "published", json!({"updated": 100}));
    site.sync_with("--no-deliver", "published", json!({"updated": 100}));
    site.assert_published(&feed);
    assert_eq!(lines(site, "export homes --at 1 --format csv"), MANY + 1);
    assert_eq!(lines(site, "changes homes --since 0"), MANY);
    assert_eq!(Api::of(site).get("/feeds/homes/objects?limit=5").status, 200);
    for command in ["get homes h60000", "why homes h60000", "rejects homes", "runs homes", "status"]
    {
        site.ok(command);
    }
    site.ok("rollback homes --to 1");
    site.ok("unpause homes");
    site.feed(&homes(0..MANY - MANY / 3));
    site.sync("held", json!({"deleted": MANY / 3}));
    site.ok("approve homes");
    for command in [
        "gc homes --grace 0s --compact-all",
        "verify homes",
        "recover homes",
        "tick",
        "deliver homes",
        "pause homes",
    ] {
        site.ok(command);
    }
    assert_eq!(site.read_export("all.jsonl"), jsonl(&homes(0..MANY - MANY / 3)));
}

fn a_long_history_reads_the_same_before_and_after_its_start_is_collected(site: &Site) {
    site.configure("keep = { versions = 6, age = '0s' }");
    let mut feed = homes(0..12);
    for version in 1..=11 {
        feed[0]["price"] = version.into();
        feed[version]["price"] = 0.into();
        site.feed(&feed);
        site.sync("published", json!({}));
    }
    assert!(site.keys().iter().any(|key| key.contains("/history/")));
    let id = feed[0]["id"].as_str().unwrap();
    let check = |oldest: u32| {
        let history = site.json(&format!("why homes {id}"))[0]["history"].take();
        let versions = history.as_array().unwrap().iter().map(|event| event["version"].clone());
        assert_eq!(Vec::from_iter(versions), Vec::from_iter(oldest..=11));
        assert_eq!(lines(site, &format!("changes homes --since {oldest}")), 12 - oldest);
        assert_has(site.ok(&format!("get homes {id} --at 7")), r#""price":7"#);
        site.ok("verify homes");
    };
    check(1);
    site.ok("gc homes --grace 0s");
    check(6);
}

fn a_backlog_of_several_pieces_is_sent_or_parked(site: &Site) {
    let portal = Server::start();
    portal
        .respond(|request| Reply::status(if request.path.ends_with('0') { 200 } else { 400 }, ""));
    let url = &portal.url;
    site.configure(&format!(
        "layout = 'packed'\ndestinations.portal = {{ kind = 'http', url = '{url}/{{{{ id }}}}' }}"
    ));
    let mut feed = homes(0..1200);
    site.feed(&feed);
    site.sync_with("--no-deliver", "published", json!({"inserted": 1200}));
    assert_like(&site.json("deliver homes"), json!([{"sent": 120, "parked": 1080}]));

    feed[777]["price"] = 1.into();
    site.feed(&feed);
    site.sync_with("--no-deliver", "published", json!({"updated": 1}));
    assert_like(&site.json("deliver homes"), json!([{"sent": 0, "parked": 1080}]));
    assert_eq!(portal.requests().len(), 1201);
    let explanation = site.json(&format!("why homes {}", feed[777]["id"].as_str().unwrap()));
    assert_eq!(explanation[0]["deliveries"][0]["state"], "parked");
    let listed = Api::of(site).get("/feeds/homes/destinations/portal/parked?limit=1").json();
    assert_eq!(listed["total"], 1080);
}

#[test]
fn slow_sources_and_details_hold_up_no_other_feed() {
    for command in ["tick", "sync"] {
        let (site, slow, gate) = (Site::embedded(), Server::start(), Gate::default());
        let stalled =
            Reply { stall_at: Some((0, gate.clone())), ..Reply::json(json!({"id": "a"})) };
        slow.respond(move |request| match request.path.as_str() {
            "/list" => Reply::json(json!(["a"])),
            _ => stalled.clone(),
        });
        let (url, mut config) = (&slow.url, String::new());
        for number in 0..9 {
            let keys = "id = 'id'\nevery = '1h'\nhttp.timeout = '10m'";
            config += &format!(
                "[feeds.a{number}]\nsource = '{url}/slow'\n{keys}
                 [feeds.b{number}]\nsource = '{url}/list'\n{keys}\nhttp.detail = '{url}/{{{{ id }}}}'\n"
            );
        }
        site.configure_whole(
            &(config + "[feeds.homes]\nsource = 'feed.jsonl'\nid = 'id'\nevery = '1h'"),
        );
        site.write("feed.jsonl", jsonl(&homes(0..3)));
        let _running = site.start(command);
        wait_for("every slow request", || slow.requests().len() == 3 * 9);
        wait_for("the quick feed", || site.status()["version"] == 1);
        gate.open();
    }
}
