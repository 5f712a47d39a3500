//! The command line on one machine: its messages, its output and its processes.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use serde_json::json;
use signal_hook::consts::SIGINT;

use crate::support::{
    Background, Gate, Reply, Site, assert_has, assert_like, binary, gzip, homes, jsonl, wait_for,
};

fn with_file(name: &str, content: impl AsRef<[u8]>) -> Site {
    let site = Site::embedded();
    site.configure_source(name, "");
    site.write(name, content);
    site
}

#[test]
fn mistakes_name_their_cause_and_their_fix() {
    let site = Site::embedded();
    assert_has(site.fails(2, "sync"), "cannot read feedflip.toml");
    site.configure_source("absent.csv", "requierd = ['a']");
    assert_has(
        site.fails(2, "config check"),
        "feedflip.toml, line 4: unknown key `requierd`; the nearest valid key is `required`",
    );
    site.configure_source("absent.csv", "");
    assert_has(site.fails(2, "sync home"), "the nearest is \"homes\"");
    assert_has(site.fails(2, "config push"), "--stack");
    assert_has(site.fails(1, "export homes"), "has published nothing yet");
    assert!(!site.path(".feedflip").exists(), "nothing so far had anything to store");
    assert_has(site.fails(1, "sync"), "cannot read absent.csv: there is no such file");
    site.write("absent.csv", "id\n1\n");
    assert_has(site.ok("tick") + &site.log(), "no feed has `every` or `at`");
    site.ok("sync");
    assert_has(site.fails(1, "get homes 2"), "has no object \"2\"");
    assert_has(
        site.fails(1, "export homes --at 2"),
        "version 2 does not exist: homes has versions 1 to 1",
    );
}

#[test]
fn a_check_refuses_what_cannot_work_but_the_other_feeds_still_run() {
    let site = with_file("a.csv", "id,title\n1,House\n");
    let other = "[feeds.other]\nsource = 'a.csv'\nid = 'id'\nset.x = 'title.shout()'";
    site.configure_source("a.csv", &format!("{other}\n[alerts]\nwebhook = 'mailto:a@b.c'"));
    let refusal = site.fails(2, "config check");
    assert_has(&refusal, "line 7: `set.x` calls the unknown function `shout`");
    assert_has(&refusal, "line 9: `webhook` must start with http:// or https://");
    assert_eq!(refusal.lines().filter(|line| line.starts_with("error: ")).count(), 2);
    site.sync("published", json!({"inserted": 1}));
    site.configure_source("a.csv", "omit = ['media[*].owner']");
    assert_has(site.ok("config check") + &site.log(), "line 4: `omit` has the path");
}

