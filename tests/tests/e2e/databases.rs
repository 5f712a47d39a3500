//! What a database destination makes of a feed. One suite, on each kind of database.

use serde_json::{Value, json};

use crate::support::{Database, Reply, Site, assert_has, assert_like, homes, with};

on_databases!(
    [postgres, mariadb, sqlite],
    [
        the_tables_follow_the_feed_and_only_changed_rows_are_written,
        each_type_keeps_its_value,
        names_and_values_stay_text_and_ids_stay_apart,
        a_new_column_is_filled_and_what_the_site_has_added_stays,
        a_table_with_other_rows_waits_until_it_is_adopted,
        an_adopted_key_does_not_merge_ids,
        a_table_that_takes_no_object_keeps_its_rows_until_the_feed_is_mended,
        a_unique_value_may_pass_from_one_object_to_another,
        a_long_key_and_long_texts_are_indexed_once,
        a_misfit_is_parked_alone_and_its_old_row_stays,
        verify_names_the_rows_that_differ_and_all_mends_them,
        a_dropped_table_and_a_restored_backup_catch_up,
    ]
);

#[test]
fn on_lambda_the_tables_follow_the_feed() {
    for database in [Database::postgres(), Database::mariadb()] {
        let site = Site::on_aws(&[]);
        the_tables_follow_the_feed_and_only_changed_rows_are_written(&site, &database);
    }
}

#[test]
fn on_lambda_a_table_is_adopted_and_a_file_is_refused() {
    let site = Site::on_aws(&[]);
    a_table_with_other_rows_waits_until_it_is_adopted(&site, &Database::postgres());
    let to = "destinations.site = { kind = 'sql', url = 'sqlite:a.db', table = 'a' }";
    site.write("feedflip.toml", format!("[feeds.homes]\nsource = 'http://a/'\nid = 'id'\n{to}"));
    assert_has(site.fails(2, "config push"), "cannot write an SQLite file");
}

pub const PRICES: &str = "table = 'homes'\ncolumns.price = 'integer'";
pub const PHOTOS: &str =
    "children.photos = { path = 'photos', columns.url = { path = '.', type = 'text' } }";

/// Gives the feed the destination `site`, with these `keys`.
pub fn configure(site: &Site, url: &str, keys: &str) {
    let url = site.secret(url);
    site.configure(&format!(
        "guard.action = 'warn'\nlayout = 'packed'\n\
         [feeds.homes.destinations.site]\nkind = 'sql'\nurl = '{url}'\n{keys}"
    ));
}

#[track_caller]
pub fn publish(site: &Site, records: &[Value]) {
    site.feed(records);
    site.sync_with("--no-deliver", "published", json!({}));
}

#[track_caller]
pub fn deliver(site: &Site, records: &[Value]) {
    publish(site, records);
    site.ok("deliver homes");
}

#[track_caller]
pub fn prices(database: &Database) -> String {
    database.run("SELECT id, price FROM homes ORDER BY id").join(" ")
}

fn home(id: &str, price: impl Into<Value>, photos: &[&str]) -> Value {
    json!({"id": id, "price": price.into(), "photos": photos})
}

