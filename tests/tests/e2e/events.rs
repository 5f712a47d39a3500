//! Streams of events: what is counted, set aside, revised and recounted.

use std::io::Write;
use std::process::Stdio;

use aws_sdk_sqs::types::MessageAttributeValue;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{
    Background, Server, Site, assert_has, assert_like, gzip, jsonl, repository, wait_for, with,
};

on_both_back_ends!(
    events_count_once_across_a_25_hour_day,
    strays_are_kept_apart_with_their_reasons_and_alert,
    a_closed_period_changes_only_as_a_revision,
    a_changed_definition_waits_for_a_recount,
    a_recount_past_the_archive_keeps_the_old_periods,
    racing_ingests_count_each_event_once,
    a_damaged_sum_is_named_and_not_believed,
    a_month_s_report_is_exact_and_a_dry_run_shows_what_a_recount_would_change,
);

const PLAYS: &str = "counts.plays = { by = ['video'], per = 'hour' }";
const VIEWERS: &str = "counts.viewers = { by = ['video'], per = 'day', unique = ['user'] }";

fn define(site: &Site, more: &[&str]) {
    let head = "[events.played]\nid = 'id'\ntime = 'at'\nwindow = '24h'\nlateness = '12h'";
    site.configure_whole(&format!("{head}\n{}", more.join("\n")));
}

/// `at` is a day of October 2025 and a time in UTC, such as `26T01:30`.
fn event(id: &str, at: &str, user: &str) -> Value {
    json!({"id": id, "at": format!("2025-10-{at}Z"), "video": "v", "user": user})
}

#[track_caller]
fn ingest(site: &Site, events: &[Value], at: &str, verdicts: Value) {
    site.write("events", jsonl(events));
    let report = site.json(&format!("events ingest played events --received-at 2025-10-{at}Z"));
    assert_like(&report, json!([verdicts]));
}

