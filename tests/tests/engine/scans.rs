//! Scans that are short, stale or odd, and clocks that are wrong.

use feedflip_engine::{Dependencies, Engine, Outcome, RunOptions, Tuning};
use feedflip_store::feed::{Applied, AppliedFile};
use feedflip_store::monitor::AlertKind;
use serde_json::{Value, json};

use feedflip_engine::testing::{FEED, MIRROR, Rig, assert_has, homes};

const INCREMENTAL: &str = "modified = 'at'\nincremental.query.since = '{{ since }}'";

#[tokio::test(start_paused = true)]
async fn repeats_that_make_up_the_total_delete_nothing() {
    let (rig, all) = (Rig::new("").await, homes(30, 1));
    rig.outside().total = Some(30);
    rig.sync(&all).await;
    let report = rig.sync(&[&all[..29], &all[..1]].concat()).await;
    assert_eq!((report.outcome, report.counts.total), (Outcome::Unchanged, 30));
    assert_has(report.warnings, "has 30 records, but repeated some and gave only 29");

    rig.outside().total = Some(29);
    let report = rig.sync(&[&all[..29], &all[..1]].concat()).await;
    assert_eq!((report.counts.deleted, report.warnings), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_short_scan_is_asked_for_once_more() {
    let rig = Rig::new(INCREMENTAL).await;
    let home = |id: &str, hour: u8| json!({"id": id, "at": format!("2026-01-02T{hour:02}:05:00Z")});
    rig.sync(&[home("a", 1)]).await;
    rig.outside().total = Some(2);
    for hour in ["01", "01", "09"] {
        rig.sync(&[home("b", 9), home("b", 9)]).await;
        assert_eq!(rig.outside().asked_since, Some(format!("2026-01-02T{hour}:00:00Z")));
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_short_scan_has_left_out_still_loses_its_omitted_fields() {
    let (rig, all) = (Rig::new("").await, homes(3, 1));
    rig.outside().total = Some(3);
    rig.sync(&all).await;
    rig.configure("omit = ['price']").await;
    rig.sync(&[&all[..2], &all[..1]].concat()).await;
    assert_eq!(rig.published().await, ["h00", "h01", "h02"].map(|id| json!({"id": id})));
}

#[tokio::test(start_paused = true)]
async fn duplicates_are_a_warning_where_nothing_tells_which_content_is_right() {
    let rig = Rig::new("modified = 'at'").await;
    let row = |id: &str, size: &str, at: Value| json!({"id": id, "size": size, "at": at});
    let harmless = [
        row("same", "S", json!(null)),
        row("same", "S", json!(null)),
        row("dated", "S", json!("2025-01-01")),
        row("dated", "M", json!("2025-01-02")),
    ];
    assert_eq!(rig.sync(&harmless).await.warnings, [""; 0]);
    let variants = ["S", "M", "L"].map(|size| row("shirt", size, json!(null)));
    for _ in 0..2 {
        let warnings = rig.sync(&[&harmless[..], &variants].concat()).await.warnings;
        assert!(warnings[0].starts_with(r#"2 records ("shirt") had the id of"#), "{warnings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_far_ahead_protects_nothing() {
    let rig = Rig::new("mode = 'delta'\nmodified = 'at'").await;
    let home = |price: u8, at: &str| [json!({"id": "a", "price": price, "at": at})];
    assert_has(rig.sync(&home(1, "2062-01-02")).await.warnings, "over a day ahead");
    assert_eq!(rig.sync(&home(2, "2026-01-02T20:00:00Z")).await.counts.updated, 1);
    assert_eq!(rig.sync(&home(3, "2026-01-02T11:00:00Z")).await.counts.updated, 0);

    // Nor does one that is stored already.
    rig.pass_hours(24 * 365);
    rig.sync(&home(4, "2027-01-02")).await;
    rig.pass_hours(-24 * 365);
    assert_eq!(rig.sync(&home(5, "2026-01-02T11:00:00Z")).await.counts.updated, 1);
}

#[tokio::test(start_paused = true)]
async fn a_detail_that_lags_is_fetched_again_though_the_cursor_would_pass_it() {
    let rig = Rig::new(&format!("{INCREMENTAL}\nhttp.detail = 'http://source/{{{{ id }}}}'")).await;
    let home = |id: &str, hour: u8| json!({"id": id, "at": format!("2026-01-02T{hour:02}:05:00Z")});
    rig.outside().details = [("a".into(), home("a", 1)), ("b".into(), home("b", 11))].into();
    let list = [home("a", 9), home("b", 11)];
    assert_has(rig.sync(&list).await.warnings, "1 object had a detail older than its list entry");

    rig.outside().details.insert("a".into(), home("a", 9));
    assert_eq!(rig.sync(&list).await.warnings, [""; 0]);
    assert_eq!(rig.outside().asked_since.as_deref(), Some("2026-01-02T09:00:00Z"));
    assert_eq!(rig.published().await, list);
    // A detail that is asked for now would be a panic.
    rig.outside().details.clear();
    rig.sync(&list).await;
    assert_eq!(rig.outside().asked_since.as_deref(), Some("2026-01-02T11:00:00Z"));
}

#[tokio::test(start_paused = true)]
async fn one_tick_with_the_clock_a_year_ahead_stops_neither_sweeps_nor_the_stale_alert() {
    let rig = Rig::new(&format!("{INCREMENTAL}\nevery = '1h'\nstale_after = '2h'")).await;
    rig.feed(&[json!({"id": "a", "at": "2026-01-01"})]);
    rig.pass_hours(24 * 365);
    rig.tick().await;
    rig.pass_hours(-24 * 365);
    rig.tick().await;
    assert_eq!((rig.item()["runs"].clone(), rig.outside().asked_since.clone()), (json!(2), None));
    for is_stale in [false, false, true] {
        rig.pass_hours(1);
        rig.tick().await;
        assert!(rig.outside().asked_since.is_some());
        let conditions = rig.engine.status.status(FEED).await.unwrap().conditions;
        assert_eq!(conditions.contains_key(&AlertKind::Stale), is_stale);
    }
}

#[tokio::test(start_paused = true)]
async fn junk_is_counted_exactly_and_listed_up_to_a_limit() {
    let rig = Rig::new("").await;
    rig.sync(&homes(30, 1)).await;
    rig.feed(&homes(29, 1));
    rig.outside().lines.extend((0..10_005).map(|n| format!("junk {n}")));
    let report = rig.sync_with(RunOptions::default()).await;
    assert_eq!(
        (report.counts.seen, report.counts.rejected, report.counts.total),
        (10_034, 10_005, 30)
    );
    assert_has(report.warnings, "10005 records could not be read");
    assert_eq!(rig.rejects().await.len(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_small_updates_is_bounded_by_the_objects_that_they_overlay() {
    let rig = Rig::new("mode = 'delta'\nmerge_when = 'has(record.price)'\nlayout = 'packed'").await;
    let large = |home: Value| json!({"id": home["id"], "text": "x".repeat(1 << 20)});
    rig.sync(&Vec::from_iter(homes(12, 1).into_iter().map(large))).await;
    let run = rig.sync(&homes(12, 2)).await.run.unwrap();
    assert_eq!(rig.keys(&format!("{run}/objects/")).len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_was_only_reformatted_is_recognised_by_its_bytes_from_then_on() {
    let rig = Rig::new("").await;
    rig.sync(&homes(30, 1)).await;
    rig.outside().lines.iter_mut().for_each(|line| *line = line.replace(',', ", "));
    for is_recognised in [false, true] {
        let request = rig.engine.request_run(FEED, RunOptions::default()).await.unwrap();
        rig.step().await;
        assert_eq!(rig.keys("/work/segment").is_empty(), is_recognised);
        rig.drain().await;
        let report = rig.report_of(request).await;
        assert_eq!((report.outcome, report.counts.unchanged), (Outcome::Unchanged, 30));
    }
    rig.collect_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn records_that_differ_only_in_an_ignored_field_are_hardly_stored() {
    let rig =
        Rig::tuned("ignore = ['at']", Tuning { batch_bytes: 9000, ..Tuning::default() }).await;
    let feed = |at: u8| {
        let stamp = |home: Value| json!({"id": home["id"], "at": at, "text": "x".repeat(1000)});
        Vec::from_iter(homes(50, 1).into_iter().map(stamp))
    };
    rig.sync(&feed(1)).await;
    let before = rig.memory.contents().written_bytes;
    assert_eq!(rig.sync(&feed(2)).await.counts.unchanged, 50);
    assert!(rig.memory.contents().written_bytes - before < 10_000);
}

#[tokio::test(start_paused = true)]
async fn the_rejects_of_a_run_that_rejected_everything_are_listed_until_one_succeeds() {
    let rig = Rig::new("rules = [{ check = 'price > 0' }]").await;
    assert_eq!(rig.sync(&homes(3, 0)).await.outcome, Outcome::Failed);
    rig.collect_and_verify().await;
    assert_eq!(rig.rejects().await.len(), 3);
    assert!(rig.engine.reader.why(FEED, "h01").await.unwrap().rejection.is_some());
    rig.sync(&homes(3, 1)).await;
    assert_eq!(rig.rejects().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_names_what_it_would_reject() {
    let mut rig = Rig::new("rules = [{ check = 'price > 0' }]").await;
    rig.engine =
        Engine::new(Dependencies { is_dry_run: true, ..rig.engine.dependencies().clone() });
    let warnings = rig.sync(&[&homes(1, 0), &homes(30, 1)[1..]].concat()).await.warnings;
    assert_eq!(
        warnings,
        [r#"of the rejects, 1 new: "h00" (line 1, field "price"): `price > 0` is false"#]
    );
}

#[tokio::test(start_paused = true)]
async fn a_held_dry_run_offers_no_approval() {
    let mut rig = Rig::new("").await;
    rig.sync(&homes(30, 1)).await;
    assert_has(rig.sync(&homes(1, 1)).await.reason, "feedflip approve homes --run");
    rig.engine =
        Engine::new(Dependencies { is_dry_run: true, ..rig.engine.dependencies().clone() });
    let reason = rig.sync(&homes(1, 1)).await.reason.unwrap();
    assert!(reason.ends_with("A real run would wait for approval"), "{reason}");
}

#[tokio::test(start_paused = true)]
async fn the_list_of_applied_files_reads_back_and_costs_little_in_each_run() {
    let (rig, mut applied) = (Rig::new("mode = 'delta'").await, Applied::new());
    for number in 0..200 {
        let before = applied.clone();
        applied.insert(
            format!("drop-{number}"),
            AppliedFile { edition: "e".into(), content: Some("c".into()) },
        );
        if number % 3 == 0 {
            applied.remove(&format!("drop-{}", number / 3));
        }
        rig.outside().applied = Some(applied.clone());
        rig.sync(&homes(1, 1)).await;
        assert_eq!(rig.outside().asked_applied, before);
    }
    let lines_in =
        |key: &String| rig.memory.contents().files[key].split(|byte| *byte == b'\n').count();
    let written: usize = rig.keys("/source/").iter().map(lines_in).sum();
    assert!(written < 200 * 12, "{written}");
    let manifest = rig.document(rig.document(MIRROR)["manifest"].as_str().unwrap());
    assert!(manifest["source"]["applied_layers"].as_array().unwrap().len() <= 7);
    rig.collect_and_verify().await;
    rig.sync(&homes(1, 1)).await;
    assert_eq!(rig.outside().asked_applied, applied);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_without_a_time_wins_over_an_earlier_line_every_time() {
    let rig = Rig::new("modified = 'at'\ndeleted_when = 'has(record.gone)'").await;
    let (other, withdrawal) = (json!({"id": "b"}), json!({"id": "a", "gone": true}));
    let home = |at: &str| json!({"id": "a", "at": at});
    rig.sync(&[other.clone(), home("2025-01-01")]).await;
    rig.sync(&[other.clone(), withdrawal.clone()]).await;
    rig.sync(&[other.clone(), home("2025-01-02"), withdrawal]).await;
    assert_eq!(rig.published().await, [other]);
}
