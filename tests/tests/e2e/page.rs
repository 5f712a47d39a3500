//! The status page in Chromium: each view and each action, checked by axe-core.

use std::fs;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::support::{
    ADMIN_TOKEN, Api, Browser, Reply, Server, Site, TOKEN, assert_has, assert_like, homes, jsonl,
    png, wait_for, with,
};

const MARKUP: &str = "<script>document.title = 'run'</script><img src=x>";
const HOMES: &str = "entity = 'home'\nlabel = 'street'\n";

/// The first ten are in Delft.
fn streets(numbers: std::ops::Range<u32>) -> Vec<Value> {
    let mut all = homes(numbers.clone());
    for (home, number) in all.iter_mut().zip(numbers) {
        home["street"] = json!(format!("Émmastraat {number}"));
        home["town"] = json!(if number < 10 { "Delft" } else { "Gouda" });
    }
    all
}

fn sign_in(api: &Api, token: &str) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{}/", api.url));
    browser.submit("Token", token);
    browser.sees("Sign out");
    browser
}

/// Presses an action's button, and confirms it once the dialog has said its `effect`.
#[track_caller]
fn act(browser: &Browser, name: &str, effect: &str, result: &str) {
    browser.press(name);
    browser.audits(effect);
    browser.press(name);
    browser.sees(result);
    browser.press("Close");
}

#[test]
fn a_hold_in_a_feed_with_linger_says_that_they_stay() {
    let site = Site::embedded();
    site.configure(&format!("{HOMES}linger.for = '30d'"));
    site.feed(&streets(0..60));
    site.ok("sync");
    site.feed(&streets(0..10));
    site.sync("held", json!({}));
    let api = Api::with_admin(&site);
    let browser = sign_in(&api, ADMIN_TOKEN);
    browser.open(&format!("{}/#/feeds/homes/hold", api.url));
    browser.sees("No other change reaches the site either.");
    browser.press("Approve the removal");
    browser.sees("This marks 50 homes as gone. They stay on the site for 30 days");
}

#[test]
fn the_office_learns_why_a_home_is_not_on_the_site() {
    let (site, portal) = (Site::embedded(), Server::start());
    let reason = format!("{MARKUP} {} the energy label is missing", "Sorry. ".repeat(100));
    portal.respond(move |request| {
        Reply::status(if request.path == "/h00002" { 422 } else { 200 }, &*reason)
    });
    site.configure(&format!(
        "{HOMES}where = 'price != 1'\nrules = [{{ check = 'price > 0', message = 'the price must be positive' }}]
         [feeds.homes.destinations.portal]\nkind = 'http'\nurl = '{}/{{{{ id }}}}'",
        portal.url
    ));
    let mut all = streets(0..60);
    all[7]["id"] = json!("<i>/../7");
    site.feed(&all);
    site.ok("sync");
    (all[3]["price"], all[4]["price"], all[7]["street"]) = (json!(1), json!(0), json!(MARKUP));
    all.remove(5);
    all.push(json!({"id": "x", "street": "=1+1"}));
    site.feed(&all);
    site.ok("sync");

    let (api, browser) = (Api::of(&site), Browser::start());
    browser.open(&format!("{}/", api.url));
    browser.submit("Token", "wrong");
    browser.audits("That is not the token");
    browser.submit("Token", TOKEN);
    assert_has(browser.audits("2 things need attention"), "portal has refused 1 home");
    assert_eq!(browser.evaluate("document.querySelector('.good')"), Value::Null);

    for (street, verdict) in [
        (3, "price != 1"),
        (4, "In the source, price is now “0”"),
        (5, "the source no longer has it"),
    ] {
        browser.submit("Search homes", &format!("emmastraat {street}"));
        browser.audits("Found");
        browser.click(&format!("//a[. = 'Émmastraat {street}']"));
        browser.audits(verdict);
        browser.command("/back", json!({}));
    }
    browser.submit("Search homes", "nowhere");
    browser.audits("No home has this text");

    browser.press("Homes");
    browser.audits("58 on the site");
    browser.press("Next page");
    browser.sees("Émmastraat 30");
    browser.press("First page");
    browser.press("<script>");
    browser.audits("Changed, on");
    browser.find("//tr[td = 'street' and td = 'Émmastraat 7']");
    assert_eq!(browser.evaluate("document.querySelector('main :is(script, img, i)')"), Value::Null);

    browser.press("Destinations");
    browser.audits("Portal");
    browser.press("portal");
    assert_has(browser.audits("1 home refused"), "the energy label is missing");
    assert_has(
        api.get("/view/feeds/homes/parked/portal/csv").text(),
        "h00002,Émmastraat 2,\"it answered 422",
    );

    browser.press("Runs");
    browser.audits("It changed 1 and removed 2. 2 records could not be used.");
    browser.click("//tbody//a");
    browser.audits("Changed: street");
    browser.press("Removed (2)");
    browser.audits("Émmastraat 5");

    let downloads = site.path("downloads");
    browser.devtools(
        "Browser.setDownloadBehavior",
        json!({"behavior": "allow", "downloadPath": downloads}),
    );
    browser.click("//nav[@aria-label = 'Parts of homes']/a[starts-with(., 'Rejected')]");
    browser.audits("Rejected records");
    browser.press("The price must be positive");
    browser.sees("1 record with this reason");
    browser.press("Download all as CSV");
    wait_for("the download", || downloads.join("homes-rejected.csv").exists());
    let csv = fs::read_to_string(downloads.join("homes-rejected.csv")).unwrap();
    assert_has(&csv, "h00004,Émmastraat 4,the price must be positive");
    assert_has(&csv, ",'=1+1,");

    browser.open(&format!("{}/#/feeds/houses", api.url));
    browser.audits("There is no feed named “houses”");
    browser.press("Sign out");
    browser.sees("Paste the token");
    let log = browser.command("/se/log", json!({"type": "browser"}));
    let errors =
        log.as_array().unwrap().iter().filter(|line| !line["message"].to_string().contains("401"));
    assert_eq!(Vec::from_iter(errors), [] as [&Value; 0]);
}

