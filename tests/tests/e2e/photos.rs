//! Photos, from their hosts and from zips to files, tables and portals.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    Database, Gate, Reply, Request, Server, Site, assert_has, assert_like, jsonl, png, wait_for,
    zip,
};

on_both_back_ends!(
    mapped_listings_reach_a_child_table_with_their_photos,
    bad_photos_are_named_and_only_listed_hosts_are_asked,
    a_lost_file_is_fetched_again_and_gc_removes_just_its_own,
    photos_in_a_zip_outlast_it,
    a_host_that_hangs_holds_up_neither_a_sync_nor_a_portal,
    all_fetchers_together_keep_to_the_rate,
    a_second_feed_gets_photos_while_the_first_stays_live,
);

const CARD: &str = "sizes.card = '20x20'";

/// The photo at `/N/…` has the shade N.
fn photo_for(request: &Request) -> Reply {
    Reply::ok(png(40, 20, request.path.split('/').nth(1).unwrap().parse().unwrap()))
}

fn photo_host() -> Server {
    let host = Server::start();
    host.respond(photo_for);
    host
}

fn authority(host: &Server) -> &str {
    host.url.strip_prefix("http://").unwrap()
}

fn media_table(site: &Site, feed: &str, hosts: &[&Server], more: &str) -> String {
    let hosts = Vec::from_iter(hosts.iter().map(|host| authority(host)));
    format!(
        "[feeds.{feed}.media]\npath = 'photos'\nhosts = {hosts:?}\nto = '{}'\n\
         base_url = 'https://site.example/media'\n{more}\n",
        site.media()
    )
}

fn home(id: &str, host: &Server, shades: impl IntoIterator<Item = u8>) -> Value {
    let photos = shades.into_iter().map(|shade| format!("{}/{shade}/photo.png", host.url));
    json!({"id": id, "photos": Value::from_iter(photos)})
}

fn photos_of(site: &Site, id: &str) -> Vec<Value> {
    site.json(&format!("get homes {id}"))[0]["photos"].as_array().unwrap().clone()
}

fn key_of(address: &Value) -> String {
    address.as_str().unwrap().strip_prefix("https://site.example/").unwrap().to_owned()
}

fn file(site: &Site, address: &Value) -> Vec<u8> {
    site.on_photos(async |files| files.get(&key_of(address)).await.unwrap().unwrap().to_vec())
}

fn mapped_listings_reach_a_child_table_with_their_photos(site: &Site) {
    let (host, database) = (photo_host(), Database::postgres());
    site.configure(&format!(
        r#"fields.title = "title_case(Name)"
           fields.photos = "Media.map(m, {{'key': m.Key, 'text': m.Text, 'link': m.URL}})"
           {}
           [feeds.homes.destinations.site]
           kind = 'sql'
           url = '{}'
           table = 'homes'
           columns = {{ title = 'text' }}
           children.photos = {{ path = 'photos', columns = {{ text = 'text', card = 'text', width = 'integer' }} }}"#,
        media_table(site, "homes", &[&host], &format!("{CARD}\nurl = 'link'\nid = 'key'")),
        site.secret(&database.url()),
    ));
    let listing = |signature: &str, texts: &[(u8, &str)]| {
        let item = |(key, text): &(u8, &str)| json!({"Key": key, "Text": text, "URL": format!("{}/{key}/{signature}/p", host.url)});
        json!({"id": "a", "Name": "ELM LANE", "Media": Value::from_iter(texts.iter().map(item))})
    };
    site.feed(&[listing("first", &[(1, "Hall"), (2, "Attic")])]);
    site.sync("published", json!({"inserted": 1}));
    let rows =
        || database.run("SELECT title, text, width FROM homes NATURAL JOIN photos ORDER BY text");
    assert_eq!(rows(), ["Elm Lane|Attic|40", "Elm Lane|Hall|40"]);
    let card = json!(database.run("SELECT card FROM photos")[0]);
    let picture =
        image::load_from_memory_with_format(&file(site, &card), image::ImageFormat::WebP).unwrap();
    assert_eq!((picture.width(), picture.height()), (20, 10));
    if let Some(emulator) = &site.emulator {
        let head = aws_sdk_s3::Client::new(&emulator.sdk)
            .head_object()
            .bucket(emulator.resources().bucket);
        let head = emulator.runtime.block_on(head.key(key_of(&card)).send()).unwrap();
        assert_eq!(head.content_type(), Some("image/webp"));
        assert_has(head.cache_control().unwrap(), "immutable");
    }

    site.feed(&[listing("second", &[(1, "Hall"), (2, "Attic")])]);
    site.sync("unchanged", json!({"unchanged": 1}));
    site.feed(&[listing("third", &[(3, "Porch"), (1, "Hall")])]);
    site.sync("published", json!({"updated": 1}));
    assert_eq!(rows(), ["Elm Lane|Hall|40", "Elm Lane|Porch|40"]);
    assert_eq!(host.requests().len(), 3);
    assert!(!site.ok("export homes").contains(&host.url));
    assert_has(site.ok("status"), "photos: 2 stored, 0 failed, 0 waiting");
    site.ok("verify homes");
}