#[test]
fn a_costly_record_is_rejected_by_name_and_odd_values_are_published_as_they_are() {
    let photos = Vec::from_iter((0..5000).map(|number| format!("p{number}")));
    let odd = json!({"$serde_json::private::Number": "12"});
    let records = [
        json!({"id": "a", "photos": ["x"], "price": "200 USD", "at": "0000-00-00", "odd": odd}),
        json!({"id": "long", "photos": photos, "price": "1"}),
    ];
    let site = with_file("a.jsonl", jsonl(&records));
    let rules = "rules = [{ check = 'photos.all(p, photos.exists(q, q != \"\"))' }]";
    let values = "modified = 'at'\ntypes.price = 'number'\nset.price = 'price * 1.5'";
    site.configure_source("a.jsonl", &format!("{rules}\n{values}"));
    site.sync("published", json!({"inserted": 1, "rejected": 1}));
    let reject = site.json("rejects homes")[0].take();
    assert_eq!(reject["id"], "long");
    assert_has(reject.to_string(), "more than 20 million steps");
    for command in ["export homes", "get homes a --json"] {
        let printed = site.ok(command);
        assert_has(&printed, r#""price":300.0"#);
        assert_has(&printed, &odd.to_string());
    }
    assert_has(site.ok("get homes a"), "private::Number");
    assert_has(site.ok("export homes --format csv"), "odd.$serde_json::private::Number");
}

#[test]
fn a_check_names_the_variables_that_are_not_set() {
    let site = Site::embedded();
    let portal =
        "kind = 'http', url = 'http://127.0.0.1:9/{{ id }}', basic.user = '${PORTAL_USER}'";
    let more = format!(
        "http.query = {{ a = '${{KEY}}', b = '${{ssm:/b}}' }}\ndestinations.p = {{ {portal} }}"
    );
    site.configure_source("http://127.0.0.1:9/${GIVEN}", &more);
    site.run(0, site.command("config check").env("GIVEN", "1"));
    let log = site.log();
    let names = log.lines().map(|line| line.split("variable ").nth(1)?.split(' ').next());
    assert_eq!(Vec::from_iter(names), [Some("KEY"), Some("PORTAL_USER")], "{log}");
}

#[test]
fn of_several_feeds_the_worst_outcome_is_the_exit_status() {
    let site = with_file("a.csv", "id\n1\n");
    site.configure_source("a.csv", "[feeds.broken]\nsource = 'b.csv'\nid = 'id'");
    site.ok("pause homes");
    let reports = site.run(1, &mut site.command("sync --json"));
    assert_eq!(reports.lines().count(), 2);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        site.command("sync").stdout(writer).output().unwrap().status.code(),
        Some(1),
        "a closed pipe hides a failure"
    );
    site.write("b.csv", "id\n1\n");
    assert_has(site.fails(4, "sync"), "the feed is paused");
}

#[test]
fn approve_exits_with_the_outcome_of_a_follower() {
    let site = with_file("a.jsonl", jsonl(&homes(0..40)));
    site.configure_source("a.jsonl", "[feeds.shown]\nfrom = 'homes'");
    site.ok("sync");
    site.write("a.jsonl", jsonl(&homes(0..2)));
    site.fails(3, "sync");
    site.fails(3, "approve homes");
    let totals =
        ["homes", "shown"].map(|feed| site.json(&format!("status {feed}"))[0]["total"].take());
    assert_eq!(totals, [2, 40]);
}

#[test]
fn status_goes_on_past_a_feed_that_it_cannot_read() {
    let site = with_file("a.csv", "id\n1\n");
    site.configure_source("a.csv", "[feeds.later]\nsource = 'a.csv'\nid = 'id'");
    site.ok("sync");
    site.restore_item("homes", &json!({"format": 1, "head": "damaged"}));
    let printed = site.command("status --json").output().unwrap();
    assert_eq!(printed.status.code(), Some(1));
    assert_like(
        &serde_json::from_slice(&printed.stdout).unwrap(),
        json!({"feed": "later", "total": 1}),
    );
    assert_has(String::from_utf8(printed.stderr).unwrap(), "homes");
}

#[test]
fn files_and_state_are_found_from_any_folder() {
    let (site, elsewhere) = (with_file("a.csv", "id\n1\n"), Site::embedded());
    let config = site.path("feedflip.toml").display().to_string();
    elsewhere.ok(&format!("-c {config} sync"));
    elsewhere.ok(&format!("sync --config {config} --state other"));
    assert!(site.path(".feedflip/feeds/homes/current.json").exists());
    assert!(elsewhere.path("other/feeds/homes/current.json").exists());
    assert_eq!(site.json("runs homes --since 1h").as_array().unwrap().len(), 1);
    assert_eq!(site.json("runs homes --since 2999-01-01"), json!([]));
}

