//! `serve --tick`, the only process that a server needs.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::support::{
    ADMIN_TOKEN, Api, Gate, Reply, Server, Site, assert_has, assert_like, homes, jsonl, wait_for,
};

fn start(site: &Site) -> Api {
    Api::start(site, "serve --tick --quiet", &[("FEEDFLIP_ADMIN_TOKEN", ADMIN_TOKEN)])
}

fn terminate(api: Api) -> Option<i32> {
    let server = api.server.unwrap();
    server.signal("TERM");
    server.wait()
}

#[test]
fn two_copies_keep_the_schedule_and_the_last_good_configuration() {
    let (site, receiver) = (Site::embedded(), Server::start());
    let keys = format!("every = '3650d'\n[alerts]\nto.a = {{ webhook = '{}' }}", receiver.url);
    site.configure(&keys);
    site.feed(&homes(0..3));
    let [api, other] = [start(&site), start(&site)];
    wait_for("the first tick", || site.status()["version"] == 1);

    site.configure(&format!("evry = 1\n{keys}"));
    site.feed(&homes(0..4));
    assert_like(
        &api.act("/feeds/homes/sync", "").json(),
        json!({"outcome": "published", "version": 2}),
    );
    wait_for("the next tick", || !receiver.requests().is_empty());
    assert_has(&api.get("/status").json()["conditions"]["config"]["text"], "unknown key `evry`");

    site.configure(&format!("omit = ['price']\n{keys}"));
    assert_like(&other.act("/feeds/homes/sync", "").json(), json!({"counts": {"updated": 4}}));
    assert_eq!([terminate(api), terminate(other)], [Some(0), Some(0)]);
    let began = receiver
        .requests()
        .into_iter()
        .map(|request| request.json())
        .filter(|alert| alert["phase"] == "began");
    assert_like(&began.collect(), json!([{"kind": "config"}]));
}

#[test]
fn sigterm_leaves_a_run_to_be_resumed() {
    let (site, gate) = (Site::embedded(), Gate::default());
    site.configure("every = '3650d'");
    site.source
        .always(Reply { stall_at: Some((100, gate.clone())), ..Reply::ok(jsonl(&homes(0..50))) });
    let api = start(&site);
    wait_for("the run", || !site.source.requests().is_empty());
    assert_eq!(terminate(api), Some(0));
    assert_like(
        &site.status(),
        json!({"running": {"stalled": true}, "conditions": {"failed": null}}),
    );

    gate.open();
    let _api = start(&site);
    wait_for("the next start", || site.status()["version"] == 1);
    site.assert_published(&homes(0..50));
}

#[test]
fn sigterm_lets_a_portal_answer_what_it_has_been_sent() {
    let (site, portal, gate) = (Site::embedded(), Server::start(), Gate::default());
    let (waiting, ids) = (gate.clone(), AtomicU32::new(0));
    portal.respond(move |_| {
        waiting.wait();
        Reply::json(json!({"id": ids.fetch_add(1, Ordering::Relaxed)}))
    });
    site.configure(&format!(
        "every = '3650d'\n[feeds.homes.destinations.portal]\nkind = 'http'\nurl = '{0}/{{{{ remote_id }}}}'
         create = {{ url = '{0}/new', remote_id = 'body.id' }}",
        portal.url
    ));
    site.feed(&homes(0..100));
    let api = start(&site);
    wait_for("a request", || !portal.requests().is_empty());
    let (address, server) = (api.url.replace("http://", ""), api.server.unwrap());
    server.signal("TERM");
    wait_for("the server to stop listening", || std::net::TcpStream::connect(&address).is_err());
    gate.open();
    assert_eq!(server.wait(), Some(0));
    assert!(portal.requests().len() < 100);

    site.ok("deliver homes");
    assert_eq!(
        (portal.requests().len(), &site.status()["destinations"][0]["in_doubt"]),
        (100, &json!(0))
    );
}