fn bad_photos_are_named_and_only_listed_hosts_are_asked(site: &Site) {
    let (host, listed, unlisted) = (Server::start(), photo_host(), photo_host());
    let (to_listed, to_unlisted) = (format!("{}/1/p", listed.url), format!("{}/1/p", unlisted.url));
    host.respond(move |request| match request.path.split('/').nth(1).unwrap() {
        "1" => Reply::status(302, "").header("Location", &to_listed),
        "2" => Reply::status(302, "").header("Location", &to_unlisted),
        "3" => Reply::status(404, "no photo for TOKEN-VALUE"),
        "4" => Reply::ok("<!doctype html>").header("Content-Type", "image/jpeg"),
        "5" => Reply { cut_at: Some(20), ..photo_for(request) },
        "6" => Reply::ok(&png(40, 20, 6)[..60]),
        "7" => Reply::ok("II*\0"),
        "8" => Reply::ok(vec![0; (50 << 20) + 1]),
        _ => Reply::ok("%PDF-1.4 %%EOF"),
    });
    let keys = format!("{CARD}\nheaders.Authorization = '{}'", site.secret("TOKEN-VALUE"));
    site.configure(&media_table(site, "homes", &[&host, &listed], &keys));
    let mut record = home("a", &host, 1..=9);
    let others = [format!("{}/1/p", unlisted.url), "../feedflip.toml".to_owned()];
    record["photos"].as_array_mut().unwrap().extend(others.map(Value::from));
    site.feed(&[record]);
    assert_has(&site.sync("published", json!({"inserted": 1}))["warnings"], "10 photos failed");

    let why = site.json("why homes a");
    let failures = why[0]["photos"]["failures"].as_array().unwrap();
    let expected = [
        ("redirects to", false),
        ("404", true),
        ("HTML page", true),
        ("cut short", true),
        ("cut off or damaged", true),
        ("none of JPEG", false),
        ("larger than 50 MiB", false),
        ("original = true", false),
        ("not in `media.hosts`", false),
        ("nor a file in the source's zip", false),
    ];
    assert_eq!(failures.len(), expected.len());
    for (failure, (reason, is_retried)) in failures.iter().zip(expected) {
        assert_has(&failure["reason"], reason);
        assert_eq!(failure["retry_at"].is_string(), is_retried, "{failure}");
    }
    assert!(!why.to_string().contains("TOKEN") && unlisted.requests().is_empty());
    assert_eq!(host.requests()[0].headers["authorization"], "TOKEN-VALUE");
    assert!(!listed.requests()[0].headers.contains_key("authorization"));
    let status = site.json("status homes");
    assert_like(
        &status[0]["photos"],
        json!({"stored": 1, "failed": 10, "waiting": 0, "failed_in": "a"}),
    );
    assert_has(&status[0]["conditions"]["photos"]["text"], "10 of the last 11 photos failed");

    host.respond(photo_for);
    assert_like(&site.json("media homes"), json!([{"feed": "homes", "stored": 1, "failed": 10}]));
    assert_like(
        &site.json("media homes --retry"),
        json!([{"stored": 9, "failed": 2, "waiting": 0}]),
    );
    assert_eq!(site.json("status homes")[0]["conditions"], json!({}));
}

fn a_lost_file_is_fetched_again_and_gc_removes_just_its_own(site: &Site) {
    let host = photo_host();
    site.configure(&format!(
        "keep = {{ versions = 1, age = '0s' }}\n{}",
        media_table(site, "homes", &[&host], "")
    ));
    site.feed(&[home("a", &host, [1, 2])]);
    site.ok("sync");
    let [first, second] = [0, 1].map(|at| photos_of(site, "a")[at]["original"].clone());
    let foreign = format!("{}.webp", key_of(&first));
    site.on_photos(async |files| {
        files.put(vec![(foreign.clone(), "the site's own".into())]).await.unwrap();
        files.delete(vec![key_of(&second)]).await.unwrap();
    });
    assert_has(site.fails(1, "verify homes"), "a photo of \"a\", is missing");
    site.ok("media homes");
    assert_eq!((file(site, &second), host.requests().len()), (png(40, 20, 2), 3));
    site.ok("verify homes");

    site.feed(&[home("a", &host, [2])]);
    site.ok("sync");
    site.wait_until_idle();
    site.ok("gc homes --grace 0s");
    let mut expected = [foreign, key_of(&second)];
    expected.sort();
    assert_eq!(site.on_photos(async |files| files.list("media/").await.unwrap()), expected);
}

