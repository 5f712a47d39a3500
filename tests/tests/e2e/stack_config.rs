//! One configuration for a laptop and a stack: its secrets, checks, differences and trials.

use serde_json::json;

use crate::support::{Site, assert_has, assert_like, binary, homes, wait_for};

const TOKEN: &str = "http.headers.Authorization = 'Bearer ${API_TOKEN}'";

fn stream(name: &str) -> String {
    format!("[events.{name}]\nid = 'id'\ntime = 'at'\nwindow = '2h'\nlateness = '1h'\n")
}

fn write_config(site: &Site, more: &str) {
    site.write(
        "feedflip.toml",
        format!("[feeds.homes]\nsource = '{}/feed'\nid = 'id'\n{more}", site.source.url),
    );
}

#[test]
fn a_variable_is_read_from_the_stack_s_parameters() {
    let site = Site::on_aws(&[]);
    site.feed(&homes(0..3));
    site.configure(TOKEN);
    let fix = "--name /feedflip/shop/API_TOKEN --value";
    assert_has(site.stderr(), fix);
    assert_has(site.fails(1, "config check"), fix);
    assert_has(&site.sync("failed", json!({}))["reason"], fix);
    site.run(0, site.command("sync --dry-run").env("API_TOKEN", "from-the-laptop"));

    site.emulator.as_ref().unwrap().set_parameter("/feedflip/shop/API_TOKEN", "from-the-stack");
    site.ok("config check");
    site.run(0, site.command("sync --dry-run").env("API_TOKEN", "from-the-laptop"));
    site.sync("published", json!({"inserted": 3}));
    let tokens =
        site.source.requests().into_iter().map(|request| request.headers["authorization"].clone());
    assert_eq!(
        Vec::from_iter(tokens),
        ["laptop", "stack", "stack"].map(|end| format!("Bearer from-the-{end}"))
    );
    assert!(!site.log().contains("from-the-stack"));
}

#[test]
fn what_cannot_work_on_the_stack_fails_the_check_and_is_pushed_with_a_warning() {
    let site = Site::on_aws(&[("ReadBuckets", "one")]);
    let own = site.emulator.as_ref().unwrap().resources().bucket;
    let feed =
        |name: &str, source: &str| format!("[feeds.{name}]\nsource = '{source}'\nid = 'id'\n");
    let good = feed("a", "s3://one/a.csv") + &feed("b", &format!("s3://{own}/incoming/"));
    site.write("feedflip.toml", &good);
    site.ok("config check");
    let bad = [
        feed("c", "s3://two/a.csv"),
        feed("d", &format!("s3://{own}/a.csv")),
        feed("e", "https://example.com/${ssm:/other/key}"),
        "http.ca_certificate = 'ca.pem'\n".to_owned(),
        "destinations.site = { kind = 'file', path = 's3://one/a.json' }\n".to_owned(),
        "destinations.db = { kind = 'sql', url = 'postgres://me@host/db', table = 't', iam = true }".to_owned(),
    ];
    site.write("feedflip.toml", good + &bad.concat());
    let refusal = site.fails(1, "config check");
    site.ok("config push");
    for fix in [
        "infra/deploy --stack shop ReadBuckets=one,two",
        &format!("source of d: use s3://{own}/incoming/"),
        "/other/key: move it to under /feedflip/shop/",
        "e names a certificate's file",
        "WriteBuckets=one",
        "DatabaseUsers=RESOURCE-ID/USER",
    ] {
        assert_has(&refusal, fix);
        assert_has(site.stderr(), fix);
    }
    assert_eq!(refusal.lines().count(), 6);
}

#[test]
fn a_push_names_what_it_drops_and_asks_on_a_terminal() {
    let site = Site::on_aws(&[]);
    write_config(&site, "every = '1h'");
    assert_eq!(site.ok("config diff"), "+ feeds.homes\n");
    let file =
        format!("destinations.site = {{ kind = 'file', path = '{}/a.json' }}", site.exports());
    let whole = format!("every = '1h'\n{file}\n{}", stream("views"));
    site.configure(&whole);
    assert_has(site.ok("config diff"), "would change nothing");

    write_config(&site, "every = '2h'");
    let changes = "- events.views\n- feeds.homes.destinations.site\n~ feeds.homes.every = \"2h\", was \"1h\"\n";
    assert_eq!(site.ok("config diff"), changes);
    assert_like(
        &site.json("config diff")[2],
        json!({"change": "update", "key": "feeds.homes.every", "from": "1h", "to": "2h"}),
    );
    let on_terminal = |answer: &str, status, flags: &[&str]| {
        let script = "import os, subprocess, sys
keyboard, terminal = os.openpty()
os.write(keyboard, sys.argv[1].encode())
sys.exit(subprocess.run(sys.argv[2:], stdin=terminal, stderr=terminal).returncode)";
        let mut python = site.program("python3".into());
        python.args(["-c", script, answer]).arg(binary("feedflip"));
        site.run(status, python.args(["--stack", "shop", "config", "push"]).args(flags));
        site.ok("config diff")
    };
    assert_eq!(on_terminal("\n", 1, &[]), changes);
    for (answer, flags) in [("y\n", &[][..]), ("", &["--yes"])] {
        assert_has(on_terminal(answer, 0, flags), "would change nothing");
        site.configure(&whole);
        write_config(&site, "");
    }
    site.ok("config push");
    assert_has(site.stderr(), "drops the stream views");
    assert_has(site.stderr(), "drops the destination site of homes");
}

#[test]
fn a_second_stream_leaves_the_producers_of_the_first_alone() {
    let site = Site::on_aws(&[]);
    site.configure_whole(&stream("views"));
    site.write("feedflip.toml", stream("clicks") + &stream("views"));
    for _ in 0..2 {
        assert_has(site.ok("config push"), "name no stream go to views");
    }
    site.emulator.as_ref().unwrap().send("ingest", json!({"id": 1, "at": jiff::Timestamp::now()}));
    wait_for("the event", || site.ok("events status views --json").contains(r#""accepted":1"#));
}

#[test]
fn a_dry_run_tries_the_local_configuration_on_the_stack_s_data() {
    let site = Site::on_aws(&[]);
    site.feed(&homes(0..20));
    site.configure("");
    site.sync("published", json!({"inserted": 20}));
    write_config(&site, "where = 'price < 1002'");
    site.sync_with("--dry-run", "unchanged", json!({}));
    assert_has(site.stderr(), "name it with --config");
    site.sync_with("--dry-run -c feedflip.toml", "held", json!({"deleted": 18}));
    site.ok("sync -c feedflip.toml");
    assert_has(site.stderr(), "`config push` it first");
    assert_like(&site.status(), json!({"version": 1, "held": null}));
    assert_has(site.ok("config diff"), "+ feeds.homes.where");
}
