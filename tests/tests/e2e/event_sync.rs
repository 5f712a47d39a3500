//! Events that drive a feed.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Background, Gate, Reply, Site, assert_like, homes, jsonl, wait_for};

on_both_back_ends!(
    a_burst_of_events_syncs_just_their_objects_in_one_run,
    an_event_and_a_tick_that_come_during_a_run_are_not_lost,
    an_old_copy_never_replaces_a_newer_object,
    events_wait_while_a_run_is_held,
    a_held_run_for_events_outlives_a_scan,
    an_event_outlasts_an_outage_and_hides_no_failing_scan,
);

/// A source whose list never shows a change, so that only an event can bring one.
#[derive(Clone, Default)]
struct Api {
    details: Arc<Mutex<BTreeMap<String, Value>>>,
    /// The details of `h00000` wait for this, if it is there.
    gate: Arc<Mutex<Option<Gate>>>,
}

impl Api {
    fn serve(site: &Site, more: &str) -> Self {
        let api = Self::default();
        homes(0..20).iter().for_each(|home| api.set(home["id"].as_str().unwrap(), 1, 10));
        let Self { details, gate } = api.clone();
        site.source.respond(move |request| {
            let Some(id) = request.path.strip_prefix("/homes/") else {
                return Reply::json(details.lock().unwrap().keys().cloned().collect());
            };
            let reply = details
                .lock()
                .unwrap()
                .get(id)
                .cloned()
                .map_or(Reply::status(404, ""), Reply::json);
            let gate = gate.lock().unwrap().clone().filter(|_| id == "h00000");
            Reply { stall_at: gate.map(|gate| (0, gate)), ..reply }
        });
        site.configure(&format!(
            "modified = 'at'\ndeleted_when = \"field('price') in [0, null]\"\n{more}
             http.detail = '{}/homes/{{{{ id }}}}'
             [events.changed]
             id = 'event'\ntime = 'at'\nwindow = '2h'\nlateness = '1h'
             sync = {{ feed = 'homes', id = 'home' }}",
            site.source.url
        ));
        site.sync("published", json!({"inserted": 20}));
        api
    }

    fn set(&self, id: &str, price: u64, day: u8) {
        let home = json!({"id": id, "price": price, "at": format!("2025-01-{day}")});
        self.details.lock().unwrap().insert(id.to_owned(), home);
    }
}

/// Writes an event for each of `ids`, and returns the command that takes them in.
fn announce(site: &Site, ids: &[&str]) -> String {
    let (name, at) = (format!("events{}", fastrand::u64(..)), jiff::Timestamp::now());
    let event = |(number, id)| json!({"event": format!("{name}-{number}"), "at": at, "home": id, "price": 99});
    site.write(&name, jsonl(&Vec::from_iter(ids.iter().enumerate().map(event))));
    format!("events ingest changed {name}")
}

/// Waits until there have been so many runs, and returns their reports.
fn runs(site: &Site, count: usize) -> Value {
    wait_for("the runs", || site.json("runs homes").as_array().unwrap().len() >= count);
    site.json("runs homes")
}

fn price(site: &Site, id: &str) -> Value {
    site.json(&format!("get homes {id}"))[0]["price"].take()
}

fn a_burst_of_events_syncs_just_their_objects_in_one_run(site: &Site) {
    let api = Api::serve(site, "");
    for (id, price) in [("h00001", 2), ("h00002", 0), ("h00003", 2), ("new", 2)] {
        api.set(id, price, 11);
    }
    let command = announce(site, &["h00001", "h00002", "h00001", "new", "h00004", "unknown"]);
    let mut asked = site.asked(|| {
        site.ok(&command);
        runs(site, 2);
        assert_like(&site.json(&command), json!([{"duplicates": 6}]));
    });
    asked.sort();
    assert_eq!(
        asked,
        ["h00001", "h00002", "h00004", "new", "unknown"].map(|id| format!("/homes/{id}"))
    );
    let counts = json!({"seen": 5, "inserted": 1, "updated": 1, "unchanged": 1, "deleted": 1, "rejected": 1, "total": 20});
    assert_like(&runs(site, 2), json!([{"kind": "sync"}, {"kind": "events", "counts": counts}]));
    assert_eq!([price(site, "h00001"), price(site, "h00003")], [2, 1]);
}

/// The first load has asked for `h00000` once, so the second request is an event's run.
#[track_caller]
fn wait_for_second_detail(site: &Site) {
    wait_for("the detail to be under way", || {
        site.source.requests().iter().filter(|request| request.path == "/homes/h00000").count() == 2
    });
}