fn the_tables_follow_the_feed_and_only_changed_rows_are_written(site: &Site, database: &Database) {
    let keys =
        format!("{PRICES}\n{PHOTOS}\nwhere = 'price < 9'\nindex = ['price', ['price', 'id']]");
    configure(site, &database.url(), &keys);
    let photos = || database.run("SELECT id, position, url FROM photos ORDER BY 1, 2").join(" ");
    let first =
        [home("a", 1, &["x", "y"]), home("b", 2, &["z"]), home("c", 3, &["w"]), home("d", 4, &[])];
    deliver(site, &first);
    assert_eq!(
        (prices(database), photos()),
        ("a|1 b|2 c|3 d|4".into(), "a|0|x a|1|y b|0|z c|0|w".into())
    );
    assert_eq!(database.count_indexes("homes"), 3);
    assert_eq!(database.tables(), ["feedflip_position_homes", "homes", "photos"]);

    database.run("CREATE TABLE updates (what varchar(20))");
    database.on_update("homes", "INSERT INTO updates VALUES (NEW.id)");
    database.on_update("photos", "INSERT INTO updates VALUES (NEW.url)");
    publish(site, &[home("a", 7, &[]), home("b", 2, &["z"])]);
    deliver(
        site,
        &[home("a", 1, &["x"]), home("b", 5, &["v", "u"]), home("c", 9, &[]), home("e", 6, &[])],
    );
    assert_eq!((prices(database), photos()), ("a|1 b|5 e|6".into(), "a|0|x b|0|v b|1|u".into()));
    assert_eq!(database.run("SELECT what FROM updates ORDER BY 1"), ["b", "v"]);
    assert_eq!(database.run("SELECT version FROM feedflip_position_homes"), ["3"]);
    assert_has(site.ok("verify homes"), "its tables equal version 3");

    site.ok("rollback homes --to 1");
    site.ok("deliver homes");
    assert_eq!(
        (prices(database), photos()),
        ("a|1 b|2 c|3 d|4".into(), "a|0|x a|1|y b|0|z c|0|w".into())
    );
    assert_like(
        &site.status()["destinations"],
        json!([{"kind": "sql", "up_to_date": true, "version": 4}]),
    );
}

fn each_type_keeps_its_value(site: &Site, database: &Database) {
    let keys = "table = 'homes'\n[feeds.homes.destinations.site.columns]
        i = 'integer'\nn = 'number'\nb = 'boolean'\nd = 'date'\nt = 'datetime'\nj = 'json'
        town = { path = 'address.city', type = 'text' }";
    configure(site, &database.url(), keys);
    site.source.always(Reply::ok(
        r#"{"id":"a","i":9223372036854775807,"n":0.30000000000000004,"b":true,"d":"2026-02-28","t":"2026-02-28T23:30:00.25-01:00","j":[1.10],"address":{"city":"Zürich 🏠"}}
        {"id":"b"}
        {"id":"c","n":12345678901234567890.123456789}"#,
    ));
    site.sync("published", json!({"inserted": 3}));
    let matching = "SELECT id, i, d, j, town FROM homes
        WHERE b AND n = 0.30000000000000004 AND t = '2026-03-01 00:30:00.25'";
    assert_eq!(database.run(matching), ["a|9223372036854775807|2026-02-28|[1.10]|Zürich 🏠"]);
    assert_eq!(
        database.run("SELECT i, n, b, d, t, j, town FROM homes WHERE id = 'b'"),
        [["NULL"; 7].join("|")]
    );
    match database {
        Database::Sqlite(_) => {
            assert_has(site.ok("why homes c"), "more digits than a number in SQLite")
        }
        _ => assert_has(
            &database.run("SELECT n FROM homes WHERE id = 'c'")[0],
            "12345678901234567890.123456789",
        ),
    }
    site.ok("verify homes");
}

