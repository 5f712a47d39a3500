//! A database shows one whole version, whatever becomes of its senders.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::databases::{PHOTOS, PRICES, configure, deliver, publish};
use crate::support::{Database, Fate, Site, homes, relay, wait_for, with};

on_databases!(
    [postgres, mariadb, sqlite],
    [a_reader_sees_whole_versions_through_kills_and_two_senders]
);

/// Every row of every table has the number of its edition.
pub fn edition(number: u32, size: u32) -> Vec<Value> {
    let photos = json!([number.to_string(), number.to_string()]);
    with(with(homes(number..number + size), "price", number), "photos", photos)
}

/// The edition that the tables show. One statement reads it, as a site's page would.
#[track_caller]
pub fn whole_edition(database: &Database, size: u32) -> u32 {
    let row = database.run(
        "SELECT min(price), max(price), count(*), (SELECT min(url) FROM photos),
           (SELECT max(url) FROM photos), (SELECT count(*) FROM photos) FROM homes",
    );
    let number = row[0].split('|').next().unwrap();
    assert_eq!(row[0], format!("{number}|{number}|{size}|{number}|{number}|{}", 2 * size));
    number.parse().unwrap()
}

fn a_reader_sees_whole_versions_through_kills_and_two_senders(site: &Site, database: &Database) {
    const SIZE: u32 = 5000;
    configure(site, &database.url(), &format!("{PRICES}\n{PHOTOS}"));
    deliver(site, &edition(1, SIZE));
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut last = 1;
            wait_for("the senders", || {
                let shown = whole_edition(database, SIZE);
                assert!(std::mem::replace(&mut last, shown) <= shown, "the tables went back");
                is_over.load(Ordering::Relaxed)
            });
        });
        publish(site, &edition(2, SIZE));
        for millis in [50, 100, 200, 400, 800] {
            let _killed = site.start("deliver homes");
            std::thread::sleep(Duration::from_millis(millis));
        }

        // With a copy of the state folder a second sender holds the lease too.
        publish(site, &edition(3, SIZE));
        let twin = Site::embedded();
        let mut copy = Command::new("cp");
        site.run(0, copy.arg("-R").arg(site.path(".")).arg(twin.folder.path()));
        twin.secret(&database.url());
        let senders = [site, &twin].map(|site| site.start("deliver homes"));
        assert!(senders.map(|sender| sender.wait()).contains(&Some(0)));
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!(whole_edition(database, SIZE), 3);
    site.ok("deliver homes");
    site.ok("verify homes");
}

#[test]
fn on_lambda_a_first_load_is_handed_over_and_appears_at_once() {
    let (site, database) = (Site::on_aws(&[]), Database::postgres());
    site.emulator.as_ref().unwrap().set_timeout("deliver", 21);
    // The eight batches then take longer than an invocation works, which is 14 seconds.
    let (sender, batches) = mpsc::channel();
    let port = relay(database.server().port, move |text| {
        if text.contains("COPY \"feedflip_stage0") {
            sender.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(2100));
        }
        Fate::Pass
    });
    let url = format!("{}?sslmode=disable", database.url_at(port));
    configure(&site, &url, &format!("{PRICES}\n{PHOTOS}\ncolumns.text = 'text'"));
    site.feed(&with(edition(1, 320), "text", "x".repeat(100_000)));
    site.sync("published", json!({"inserted": 320}));
    wait_for("the table", || database.tables().contains(&"homes".to_owned()));
    assert_eq!(whole_edition(&database, 320), 1);
    wait_for("the summary", || site.log().contains("site sent=320"));
    assert!(site.log().contains("site sent=0"), "no invocation has handed over");
    assert_eq!(batches.try_iter().count(), 8, "a batch is staged twice");
    site.ok("verify homes");
}
