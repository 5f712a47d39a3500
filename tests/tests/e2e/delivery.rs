//! Portals and files.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{
    Gate, Reply, Request, Server, Site, assert_has, assert_like, homes, wait_for, with,
};

on_both_back_ends!(
    a_flip_reaches_a_throttling_portal,
    a_refused_object_is_parked_until_it_changes,
    only_the_newest_state_is_sent_and_removals_go_first,
    an_object_that_leaves_where_is_removed,
    a_portal_that_is_down_delays_nothing_else,
    a_request_is_made_from_templates_and_credentials,
    files_are_replaced_whole_and_text_stays_text,
);

/// Holds what it is sent, unless the test's `hook` answers first.
struct Portal {
    server: Server,
    listed: Arc<Mutex<BTreeMap<String, Value>>>,
}

impl Portal {
    fn start() -> Self {
        let portal = Self { server: Server::start(), listed: Arc::default() };
        portal.hook(|_| None);
        portal
    }

    fn hook(&self, hook: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        let listed = Arc::clone(&self.listed);
        self.server.respond(move |request| {
            hook(request).unwrap_or_else(|| {
                let (id, mut listed) = (request.path[1..].to_owned(), listed.lock().unwrap());
                match serde_json::from_slice(&request.body) {
                    Ok(object) => drop(listed.insert(id, object)),
                    Err(_) if listed.remove(&id).is_none() => return Reply::status(404, ""),
                    Err(_) => {}
                }
                Reply::ok(r#"{"ok": true}"#)
            })
        });
    }

    fn config(&self, more: &str) -> String {
        let url = &self.server.url;
        format!(
            "[feeds.homes.destinations.portal]\nkind = 'http'\nurl = '{url}/{{{{ id }}}}'\n{more}\n"
        )
    }

    fn listed(&self) -> Vec<Value> {
        self.listed.lock().unwrap().values().cloned().collect()
    }

    /// The requests that `action` leads to, such as `PUT /h00001`.
    fn asked(&self, action: impl FnOnce()) -> Vec<String> {
        let before = self.server.requests().len();
        action();
        let requests = self.server.requests().into_iter().skip(before);
        requests.map(|request| format!("{} {}", request.method, request.path)).collect()
    }
}

/// Where a file destination goes, and how to read it back.
fn export_path(site: &Site, name: &str) -> String {
    site.incoming().replace("incoming", &format!("exports/{name}"))
}

fn exported(site: &Site, name: &str) -> String {
    let key = format!("exports/{name}");
    match site.emulator {
        Some(_) => site.read(&key),
        None => std::fs::read_to_string(site.path(&key)).unwrap(),
    }
}

fn file_config(site: &Site, name: &str, more: &str) -> String {
    let (table, path) = (name.replace('.', "_"), export_path(site, name));
    format!("[feeds.homes.destinations.{table}]\nkind = 'file'\npath = '{path}'\n{more}\n")
}

fn a_flip_reaches_a_throttling_portal(site: &Site) {
    let (portal, asked) = (Portal::start(), AtomicUsize::new(0));
    portal.hook(move |_| match asked.fetch_add(1, SeqCst) {
        5 => Some(Reply::status(429, "").header("Retry-After", 1)),
        12 => Some(Reply::status(503, "")),
        _ => None,
    });
    site.configure(&format!("every = '3650d'\n{}", portal.config("rate = '20/s'")));
    site.feed(&homes(0..30));
    // No command asks for the delivery.
    site.ok("tick");
    wait_for("the hint", || site.log().contains("portal has asked for a pause"));
    wait_for("the delivery", || site.status()["destinations"][0]["sent"] == 30);
    assert_eq!(portal.listed(), homes(0..30));
    let requests = portal.server.requests();
    let keys = requests.iter().map(|request| (&request.headers["idempotency-key"], &request.path));
    assert_eq!(
        (requests.len(), BTreeMap::from_iter(keys).len()),
        (32, 30),
        "a retry has the same key"
    );
    assert_eq!(requests[0].headers["content-type"], "application/json");
    assert_like(&site.json("why homes h00003")[0], json!({"deliveries": [{"state": "delivered"}]}));

    site.feed(&with(homes(0..30), "price", 1));
    site.sync("published", json!({"updated": 30}));
    assert_eq!(portal.asked(|| drop(site.ok("deliver homes"))), [""; 0]);
    site.ok("rollback homes --to 1");
    assert_eq!(portal.listed(), homes(0..30));
    assert_eq!(portal.asked(|| drop(site.ok("deliver homes --all"))).len(), 30);
}

fn a_refused_object_is_parked_until_it_changes(site: &Site) {
    let (portal, alerts) = (Portal::start(), Server::start());
    portal.hook(|request| match request.path.as_str() {
        "/h00001" => Some(Reply::status(422, "photo too small")),
        "/h00003" => Some(Reply::status(400, r#"{"ok": true}"#)),
        "/h00002" => Some(Reply::ok(r#"{"ok": false, "error": "no town"}"#)),
        _ => None,
    });
    site.configure(&format!(
        "{}[alerts]\nwebhook = '{}'",
        portal.config("ok_when = 'body.ok'"),
        alerts.url
    ));
    site.feed(&homes(0..5));
    assert_has(&site.sync("published", json!({}))["warnings"], "portal has 3 parked");
    assert_has(site.ok("why homes h00001"), "422 Unprocessable Entity: \"photo too small\"");
    assert_has(site.ok("why homes h00002"), "no town");
    assert_has(site.ok("status"), "to portal: up to date, 3 parked");
    wait_for("the alert", || !alerts.requests().is_empty());
    let alert = serde_json::from_slice(&alerts.requests()[0].body).unwrap();
    assert_like(&alert, json!({"feed": "homes", "destination": "portal", "kind": "parked"}));

    portal.hook(|_| None);
    let changed = [homes(0..1), with(homes(1..2), "price", 1), homes(2..5)].concat();
    site.feed(&changed);
    assert_eq!(portal.asked(|| drop(site.sync("published", json!({})))), ["PUT /h00001"]);
    let outcome = json!([{"destination": "portal", "sent": 2, "parked": 0, "up_to_date": true}]);
    assert_like(&site.json("deliver homes --to portal --retry-parked"), outcome);
    assert_eq!((portal.listed(), alerts.requests().len()), (changed, 1));
    assert_eq!(site.status()["destinations"][0]["conditions"], json!({}));
    assert_has(site.fails(2, "deliver homes --to protal"), "the nearest is \"portal\"");
}

fn only_the_newest_state_is_sent_and_removals_go_first(site: &Site) {
    let portal = Portal::start();
    site.configure(&format!("keep = {{ versions = 1, age = '0s' }}\n{}", portal.config("")));
    site.feed(&homes(0..20));
    site.sync("published", json!({}));
    site.wait_until_idle();
    for (price, end) in [(1, 25), (2, 19), (3, 19)] {
        site.feed(&[with(homes(0..1), "price", price), homes(1..end)].concat());
        site.sync_with("--no-deliver", "published", json!({}));
    }
    assert_like(&site.json("gc homes --grace 0s"), json!([{"oldest_kept": 1}]));
    assert_has(site.ok("why homes h00019"), "at portal: waiting");
    assert_eq!(portal.asked(|| drop(site.ok("deliver homes"))), ["DELETE /h00019", "PUT /h00000"]);
    assert_eq!(portal.listed()[0]["price"], 3);
    assert_like(&site.json("gc homes --grace 0s"), json!([{"oldest_kept": 4}]));
}

fn an_object_that_leaves_where_is_removed(site: &Site) {
    let portal = Portal::start();
    site.configure(&portal.config("where = 'price < 1003'"));
    site.feed(&homes(0..6));
    assert_eq!(portal.asked(|| drop(site.sync("published", json!({})))).len(), 3);
    // One leaves, one changes outside, and one cannot be judged.
    let prices = [json!(2000), json!(1001), json!("ask"), json!(3000), json!(1004), json!(1005)];
    let changed = homes(0..6)
        .into_iter()
        .zip(prices)
        .flat_map(|(home, price)| with(vec![home], "price", price));
    site.feed(&Vec::from_iter(changed));
    assert_eq!(portal.asked(|| drop(site.sync("published", json!({})))), ["DELETE /h00000"]);
    assert_has(site.ok("why homes h00002"), "cannot be decided");
    assert_has(site.ok("why homes h00003"), "fails the destination's `where`");

    site.configure(&portal.config("where = 'id > \"h00003\"'"));
    site.ok("deliver homes");
    assert_eq!(portal.listed(), homes(4..6));
}

fn a_portal_that_is_down_delays_nothing_else(site: &Site) {
    let portal = Portal::start();
    portal.hook(|_| Some(Reply::status(502, "down")));
    site.configure(&(portal.config("max_lag = '1s'") + &file_config(site, "homes.jsonl", "")));
    site.feed(&homes(0..40));
    // So that only the command starts a delivery, and not a stack's finalizer too.
    site.sync_with("--no-deliver", "published", json!({}));
    assert_has(&site.sync("unchanged", json!({}))["warnings"], "portal is not up to date");
    assert_eq!(exported(site, "homes.jsonl").lines().count(), 40);
    assert!(portal.server.requests().len() < 20, "a portal that is down is only probed");
    let conditions = site.status()["destinations"][1]["conditions"].take();
    assert_has(&conditions["delivery_failed"]["text"], "502 Bad Gateway");
    assert_has(&conditions["lag"]["text"], "over 1s behind");

    portal.hook(|_| Some(Reply::status(403, "")));
    assert_has(site.fails(1, "deliver homes"), "Check the credentials");
    // One object that upsets it holds up no other.
    portal.hook(|request| (request.path == "/h00000").then(|| Reply::status(500, "")));
    assert_has(site.fails(1, "deliver homes"), "for \"h00000\", it answered 500");
    assert_eq!(portal.listed(), homes(1..40));
    portal.hook(|_| None);
    site.ok("deliver homes");
    assert_like(&site.status()["destinations"][1], json!({"lag_seconds": 0, "sent": 40}));
    assert_eq!(site.status()["destinations"][1]["conditions"], json!({}));
}

fn a_request_is_made_from_templates_and_credentials(site: &Site) {
    let (portal, issuer, secret) = (Server::start(), Server::start(), site.secret("s3cr3t-value"));
    let issued = AtomicUsize::new(0);
    issuer.respond(move |_| {
        Reply::json(json!({"access_token": format!("token-{}", issued.fetch_add(1, SeqCst))}))
    });
    portal.respond(|request| match (&*request.headers["authorization"], request.body.len()) {
        ("Bearer token-0", _) => Reply::status(401, ""),
        (_, 60..) => Reply::status(400, format!("no {}", request.path)),
        _ => Reply::ok(""),
    });
    site.write("home.xml.j2", "<home v='{{ version }}'>{{ object.title }}</home>");
    let (url, issuer) = (&portal.url, &issuer.url);
    site.configure(&format!(
        "guard.action = 'warn'
         [feeds.homes.destinations.portal]
         kind = 'http'
         url = '{url}/{secret}/{{{{ id }}}}'
         method = 'POST'
         template = 'home.xml.j2'
         query.a = 'b c'
         oauth2 = {{ token_url = '{issuer}', client_id = 'me', client_secret = 'pw' }}
         delete = {{ method = 'POST', url = '{url}/remove', template = '{{\"was\": \"{{{{ object.title }}}}\"}}' }}"
    ));
    let long = json!({"id": "long", "title": "x".repeat(60)});
    site.feed(&[
        json!({"id": "a/${HOME}", "title": "<\"&"}),
        json!({"id": "..", "title": ""}),
        long.clone(),
    ]);
    site.sync("published", json!({}));
    let sent =
        portal.requests().into_iter().rfind(|request| request.path.contains("HOME")).unwrap();
    assert_eq!(sent.path, "/s3cr3t-value/a%2F%24%7BHOME%7D?a=b%20c");
    assert_eq!(sent.body, b"<home v='1'>&lt;&quot;&amp;</home>");
    assert_eq!(sent.headers["content-type"], "application/xml");
    assert_has(site.ok("why homes .."), "cannot be part of a URL's path");
    assert_has(site.ok("why homes long"), "no /***/long");

    site.feed(&[json!({"id": "..", "title": ""}), long]);
    site.sync("published", json!({"deleted": 1}));
    let removal = portal.requests().pop().unwrap();
    assert_eq!((&*removal.path, &*removal.body), ("/remove?a=b%20c", &br#"{"was": "<\"&"}"#[..]));
    site.wait_until_idle();
    assert!(site.keys().iter().all(|key| !site.read(key).contains("s3cr3t")));
}

fn files_are_replaced_whole_and_text_stays_text(site: &Site) {
    let template = "<r n='{{ objects | length }}'>{% for o in objects %}<t>{{ o.object.title }}</t>{% endfor %}</r>";
    site.write("feed.j2", template);
    let files =
        [("a.json", "where = 'price < 0'"), ("a.csv", ""), ("a.xml", "template = 'feed.j2'")];
    site.configure(&files.map(|(name, more)| file_config(site, name, more)).concat());
    let good = [
        json!({"id": "a", "title": "=1 <&\u{1}", "price": -5}),
        json!({"id": "b", "title": "b", "price": 7}),
    ];
    site.feed(&good);
    site.sync("published", json!({}));
    assert_eq!(exported(site, "a.json"), format!("[\n{}\n]\n", good[0]));
    assert_eq!(exported(site, "a.csv"), "id,title,price\na,'=1 <&\u{1},-5\nb,b,7\n");
    let xml = "<r n='2'><t>=1 &lt;&amp;</t><t>b</t></r>";
    assert_eq!(exported(site, "a.xml"), xml);

    site.feed(&[&good[..], &[json!({"id": "c"})]].concat());
    let warnings = site.sync("published", json!({}))["warnings"].take();
    assert_has(&warnings, "`o.object.title` is not there");
    assert_has(&warnings, r#"at the object \"c\""#);
    assert_has(&warnings, "a_json has 1 parked");
    assert_eq!(exported(site, "a.xml"), xml, "the old file stays");

    // Large enough to go to S3 in parts.
    site.configure(&file_config(
        site,
        "big.txt",
        "template = \"{% for o in objects %}{{ 'x' * 6000000 }}{% endfor %}\"",
    ));
    site.ok("deliver homes");
    assert_eq!(exported(site, "big.txt").len(), 18_000_000);
}

#[test]
fn a_killed_sender_is_followed_where_it_stopped() {
    let (site, portal, gate) = (Site::embedded(), Portal::start(), Gate::default());
    site.configure(&portal.config(""));
    site.feed(&homes(0..100));
    site.sync_with("--no-deliver", "published", json!({}));
    let held = gate.clone();
    portal.hook(move |request| {
        (request.path == "/h00070").then(|| held.wait());
        None
    });
    let sender = site.start("deliver homes");
    wait_for("the rest of its round", || portal.listed().len() == 95);
    assert_has(&site.sync("unchanged", json!({}))["warnings"], "another process is sending");
    drop(sender);
    gate.open();
    wait_for("the request that was under way", || portal.listed().len() == 96);
    // It is sent, though the version that it stood in never reached the portal whole.
    site.feed(&[homes(0..70), homes(71..100)].concat());
    let asked = portal.asked(|| drop(site.sync("published", json!({}))));
    assert_eq!((&*asked[0], asked.len()), ("DELETE /h00070", 100 - 64));
    assert_eq!(portal.listed().len(), 99);
}

#[test]
fn a_rate_budget_outlives_its_sender() {
    for rate in ["3/h", "3/day"] {
        let (site, portal) = (Site::embedded(), Portal::start());
        site.configure(&portal.config(&format!("rate = '{rate}'\nconcurrency = 1")));
        site.feed(&homes(0..2));
        site.sync("published", json!({}));
        site.feed(&homes(0..9));
        assert_has(&site.sync("published", json!({}))["warnings"], "its rate limit is used up");
        site.fails(1, "deliver homes");
        site.ok("tick");
        assert_eq!(portal.server.requests().len(), 3);
        assert_like(&site.status()["destinations"][0], json!({"waiting": 6}));
    }
}

#[test]
fn objects_that_upset_a_portal_do_not_keep_the_others_out() {
    for (status, upsetting) in [(500, 6), (403, 1)] {
        let (site, portal) = (Site::embedded(), Portal::start());
        let upsets = move |request: &Request| request.path < format!("/h{upsetting:05}");
        portal.hook(move |request| upsets(request).then(|| Reply::status(status, "")));
        site.configure(&portal.config("concurrency = 1"));
        site.feed(&homes(0..12));
        site.sync("published", json!({}));
        assert_has(site.fails(1, "deliver homes"), "for \"h0000");
        assert_eq!(portal.listed(), homes(upsetting..12));
    }
}

#[test]
fn a_removal_never_goes_to_a_collection() {
    let (site, portal) = (Site::embedded(), Portal::start());
    portal.hook(|_| Some(Reply::ok("")));
    let config = portal.config("method = 'POST'").replace("{{ id }}", "{{ object.price }}/homes");
    site.configure(&config);
    site.feed(&homes(0..20));
    site.sync("published", json!({}));
    site.feed(&homes(1..20));
    assert_eq!(portal.asked(|| drop(site.sync("published", json!({})))), [""; 0]);
    site.configure(&format!("{config}delete.url = '{}/{{{{ object.id }}}}'", portal.server.url));
    assert_eq!(portal.asked(|| drop(site.ok("deliver homes --retry-parked"))), ["DELETE /h00000"]);
}

#[test]
fn a_local_file_is_readable_by_others_and_comes_back_when_it_is_lost() {
    let mode = |path| std::os::unix::fs::MetadataExt::mode(&std::fs::metadata(path).unwrap());
    let site = Site::embedded();
    site.configure(&file_config(&site, "homes.json", ""));
    site.feed(&homes(0..2));
    site.sync_with("--dry-run", "published", json!({}));
    assert!(!site.path("exports").exists());
    site.sync("published", json!({}));
    assert_eq!(mode(site.path("exports/homes.json")), mode(site.path("feedflip.toml")));
    std::fs::rename(
        site.path("exports/homes.json"),
        site.path("exports/.homes.json.feedflip-left"),
    )
    .unwrap();
    site.sync("unchanged", json!({}));
    assert_has(exported(&site, "homes.json"), "h00001");
    assert_eq!(std::fs::read_dir(site.path("exports")).unwrap().count(), 1);
}