#[test]
fn each_action_says_what_it_will_do_and_what_it_has_done() {
    let site = Site::embedded();
    site.configure(HOMES);
    site.feed(&streets(0..60));
    let api = Api::with_admin(&site);
    let browser = sign_in(&api, TOKEN);
    browser.audits("Not everything is synced yet");
    browser.press("homes");
    browser.audits("you need the admin token");
    browser.press("Sign in with it");
    browser.submit("Token", ADMIN_TOKEN);
    act(&browser, "Sync now", "This reads the source", "It added 60");
    browser.audits("All is well");

    site.feed(&streets(0..10));
    site.sync("held", json!({}));
    browser.press("feedflip");
    browser.press("See them, and decide");
    assert_has(
        browser.audits("The source suddenly lacks 50 homes"),
        "All 50 that would be removed",
    );
    browser.find("//tr[td = 'town' and td = 'Gouda' and td = '100%']");
    act(&browser, "Keep them", "stay on the site", "Kept. What");
    browser.audits("Nothing waits for approval");
    site.assert_published(&streets(0..60));
    browser.press("Overview");
    browser.sees("the source may still be incomplete");
    browser.command("/back", json!({}));

    site.sync("held", json!({}));
    browser.command("/refresh", json!({}));
    act(&browser, "Approve the removal", "That leaves 10", "That removed 50");
    site.assert_published(&streets(0..10));

    browser.press("Runs");
    browser.click("//tr[contains(., 'was approved')]//a");
    browser.press("Undo this run");
    browser.sees("the state before this run. That brings back 50 homes.");
    browser.press("Cancel");
    browser.command("/back", json!({}));
    browser.click("//tr[contains(., 'It added 60')]//a");
    act(&browser, "Roll back to this version", "brings back 50 homes", "Rolled back");
    site.assert_published(&streets(0..60));
    browser.press("Overview");
    browser.audits("syncing is paused");
    act(&browser, "Resume syncing", "follow the source again", "Resumed");
    act(&browser, "Pause syncing", "gets no changes until", "Syncing was paused");
    assert_like(&site.status(), json!({"paused": true}));
    let results = "[...document.querySelectorAll('tbody .badge')].map((badge) => badge.innerText)";
    wait_for("the runs", || {
        browser.evaluate(results) == json!(["Paused", "Resumed", "Rolled back", "Approved", "Held"])
    });
}