/// One field of each row.
fn column(site: &Site, count: &str, field: &str) -> Value {
    let rows = site.json(&format!("events counts played {count}"));
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn status(site: &Site) -> Value {
    site.json("events status played")[0].take()
}

fn a_month_s_report_is_exact_and_a_dry_run_shows_what_a_recount_would_change(site: &Site) {
    let (zone, month) =
        ("timezone = 'Europe/Amsterdam'", "counts.month = { per = 'month', unique = ['user'] }");
    define(site, &[zone, month]);
    for (id, at, user, paid) in [
        ("a", "02T10:00", "ann", json!(0.1)),
        ("b", "26T10:00", "ann", json!("0.2")),
        ("c", "31T22:59", "=bob", json!("free")),
        ("d", "31T23:00", "ann", json!(-3)),
    ] {
        let events = with(vec![event(id, at, user); 2], "paid", paid);
        site.write("events.gz", gzip(format!("{:#}", json!(events))));
        let report =
            site.json(&format!("events ingest played events.gz --received-at 2025-10-{at}Z"));
        assert_like(&report, json!([{"accepted": 1, "duplicates": 1}]));
    }
    assert_eq!(column(site, "month", "value"), json!([2, 1]));

    define(site, &[zone, month, "counts.paid = { by = ['user'], per = 'month', sum = 'paid' }"]);
    let (state, files) = (
        site.item("played#events"),
        site.on_blobs(async |blobs| blobs.list("events/").await.unwrap()),
    );
    let new = [json!(0), json!(0.3), json!(-3)]
        .map(|new| json!({"count": "paid", "old": null, "new": new}));
    assert_like(&site.json("events recount played --dry-run"), new.into());
    assert_has(site.ok("events recount played --dry-run"), "would change 3 values of paid");
    assert_eq!(
        (
            site.item("played#events"),
            site.on_blobs(async |blobs| blobs.list("events/").await.unwrap())
        ),
        (state, files)
    );

    site.ok("events recount played");
    assert_eq!(column(site, "month", "value"), json!([2, 1]));
    assert_like(&status(site), json!({"left_out": {"paid": {"events": 1}}}));
    let csv = site.ok("events counts played paid --format csv");
    assert_eq!(
        Vec::from_iter(csv.lines().map(|line| line.rsplitn(4, ',').last().unwrap())),
        [
            "period,user,value,left_out",
            "2025-10-01T00:00:00+02:00,'=bob,0,1",
            "2025-10-01T00:00:00+02:00,ann,0.3,0",
            "2025-11-01T00:00:00+01:00,ann,-3,0",
        ]
    );
}

fn a_damaged_sum_is_named_and_not_believed(site: &Site) {
    define(site, &[PLAYS]);
    ingest(site, &[event("a", "26T01:00", "ann")], "26T01:00", json!({"accepted": 1}));
    site.ok("tick");
    wait_for("the fold", || site.item("played#events")["folds"] == 1);
    site.on_blobs(async |blobs| {
        for key in blobs.list("events/played/sums/").await.unwrap() {
            let still_json = [&blobs.get(&key).await.unwrap().unwrap()[..], b" "].concat();
            blobs.put(vec![(key, still_json.into())]).await.unwrap();
        }
    });
    assert_has(site.fails(1, "events counts played plays"), "do not match the hash in its name");
}

fn events_count_once_across_a_25_hour_day(site: &Site) {
    define(site, &["timezone = 'Europe/Amsterdam'", PLAYS, VIEWERS]);
    assert_eq!(site.ok("events counts played plays"), "No counts.\n");
    let mut other = event("d", "26T01:40", "");
    other["video"] = 7.into();
    let night = [
        event("a", "25T22:00", "ann"),
        event("b", "26T00:30", "ann"),
        event("c", "26T01:30", "bob"),
        other,
    ];
    ingest(
        site,
        &[&night[..], &night[..1]].concat(),
        "26T02:00",
        json!({"accepted": 4, "duplicates": 1}),
    );
    ingest(site, &night, "26T03:00", json!({"received": 4, "duplicates": 4}));
    ingest(
        site,
        &[event("e", "26T22:59", "ann"), event("f", "26T23:00", "ann")],
        "26T23:00",
        json!({"accepted": 2}),
    );

    let days = json!([
        {"period": "2025-10-26T00:00:00+02:00", "key": ["v"], "value": 2, "closed": true},
        {"period": "2025-10-27T00:00:00+01:00", "key": ["v"], "value": 1},
    ]);
    assert_like(&site.json("events counts played viewers"), days);
    let range = "plays --since 2025-10-26T01:00 --until 2025-10-27";
    let hours =
        ["2025-10-26T02:00:00+02:00", "2025-10-26T02:00:00+01:00", "2025-10-26T23:00:00+01:00"];
    assert_eq!(column(site, &format!("{range} --key v"), "period"), json!(hours));
    assert_eq!(column(site, &format!("{range} --key 7"), "value"), json!([1]));
    assert_eq!(
        column(site, "viewers", "definition")[0],
        site.json("events define played")[0]["definition"]
    );
    assert_has(site.fails(1, "events counts played play"), "the nearest is \"plays\"");
    assert_has(site.fails(2, "events counts play plays"), "the nearest is \"played\"");
    assert_has(site.fails(2, "events counts played plays --since soon"), "\"soon\" is no time");
    assert_has(
        site.fails(1, "events ingest played events --received-at 2999-01-01"),
        "still to come",
    );
}

fn strays_are_kept_apart_with_their_reasons_and_alert(site: &Site) {
    let hook = Server::start();
    define(site, &["max_age = '7d'", PLAYS, &format!("[alerts]\nwebhook = '{}'", hook.url)]);
    let late = r#"{ "id": "late",  "at": "2025-10-20T01:00:00Z", "n": 1.50 }"#;
    let others =
        [event("ahead", "21T06:00", ""), event("old", "01T00:00", ""), event("", "20T20:00", "")];
    let huge = event("huge", "20T20:00", &"x".repeat(1 << 20));
    let good = event("good", "20T20:00", "");
    let text = format!("\u{feff}{late}\r\n\r\n{}{huge}\n{{\"id\": \"cut\n{good}", jsonl(&others));
    site.write("events", [b"\xff\xff\n", text.as_bytes()].concat());
    let report = site.json("events ingest played events --received-at 2025-10-20T21:00Z");
    let verdicts =
        json!({"received": 8, "accepted": 1, "late": 1, "future": 1, "invalid": 5, "too_old": 1});
    assert_like(&report, json!([verdicts]));
    assert_like(&status(site), json!({"totals": verdicts, "waiting": 0}));
    assert_eq!(column(site, "plays", "value"), json!([1]));
    assert_eq!(site.ok("events late played"), format!("{late}\n{}\n", others[0]));
    let invalid = site.json("events invalid played");
    for (at, why) in [
        "not JSON",
        "over 7d (`max_age`) before",
        "`id` is empty",
        "larger than 256 KiB",
        "not JSON",
    ]
    .iter()
    .enumerate()
    {
        assert_has(&invalid[at]["reason"], why);
    }
    assert_eq!(invalid[4]["event"], "{\"id\": \"cut");

    site.ok("tick");
    wait_for("the alert", || !hook.requests().is_empty());
    let alert: Value = serde_json::from_slice(&hook.requests()[0].body).unwrap();
    assert_like(&alert, json!({"feed": "played", "kind": "strays"}));
    assert_has(&alert["text"], "of 8 new events, 1 were late, 1 from the future, 5 invalid");
}

fn a_closed_period_changes_only_as_a_revision(site: &Site) {
    define(site, &["late = 'update'", PLAYS, VIEWERS]);
    let now = json!({"id": "now", "at": Timestamp::now(), "video": "v"});
    ingest(
        site,
        &[event("a", "20T01:00", "ann"), event("b", "20T02:00", "ann")],
        "20T02:00",
        json!({"accepted": 2}),
    );
    site.write("events", now.to_string());
    site.ok("events ingest played events");
    let late = [event("c", "20T01:00", "ann"), event("c", "20T01:00", "ann")];
    ingest(site, &late, "25T00:00", json!({"late": 1, "duplicates": 1}));
    let rows = json!([
        {"value": 2, "closed": true, "revision": 1},
        {"value": 1, "closed": true, "revision": 0},
        {"value": 1, "closed": false, "revision": 0},
    ]);
    assert_like(&site.json("events counts played plays"), rows);
    assert_like(&site.json("events counts played viewers"), json!([{"value": 1, "revision": 0}]));
    assert_has(
        site.ok("events define played"),
        "after the window is late, and is counted a second time",
    );
}

fn a_changed_definition_waits_for_a_recount(site: &Site) {
    define(site, &[PLAYS]);
    ingest(
        site,
        &[event("a", "20T01:00", "ann"), event("b", "20T01:00", "bot")],
        "20T02:00",
        json!({}),
    );
    let old = column(site, "plays", "definition");
    define(site, &[&PLAYS.replace(" }", ", where = 'user != \"bot\"' }"), VIEWERS]);
    ingest(site, &[event("c", "20T01:00", "bot")], "20T03:00", json!({"accepted": 1}));
    assert_has(site.stderr(), "events recount played");
    assert_eq!(
        (column(site, "plays", "value"), column(site, "plays", "definition")),
        (json!([3]), old.clone())
    );
    assert_has(site.fails(1, "events counts played viewers"), "yet: run `feedflip");
    // One of these has outlived its key.
    ingest(
        site,
        &[event("a", "20T01:00", "ann"), event("d", "20T01:00", "dan")],
        "23T00:00",
        json!({"late": 2}),
    );

    let revision = column(site, "plays", "revision")[0].as_u64();
    assert_like(&site.json("events recount played"), json!([{"batches": 3, "kept_before": null}]));
    assert_eq!(
        [column(site, "plays", "value"), column(site, "viewers", "value")],
        [json!([1]), json!([2])]
    );
    assert!(
        column(site, "plays", "definition") != old
            && column(site, "plays", "revision")[0].as_u64() > revision
    );
    ingest(site, &[event("a", "20T01:00", "ann")], "20T04:00", json!({"duplicates": 1}));
    assert_eq!(status(site)["outdated"], Value::Null);

    site.ok("events recount played --include-late");
    assert_eq!(column(site, "plays", "value"), json!([2]));
    assert_has(column(site, "plays", "definition"), "+late");
    site.ok("events recount played --dry-run");
    assert_has(site.stderr(), "takes late events out of the counts");
}

fn a_recount_past_the_archive_keeps_the_old_periods(site: &Site) {
    define(site, &[PLAYS]);
    ingest(site, &[event("a", "20T01:00", "bot")], "20T02:00", json!({}));
    ingest(
        site,
        &[
            event("b", "20T03:00", "bot"),
            event("c", "21T01:00", "bot"),
            event("d", "21T01:00", "ann"),
        ],
        "21T02:00",
        json!({"late": 1}),
    );
    // The first batch is made to look as if it had been archived long ago.
    let key = "events/played/generations/1/tallies/000000000001.json";
    let mut tally: Value = serde_json::from_str(&site.read(key)).unwrap();
    tally["archived"] = "2025-01-01T00:00:00Z".into();
    site.on_blobs(async |blobs| {
        blobs.delete(vec![key.to_owned()]).await.unwrap();
        blobs.put(vec![(key.to_owned(), tally.to_string().into())]).await.unwrap();
    });
    site.ok("tick");
    define(
        site,
        &["timezone = 'America/New_York'", &PLAYS.replace(" }", ", where = 'user != \"bot\"' }")],
    );
    let old = column(site, "plays", "definition")[0].take();
    wait_for("the collection", || site.item("played#events")["forgotten"]["through"] == 1);

    let recounted = site.json("events recount played")[0].take();
    assert_has(site.stderr(), "no longer reaches back");
    assert_like(&recounted, json!({"batches": 1, "kept_before": "2025-10-21T00:00:00Z"}));
    let rows = json!([
        {"period": "2025-10-20T01:00:00Z", "value": 1, "definition": old},
        {"period": "2025-10-20T21:00:00-04:00", "value": 1, "definition": recounted["definition"]},
    ]);
    assert_like(&site.json("events counts played plays"), rows);
    ingest(site, &[event("e", "21T01:00", "ann")], "21T02:00", json!({"accepted": 1}));
    assert_has(site.stderr(), "keys of that time may have expired");
}

fn racing_ingests_count_each_event_once(site: &Site) {
    define(site, &[PLAYS, VIEWERS]);
    let events: Vec<_> =
        (0..150).map(|n| event(&n.to_string(), "20T01:00", &(n % 40).to_string())).collect();
    let start = |from: usize| {
        site.write(&from.to_string(), jsonl(&events[from..from + 100]));
        site.start(&format!("events ingest played {from} --received-at 2025-10-20T02:00Z"))
    };
    let (racers, recount) = ([0, 25, 50].map(start), site.start("events recount played"));
    assert_eq!((racers.map(Background::wait), recount.wait()), ([Some(0); 3], Some(0)));
    assert_eq!(
        [column(site, "plays", "value"), column(site, "viewers", "value")],
        [json!([150]), json!([40])]
    );
    assert_like(&status(site)["totals"], json!({"accepted": 150, "duplicates": 150}));
}

#[test]
fn a_period_that_a_recount_opens_again_is_revised() {
    let (site, now) = (Site::embedded(), Timestamp::now().as_second());
    define(&site, &[PLAYS]);
    site.write("events", json!({"id": 1, "at": now - 72_000}).to_string());
    site.ok("events ingest played events --received-at 19h");
    assert_like(&site.json("events counts played plays"), json!([{"closed": true, "revision": 0}]));
    site.configure_whole(&format!(
        "[events.played]\nid = 'id'\ntime = 'at'\nwindow = '3d'\nlateness = '2d'\n{PLAYS}"
    ));
    site.ok("events recount played");
    assert_like(
        &site.json("events counts played plays"),
        json!([{"closed": false, "revision": 1}]),
    );
}

#[test]
fn a_pipe_that_stays_open_is_counted_as_it_goes() {
    let site = Site::embedded();
    define(&site, &[PLAYS]);
    let mut command = site.command("events ingest played");
    let mut ingest = Background(
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    writeln!(ingest.0.stdin.as_ref().unwrap(), "{}", json!({"id": 1, "at": Timestamp::now()}))
        .unwrap();
    wait_for("the event", || status(&site)["totals"]["accepted"] == 1);
    drop(ingest.0.stdin.take());
    assert_eq!(ingest.wait(), Some(0));
}

#[test]
fn on_lambda_events_sent_twice_through_sqs_count_once_under_keys_that_expire() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    define(&site, &[PLAYS]);
    let now = Timestamp::now().as_second();
    let events: Vec<_> = (0..30).map(|id| json!({"id": id, "at": now, "video": "v"})).collect();
    let send = |queue: &str, stream: &str, body: String| {
        let stream = MessageAttributeValue::builder().data_type("String").string_value(stream);
        let send =
            aws_sdk_sqs::Client::new(&emulator.sdk).send_message().queue_url(emulator.queue(queue));
        let send = send.message_body(body).message_attributes("stream", stream.build().unwrap());
        emulator.runtime.block_on(send.send()).unwrap();
    };
    send("ingest", "unknown", jsonl(&events));
    events.chunks(10).for_each(|events| send("ingest", "played", jsonl(events)));
    events[1..].iter().for_each(|event| emulator.send("ingest", format!("{event:#}")));
    send("ingest-dead-letters", "played", format!("nonsense\n{}", events[0]));
    assert_like(&site.json("redrive"), json!([{"redriven": {"ingest": 1}}]));
    wait_for("the events", || status(&site)["totals"]["received"] == 61);
    assert_like(&status(&site)["totals"], json!({"accepted": 30, "duplicates": 30, "invalid": 1}));
    assert_eq!(column(&site, "plays", "value"), json!([30]));
    // Only the message for no stream comes again.
    wait_for("the others to be deleted", || emulator.waiting("ingest") == 1);
    assert_has(site.log(), r#"there is no stream named \"unknown\""#);

    let (dynamodb, table) =
        (aws_sdk_dynamodb::Client::new(&emulator.sdk), emulator.resources().table);
    // The emulator does not pass this on to the table.
    let template = std::fs::read_to_string(repository().join("infra/template.yaml")).unwrap();
    assert_has(template, "TimeToLiveSpecification: { AttributeName: expires, Enabled: true }");
    let items =
        emulator.runtime.block_on(dynamodb.scan().table_name(table).send()).unwrap().items.unwrap();
    let keys = items.iter().filter(|item| item["pk"].as_s().unwrap().starts_with("key#played#"));
    let days =
        keys.map(|key| (key["expires"].as_n().unwrap().parse::<i64>().unwrap() - now) / 86_400);
    assert_eq!(Vec::from_iter(days), [15; 30], "the window, and the retry horizon");
}

/// The emulator's own batches have at most ten messages, so the function is invoked directly.
#[test]
fn on_lambda_a_full_batch_is_one_write_and_gives_back_only_what_failed() {
    let site = Site::on_aws(&[]);
    define(&site, &[PLAYS]);
    let message = |number: u32| {
        let stream = if number == 500 { "unknown" } else { "played" };
        json!({
            "messageId": number.to_string(),
            "receiptHandle": number.to_string(),
            "body": json!({"id": number % 900, "at": Timestamp::now(), "video": "v"}).to_string(),
            "messageAttributes": {"stream": {"dataType": "String", "stringValue": stream}},
        })
    };
    let batch = json!({"Records": Value::from_iter((0..1000).map(message))});
    let reply = site.emulator.as_ref().unwrap().invoke("ingest", &batch);
    assert_eq!(reply, json!({"batchItemFailures": [{"itemIdentifier": "500"}]}));
    assert_eq!(site.item("played#events")["archived"], 1);
    wait_for("the counting", || status(&site)["totals"]["received"] == 999);
    assert_like(&status(&site)["totals"], json!({"accepted": 899, "duplicates": 100}));
}

#[test]
fn the_example_sets_aside_the_event_that_is_20_hours_late() {
    let site = Site::embedded();
    let mut demo = std::process::Command::new(repository().join("examples/viewers/demo"));
    let output = site.run(0, demo.env("FEEDFLIP", crate::support::binary("feedflip")));
    let counts: Vec<_> =
        output.lines().filter(|line| line.starts_with("2026-03-14T00:00:00+01:00")).collect();
    let values = counts.iter().map(|line| line.split_whitespace().nth(1).unwrap());
    assert_eq!(Vec::from_iter(values), ["3", "1", "4", "1"], "{output}");
    assert_has(&output, "2026-03-01T00:00:00+01:00,canal-house-tour,4,0,");
    assert_has(&output, "2026-03-01T00:00:00+01:00,canal-house-tour,9.8,0,");
}
