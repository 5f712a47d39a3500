//! A stack's metrics, alarms, dashboard and topic.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::pages::{page, skip_of};
use crate::support::{
    Emulator, Inbox, Reply, STACK, Server, Site, assert_has, assert_like, homes, jsonl, repository,
    wait_for,
};

/// Named like the feed, since the dashboard's searches are tried with that name.
const STREAM: &str = "[events.homes]\nid = 'id'\ntime = 'at'\nwindow = '2h'\nlateness = '1h'";

/// Likewise.
fn portal(site: &Site) -> String {
    format!("destinations.homes = {{ kind = 'http', url = '{}/{{{{ id }}}}' }}\n", site.source.url)
}

/// A metric's namespace, name and dimensions.
type Series = (String, String, BTreeMap<String, String>);

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Every line of the log has to be JSON.
fn log_lines(site: &Site) -> Vec<Value> {
    let log = site.log();
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits for the sample of a run.
fn sample_of(site: &Site, report: &Value) -> Value {
    let is_own = |line: &Value| line["_aws"].is_object() && line["run"] == report["run"];
    wait_for("the run's metrics", || log_lines(site).iter().any(is_own));
    log_lines(site).into_iter().find(is_own).unwrap()
}

/// What CloudWatch would make of one line.
fn extract(line: &Value) -> Vec<(Series, Value)> {
    let mut values = Vec::new();
    for directive in line["_aws"]["CloudWatchMetrics"].as_array().into_iter().flatten() {
        for names in list(&directive["Dimensions"]) {
            let dimensions = list(names).iter().map(|name| (text(name), text(&line[text(name)])));
            for name in list(&directive["Metrics"]).iter().map(|metric| text(&metric["Name"])) {
                let value = line[&name].clone();
                assert!(value.is_u64(), "{line}");
                values.push((
                    (text(&directive["Namespace"]), name, dimensions.clone().collect()),
                    value,
                ));
            }
        }
    }
    values
}

/// The emulator reads no metrics from logs, so they are handed to it.
fn feed_to_cloudwatch(emulator: &Emulator, line: &Value) {
    let seconds = line["_aws"]["Timestamp"].as_u64().unwrap() / 1000;
    for ((namespace, name, dimensions), value) in extract(line) {
        let dimensions: Vec<_> =
            dimensions.iter().map(|(name, value)| json!({"Name": name, "Value": value})).collect();
        let datum = json!({"MetricName": name, "Dimensions": dimensions, "Value": value, "Timestamp": seconds});
        emulator
            .cloudwatch("PutMetricData", json!({"Namespace": namespace, "MetricData": [datum]}));
    }
}

fn alarms(emulator: &Emulator) -> Vec<Value> {
    list(&emulator.cloudwatch("DescribeAlarms", json!({}))["MetricAlarms"]).to_vec()
}

/// But for `no-tick`, which depends on the time that has passed.
fn firing(emulator: &Emulator) -> Vec<String> {
    let firing = alarms(emulator).into_iter().filter(|alarm| alarm["StateValue"] == "ALARM");
    let names: BTreeSet<_> = firing.map(|alarm| text(&alarm["AlarmName"])).collect();
    names.into_iter().filter(|name| name != "shop-no-tick").collect()
}

#[test]
fn a_cut_feed_is_held_sets_off_the_alarm_and_is_published_on_approval() {
    ["lean", "full"].into_iter().for_each(cut_a_feed);
}

fn cut_a_feed(level: &str) {
    let site = Site::on_aws(&[("AlertEmail", "ops@example.com"), ("MonitoringLevel", level)]);
    let emulator = site.emulator.as_ref().unwrap();
    let mut inbox = Inbox::new(emulator, &emulator.resources().topic);
    site.configure("");
    site.feed(&homes(0..100));
    feed_to_cloudwatch(emulator, &sample_of(&site, &site.sync("published", json!({}))));
    assert_eq!(firing(emulator), [""; 0]);

    site.feed(&homes(0..10));
    let sample = sample_of(&site, &site.sync("held", json!({"deleted": 90})));
    let values =
        json!({"DropPercent": 90, "DayDropPercent": 90, "Held": 1, "Deleted": 90, "Total": 10});
    assert_like(&sample, values);
    feed_to_cloudwatch(emulator, &sample);
    assert_eq!(firing(emulator), ["shop-count-drop", "shop-count-drop-in-a-day", "shop-held-run"]);
    wait_for("the alarm", || !inbox.about("ALARM: \"shop-count-drop\"").is_empty());
    wait_for("the alert", || !inbox.about("homes: held").is_empty());
    let alert = &inbox.about("homes: held")[0];
    assert_has(&alert["Message"], "feedflip --stack shop approve homes --run 000002-");
    assert_like(alert, json!({"MessageAttributes": {"feed": {"Value": "homes"}}}));
    site.assert_published(&homes(0..100));

    // The alarms last from one run to the next.
    site.ok("tick");
    let is_tick = |line: &Value| line["SecondsSinceSuccess"].is_u64();
    wait_for("the tick", || log_lines(&site).iter().any(is_tick));
    let tick = log_lines(&site).into_iter().find(is_tick).unwrap();
    assert_like(&tick, json!({"DropPercent": 90, "DayDropPercent": 90, "Held": 1}));

    // The command line has no log that CloudWatch reads, so a function speaks for it.
    let approval = site.json("approve homes")[0].take();
    assert_like(&sample_of(&site, &approval), json!({"Feed": "homes", "Held": 0, "Total": 10}));
    site.assert_published(&homes(0..10));
}

#[test]
fn the_example_of_a_bad_day_ends_with_every_home() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    let config = std::fs::read_to_string(repository().join("examples/bad-day/feedflip.toml"));
    site.secret("the-token");
    site.configure_whole(&config.unwrap().replace("https://api.example.com", &site.source.url));
    site.source.respond(|request| page(request, &homes(0..100)));
    site.sync("published", json!({"inserted": 100}));
    assert_eq!(site.source.requests()[9].headers["authorization"], "Bearer the-token");

    site.source.respond(|request| match skip_of(request) {
        30 => Reply::json(json!({"@odata.count": 100, "value": []})),
        _ => page(request, &homes(0..100)),
    });
    assert_has(&site.sync("failed", json!({}))["reason"], "it ended after 30 of the 100 records");

    site.source.respond(|request| page(request, &homes(0..30)));
    feed_to_cloudwatch(emulator, &sample_of(&site, &site.sync("held", json!({"deleted": 70}))));
    assert_eq!(firing(emulator), ["shop-count-drop", "shop-count-drop-in-a-day", "shop-held-run"]);
    assert_has(site.ok("status homes"), "approve homes");
    site.assert_published(&homes(0..100));

    site.ok("approve homes");
    site.assert_published(&homes(0..30));
    assert_like(&site.json("runs homes")[0], json!({"version": 1, "counts": {"total": 100}}));
    site.ok("rollback homes --to 1");
    site.sync("skipped", json!({"total": 100}));

    site.source.respond(|request| page(request, &homes(0..101)));
    site.ok("unpause homes");
    site.sync("published", json!({"inserted": 1, "unchanged": 100}));
    site.assert_published(&homes(0..101));
}