#[test]
fn exports_keep_digits_and_text_stays_text() {
    let lines = "{\"id\":\"a\",\"n\":1.10,\"at\":{\"x\":\"=1+1\"},\"at.x\":\"-5\"}\n{\"id\":\"b\\u001b\",\"@tags\":[\"x\",\"y\"]}\n";
    let site = with_file("a.jsonl", lines);
    site.ok("sync");
    assert_eq!(site.ok("export homes"), lines);
    assert_eq!(
        site.ok("export homes --format json"),
        format!("[\n{}\n]\n", lines.trim_end().replace('\n', ",\n"))
    );
    let csv = "id,n,at.x,at.x_,'@tags\na,1.10,'=1+1,-5,\nb\u{1b},,,,\"[\"\"x\"\",\"\"y\"\"]\"\n";
    assert_eq!(site.ok("export homes --format csv"), csv);
    assert_has(site.ok("why homes b\u{1b}"), "b\\u{1b} is published");
}

#[test]
fn a_log_line_has_time_level_process_feed_and_place() {
    let site = with_file("a.csv", "id\n1\n");
    site.ok("sync");
    let log = site.log();
    let words: Vec<_> = log.lines().last().unwrap().split_whitespace().collect();
    assert!(
        words[0].parse::<jiff::Timestamp>().is_ok() && words[2].parse::<u32>().is_ok(),
        "{log}"
    );
    assert!(words[1] == "INFO" && words[3] == "homes" && words[4].contains(".rs:"), "{log}");
    assert_eq!(words[5..].join(" "), "[total summary] object insert=1 update=0");
}

#[test]
fn a_secret_reaches_no_output_and_no_file() {
    let site = Site::embedded();
    site.configure_source(&format!("{}/${{TOKEN}}/feed?key=${{TOKEN}}", site.source.url), "");
    assert_has(site.fails(1, "sync"), "the environment variable TOKEN is not set");
    site.source.respond(|request| Reply::status(403, format!("no access to {}", request.path)));
    let output = site.run(1, site.command("sync").env("TOKEN", "s3cr3t"))
        + &site.log()
        + &site.ok("config show");
    assert_eq!(site.source.requests()[0].path, "/s3cr3t/feed?key=s3cr3t");
    assert_has(&output, "no access to /***/feed");
    assert!(!output.contains("s3cr3t"), "{output}");
    site.run(1, Command::new("grep").args(["-r", "s3cr3t"]).arg(site.folder.path()));
}

/// Starts a sync of `body` that stalls after two thirds, and returns once it has a checkpoint.
fn stall_midway(site: &Site, body: &[u8], gate: &Gate) -> Background {
    let (body, gate) = (body.to_vec(), gate.clone());
    site.source.respond(move |request| Reply {
        stall_at: Some((body.len() * 2 / 3, gate.clone())),
        ..Reply::file(request, &body, "\"v1\"")
    });
    let run = site.start("sync");
    wait_for("a checkpoint", || site.status()["running"]["seen"].as_u64() > Some(0));
    run
}

#[test]
fn a_killed_run_goes_on_from_its_checkpoint() {
    let records = homes(0..6000);
    for (body, asks_for_range) in
        [(jsonl(&records).into_bytes(), true), (gzip(jsonl(&records)), false)]
    {
        let site = Site::embedded();
        site.configure("where = 'price < 1100'");
        drop(stall_midway(&site, &body, &Gate::default()));
        assert_eq!(site.status()["running"]["stalled"], true);
        site.source.respond(move |request| Reply::file(request, &body, "\"v1\""));
        assert_eq!(
            site.sync("published", json!({"seen": 6000, "inserted": 100, "duplicates": 0}))["resumed"],
            true
        );
        assert_eq!(site.source.requests()[1].headers.contains_key("range"), asks_for_range);
    }
}

