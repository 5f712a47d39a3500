//! What only a stack does: SQS's ways, deadlines, S3 sources, a pushed configuration.

use std::time::Duration;

use serde_json::json;

use crate::support::{
    Api, Emulator, Gate, Proxy, Reply, Site, TOKEN, assert_has, assert_like, gzip, homes, jsonl,
    wait_for, with,
};

#[test]
fn a_source_on_s3_is_read_by_lambda_and_by_an_embedded_run() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    let bucket = emulator.resources().bucket;
    site.configure_source(&format!("s3://{bucket}/incoming/homes.jsonl.gz"), "");
    assert_has(&site.sync("failed", json!({}))["reason"], "NoSuchKey");
    emulator.upload(&bucket, "incoming/homes.jsonl.gz", gzip(jsonl(&homes(0..20))));
    site.sync("published", json!({"inserted": 20}));

    let embedded = Site::embedded();
    embedded.configure_source(&format!("s3://{bucket}/incoming/homes.jsonl.gz"), "");
    embedded.run(0, embedded.command("sync").env("AWS_ENDPOINT_URL", &emulator.url));
    assert_eq!(embedded.ok("export homes"), site.ok("export homes"));

    // The coordinator's role reaches no further, which also shows that IAM is enforced.
    emulator.upload(&bucket, "private/homes.jsonl", jsonl(&homes(0..20)).into());
    site.configure_source(&format!("s3://{bucket}/private/homes.jsonl"), "");
    assert_has(&site.sync("failed", json!({}))["reason"], "AccessDenied");
}