#[test]
fn stray_events_set_off_the_alarm() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    site.configure_whole(STREAM);
    let now = jiff::Timestamp::now().as_second();
    let ages = [0, 0, 0, 0, 7200, -7200, 9_000_000].into_iter().zip([1, 1, 2, 3, 4, 5, 6]);
    let events: Vec<_> = ages.map(|(age, id)| json!({"id": id, "at": now - age})).collect();
    site.write("events", jsonl(&events) + "{");
    site.ok("events ingest homes events");
    site.ok("tick");
    wait_for("the metrics", || log_lines(&site).iter().any(|line| line["Stream"] == "homes"));
    let sample = log_lines(&site).into_iter().find(|line| line["Stream"] == "homes").unwrap();
    assert_like(&sample, json!({"EventsReceived": 8, "EventsAccepted": 3, "EventsDuplicate": 1}));
    assert_like(
        &sample,
        json!({"EventsLate": 1, "EventsFuture": 1, "EventsInvalid": 2, "EventsTooOld": 1}),
    );
    feed_to_cloudwatch(emulator, &sample);
    assert_eq!(firing(emulator), ["shop-stray-events"]);
}

#[test]
fn a_portal_that_lags_sets_off_the_alarm() {
    let site = Site::on_aws(&[("MaxLagSeconds", "0")]);
    let emulator = site.emulator.as_ref().unwrap();
    site.configure(&portal(&site).replace("' }", "', rate = '1/day' }"));
    site.feed(&homes(0..3));
    site.sync_with("--no-deliver", "published", json!({}));
    let is_behind = |line: &Value| line["LagSeconds"].as_u64() > Some(0);
    wait_for("the lag", || {
        site.ok("tick");
        log_lines(&site).iter().any(is_behind)
    });
    feed_to_cloudwatch(emulator, &log_lines(&site).into_iter().find(is_behind).unwrap());
    assert_eq!(firing(emulator), ["shop-delivery-lag"]);
}

