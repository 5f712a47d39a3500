//! An upgrade by itself republishes and resends nothing.
//!
//! The scenario uses only what the first release had, so that each release can record it.

use serde_json::{Value, json};

use super::sample::{self, Sample};
use crate::support::pages::page;
use crate::support::{Reply, Site, assert_like, homes, jsonl, wait_for, with};

on_both_back_ends!(the_next_sync_is_unchanged_and_nothing_is_resent);

const FEEDS: [&str; 4] = ["homes", "export", "prices", "details"];

const CONFIG: &str = r#"
[feeds.homes]
source = 'SERVER/homes'
id = 'id'
omit = ['code']
where = 'price != 1005'
rules = [{ check = 'price > 0' }]
set.double = 'price * 2'
destinations.portal = { kind = 'http', url = 'SERVER/portal/{{ id }}', where = 'price < 1007', template = '{"p": {{ object.price }}}' }
destinations.file = { kind = 'file', path = 'OUTPUT/homes.csv' }

[feeds.export]
source = 'SERVER/export.xml'
records = 'Export.Home'
id = '@ref'
modified = 'Changed'
lists = ['Photo']
types = { Price = 'number' }
children = [{ entity = 'photo', path = 'Photo' }]
layout = 'packed'
destinations.portal = { kind = 'http', url = 'SERVER/portal/{{ id }}' }

[feeds.prices]
source = 'SERVER/prices.csv'
id = ['shop', 'sku']
ignore = ['printed']
types = { price = 'number' }
decimal = ','

[feeds.details]
source = 'SERVER/list'
id = 'id'
records = 'value'
http = { paging = { kind = 'offset', param = 'skip' }, detail = 'SERVER/detail/{{ id }}' }
"#;

const XML: &str = "<Export>
  <Home ref='007'><Changed>2026-01-02 08:00</Changed><Price>1,250.50</Price><Photo>a.jpg</Photo><Text>Café &amp; bar</Text></Home>
  <Home ref='008'><Changed>2026-01-02 09:00</Changed><Price>99</Price><Photo>b.jpg</Photo><Photo>c.jpg</Photo></Home>
</Export>";

fn the_next_sync_is_unchanged_and_nothing_is_resent(site: &Site) {
    settle(site, &sample::output(site));
    let today = Sample::record(site, "settled");
    for sample in sample::saved("settled").into_iter().chain([today]) {
        upgrade(&sample.open_like(site));
    }
}

/// The second day has a deletion, a reject and a filtered record.
fn second_day() -> Vec<Value> {
    [homes(1..2), with(homes(2..3), "price", 0), homes(3..9)].concat()
}

fn serve(site: &Site, feed: Vec<Value>) {
    site.source.respond(move |request| match request.path.as_str() {
        "/homes" => Reply::ok(jsonl(&with(feed.clone(), "code", "0707"))),
        "/export.xml" => Reply::ok(XML),
        "/prices.csv" => Reply::ok("shop;sku;price;printed\r\na;1e3;1.250,50;Monday\r\n"),
        "/portal/h00006" => Reply::status(422, "no photo"),
        path if path.starts_with("/portal/") => Reply::ok(""),
        path if path.starts_with("/detail/") => Reply::json(json!({"id": &path[8..], "rooms": 3})),
        _ => page(request, &homes(0..3)),
    });
}

fn settle(site: &Site, output: &str) {
    let config = CONFIG.replace("OUTPUT", output);
    site.configure_whole(&config.replace("SERVER", &site.secret(&site.source.url)));
    for feed in [homes(0..8), second_day()] {
        serve(site, feed);
        site.ok("sync");
        site.wait_until_idle();
    }
}

fn upgrade(site: &Site) {
    site.secret(&site.source.url);
    serve(site, second_day());
    let delivered = sample::output_files(site);
    assert_eq!(delivered.len(), 1);
    let asked = site.asked(|| {
        let reports = site.json("sync");
        assert_like(&reports, Value::from_iter(FEEDS.map(|_| json!({"outcome": "unchanged"}))));
        for feed in ["homes", "export"] {
            let deliveries = site.json(&format!("deliver {feed}"));
            assert!(deliveries.as_array().unwrap().iter().all(|one| one["sent"] == 0));
        }
        site.wait_until_idle();
    });
    let is_repeated = |path: &&String| path.starts_with("/portal") || path.starts_with("/detail");
    assert_eq!(asked.iter().find(is_repeated), None);
    assert_eq!(sample::output_files(site), delivered);
    for feed in FEEDS {
        site.ok(&format!("verify {feed}"));
        site.assert_read_as_format_1(feed);
    }

    // The next change is published on top of the old files, and it alone is sent.
    serve(site, [with(homes(1..2), "price", 5), second_day()[1..].to_vec()].concat());
    let asked = site.asked(|| {
        assert_eq!(site.sync("published", json!({"updated": 1, "total": 7}))["version"], 3);
        wait_for("the file", || sample::output_files(site) != delivered);
        site.wait_until_idle();
    });
    assert_eq!(asked, ["/homes", "/portal/h00001"]);
    site.assert_read_as_format_1("homes");
}
