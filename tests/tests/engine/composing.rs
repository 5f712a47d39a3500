//! Feeds that are made of rows, or of other feeds.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use feedflip_engine::testing::{FEED, Rig, assert_has, homes};
use feedflip_engine::{ObjectState, Outcome, RunOptions, Tuning};
use serde_json::{Value, json};

fn source(name: &str, keys: &str) -> String {
    format!("[feeds.{name}]\nsource = 'http://source/'\nid = 'id'\n{keys}\n")
}

fn tiny() -> Tuning {
    Tuning {
        shard_entries: 4,
        range_bytes: 4000,
        block_bytes: 200,
        batch_records: 3,
        ..Tuning::default()
    }
}

/// Groups of rows, a feed that merges two and joins a third twice, and one that follows that.
fn shop() -> String {
    let lax = "guard.action = 'warn'\nlayout = 'packed'\nkeep = { versions = 1, age = '0s' }";
    format!(
        "{lax}\ngroup = {{ into = 'rows', id = 'sku' }}\n{}{}
         [feeds.all]\nfrom = ['{FEED}', 'other']\n{lax}\nwhere = 'field(\"sku.count\") != 0'
         join.sku = {{ feed = 'stock', on = 'sku' }}
         join.stocks = {{ feed = 'stock', on = 'rows.sku' }}
         [feeds.site]\nfrom = 'all'\n{lax}
         fields = {{ id = 'id', feed = 'field(\"#feed\")', count = 'sku.count', counts = 'stocks.map(s, s.count)' }}",
        source("other", lax),
        source("stock", lax),
    )
}

fn random_records(rng: &mut Rng, feed: &str) -> Vec<Value> {
    let record = |rng: &mut Rng| match feed {
        "stock" => json!({"id": format!("s{}", rng.u8(..8)), "count": rng.u8(..3)}),
        _ => {
            json!({"id": format!("p{}", rng.u8(..10)), "sku": format!("s{}", rng.u8(..9)), "n": rng.u8(..2)})
        }
    };
    (0..rng.usize(1..4)).map(|_| record(rng)).collect()
}

#[tokio::test(start_paused = true)]
async fn after_any_changes_each_feed_equals_one_built_from_nothing() {
    let (feeds, mut partial_runs) = ([FEED, "other", "stock"], 0);
    for seed in 0..12 {
        let (mut rng, rig) = (Rng::with_seed(seed), Rig::tuned(&shop(), tiny()).await);
        let mut sources = BTreeMap::<&str, Vec<Value>>::new();
        for step in 0..18 {
            let feed = if step < 3 { feeds[step] } else { feeds[rng.usize(..3)] };
            let records = sources.entry(feed).or_default();
            records.retain(|_| rng.u8(..8) > 0);
            for _ in 0..if step < 3 { 5 } else { 1 } {
                let place = rng.usize(..=records.len());
                records.splice(place..place, random_records(&mut rng, feed));
            }
            rig.sync_other(feed, records).await;
            rig.engine
                .upkeep
                .collector
                .collect(feeds[rng.usize(..3)], Duration::ZERO)
                .await
                .unwrap();
            if step < 3 {
                continue;
            }
            let counts = rig.last_run("all").await.counts;
            partial_runs += u32::from(counts.seen < counts.total);

            let fresh = Rig::new(&shop()).await;
            for (feed, records) in &sources {
                fresh.sync_other(feed, records).await;
            }
            for feed in [FEED, "all", "site"] {
                let (grown, built) =
                    (rig.objects_of(feed, None).await, fresh.objects_of(feed, None).await);
                assert_eq!(grown, built, "{feed}, seed {seed}, step {step}");
            }
        }
    }
    assert!(partial_runs > 100, "{partial_runs}");
}

