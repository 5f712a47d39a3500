//! Events over HTTP: from pages without a token, and from many senders at once.

use std::{fs, thread};

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Browser, Reply, Server, Site, assert_has, repository, wait_for};

on_both_back_ends!(
    the_manual_s_script_sends_again_and_each_event_counts_once,
    a_page_is_limited_and_what_is_omitted_is_stored_nowhere,
);

const ORIGIN: &str = "https://www.example.com";

fn define(site: &Site, more: &str) {
    site.configure_whole(&format!(
        "[events.played]\nid = 'event_id'\ntime = 'occurred_at'\nwindow = '2h'\nlateness = '1h'
         counts.watched = {{ per = 'month', sum = 'seconds' }}\n{more}"
    ));
}

fn event(id: u32) -> Value {
    json!({"event_id": id, "occurred_at": Timestamp::now(), "seconds": 1, "ip": "192.0.2.77"})
}

fn total(site: &Site, verdict: &str) -> u64 {
    site.json("events status played")[0]["totals"][verdict].as_u64().unwrap()
}

/// The sum of all periods, since a test may run at the end of a month.
fn watched(site: &Site) -> f64 {
    let rows = site.json("events counts played watched");
    rows.as_array().unwrap().iter().map(|row| row["value"].as_f64().unwrap()).sum()
}

fn the_manual_s_script_sends_again_and_each_event_counts_once(site: &Site) {
    let website = Server::start();
    define(site, &format!("intake.origins = ['{}']", website.url));
    let api = Api::of(site);
    let manual = fs::read_to_string(repository().join("docs/guides/sending-events.md")).unwrap();
    let script = manual.split("```js").nth(1).unwrap().split("```").next().unwrap();
    let script = script.replace("https://feeds.example.com", &api.url);
    website.always(
        Reply::ok(format!("<!doctype html><script>{script}</script>"))
            .header("content-type", "text/html"),
    );

    // The first two replies are lost, and a beacon goes out while the events are still unconfirmed.
    let visit = "const [url, done] = arguments, send = fetch;
        let toLose = 2;
        fetch = async (...request) => { const reply = await send(...request); if (toLose-- > 0) throw new Error(); return reply; };
        for (let n = 1; n <= 250; n++) track({ seconds: n / 4 });
        navigator.sendBeacon(eventsUrl, JSON.stringify([...unsent].slice(0, 200)));
        Object.defineProperty(document, 'hidden', { value: true });
        document.dispatchEvent(new Event('visibilitychange'));
        (async () => {
          while (unsent.size > 0) await flush();
          const read = await send(`${url}/events/played/counts/watched`).catch(() => null);
          done(read?.ok ?? false);
        })();";
    let browser = Browser::start();
    browser.open(&website.url);
    assert_eq!(
        browser.command("/execute/async", json!({"script": visit, "args": [api.url]})),
        false
    );
    wait_for("the counting", || total(site, "received") >= 550);
    wait_for("the last events", || total(site, "accepted") == 250);
    assert_eq!(watched(site), (1..=250).map(|n| f64::from(n) / 4.0).sum::<f64>());
}

fn a_page_is_limited_and_what_is_omitted_is_stored_nowhere(site: &Site) {
    define(site, &format!("omit = ['ip']\nintake = {{ origins = ['{ORIGIN}/'], rate = '4/h' }}"));
    let api = Api::of(site);
    let send =
        |origin, body: &str| api.call(Method::POST, "/events/played", &[("origin", origin)], body);
    let (mut late, cut) = (event(1), event(2).to_string().replace('}', ""));
    late["occurred_at"] = json!(Timestamp::now().as_second() - 5000);
    let envelope =
        json!({"Type": "Notification", "TopicArn": "t", "Message": event(3).to_string()});
    for body in [json!([event(0), late]).to_string(), cut, envelope.to_string()] {
        assert_eq!(send(ORIGIN, &body).status, 202);
    }
    let refused = send(ORIGIN, &event(4).to_string());
    assert_eq!(
        (refused.status, refused.header("access-control-allow-origin")),
        (429, Some(ORIGIN))
    );
    assert_eq!(send(ORIGIN, &"x".repeat((64 << 10) + 1)).status, 413);
    assert_eq!(send("https://www.example.com.evil.example", "{}").status, 401);
    assert_eq!(api.post("/events/played", &event(5).to_string()).status, 202);
    let preflight = api.call(Method::OPTIONS, "/events/played", &[("origin", ORIGIN)], "");
    assert_eq!(preflight.header("access-control-allow-headers"), Some("content-type"));

    wait_for("the counting", || total(site, "received") == 5);
    assert_eq!((watched(site), total(site, "late"), total(site, "invalid")), (3.0, 1, 1));
    let mut stored = site.ok("events late played") + &site.ok("events invalid played");
    for key in site.on_blobs(async |blobs| blobs.list("events/").await.unwrap()) {
        stored += &site.read(&key);
    }
    assert!(stored.contains("withheld") && !stored.contains("192.0.2.77"), "{stored}");
    site.ok("tick");
    wait_for("the alert", || site.ok("events status played").contains("`intake.rate`"));
}

#[test]
fn requests_that_arrive_together_share_a_write_and_survive_a_kill() {
    let site = Site::embedded();
    define(&site, "");
    let api = Api::of(&site);
    thread::scope(|scope| {
        for sender in 0..30 {
            let api = &api;
            scope.spawn(move || {
                for id in 10 * sender..10 * sender + 10 {
                    assert_eq!(api.post("/events/played", &event(id).to_string()).status, 202);
                }
            });
        }
    });
    drop(api);
    site.ok("tick");
    assert_eq!(watched(&site), 300.0);
    assert!(site.item("played#events")["archived"].as_u64().unwrap() < 300);
}

#[test]
fn on_lambda_a_request_goes_by_the_queue_unless_it_does_not_fit_a_message() {
    let site = Site::on_aws(&[]);
    define(&site, "");
    let (api, mut large) = (Api::of(&site), event(0));
    large["text"] = "x".repeat(255 << 10).into();
    let emulator = site.emulator.as_ref().unwrap();
    let archived_and_queued =
        || (site.item("played#events")["archived"].take(), emulator.waiting("ingest"));
    emulator.holding("ingest", || {
        for body in [large.to_string(), "\u{1}".to_owned()] {
            assert_eq!(api.post("/events/played", &body).status, 202);
        }
        assert_eq!(archived_and_queued(), (json!(2), 0));
        // The emulator's batches have at most ten messages.
        for id in 1..=10 {
            assert_eq!(api.post("/events/played", &event(id).to_string()).status, 202);
        }
        assert_eq!(archived_and_queued(), (json!(2), 10));
    });
    wait_for("the counting", || total(&site, "received") == 12);
    assert_eq!(watched(&site), 11.0);
    assert_eq!(site.item("played#events")["archived"], 3, "the queued ones share a write");
    assert_has(site.ok("events status played"), "1 invalid");
}