#[test]
fn a_slow_leak_shows_against_a_day_ago() {
    let site = Site::on_aws(&[]);
    site.configure("guard.action = 'warn'");
    let drops = [200, 170, 145].map(|count| {
        site.feed(&homes(0..count));
        let sample = sample_of(&site, &site.sync("published", json!({})));
        ["DropPercent", "DayDropPercent"].map(|name| sample[name].as_u64().unwrap())
    });
    assert_eq!(drops, [[0, 0], [15, 15], [15, 28]]);
}

#[test]
fn a_broken_webhook_neither_silences_the_topic_nor_makes_it_repeat_itself() {
    let (site, hook) = (Site::on_aws(&[]), Server::start());
    let emulator = site.emulator.as_ref().unwrap();
    let mut inbox = Inbox::new(emulator, &emulator.resources().topic);
    hook.always(Reply::status(500, ""));
    site.configure(&format!("required = ['price']\n[alerts]\nwebhook = '{}'", hook.url));
    site.source.always(Reply::status(404, ""));
    site.sync("failed", json!({}));
    site.feed(&[homes(0..100), vec![json!({"id": "bad"})]].concat());
    site.sync("published", json!({"rejected": 1}));
    wait_for("the second alert", || !inbox.about("homes: rejects").is_empty());
    assert_eq!(site.status()["unsent_alerts"], 2);

    hook.always(Reply::ok(""));
    wait_for("the webhook", || {
        site.ok("tick");
        site.status()["unsent_alerts"] == 0
    });
    assert_eq!(inbox.about("homes: ").len(), 2);
}

#[test]
fn alarms_and_dashboard_watch_what_the_code_emits() {
    let site = Site::on_aws(&[]);
    let emulator = site.emulator.as_ref().unwrap();
    emit_every_metric(&site);
    let lines = log_lines(&site);
    let mut series: BTreeSet<Series> =
        lines.iter().flat_map(extract).map(|(series, _)| series).collect();

    let manual =
        std::fs::read_to_string(repository().join("docs/reference/monitoring.md")).unwrap();
    series.iter().for_each(|(_, name, _)| assert_has(&manual, &format!("`{name}`")));
    let summary = lines.iter().find(|line| line["batch"].is_string()).unwrap();
    let message = "[batch summary] object insert=3 update=0";
    assert_like(
        summary,
        json!({"feed": "homes", "run": site.status()["last_run"]["run"], "message": message}),
    );

    let from_aws = series_from_aws(emulator);
    series.extend(from_aws.clone());
    let mut watched = BTreeSet::new();
    for alarm in alarms(emulator) {
        assert_eq!(alarm["AlarmActions"], json!([emulator.resources().topic]));
        watched.insert(series_of(&alarm));
    }
    for used in [watched, charted(emulator)] {
        assert_eq!(Vec::from_iter(used.difference(&series)), [] as [&Series; 0], "never emitted");
        assert!(used.is_superset(&from_aws) && used.len() > from_aws.len(), "{used:?}");
    }
}

#[test]
fn lean_monitoring_declares_just_the_metrics_that_have_alarms() {
    let site = Site::on_aws(&[("MonitoringLevel", "lean")]);
    let emulator = site.emulator.as_ref().unwrap();
    emit_every_metric(&site);
    let declared =
        BTreeSet::from_iter(log_lines(&site).iter().flat_map(extract).map(|(series, _)| series));
    let (own, others): (BTreeSet<_>, _) =
        alarms(emulator).iter().map(series_of).partition(|(namespace, ..)| namespace == "feedflip");
    assert_eq!((declared.len(), &declared, others.len()), (11, &own, 1));
    assert_eq!(charted(emulator), BTreeSet::new());

    // In place of charts, it lists the runs from the log.
    let widgets = widgets(emulator);
    let query = widgets.iter().find_map(|widget| widget["properties"]["query"].as_str()).unwrap();
    let columns = query.split(" | ").find_map(|step| step.strip_prefix("display @timestamp, "));
    let run = sample_of(&site, &site.status()["last_run"]);
    for column in columns.unwrap().split(", ") {
        assert!(!run[column].is_null(), "{column} is not in {run}");
    }
}