fn an_event_and_a_tick_that_come_during_a_run_are_not_lost(site: &Site) {
    let (api, gate) = (Api::serve(site, "every = '3650d'"), Gate::default());
    *api.gate.lock().unwrap() = Some(gate.clone());
    api.set("h00000", 2, 11);
    let first = site.start(&announce(site, &["h00000"]));
    wait_for_second_detail(site);
    api.set("h00000", 3, 12);
    site.ok(&announce(site, &["h00000"]));
    site.ok(&announce(site, &["h00001"]));
    site.ok("tick");
    wait_for("the tick", || site.item("homes")["is_sync_owed"] == true);
    gate.open();
    assert_eq!(first.wait(), Some(0));
    let expected = json!([{}, {"kind": "events"}, {"kind": "sync", "counts": {"seen": 20}}, {"kind": "events", "counts": {"seen": 2}}]);
    assert_like(&runs(site, 4), expected);
    assert_eq!(price(site, "h00000"), 3);
}

fn an_old_copy_never_replaces_a_newer_object(site: &Site) {
    let api = Api::serve(site, "");
    api.set("h00002", 0, 20);
    site.ok(&announce(site, &["h00002"]));
    runs(site, 2);
    // As from a cache that is behind.
    api.details.lock().unwrap().get_mut("h00001").unwrap()["at"] = "2024-12-31".into();
    api.set("h00002", 5, 19);
    site.ok(&announce(site, &["h00001", "h00002"]));
    assert_like(
        &runs(site, 3)[2],
        json!({"outcome": "unchanged", "counts": {"seen": 2, "unchanged": 2, "total": 19}}),
    );
}

fn events_wait_while_a_run_is_held(site: &Site) {
    let api = Api::serve(site, "");
    api.details.lock().unwrap().split_off("h00005");
    site.sync("held", json!({"deleted": 15}));
    api.set("h00001", 2, 11);
    site.ok(&announce(site, &["h00001"]));
    site.ok("tick");
    site.ok("approve homes");
    site.ok("tick");
    assert_like(&runs(site, 4), json!([{}, {}, {"kind": "approve"}, {"kind": "events"}]));
    assert_eq!(price(site, "h00001"), 2);
}

fn a_held_run_for_events_outlives_a_scan(site: &Site) {
    let (api, gone) = (Api::serve(site, ""), homes(0..15));
    let ids: Vec<_> = gone.iter().map(|home| home["id"].as_str().unwrap()).collect();
    ids.iter().for_each(|id| api.set(id, 0, 11));
    site.ok(&announce(site, &ids));
    runs(site, 2);
    site.sync("unchanged", json!({}));
    let held = json!({"kind": "events", "outcome": "held", "counts": {"deleted": 15}});
    assert_like(&runs(site, 4), json!([{}, held, {"kind": "sync"}, held]));
    site.ok("discard homes");
    let wanted = &site.item("homes")["wanted"]["changed"];
    assert_eq!(wanted["synced"], wanted["through"]);
}

fn an_event_outlasts_an_outage_and_hides_no_failing_scan(site: &Site) {
    Api::serve(site, "");
    site.source.always(Reply::status(403, ""));
    site.sync("failed", json!({}));
    site.source.always(Reply::status(503, ""));
    site.ok(&announce(site, &["h00001"]));
    assert_like(&runs(site, 3)[2], json!({"kind": "events", "outcome": "failed"}));
    site.source.always(Reply::json(json!({"id": "h00001", "price": 2})));
    site.ok("tick");
    wait_for("the object", || price(site, "h00001") == 2);
    let conditions = site.status()["conditions"].take();
    assert_eq!(Vec::from_iter(conditions.as_object().unwrap().keys()), ["failed"]);
}

#[test]
fn a_pipe_is_taken_in_while_its_run_is_under_way() {
    let (site, gate) = (Site::embedded(), Gate::default());
    *Api::serve(&site, "").gate.lock().unwrap() = Some(gate.clone());
    let mut command = site.command("events ingest changed --quiet");
    let mut ingest =
        Background(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    for number in 1..=2 {
        let event = json!({"event": number, "at": jiff::Timestamp::now(), "home": "h00000"});
        writeln!(ingest.0.stdin.as_ref().unwrap(), "{event}").unwrap();
        wait_for("the event", || {
            site.json("events status changed")[0]["totals"]["accepted"] == number
        });
        wait_for_second_detail(&site);
    }
    gate.open();
    drop(ingest.0.stdin.take());
    assert_eq!(ingest.wait(), Some(0));
    assert_like(&runs(&site, 3), json!([{}, {"kind": "events"}, {"kind": "events"}]));
}