#[test]
fn ctrl_c_leaves_a_run_that_goes_on() {
    // Tests started in the background ignore the signal. Children inherit that, but not a handler.
    signal_hook::flag::register_conditional_default(SIGINT, Arc::new(true.into())).unwrap();
    let (site, body) = (Site::embedded(), jsonl(&homes(0..6000)).into_bytes());
    site.configure("where = 'price < 1100'");
    let run = stall_midway(&site, &body, &Gate::default());
    run.signal("INT");
    assert_eq!(run.wait(), None, "only death by the signal stops the shell's loop too");
    site.source.respond(move |request| Reply::file(request, &body, "\"v1\""));
    assert_eq!(site.sync("published", json!({"seen": 6000}))["resumed"], true);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let site = with_file("a.jsonl", jsonl(&homes(0..3)));
    site.ok("sync");
    let exports = ["jsonl", "json", "csv"].map(|form| format!("export homes --format {form}"));
    let others = ["changes homes --since 0", "get homes h00001", "status", "completions bash"];
    for line in exports.iter().map(String::as_str).chain(others) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = site.command(line).stdout(writer).output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{line}: {ended:?}");
    }
}

#[test]
fn a_run_that_lost_its_lock_changes_nothing_and_a_changed_source_starts_anew() {
    let (site, gate) = (Site::embedded(), Gate::default());
    site.configure("lease = '1s'\nwhere = 'price < 1100'");
    let stopped = stall_midway(&site, jsonl(&homes(0..6000)).as_bytes(), &gate);
    // Stopped inside a write it would keep the database locked, which is not what is tested here.
    let database = rusqlite::Connection::open(site.path(".feedflip/state.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    stopped.signal("STOP");
    database.execute_batch("ROLLBACK").unwrap();
    wait_for("the lease to run out", || site.status()["running"]["stalled"] == true);
    site.source.respond(|request| Reply::file(request, jsonl(&homes(50..60)).as_bytes(), "\"v2\""));
    assert_eq!(site.sync("published", json!({"seen": 10}))["resumed"], false);
    gate.open();
    stopped.signal("CONT");
    assert_eq!(stopped.wait(), Some(4));
    site.assert_published(&homes(50..60));
    assert_like(
        &site.json("runs homes"),
        json!([{"outcome": "skipped"}, {"outcome": "published"}]),
    );
}

#[test]
fn a_disk_without_room_fails_the_run_and_the_version_still_reads() {
    let site = with_file("a.jsonl", jsonl(&homes(0..10)));
    site.ok("sync");
    site.write("a.jsonl", jsonl(&homes(0..2000)));
    // A limit on file size fails writes as a full disk does, and needs no privilege. The lower one
    // stops the database too.
    for blocks in [1, 400] {
        let limited = |arguments: &str| {
            let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {arguments}");
            let mut command = Command::new("sh");
            command.arg("-c").arg(script).arg(binary("feedflip")).current_dir(&site.folder);
            command
        };
        let report = site.run(1, &mut limited("sync"));
        assert!(report.contains("homes: failed") && report.contains(".feedflip"), "{report}");
        assert_eq!(site.run(0, &mut limited("export homes")), jsonl(&homes(0..10)));
    }
    site.sync("published", json!({"inserted": 1990}));
}

#[test]
fn a_read_only_state_fails_the_run_and_the_version_still_reads() {
    let site = with_file("a.jsonl", jsonl(&homes(0..10)));
    site.ok("sync");
    site.install(&binary("feedflip"), "feedflip");
    let chmod =
        |mode| site.run(0, Command::new("chmod").args(["-R", mode]).arg(site.folder.path()));
    let as_reader = |arguments: &[&str]| {
        let mut command = Command::new(site.path("feedflip"));
        // Permissions do not bind root.
        if site.path("feedflip").metadata().unwrap().uid() == 0 {
            command.uid(65534);
        }
        command.args(arguments).current_dir(&site.folder);
        command
    };
    chmod("a=rX");
    assert_has(site.run(1, &mut as_reader(&["sync"])), "cannot write to the state folder");
    assert_eq!(site.run(0, &mut as_reader(&["export", "homes"])), jsonl(&homes(0..10)));
    chmod("u+w");
}