fn names_and_values_stay_text_and_ids_stay_apart(site: &Site, database: &Database) {
    let keys = r#"table = "a\"b`c'; DROP ? $1 :x \\"
        key = "select"
        index = ["é \"`?"]
        columns."é \"`?" = { path = "text", type = "text" }
        children."from" = { path = "list" }"#;
    configure(site, &database.url(), keys);
    let ids = [
        "A", "a", "a b", "e", "e\u{301}", "ss", "ß", "é", "😀", "😁", "'); --", "\\N", "007", "7",
        "%41",
    ];
    let texts = ["'; DROP TABLE x; --", "\\N", "\\.", "NULL ", "a\\tb", "? $1 :x", " ", "\"`"];
    let record = |(id, text): (&&str, &&str)| json!({"id": id, "text": text, "list": [id]});
    let mut records = Vec::from_iter(ids.iter().zip(texts.iter().cycle()).map(record));
    let assert_rows = |records: &[Value]| {
        let mut rows = database.run(r#"SELECT "select", "é ""`?" FROM "a""b`c'; DROP ? $1 :x \""#);
        let row = |one: &Value| ["id", "text"].map(|name| one[name].as_str().unwrap()).join("|");
        let mut expected = Vec::from_iter(records.iter().map(row));
        rows.sort();
        expected.sort();
        assert_eq!(rows, expected);
        assert_eq!(database.run(r#"SELECT count(*) FROM "from""#), [records.len().to_string()]);
    };
    deliver(site, &records);
    assert_rows(&records);
    // A change of case or of a last space is a change, whatever the collation says.
    records[0]["text"] = texts[0].to_lowercase().into();
    records[3]["text"] = "NULL".into();
    records.remove(1);
    deliver(site, &records);
    assert_rows(&records);
    site.ok("verify homes");
}

fn a_new_column_is_filled_and_what_the_site_has_added_stays(site: &Site, database: &Database) {
    configure(site, &database.url(), PRICES);
    deliver(site, &with(homes(0..2), "town", "Ede"));
    let key = if matches!(database, Database::MariaDb(_)) { "varbinary(2048)" } else { "text" };
    database.run(&format!(
        "ALTER TABLE homes ADD COLUMN views integer DEFAULT 0; UPDATE homes SET views = 5;
         CREATE VIEW cheap AS SELECT id FROM homes WHERE price < 1001;
         CREATE TABLE likes (home {key}, FOREIGN KEY (home) REFERENCES homes (id) ON DELETE CASCADE);
         INSERT INTO likes SELECT id FROM homes"
    ));
    configure(site, &database.url(), "table = 'homes'\ncolumns.town = 'text'\nindex = ['town']");
    site.ok("deliver homes");
    assert_eq!(database.run("SELECT town, views FROM homes ORDER BY id"), ["Ede|5", "Ede|5"]);
    assert_eq!(database.count_indexes("homes"), 2);
    deliver(site, &with([homes(0..1), homes(2..3)].concat(), "town", "Epe"));
    let rows = database.run("SELECT price, town, views FROM homes ORDER BY id");
    assert_eq!(rows, ["1000|Epe|5", "NULL|Epe|0"]);
    assert_eq!(database.run("SELECT * FROM cheap, likes"), ["h00000|h00000"]);
}

fn a_table_with_other_rows_waits_until_it_is_adopted(site: &Site, database: &Database) {
    database.run(
        "CREATE TABLE homes (id varchar(20) PRIMARY KEY, price integer, note text);
         INSERT INTO homes VALUES ('h00000', 1, 'kept'), ('old', 2, 'gone')",
    );
    configure(site, &database.url(), &format!("{PRICES}\n{PHOTOS}\ncolumns.town = 'text'"));
    publish(site, &homes(0..2));
    assert_has(site.fails(1, "deliver homes"), "deliver homes --to site --adopt");
    let preview = site.ok("deliver homes --adopt --dry-run").replace('`', "\"");
    for part in [
        r#"run ALTER TABLE "homes" ADD COLUMN "town""#,
        r#"insert 1 row into "homes": "h00001""#,
        r#"update 1 row of "homes": "h00000""#,
        r#"delete 1 row from "homes": "old""#,
    ] {
        assert_has(&preview, part);
    }
    assert_eq!(database.tables(), ["homes"]);
    assert_eq!(database.run("SELECT * FROM homes ORDER BY id"), ["h00000|1|kept", "old|2|gone"]);
    site.ok("deliver homes --adopt");
    assert_has(site.log(), "no object has anything for column");
    assert_has(site.log().replace('\\', ""), r#""town" of "homes", table "photos""#);
    let rows = database.run("SELECT id, price, note FROM homes ORDER BY id");
    assert_eq!(rows, ["h00000|1000|kept", "h00001|1001|NULL"]);
    assert_has(site.ok("deliver homes --dry-run"), "it is up to date");
}

fn an_adopted_key_does_not_merge_ids(site: &Site, database: &Database) {
    let blind_to_case = match database {
        Database::Postgres(_) => {
            database.run("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)");
            "text COLLATE blind"
        }
        Database::MariaDb(_) => "varchar(20)",
        Database::Sqlite(_) => "text COLLATE NOCASE",
    };
    for (table, key, first, second) in
        [("numbers", "integer", "7", "007"), ("words", blind_to_case, "a", "A")]
    {
        database.run(&format!("CREATE TABLE {table} (id {key} PRIMARY KEY, price integer)"));
        configure(site, &database.url(), &PRICES.replace("homes", table));
        let rows = || database.run(&format!("SELECT * FROM {table}"));
        deliver(site, &[home(first, 1, &[])]);
        deliver(site, &[home(first, 1, &[]), home(second, 2, &[])]);
        assert_eq!(rows(), [format!("{first}|1")]);
        assert_eq!(
            site.json(&format!("why homes {second}"))[0]["deliveries"][0]["state"],
            "parked"
        );
        deliver(site, &[home(first, 1, &[])]);
        assert_eq!(rows(), [format!("{first}|1")]);
        assert_eq!(site.status()["destinations"][0]["parked"], 0);
    }
}

fn a_table_that_takes_no_object_keeps_its_rows_until_the_feed_is_mended(
    site: &Site,
    database: &Database,
) {
    database.run(
        "CREATE TABLE homes (id varchar(20), price integer NOT NULL); INSERT INTO homes VALUES ('old', 1);
         CREATE TABLE others (id varchar(20), price integer); INSERT INTO others VALUES ('old', 1);
         CREATE TABLE keyless (price integer)",
    );
    configure(site, &database.url(), &PRICES.replace("homes", "keyless"));
    publish(site, &[home("a", Value::Null, &[])]);
    assert_has(site.fails(1, "deliver homes --adopt"), "set `key`");
    configure(site, &database.url(), &PRICES.replace("homes", "others"));
    assert_has(site.fails(1, "deliver homes"), "--adopt");

    configure(site, &database.url(), PRICES);
    assert_has(site.fails(1, "deliver homes --adopt"), "would be left empty");
    assert_eq!(prices(database), "old|1");
    publish(site, &[home("a", 2, &[])]);
    assert_has(site.fails(1, "deliver homes"), "--adopt");
    site.ok("deliver homes --adopt");
    assert_eq!(prices(database), "a|2");
}

fn a_unique_value_may_pass_from_one_object_to_another(site: &Site, database: &Database) {
    let is_sqlite = matches!(database, Database::Sqlite(_));
    let clause = if is_sqlite { "ON CONFLICT REPLACE" } else { "" };
    database.run(&format!(
        "CREATE TABLE homes (id varchar(20) PRIMARY KEY, price integer UNIQUE {clause})"
    ));
    configure(site, &database.url(), PRICES);
    deliver(site, &[home("a", 1, &[]), home("b", 2, &[]), home("c", 3, &[])]);
    deliver(site, &[home("a", 2, &[]), home("b", 3, &[]), home("c", 4, &[]), home("d", 4, &[])]);
    assert_eq!(prices(database), "a|2 b|3 c|4");
    assert_eq!(site.status()["destinations"][0]["parked"], 1);
}

fn a_long_key_and_long_texts_are_indexed_once(site: &Site, database: &Database) {
    let text = if matches!(database, Database::MariaDb(_)) { "CHARACTER SET utf8mb4" } else { "" };
    database.run(&format!("CREATE TABLE homes (id varchar(1000) {text})"));
    let keys = "table = 'homes'\ncolumns = { a = 'text', b = 'text' }";
    configure(site, &database.url(), keys);
    let noise = String::from_iter(
        std::iter::repeat_with({
            let mut random = fastrand::Rng::with_seed(1);
            move || random.alphanumeric()
        })
        .take(6000),
    );
    deliver(site, &with(homes(0..1), "a", noise));
    configure(site, &database.url(), &format!("{keys}\nindex = [['a', 'b', 'id']]"));
    if let Database::Postgres(_) = database {
        assert_has(site.fails(1, "deliver homes"), "index row size");
    }
    for size in [2, 3] {
        deliver(site, &with(homes(0..size), "a", "short"));
    }
    assert_eq!(database.count_indexes("homes"), 2);
    configure(
        site,
        &database.url(),
        &format!("{}\nindex = [['a', 'b', 'id']]", keys.replace("homes", "new")),
    );
    site.ok("deliver homes");
}

fn a_misfit_is_parked_alone_and_its_old_row_stays(site: &Site, database: &Database) {
    let when =
        if matches!(database, Database::MariaDb(_)) { "" } else { "DEFERRABLE INITIALLY DEFERRED" };
    database.run(&format!(
        "CREATE TABLE homes (id varchar(20) PRIMARY KEY, price smallint, CONSTRAINT lucky CHECK (price <> 13));
         CREATE TABLE likes (home varchar(20), FOREIGN KEY (home) REFERENCES homes (id) {when})"
    ));
    configure(site, &database.url(), &format!("{PRICES}\n{PHOTOS}"));
    deliver(site, &["a", "b", "c", "d", "e"].map(|id| home(id, 1, &["old"])));
    database.run("INSERT INTO likes VALUES ('e')");
    let is_sqlite = matches!(database, Database::Sqlite(_));
    let too_large = if is_sqlite { json!(1e30) } else { json!(40_000) };
    let prices_now =
        [("a", json!("on request")), ("b", too_large), ("c", json!(13)), ("d", json!(2))];
    deliver(site, &prices_now.map(|(id, price)| home(id, price, &["new"])));
    assert_eq!(prices(database), "a|1 b|1 c|1 d|2 e|1");
    assert_eq!(
        database.run("SELECT url FROM photos ORDER BY id"),
        ["old", "old", "old", "new", "old"]
    );
    for (id, cause) in [
        ("a", "is no number"),
        ("a", "price"),
        ("b", "price"),
        ("c", "lucky"),
        ("e", "foreign key"),
    ] {
        let reason = &site.json(&format!("why homes {id}"))[0]["deliveries"][0]["parked"]["reason"];
        assert_has(reason.to_string().to_lowercase(), cause);
    }
    assert_like(&site.status()["destinations"], json!([{"up_to_date": true, "parked": 4}]));
    assert_has(site.ok("verify homes"), "equal version 2, apart from 4 parked");

    database.run("DELETE FROM likes");
    site.ok("deliver homes --retry-parked");
    assert_eq!(prices(database), "a|1 b|1 c|1 d|2");
    deliver(site, &["a", "b", "d"].map(|id| home(id, 3, &[])));
    assert_eq!(prices(database), "a|3 b|3 d|3");
    assert_like(&site.status()["destinations"], json!([{"parked": 0, "conditions": {}}]));
}

fn verify_names_the_rows_that_differ_and_all_mends_them(site: &Site, database: &Database) {
    configure(site, &database.url(), &format!("{PRICES}\n{PHOTOS}"));
    deliver(site, &["a", "b", "c"].map(|id| home(id, 1, &["x"])));
    database.run(
        "DELETE FROM homes WHERE id = 'a'; UPDATE homes SET price = NULL WHERE id = 'b';
         INSERT INTO homes VALUES ('z', 1); UPDATE photos SET url = 'X' WHERE id = 'c';
         INSERT INTO photos VALUES ('b', 1, 'y'), ('y', 0, 'y')",
    );
    let found = site.fails(1, "verify homes");
    for part in [
        r#""homes" lacks 1 row: "a""#,
        r#""homes" has 1 row with other values: "b""#,
        r#""homes" has 1 row too many: "z""#,
        r#""photos" has 1 row with other values: "c""#,
        r#""photos" has 2 rows too many: "b", "y""#,
    ] {
        assert_has(&found, part);
    }
    site.ok("deliver homes --all");
    site.ok("verify homes");
    assert_eq!(database.run("SELECT * FROM photos ORDER BY id"), ["a|0|x", "b|0|x", "c|0|x"]);
}

fn a_dropped_table_and_a_restored_backup_catch_up(site: &Site, database: &Database) {
    configure(site, &database.url(), PRICES);
    deliver(site, &homes(0..2));
    let tables = ["homes", "feedflip_position_homes"];
    for table in tables {
        database.run(&format!("CREATE TABLE saved_{table} AS SELECT * FROM {table}"));
    }
    deliver(site, &homes(1..3));
    let restore = tables.map(|table| {
        format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM saved_{table}")
    });
    let everything = "DROP TABLE homes; DROP TABLE feedflip_position_homes";
    for accident in [&restore.join("; "), "DELETE FROM homes", "DROP TABLE homes", everything] {
        database.run(accident);
        site.ok("tick");
        assert_eq!(prices(database), "h00001|1001 h00002|1002", "after {accident}");
    }
}