#[test]
fn a_stack_works_from_the_configuration_that_was_pushed() {
    let site = Site::on_aws(&[]);
    assert_has(site.fails(2, "status"), "run `feedflip --stack shop config push`");
    site.write("feedflip.toml", "[feeds.homes]\nsource = 'homes.csv'\nid = 'id'");
    for command in ["config check", "config push"] {
        assert_has(site.fails(2, command), "which a stack cannot read");
    }
    site.write("s.json", r#"{"properties": {"price": {"maximum": 1001}}}"#);
    site.configure("schema = 's.json'");
    std::fs::remove_file(site.path("feedflip.toml")).unwrap();
    std::fs::remove_file(site.path("s.json")).unwrap();
    assert_has(site.ok("config show"), "schema = \"s.json\"");
    site.feed(&homes(0..3));
    site.sync("published", json!({"inserted": 2, "rejected": 1}));
}

#[test]
fn a_message_that_fails_is_reported_and_comes_again() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    let (send, waiting) =
        (|queue, body: &str| emulator.send(queue, body), |queue| emulator.waiting(queue));
    send("worker", r#"{"format": 99}"#);
    wait_for("a second delivery", || site.log().matches("a message has format 99").count() >= 2);
    assert_eq!(waiting("worker"), 1);

    // Repeated messages, and those of a run that is over, do nothing and are not kept.
    site.configure("");
    site.feed(&homes(0..3));
    let start = r#"{"format": 1, "kind": "start", "feed": "homes", "request": 7, "options": {}}"#;
    (0..3).for_each(|_| send("coordinator", start));
    wait_for("the run", || site.status()["version"] == 1);
    let run = &site.status()["last_run"]["run"];
    send(
        "finalizer",
        &json!({"format": 1, "kind": "finalize", "feed": "homes", "run": run, "epoch": 1})
            .to_string(),
    );
    send("coordinator", start);
    wait_for("the queues to empty", || waiting("coordinator") + waiting("finalizer") == 0);
    assert_eq!(site.json("runs homes").as_array().unwrap().len(), 1);
}

/// Ticks whenever the run has stalled, as the schedule would in its own time.
fn wait_until_published(site: &Site, version: u64) {
    wait_for("the version", || {
        let status = site.status();
        if status["running"]["stalled"] == true {
            site.ok("tick");
        }
        std::thread::sleep(Duration::from_millis(500));
        status["version"] == version
    });
}

#[test]
fn a_slow_scan_is_handed_over_more_often_than_lambda_would_allow_a_loop() {
    let site = Site::on_aws(&[("CoordinatorTimeout", "3")]);
    site.configure("lease = '5s'");
    let records = with(homes(0..275), "text", "x".repeat(1000));
    let body = jsonl(&records);
    // Each invocation gets a little, and then nothing more.
    site.source.respond(move |request| {
        let reply = Reply::file(request, body.as_bytes(), "\"v1\"");
        let share = if reply.status == 200 { 70_000 } else { 10_000 };
        Reply { stall_at: (reply.body.len() > share).then(|| (share, Gate::default())), ..reply }
    });
    let _waiting = site.start("sync");
    wait_until_published(&site, 1);
    assert_like(&site.status()["last_run"]["counts"], json!({"seen": 275, "inserted": 275}));
    assert!(site.log().matches("handing the scan over").count() > 16);
    site.assert_published(&records);
}

#[test]
fn a_run_whose_coordinator_died_is_finished_by_a_tick() {
    let site = Site::on_aws(&[("CoordinatorTimeout", "3")]);
    site.configure("lease = '1s'");
    // Nothing arrives, so there is nothing to hand over, and Lambda's timeout strikes.
    site.source.always(Reply { stall_at: Some((0, Gate::default())), ..Reply::ok("-") });
    let waiting = site.start("sync");
    wait_for("the request", || !site.source.requests().is_empty());
    wait_for("the lease to run out", || site.status()["running"]["stalled"] == true);
    site.feed(&homes(0..20));
    wait_until_published(&site, 1);
    assert_eq!(waiting.wait(), Some(0));
    assert_eq!(site.status()["last_run"]["resumed"], true);
    site.assert_published(&homes(0..20));
}

#[test]
fn a_collection_that_takes_longer_than_an_invocation_is_handed_over_and_ends() {
    let proxy = Proxy::listing_slowly();
    let site = Site::on(Emulator::start(&[("CoordinatorTimeout", "6")], |url| proxy.start(url)));
    site.configure("");
    site.feed(&homes(0..20));
    site.sync("published", json!({"inserted": 20}));
    let run = site.status()["last_run"]["run"].as_str().unwrap().to_owned();
    let garbage =
        (0..700).map(|n| (format!("feeds/homes/versions/{run}/objects/garbage-{n}"), "{}".into()));
    site.on_blobs(async |blobs| blobs.put(garbage.collect()).await.unwrap());

    site.ok("tick");
    let is_garbage = |key: &String| key.contains("garbage") || key.contains("/work/");
    wait_for("the garbage to go", || {
        std::thread::sleep(Duration::from_secs(1));
        !site.keys().iter().any(is_garbage)
    });
    assert!(site.log().matches("handing the garbage collection over").count() >= 3);
    assert_eq!(site.status()["conditions"], json!({}));
    site.ok("verify homes");
    site.assert_published(&homes(0..20));
}

#[test]
fn the_bucket_refuses_plain_http() {
    let site = Site::on(Emulator::start(&[], str::to_owned));
    site.configure("");
    site.ok("tick");
    wait_for("the refusal", || site.log().contains("explicit deny in a resource-based policy"));
}

#[test]
fn further_buckets_and_a_vpc_are_granted_by_parameter() {
    let site = Site::on_aws(&[
        ("ReadBuckets", "one,two"),
        ("WriteBuckets", "three"),
        ("SubnetIds", "subnet-1,subnet-2"),
        ("SecurityGroupIds", "sg-1"),
    ]);
    let emulator = site.emulator.as_ref().unwrap();
    for (bucket, outcome) in [("one", "published"), ("two", "unchanged"), ("three", "failed")] {
        emulator.create_bucket(bucket);
        emulator.upload(bucket, "homes.jsonl", jsonl(&homes(0..3)).into());
        site.configure_source(&format!("s3://{bucket}/homes.jsonl"), "");
        site.sync(outcome, json!({}));
    }
}

#[test]
fn the_delivering_function_alone_gets_a_database_s_vpc_and_users() {
    let emulator = Emulator::with_stack(&[
        ("DeliverSubnetIds", "subnet-1,subnet-2"),
        ("DeliverSecurityGroupIds", "sg-1"),
        ("DatabaseUsers", "db-A/site,cluster-B/shop"),
    ]);
    // The emulator keeps no function's VPC, but does keep the policy that comes with one.
    let has_network = |function| {
        emulator.about_role(function, "ListAttachedRolePolicies").contains("NetworkPolicy")
    };
    assert_eq!(["deliver", "worker"].map(has_network), [true, false]);
    for user in ["db-A/site", "cluster-B/shop"] {
        assert_has(
            emulator.about_role("deliver", "GetRolePolicy"),
            &format!("\"arn:*:rds-db:*:*:dbuser:{user}\""),
        );
    }
}

#[test]
fn the_schedule_alone_starts_a_run_and_a_repeated_tick_starts_no_second() {
    let site = Site::on_aws(&[("TickSchedule", "rate(1 minute)")]);
    let emulator = site.emulator.as_ref().unwrap();
    site.feed(&homes(0..20));
    site.configure("every = '3650d'");
    wait_for("the run", || site.status()["version"] == 1);

    let tick = json!({"format": 1, "kind": "tick", "at": site.status()["last_run"]["started"]});
    (0..3).for_each(|_| emulator.send("coordinator", &tick));
    wait_for("the ticks", || site.log().matches(r#""SecondsSinceSuccess":"#).count() >= 4);
    wait_for("their end", || emulator.waiting("coordinator") == 0);
    assert_like(&site.json("runs homes"), json!([{"outcome": "published"}]));
}

#[test]
fn dead_letters_are_redriven() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    site.feed(&homes(0..3));
    site.configure("");
    let start = json!({"format": 1, "kind": "start", "feed": "homes", "request": 7, "options": {}});
    (0..12).for_each(|_| emulator.send("coordinator-dead-letters", &start));
    emulator.send("tick-dead-letters", json!({"requestPayload": {"tick": "2026-01-02T03:04:05Z"}}));
    let moved = json!({"coordinator": 12, "tick": 1, "worker": 0, "finalizer": 0});
    assert_like(&site.json("redrive"), json!([{"redriven": moved}]));
    wait_for("the run", || site.status()["version"] == 1);
    wait_for("the tick", || site.log().contains(r#""Ticks":1"#));
    assert_eq!(
        emulator.waiting("coordinator-dead-letters") + emulator.waiting("tick-dead-letters"),
        0
    );
    assert_has(Site::embedded().fails(2, "redrive"), "only a stack has dead letters");
}

#[test]
fn a_batch_that_is_queued_again_and_again_fails_its_run() {
    let site = Site::on_aws(&[]);
    site.source.respond(|request| match request.path.as_str() {
        "/feed" => Reply::ok(jsonl(&homes(0..1))),
        _ => Reply::status(429, "").header("Retry-After", 600),
    });
    site.configure(&format!("http.detail = '{}/homes/{{{{ id }}}}'", site.source.url));
    let waiting = site.start("sync");
    wait_for("the wait", || site.log().contains("going on at"));
    let (run, keys) = (&site.status()["running"]["run"], site.keys());
    let batch = keys.iter().find_map(|key| key.split_once("/work/batch.")?.1.split('.').next());
    let work = json!({"format": 1, "kind": "work", "feed": "homes", "run": run, "batch": batch, "hops": 1000});
    site.emulator.as_ref().unwrap().send("worker", work);
    assert_eq!(waiting.wait(), Some(1));
    assert_has(&site.status()["last_run"]["reason"], "has waited for its source 1000 times");
}

#[test]
fn counts_stay_exact_when_a_tenth_of_the_calls_to_aws_fail() {
    let proxy = Proxy::faulty();
    let site = Site::on(Emulator::start(&[], |url| proxy.start(url)));
    site.configure("lease = '10s'");
    site.feed(&homes(0..2000));
    let _first = site.start("sync");
    wait_until_published(&site, 1);
    let counts = json!({"seen": 2000, "inserted": 2000, "unchanged": 0, "total": 2000});
    assert_like(&site.status()["last_run"]["counts"], counts);

    let next = [with(homes(100..400), "price", 1), homes(400..2050)].concat();
    site.feed(&next);
    let _second = site.start("sync");
    wait_until_published(&site, 2);
    let counts =
        json!({"inserted": 50, "updated": 300, "unchanged": 1600, "deleted": 100, "total": 1950});
    assert_like(&site.status()["last_run"]["counts"], counts);
    site.assert_published(&next);
    assert_eq!(site.json("runs homes").as_array().unwrap().len(), 2);
    proxy.assert_every_fault_struck(["dynamodb", "s3"]);
}

#[test]
fn every_command_works_on_a_stack() {
    let site = Site::on_aws(&[]);
    site.feed(&homes(0..20));
    let path = site.incoming().replace("incoming", "exports/homes.json");
    let media = site.media();
    site.configure(&format!(
        "destinations.site = {{ kind = 'file', path = '{path}' }}
         media = {{ path = 'photos', to = '{media}', base_url = '/m' }}
         [events.views]\nid = 'id'\ntime = 'at'\nwindow = '2h'\nlateness = '1h'"
    ));
    site.write("homes.csv", "id\n1\n");
    let hold = || {
        site.feed(&homes(0..2));
        site.sync("held", json!({"deleted": 18}));
    };
    let lines = [
        "sync",
        "preview homes",
        "tick",
        "status",
        "runs homes",
        "get homes h00001",
        "export homes",
        "changes homes --since 0",
        "rejects homes",
        "find homes h00001",
        "why homes h00001",
        "discard homes",
        "approve homes",
        "rollback homes --to 1",
        "unpause homes",
        "pause homes",
        "verify homes",
        "gc homes",
        "recover homes",
        "deliver homes",
        "media homes",
        "redrive",
        "config show",
        "init homes.csv -c new.toml",
        "events define views",
        "completions bash",
        "backup saved",
        "alerts test",
        "remove homes --to site --withdraw --yes",
    ];
    for line in lines {
        if line.starts_with("discard") || line.starts_with("approve") {
            hold();
        }
        assert_ne!(site.ok(line), "", "{line}");
    }
    assert_eq!(Api::serve(&site, TOKEN).get("/feeds/homes/objects/h00001").json(), homes(1..2)[0]);
    assert_has(site.fails(1, "restore saved"), "is in use");
    let help = site.ok("--help");
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = commands
        .map_while(|line| line.split_whitespace().next())
        .filter(|name| !["help", "serve", "restore"].contains(name))
        .collect();
    let is_tried = |command: &&str| lines.iter().any(|line| line.starts_with(command));
    assert!(commands.len() == lines.len() && commands.iter().all(is_tried), "{commands:?}");
}