fn photos_in_a_zip_outlast_it(site: &Site) {
    let configure = |keys: &str| {
        let feed = "mode = 'delta'\nkeep = { versions = 1, age = '0s' }";
        site.configure(&format!("{feed}\n{}", media_table(site, "homes", &[], keys)));
    };
    let send = |id: &str, price: u32, shade: Option<u8>| {
        let (feed, photo) = (
            jsonl(&[json!({"id": id, "price": price, "photos": ["front.png"]})]),
            shade.map(|shade| png(40, 20, shade)),
        );
        let members = [("feed.jsonl", feed.as_bytes())]
            .into_iter()
            .chain(photo.as_deref().map(|photo| ("../img/Front.png", photo)));
        site.source.always(Reply::ok(zip(&Vec::from_iter(members))));
        site.json("sync")[0]["outcome"].clone()
    };
    configure("");
    for (price, shade, outcome, shown) in [
        (1, Some(1), "published", 1),
        (1, Some(1), "unchanged", 1),
        (1, Some(2), "unchanged", 2),
        (2, None, "published", 2),
    ] {
        assert_eq!(send("a", price, shade), outcome);
        assert_eq!(file(site, &photos_of(site, "a")[0]["original"]), png(40, 20, shown));
    }
    send("b", 1, Some(3));
    site.wait_until_idle();
    site.ok("gc homes --grace 0s");
    assert_eq!(site.keys().iter().filter(|key| key.contains("/members/")).count(), 2);

    // The originals are lost, so the new size can only come from the copies.
    site.on_photos(async |files| files.delete(files.list("media/").await.unwrap()).await.unwrap());
    configure(CARD);
    assert_like(&site.json("media homes"), json!([{"stored": 2, "failed": 0}]));
    assert!(file(site, &photos_of(site, "a")[0]["card"]).starts_with(b"RIFF"));
    site.ok("verify homes");
}

fn a_host_that_hangs_holds_up_neither_a_sync_nor_a_portal(site: &Site) {
    let (host, portal, gate) = (Server::start(), Server::start(), Gate::default());
    let stall_at = Some((0, gate.clone()));
    host.respond(move |request| Reply { stall_at: stall_at.clone(), ..photo_for(request) });
    site.configure(&format!(
        "destinations.portal = {{ kind = 'http', url = '{}/{{{{ id }}}}' }}\n{}",
        portal.url,
        media_table(site, "homes", &[&host], "wait = '1s'\ntimeout = '80s'")
    ));
    let last_sent =
        || serde_json::from_slice::<Value>(&portal.requests().pop().unwrap().body).unwrap();
    let mut record = home("a", &host, [1]);
    site.feed(&[record.clone()]);
    assert_has(&site.sync("published", json!({"inserted": 1}))["warnings"], "`wait` is over");
    assert_eq!(last_sent()["photos"], json!([]));

    let fetching = site.start("media homes");
    wait_for("the download", || site.json("status homes")[0]["photos"]["fetching"] == true);
    record["price"] = 5.into();
    site.feed(&[record]);
    site.sync("published", json!({"updated": 1}));
    assert_like(&last_sent(), json!({"price": 5, "photos": []}));
    gate.open();
    assert_eq!(fetching.wait(), Some(0));
    wait_for("the photo at the portal", || last_sent()["photos"][0]["width"] == 40);
}

fn all_fetchers_together_keep_to_the_rate(site: &Site) {
    let (host, times) = (Server::start(), Arc::new(Mutex::new(Vec::new())));
    let noted = Arc::clone(&times);
    host.respond(move |request| {
        noted.lock().unwrap().push(Instant::now());
        photo_for(request)
    });
    site.configure(&media_table(site, "homes", &[&host], "rate = '12/s'"));
    site.feed(&Vec::from_iter((0..25).map(|n| home(&format!("h{n}"), &host, 4 * n..4 * n + 4))));
    let began = Instant::now();
    site.ok("sync");
    assert_like(&site.json("media homes"), json!([{"stored": 100}]));
    // A slow machine only makes requests later.
    for (number, at) in times.lock().unwrap().iter().enumerate() {
        assert!(
            *at - began >= Duration::from_secs(number as u64 / 12),
            "request {number} came too soon"
        );
    }
    assert_eq!(host.requests().len(), 100);
}

