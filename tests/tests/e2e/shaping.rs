//! Feeds that are mapped, grouped and joined, from their sources to tables and a portal.

use serde_json::{Value, json};

use crate::support::{Database, Reply, Server, Site, assert_has, assert_like, jsonl, wait_for};

on_both_back_ends!(
    rows_become_products_with_stock_in_tables_and_at_a_portal,
    a_tick_runs_a_follower_and_ends_its_lingering,
    a_preview_shows_objects_rejects_and_requests_and_changes_nothing,
);

const ROWS: &str =
    "Handle,Title,Variant SKU,Price\nshirt,RED SHIRT,s1,20.95\nhat,Hat,h1,5\nshirt,,s2,21.95\n";

/// The sources of a shop, which `site.source` serves by their paths.
fn serve(site: &Site, rows: &'static str, stock: Value) {
    let stock = jsonl(stock.as_array().unwrap());
    site.source.respond(move |request| match request.path.as_str() {
        "/rows.csv" => Reply::ok(rows),
        _ => Reply::ok(stock.clone()),
    });
}

/// `more` is added to the feed `shop`.
fn configure_shop(site: &Site, more: &str) {
    let url = &site.source.url;
    site.configure_whole(&format!(
        r#"
[feeds.rows]
source = "{url}/rows.csv"
id = "Handle"
every = "3650d"
types.Price = "number"
group = {{ into = "variants", id = "Variant SKU" }}

[feeds.stock]
source = "{url}/stock.jsonl"
id = "sku"
every = "3650d"

[feeds.shop]
from = "rows"
join.stock = {{ feed = "stock", on = "variants.Variant SKU" }}
label = "title"
track = ["available"]
fields.title = "title_case(Title)"
fields.available = "stock.exists(s, s != null && s.count > 0)"
fields.variants = "variants.map(v, {{'sku': v['Variant SKU'], 'gross': round(v.Price * 1.21, 2)}})"
{more}"#
    ));
}

fn rows_become_products_with_stock_in_tables_and_at_a_portal(site: &Site) {
    let (database, portal) = (Database::postgres(), Server::start());
    portal.always(Reply::ok("{}"));
    let destinations = format!(
        "[feeds.shop.destinations.portal]\nkind = 'http'\nurl = '{}/{{{{ object.title | slug }}}}'\n\
         delete.url = '{0}/gone/{{{{ id }}}}'\n\
         [feeds.shop.destinations.site]\nkind = 'sql'\nurl = '{}'\ntable = 'products'\n\
         columns = {{ title = 'text', available = 'boolean' }}\n\
         children.variants = {{ path = 'variants', columns = {{ sku = 'text', gross = 'number' }} }}",
        portal.url,
        site.secret(&database.url()),
    );
    configure_shop(site, &destinations);
    serve(site, ROWS, json!([{"sku": "s2", "count": 0}, {"sku": "h1", "count": 3}]));
    let reports = site.json("sync");
    assert_like(&reports[0], json!({"feed": "rows", "counts": {"seen": 2, "rows": 3}}));
    assert_like(&reports[2], json!({"feed": "shop", "counts": {"inserted": 2}}));
    let products =
        || database.run("SELECT id, title, available FROM products ORDER BY id").join(" ");
    assert_eq!(products(), "hat|Hat|t shirt|Red Shirt|f");
    let variants = database.run("SELECT sku, gross FROM variants ORDER BY sku");
    assert_eq!(variants, ["h1|6.05", "s1|25.35", "s2|26.56"]);

    serve(site, ROWS, json!([{"sku": "s2", "count": 1}, {"sku": "h1", "count": 3}]));
    let reports = site.json("sync stock");
    assert_like(&reports[1], json!({"feed": "shop", "counts": {"seen": 1, "updated": 1}}));
    assert_eq!(products(), "hat|Hat|t shirt|Red Shirt|t");
    let last = portal.requests().pop().unwrap();
    let body: Value = serde_json::from_slice(&last.body).unwrap();
    assert_eq!(
        (&*last.path, &body["available_before"], portal.requests().len()),
        ("/red-shirt", &json!(false), 3)
    );
    assert_like(
        &site.json("changes shop --since 1")[0],
        json!({"id": "shirt", "label": "Red Shirt"}),
    );

    site.ok("rollback stock --to 1");
    wait_for("the rollback to arrive", || products().ends_with("Shirt|f"));
    site.ok("verify shop");
}

fn a_tick_runs_a_follower_and_ends_its_lingering(site: &Site) {
    configure_shop(site, "linger = { for = '1s', set.available = 'false' }");
    serve(site, ROWS, json!([{"sku": "h1", "count": 3}]));
    assert_has(site.ok("status shop"), "it waits for rows, which has no version yet");
    site.ok("tick");
    let status = || site.json("status shop")[0].take();
    wait_for("the follower", || status()["total"] == 2 && status()["running"].is_null());

    serve(site, "Handle,Title,Variant SKU,Price\nshirt,Shirt,s1,1\n", json!([]));
    site.ok("sync rows");
    assert_like(
        &site.json("get shop hat")[0],
        json!({"available": false, "available_before": true}),
    );
    let why = site.ok("why shop hat");
    assert_has(&why, "hat \"Hat\" is no longer in the source, and lingers");
    assert_has(&why, "in rows, which it comes from:\n    hat is not published");
    wait_for("the end of the lingering", || {
        site.ok("tick");
        status()["total"] == 1
    });
}

fn a_preview_shows_objects_rejects_and_requests_and_changes_nothing(site: &Site) {
    site.configure("");
    let keys = "fields = { town = 'title_case(town)', cheap = 'price < 5', size = 'Size' }\n\
                destinations.portal = { kind = 'http', url = 'http://127.0.0.1:9/{{ id }}' }\n\
                destinations.site = { kind = 'sql', url = 'postgres://127.0.0.1:9/a', table = 't', columns.town = 'text' }";
    // A stack has not been given these keys.
    site.write(
        "feedflip.toml",
        std::fs::read_to_string(site.path("feedflip.toml")).unwrap() + keys,
    );
    let home = |number: u32| json!({"id": number, "town": "ZWOLLE", "price": number});
    site.feed(&[vec![json!({"id": "odd", "price": "x"})], (1..300).map(home).collect()].concat());

    assert_eq!(site.ok("preview homes").lines().count(), 5);
    assert_has(
        site.stderr(),
        r#"rejected: "odd" (line 1, field "cheap"): `price < 5` cannot be decided"#,
    );
    assert_has(site.stderr(), r#"null in the first 199 objects: "size""#);
    assert_eq!(
        site.ok("preview homes 299"),
        "{\"town\":\"Zwolle\",\"cheap\":false,\"size\":null}\n"
    );
    let request = json!({"method": "PUT", "url": "http://127.0.0.1:9/7"});
    assert_like(&site.json("preview homes 7 --to portal")[0], request);
    assert_eq!(
        site.json("preview homes 7 --to site")[0]["tables"],
        json!({"t": [{"town": "Zwolle"}]})
    );
    assert_has(site.fails(1, "preview homes 300"), r#"the source has no record with the id "300""#);
    assert_eq!((site.keys(), &site.status()["last_run"]), (vec![], &Value::Null));
}