#[test]
fn a_stack_of_the_first_release_is_updated_with_its_data_and_alarms() {
    let site = Site::on(Emulator::with_released_stack());
    let emulator = site.emulator.as_ref().unwrap();
    site.feed(&homes(0..20));
    site.configure(&portal(&site));
    site.sync("published", json!({"inserted": 20}));
    let watched = || BTreeSet::from_iter(alarms(emulator).iter().map(series_of));
    let (before, bucket) = (watched(), emulator.resources().bucket);

    emulator.update_stack(&[]);
    let mut inbox = Inbox::new(emulator, &emulator.resources().version_topic.unwrap());
    assert_eq!(emulator.resources().bucket, bucket);
    assert!(watched().is_superset(&before), "{:?}", watched());
    let mut report = Value::Null;
    let asked = site.asked(|| report = site.sync("unchanged", json!({"unchanged": 20})));
    assert_eq!(asked, ["/feed"]);
    assert_eq!(extract(&sample_of(&site, &report)).len(), 2 * 15);
    site.feed(&homes(0..21));
    site.sync("published", json!({"inserted": 1}));
    wait_for("the announcement", || !inbox.about("version").is_empty());
    assert_eq!(inbox.about("version").len(), 1);
    assert_has(&inbox.about("version")[0]["Message"], r#"\"version\":2"#);
}

/// Has a tick run a feed with photos, a portal and a stream.
fn emit_every_metric(site: &Site) {
    let media = format!("media = {{ path = 'photos', to = '{}', base_url = '/' }}", site.media());
    site.feed(&homes(0..3));
    site.configure(&format!("every = '1h'\n{media}\n{}{STREAM}", portal(site)));
    site.ok("tick");
    wait_for("the stream's metrics", || site.log().contains("StrayPercent"));
    wait_for("the run's metrics", || site.log().contains(r#""Inserted":3"#));
}

fn series_of(alarm: &Value) -> Series {
    let dimensions =
        list(&alarm["Dimensions"]).iter().map(|pair| (text(&pair["Name"]), text(&pair["Value"])));
    (text(&alarm["Namespace"]), text(&alarm["MetricName"]), dimensions.collect())
}

/// The errors of each of the stack's functions, and the length of each dead-letter queue.
fn series_from_aws(emulator: &Emulator) -> BTreeSet<Series> {
    let request = aws_sdk_cloudformation::Client::new(&emulator.sdk).describe_stack_resources();
    let reply = emulator.runtime.block_on(request.stack_name(STACK).send()).unwrap();
    let series = reply.stack_resources().iter().filter_map(|resource| {
        let name = resource.physical_resource_id()?.rsplit('/').next()?;
        let (namespace, metric, dimension) = match resource.resource_type()? {
            "AWS::Lambda::Function" => ("AWS/Lambda", "Errors", "FunctionName"),
            "AWS::SQS::Queue" if name.ends_with("dead-letters") => {
                ("AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName")
            }
            _ => return None,
        };
        Some((namespace.into(), metric.into(), [(dimension.into(), name.into())].into()))
    });
    series.collect()
}

fn widgets(emulator: &Emulator) -> Vec<Value> {
    let dashboard = emulator.cloudwatch("GetDashboard", json!({"DashboardName": "shop-us-east-1"}));
    let body: Value = serde_json::from_str(&text(&dashboard["DashboardBody"])).unwrap();
    list(&body["widgets"]).to_vec()
}

/// The series that the dashboard would show for the feed `homes`.
fn charted(emulator: &Emulator) -> BTreeSet<Series> {
    let widgets = widgets(emulator);
    let rows = widgets.iter().filter_map(|widget| widget["properties"]["metrics"].as_array());
    let series = rows.flatten().map(|row| {
        let Some(search) = row[0]["expression"].as_str() else {
            return (text(&row[0]), text(&row[1]), [(text(&row[2]), text(&row[3]))].into());
        };
        let between = |start: &str, end: char| Some(search.split_once(start)?.1.split_once(end)?.0);
        let term = |name: &str| between(&format!(" {name}=\""), '"').unwrap_or("homes").to_owned();
        let mut schema = between("{", '}').unwrap().split(',');
        let namespace = schema.next().unwrap().to_owned();
        (namespace, term("MetricName"), schema.map(|name| (name.to_owned(), term(name))).collect())
    });
    series.collect()
}