#[tokio::test(start_paused = true)]
async fn rows_that_come_in_deltas_add_up_to_the_same_groups_as_in_one_file() {
    let keys = "mode = 'delta'\ngroup = { into = 'rows', id = 'sku' }";
    for seed in 0..20 {
        let (mut rng, rig, mut all) =
            (Rng::with_seed(seed), Rig::tuned(keys, tiny()).await, Vec::new());
        for _ in 0..12 {
            let rows = random_records(&mut rng, FEED);
            assert_eq!(rig.sync(&rows).await.counts.rows, Some(rows.len() as u64));
            all.extend(rows);
        }
        let fresh = Rig::new(keys).await;
        fresh.sync(&all).await;
        assert_eq!(rig.published().await, fresh.published().await, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_too_large_or_has_a_broken_row_keeps_its_last_good_form() {
    let rig = Rig::tuned("group.into = 'rows'\nlimits.record_size = '300B'", tiny()).await;
    let row = |id: &str| json!({"id": id});
    rig.sync(&[row("big"), row("broken"), row("fine")]).await;
    let before = rig.published().await;
    rig.feed(&[vec![row("big"); 500], vec![row("broken"), row("fine")]].concat());
    rig.outside().lines.push(r#"{"id": "broken", "#.to_owned());
    let counts = rig.sync_with(RunOptions::default()).await.counts;
    assert_eq!((counts.seen, counts.rows, counts.rejected, counts.unchanged), (3, Some(503), 2, 1));
    assert_eq!(rig.published().await, before);
    let rejects = rig.rejects().await;
    assert_has(
        (&rejects[0].id, &rejects[0].reason),
        r#"Some("big"), "its rows together are larger than 300 B"#,
    );
}

#[tokio::test(start_paused = true)]
async fn new_rules_take_up_the_rows_of_a_rejected_group() {
    let keys = "mode = 'delta'\ngroup = { into = 'rows', id = 'v' }";
    let rig = Rig::new(&format!("{keys}\nrules = [{{ check = 'size(rows) < 3' }}]")).await;
    let row = |id: &str, v: u8| json!({"id": id, "v": v});
    rig.sync(&[row("a", 1)]).await;
    rig.sync(&[row("a", 2), row("a", 3)]).await;
    rig.configure(keys).await;
    let counts = rig.sync(&[row("b", 1)]).await.counts;
    assert_eq!([counts.seen, counts.inserted, counts.updated], [2, 1, 1]);
    assert_eq!(rig.published().await[0]["rows"], json!([row("a", 1), row("a", 2), row("a", 3)]));
}

const FOLLOWER: &str = "[feeds.site]\nfrom = 'homes'\n";

#[tokio::test(start_paused = true)]
async fn a_follower_waits_for_every_input_and_sees_only_what_is_published() {
    let joined =
        format!("{}{FOLLOWER}join.edit = {{ feed = 'edits', on = 'id' }}", source("edits", ""));
    let (rig, all) = (Rig::new(&joined).await, homes(100, 1));
    rig.sync(&all).await;
    let waiting = rig.sync_other("site", &[]).await;
    assert_has((waiting.outcome, waiting.reason), "Skipped, Some(\"it waits for edits");
    // An empty list is something to go by.
    rig.sync_other("edits", &[]).await;
    rig.tick().await;
    assert_eq!(rig.last_run("site").await.counts.inserted, 100);

    assert_eq!(rig.sync(&all[..10]).await.outcome, Outcome::Held);
    rig.tick().await;
    assert_eq!(rig.objects_of("site", None).await.len(), 100);
    rig.engine.operator.approve(FEED, None).await.unwrap();
    rig.drain().await;
    assert_eq!(rig.last_run("site").await.outcome, Outcome::Held, "it has a guard of its own");
    let full = RunOptions { full: true, ..RunOptions::default() };
    rig.engine.request_run("site", full).await.unwrap();
    rig.drain().await;
    assert!(rig.engine.status.status("site").await.unwrap().held.is_some());

    // Even a held full run is superseded by one that reads only changes.
    rig.engine.operator.rollback(FEED, 1).await.unwrap();
    rig.drain().await;
    let status = rig.engine.status.status("site").await.unwrap();
    assert_eq!((status.held, status.total), (None, 100));
}

#[tokio::test(start_paused = true)]
async fn a_follower_goes_back_with_a_rollback_and_keeps_its_input_from_being_collected() {
    let keys = "modified = 'at'\nkeep = { versions = 1, age = '0s' }\n";
    let rig = Rig::new(&format!("{keys}{FOLLOWER}modified = 'at'")).await;
    let on = |day: u8| {
        [&homes(9, 1)[..], &[json!({"id": "x", "at": format!("2025-01-0{day}")})]].concat()
    };
    rig.sync(&on(1)).await;
    rig.sync(&on(2)).await;
    rig.engine.operator.rollback(FEED, 1).await.unwrap();
    rig.drain().await;
    assert_eq!(rig.objects_of("site", None).await, on(1));

    rig.engine.operator.unpause(FEED).await.unwrap();
    rig.engine.operator.pause("site").await.unwrap();
    rig.sync(&on(3)).await;
    rig.sync(&on(4)).await;
    let collect = async || {
        rig.engine.upkeep.collector.collect(FEED, Duration::ZERO).await.unwrap().oldest_kept
    };
    assert_eq!(collect().await, Some(3));
    rig.engine.operator.unpause("site").await.unwrap();
    rig.tick().await;
    assert_eq!((rig.last_run("site").await.counts.seen, collect().await), (1, Some(5)));
}

#[tokio::test(start_paused = true)]
async fn what_an_input_withdraws_does_not_linger_and_why_says_where_it_went() {
    let keys = format!("deleted_when = 'price == 0'\n{FOLLOWER}linger = {{ for = '1h' }}");
    for has_new_rules in [false, true] {
        let (rig, all) = (Rig::new(&keys).await, homes(30, 1));
        rig.sync(&all).await;
        if has_new_rules {
            rig.configure(&format!("{keys}\nrequired = ['price']")).await;
        }
        rig.sync(&[&homes(1, 0), &all[2..]].concat()).await;
        assert_eq!(rig.objects_of("site", None).await, all[1..]);
        let why = rig.engine.reader.why("site", "h00").await.unwrap();
        let input = why.input.unwrap();
        assert_eq!(
            (why.state, &*input.feed, input.object.state),
            (ObjectState::Absent, FEED, ObjectState::Withdrawn)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn deletions_that_new_rules_bring_stay_held_when_an_input_moves_on() {
    let keys = format!("{FOLLOWER}guard.action = 'hold_deletes'\n");
    let rig = Rig::new(&keys).await;
    rig.sync(&homes(30, 1)).await;
    rig.configure(&format!("{keys}where = \"id < 'h10'\"")).await;
    rig.tick().await;
    rig.sync(&[&homes(1, 2), &homes(30, 1)[1..]].concat()).await;
    assert_eq!(rig.engine.operator.approve("site", None).await.unwrap().counts.total, 10);
}

#[tokio::test(start_paused = true)]
async fn a_late_row_does_not_revive_a_withdrawn_group() {
    let keys = "mode = 'delta'\nmodified = 'at'\ndeleted_when = 'has(record.gone)'\ngroup = { into = 'rows', id = 'v' }";
    let rig = Rig::new(keys).await;
    rig.sync(&[
        json!({"id": "a", "v": 1, "at": "2025-01-02", "gone": true}),
        json!({"id": "b", "v": 1}),
    ])
    .await;
    assert_eq!(rig.sync(&[json!({"id": "a", "v": 2, "at": "2025-01-01"})]).await.counts.total, 1);
}

#[tokio::test(start_paused = true)]
async fn repeated_rows_that_make_up_the_total_delete_no_group() {
    let (rig, all) = (Rig::new("group.into = 'rows'").await, homes(30, 1));
    rig.outside().total = Some(30);
    rig.sync(&all).await;
    assert_eq!(rig.sync(&[&all[..29], &all[..1]].concat()).await.counts.total, 30);
}

#[tokio::test(start_paused = true)]
async fn misspelt_joins_and_row_ids_are_warned_of() {
    let keys = format!(
        "group = {{ into = 'rows', id = 'verison' }}\n{}[feeds.site]\nfrom = ['homes']\n\
         join.edit = {{ feed = 'edits', on = '#id' }}\njoin.other = {{ feed = 'edits', on = 'ref' }}\n\
         fields = {{ wrong = 'edit.title', right = 'edit.Title' }}",
        source("edits", "")
    );
    let rig = Rig::new(&keys).await;
    assert_has(rig.sync(&homes(1, 1)).await.warnings, "lack `verison`: check `group.id`");
    rig.sync_other("edits", &[json!({"id": "homes:h00", "Title": "Nice"})]).await;
    assert_eq!(rig.objects_of("site", None).await, [json!({"wrong": null, "right": "Nice"})]);
    let warnings = rig.last_run("site").await.warnings;
    assert_has(&warnings, "`edit.title` may be misspelt: the objects of edits have");
    assert_has(&warnings, "none of the first records has `ref`");
}

#[tokio::test(start_paused = true)]
async fn upstream_feeds_are_listed_after_their_inputs() {
    let keys = "[feeds.a]\nfrom = 'b'\n[feeds.b]\nfrom = 'homes'\n[feeds.site]\nfrom = 'a'";
    let config = Rig::new(keys).await.engine.config().await.unwrap();
    assert_eq!(config.upstream_of("site"), [FEED, "b", "a"]);
}