#[test]
fn on_lambda_the_page_signs_in_and_acts() {
    let site = Site::on_aws(&[("AdminToken", ADMIN_TOKEN)]);
    site.configure(HOMES);
    for (end, outcome) in [(60, "published"), (10, "held")] {
        site.feed(&streets(0..end));
        site.sync(outcome, json!({}));
    }
    let browser = sign_in(&Api::of(&site), ADMIN_TOKEN);
    browser.press("See them, and decide");
    browser.press("Approve the removal");
    browser.sees("That leaves 10");
    browser.press("Approve the removal");
    browser.sees("Nothing waits for approval");
    site.assert_published(&streets(0..10));
}

#[test]
fn a_server_that_hangs_is_reported_and_a_refresh_keeps_what_was_typed() {
    let site = Site::embedded();
    site.configure(HOMES);
    site.feed(&streets(0..3));
    site.ok("sync");
    let api = Api::of(&site);
    let browser = sign_in(&api, TOKEN);
    browser.fill("Search homes", "half a str");

    let server = api.server.as_ref().unwrap();
    server.signal("STOP");
    browser.audits("Not up to date: the server does not answer in time");
    site.feed(&streets(0..777));
    site.ok("sync");
    server.signal("CONT");
    assert!(!browser.sees("777").contains("Not up to date"));
    assert_eq!(browser.evaluate("document.activeElement.value"), "half a str");
}

#[test]
fn photos_are_shown_and_a_failed_one_has_its_reason() {
    let (site, host) = (Site::embedded(), Server::start());
    host.always(Reply::ok(png(40, 20, 1)));
    let authority = host.url.strip_prefix("http://").unwrap();
    site.configure(&format!(
        "media = {{ path = 'photos', hosts = ['{authority}'], to = 'media', base_url = '/media' }}"
    ));
    site.feed(&with(
        homes(0..1),
        "photos",
        [&format!("{}/1.png", host.url), "https://unlisted.example/2.jpg"],
    ));
    site.ok("sync");
    let api = Api::of(&site);
    let browser = sign_in(&api, TOKEN);
    browser.sees("1 photo could not be fetched");
    browser.open(&format!("{}/#/feeds/homes/objects/h00000", api.url));
    wait_for("the photo", || {
        browser.evaluate("document.querySelector('.gallery img')?.naturalWidth") == 40
    });
    browser.audits("which is not in media.hosts");
}

#[test]
fn counts_keep_the_stream_s_days_and_unique_ones_are_never_added_up() {
    let site = Site::embedded();
    site.configure_whole(
        "[events.views]\nid = 'id'\ntime = 'at'\nwindow = '10d'\nlateness = '9d'\ntimezone = 'Asia/Tokyo'
         counts.plays = { by = ['video'], per = 'day' }
         counts.viewers = { by = ['video'], per = 'day', unique = ['user'] }
         counts.watched = { per = 'month', sum = 'minutes' }",
    );
    let api = Api::of(&site);
    let browser = sign_in(&api, TOKEN);
    browser.devtools("Emulation.setTimezoneOverride", json!({"timezoneId": "America/Los_Angeles"}));
    browser.audits("No events yet");
    browser.press("views");
    browser.audits("Together that is 0");

    let day = Timestamp::now().in_tz("Asia/Tokyo").unwrap().start_of_day().unwrap() - 3.days();
    let event = |id: u32| json!({"id": id, "at": day.timestamp(), "video": format!("v{:02}", id % 30), "user": id % 60, "minutes": (id > 0).then_some(0.1)});
    site.write("events", jsonl(&Vec::from_iter((0..120).map(event))));
    site.ok("events ingest views events");
    browser.command("/refresh", json!({}));
    assert_has(
        browser.audits("Together that is 120"),
        &day.strftime("for %a, %b %-d, %Y").to_string(),
    );
    browser.press("viewers");
    assert!(!browser.audits("never added up").contains("Together"));
    browser.press("Next page");
    browser.press("v29");
    browser.audits("For each day");
    let counts = "[...document.querySelectorAll('td[data-label=Count]')].map((cell) => cell.innerText).join('')";
    // The series ends today, which may have changed since the test began.
    let tomorrow = (&day + 4.days()).timestamp();
    wait_for("each of 14 days", || {
        let shown = browser.evaluate(counts);
        shown == "00020000000000" || (Timestamp::now() >= tomorrow && shown == "00002000000000")
    });
    browser.press("watched");
    let month = browser.audits("Together that is 11.9 for");
    assert_has(&month, &day.strftime("%B %Y").to_string());
    assert_has(month, "its minutes is absent");
}
