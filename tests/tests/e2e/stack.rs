//! What only a stack does: SQS's ways, deadlines, S3 sources, a pushed configuration.

use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName;
use feedflip_engine::Role;
use serde_json::json;

use crate::support::{
    Gate, Reply, Site, assert_has, assert_like, gzip, homes, jsonl, wait_for, with,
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
    let (sqs, resources) = (aws_sdk_sqs::Client::new(&emulator.sdk), emulator.resources());
    let send = |role, body: &str| {
        emulator
            .runtime
            .block_on(sqs.send_message().queue_url(resources.queue(role)).message_body(body).send())
            .unwrap();
    };
    let waiting = |role| {
        let request = sqs
            .get_queue_attributes()
            .queue_url(resources.queue(role))
            .attribute_names(QueueAttributeName::All);
        let attributes = emulator.runtime.block_on(request.send()).unwrap().attributes.unwrap();
        let names = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        names.map(|name| attributes[&name].parse::<u32>().unwrap()).iter().sum::<u32>()
    };
    send(Role::Worker, r#"{"format": 99}"#);
    wait_for("a second delivery", || site.log().matches("a message has format 99").count() >= 2);
    assert_eq!(waiting(Role::Worker), 1);

    // Repeated messages, and those of a run that is over, do nothing and are not kept.
    site.configure("");
    site.feed(&homes(0..3));
    let start = r#"{"format": 1, "kind": "start", "feed": "homes", "request": 7, "options": {}}"#;
    (0..3).for_each(|_| send(Role::Coordinator, start));
    wait_for("the run", || site.status()["version"] == 1);
    let run = &site.status()["last_run"]["run"];
    send(
        Role::Finalizer,
        &json!({"format": 1, "kind": "finalize", "feed": "homes", "run": run, "epoch": 1})
            .to_string(),
    );
    send(Role::Coordinator, start);
    wait_for("the queues to empty", || waiting(Role::Coordinator) + waiting(Role::Finalizer) == 0);
    assert_eq!(site.json("runs homes").as_array().unwrap().len(), 1);
}

/// Ticks whenever the run has stalled, as the schedule would in its own time.
fn wait_until_published(site: &Site) {
    wait_for("the version", || {
        let status = site.status();
        if status["running"]["stalled"] == true {
            site.ok("tick");
        }
        std::thread::sleep(Duration::from_millis(500));
        status["version"] == 1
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
    wait_until_published(&site);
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
    wait_for("the lease to run out", || site.status()["running"]["stalled"] == true);
    site.feed(&homes(0..20));
    wait_until_published(&site);
    assert_eq!(waiting.wait(), Some(0));
    assert_eq!(site.status()["last_run"]["resumed"], true);
    site.assert_published(&homes(0..20));
}
