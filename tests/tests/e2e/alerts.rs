//! Alerts for people: mail, chats, their ends, the test and the heartbeat.

use serde_json::{Value, json};

use crate::support::{
    Gate, MailServer, Reply, Server, Site, assert_has, assert_like, homes, wait_for, with,
};

on_both_back_ends!(
    a_hold_and_its_end_are_mailed_in_plain_words,
    each_receiver_gets_its_kinds_once_whatever_the_others_do,
    each_tick_calls_the_heartbeat,
);

const MAIL: &str =
    "email = ['ann@example.com', 'Bob <bob@example.com>'], from = 'feeds@example.com'";

fn a_hold_and_its_end_are_mailed_in_plain_words(site: &Site) {
    let authority = site.make_certificates(&["server"]);
    let server = MailServer::start(site, "smtp");
    let smtp = site.secret(&server.url);
    site.configure(&format!(
        "label = 'street'\n[alerts]\nlink = 'https://feeds.example.com'
         to.office = {{ {MAIL}, smtp = '{smtp}', kinds = ['held'], ca_certificate = '''{authority}''' }}"
    ));
    let all = with(homes(0..40), "street", "Émmastraat\r\nBcc: eve@example.com\r\n.\r\n");
    site.feed(&all);
    site.sync("published", json!({}));
    site.feed(&all[..2]);
    site.sync("held", json!({}));
    site.sync("held", json!({}));
    site.ok("approve homes");
    wait_for("two mails", || server.mails().len() >= 2);

    let mails = Value::from(server.mails());
    let to = ["ann@example.com", "bob@example.com"];
    let subjects = [
        "homes: a large removal waits for approval",
        "Resolved, homes: a large removal waits for approval",
    ];
    assert_like(
        &mails,
        subjects
            .map(|subject| json!({"to": to, "headers": {"Subject": subject, "Bcc": null}}))
            .into(),
    );
    assert_has(mails[1]["text"].as_str().unwrap(), "was approved");
    let text = mails[0]["text"].as_str().unwrap();
    for part in [
        "Émmastraat Bcc",
        "still shows the objects",
        "approve homes --run",
        "https://feeds.example.com/#/feeds/homes",
    ] {
        assert_has(text, part);
    }
}

#[test]
fn a_closed_mailbox_fails_the_test_but_silences_no_other() {
    let site = Site::embedded();
    site.make_certificates(&["server"]);
    let server = MailServer::start(&site, "smtp");
    site.configure(&format!(
        "[alerts.to.office]\nemail = ['closed@example.com', 'ann@example.com']
         from = 'feeds@example.com'\nsmtp = '{}'\nca_certificate = 'ca.pem'",
        site.secret(&server.url)
    ));
    assert_has(site.fails(1, "alerts test"), "No such mailbox");
    site.sync("failed", json!({}));
    assert_like(&server.mails().into(), json!([{"to": ["ann@example.com"]}]));
}

#[test]
fn the_test_tells_which_receivers_took_it_and_why_not() {
    let site = Site::embedded();
    site.configure("");
    assert_has(site.fails(2, "alerts test"), "no receiver is configured");

    site.make_certificates(&["server"]);
    let [wrapped, upgraded] = ["smtps", "smtp"].map(|scheme| MailServer::start(&site, scheme));
    let (trusted, wrong) =
        ("ca_certificate = 'ca.pem'", site.secret(&upgraded.url.replace("w0rd", "s3cr3t")));
    site.configure(&format!(
        "[alerts]
         to.a = {{ {MAIL}, smtp = '{}', {trusted}, kinds = ['held'] }}
         to.b = {{ {MAIL}, smtp = '{}' }}
         to.c = {{ {MAIL}, smtp = '{wrong}', {trusted} }}
         to.d = {{ {MAIL}, smtp = '{}?tls=off' }}",
        wrapped.url, upgraded.url, upgraded.url
    ));
    let printed = site.fails(1, "alerts test");
    let expected = ["to.a: took it", "certificate", "535", "no password is sent without TLS"];
    assert_eq!(printed.lines().count(), expected.len(), "{printed}");
    printed.lines().zip(expected).for_each(|(line, part)| assert_has(line, part));
    assert!(!printed.contains("s3cr3t"));
    assert_eq!((wrapped.mails().len(), upgraded.mails().len()), (1, 0));
}

fn each_receiver_gets_its_kinds_once_whatever_the_others_do(site: &Site) {
    let [plain, program, chat, stuck, portal] = [(); 5].map(|()| Server::start());
    let gate = Gate::default();
    let waiting = gate.clone();
    stuck.respond(move |_| {
        waiting.wait();
        Reply::status(500, "")
    });
    portal.always(Reply::status(422, "no photo"));
    site.configure(&format!(
        "label = \"'House ' + id\"\nrequired = ['price']
         destinations.portal = {{ kind = 'http', url = '{}/{{{{ id }}}}' }}
         [alerts]\nwebhook = '{}'
         to.a = {{ webhook = '{}', format = 'slack', kinds = ['rejects'] }}
         to.b = {{ webhook = '{}', kinds = ['rejects'] }}
         to.c = {{ webhook = '{}/hook', format = 'discord', kinds = ['parked'] }}",
        portal.url, plain.url, stuck.url, program.url, chat.url
    ));
    site.feed(&[homes(0..1), vec![json!({"id": "bad"})]].concat());
    let sync = site.start("sync");
    wait_for("the receiver after the one that hangs", || program.requests().len() == 1);
    gate.open();
    assert_eq!(sync.wait(), Some(0));
    wait_for("the parked object", || chat.requests().len() == 1);
    assert_eq!(chat.requests()[0].path, "/hook?wait=true");
    assert_has(&chat.requests()[0].json()["content"], "House h00000");

    stuck.always(Reply::ok("ok"));
    let failed = stuck.requests().len();
    site.feed(&homes(0..1));
    site.sync("unchanged", json!({}));
    wait_for("the receiver that was down", || {
        site.ok("tick");
        stuck.requests().len() >= failed + 2 && site.status()["unsent_alerts"] == 0
    });
    let bodies =
        |server: &Server| Vec::from_iter(server.requests().iter().map(|request| request.json()));
    assert_like(
        &bodies(&program).into(),
        json!([{"phase": "began", "number": 2}, {"phase": "ended", "number": 2}]),
    );
    // A feed's alerts are in order, but its destination's may overtake them.
    let mut alerts = bodies(&plain);
    alerts.sort_by_key(|alert| alert["destination"].is_string());
    assert_like(
        &alerts.into(),
        json!([{"kind": "reject_share"}, {"kind": "rejects", "phase": null}, {"kind": "parked"}]),
    );
    assert_has(
        &stuck.requests().last().unwrap().json()["text"],
        "Resolved, homes: records are rejected",
    );
}

fn each_tick_calls_the_heartbeat(site: &Site) {
    let watcher = Server::start();
    watcher.always(Reply::status(500, ""));
    site.configure(&format!(
        "[alerts]\nheartbeat = '{}'",
        site.secret(&format!("{}/ping", watcher.url))
    ));
    site.ok("tick");
    site.ok("tick");
    let calls = Vec::from_iter(
        watcher.requests().into_iter().map(|request| request.method + &request.path),
    );
    assert_eq!(calls, ["GET/ping", "GET/ping"]);
}