/// The way that `docs/guides/photos.md` gives for a site that is live.
fn a_second_feed_gets_photos_while_the_first_stays_live(site: &Site) {
    let (host, database) = (photo_host(), Database::postgres());
    let url = site.secret(&database.url());
    let tables = |feed: &str| {
        format!(
            "[feeds.{feed}.destinations.site]\nkind = 'sql'\nurl = '{url}'\ntable = 'homes'\ncolumns.photos = 'json'\n"
        )
    };
    let second =
        format!("[feeds.site]\nfrom = 'homes'\n{}", media_table(site, "site", &[&host], CARD));
    let shown = || database.run("SELECT photos FROM homes").concat();
    site.feed(&[home("a", &host, [1])]);
    site.configure(&tables("homes"));
    site.ok("sync");

    site.configure(&format!("{}{second}", tables("homes")));
    site.ok("sync");
    assert_like(&site.json("media site"), json!([{"stored": 1, "waiting": 0}]));
    assert_has(shown(), &host.url);

    site.configure(&format!("{second}{}", tables("site")));
    site.ok("deliver site --adopt");
    assert_has(shown(), "https://site.example/media/site/");
}

#[test]
fn a_tick_fetches_photos_and_a_portal_gets_each_object_once() {
    let (site, host, portal) = (Site::embedded(), photo_host(), Server::start());
    site.configure(&format!(
        "every = '3650d'\n{}[feeds.shop]\nfrom = 'homes'\ndestinations.portal = {{ kind = 'http', url = '{}/{{{{ id }}}}' }}",
        media_table(&site, "homes", &[&host], "recheck = '1s'"),
        portal.url,
    ));
    let tagged = |tag: &'static str, shade| {
        move |request: &Request| match request.headers.get("if-none-match") {
            Some(known) if known == tag => Reply::status(304, ""),
            _ => Reply::ok(png(40, 20, shade)).header("ETag", tag),
        }
    };
    host.respond(tagged("W/\"1\"", 1));
    site.feed(&[home("a", &host, [1])]);
    site.ok("tick");
    let [request] = &portal.requests()[..] else { panic!("{:?}", portal.requests()) };
    assert_has(String::from_utf8_lossy(&request.body), "site.example");

    wait_for("a recheck", || {
        site.ok("tick");
        host.requests().pop().unwrap().headers.contains_key("if-none-match")
    });
    assert_eq!(site.json("status homes")[0]["version"], 2);
    host.respond(tagged("\"2\"", 2));
    wait_for("the new bytes", || {
        site.ok("tick");
        file(&site, &photos_of(&site, "a")[0]["original"]) == png(40, 20, 2)
    });
}

#[test]
fn a_place_that_cannot_be_written_fails_no_photo_and_says_why() {
    let (site, host) = (Site::embedded(), photo_host());
    site.configure(&media_table(&site, "homes", &[&host], ""));
    site.write("media", "a file in the folder's place");
    site.feed(&[home("a", &host, [1])]);
    assert_has(&site.sync("published", json!({"inserted": 1}))["warnings"], "cannot write");
    assert_has(site.fails(1, "media homes"), "0 failed, 1 waiting");
    std::fs::remove_file(site.path("media")).unwrap();
    assert_has(site.ok("media homes"), "1 stored");
}

#[test]
fn a_rejected_record_keeps_its_zip_until_new_rules_accept_it() {
    let site = Site::embedded();
    let configure = |rules: &str| {
        let feed = "mode = 'delta'\nformat = 'csv'\nlists = ['photos']\nkeep = { versions = 1, age = '0s' }";
        site.configure(&format!("{feed}\n{rules}\n{}", media_table(&site, "homes", &[], "")));
    };
    let send = |rows: &str, shade: u8| {
        let feed = format!("id,photos\n{rows}");
        let members = [("feed.csv", feed.as_bytes()), ("1.png", &png(40, 20, shade))];
        site.source.always(Reply::ok(zip(&members)));
        site.ok("sync");
        site.ok("gc homes --grace 0s");
    };
    configure("rules = [{ check = \"id != 'a'\" }]");
    send("a,1.png\nb,\n", 1);
    send("c,1.png\n", 2);
    configure("");
    send("d,1.png\n", 3);
    assert_eq!(file(&site, &photos_of(&site, "a")[0]["original"]), png(40, 20, 1));
}
