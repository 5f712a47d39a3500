//! A second feed, which follows the first, joins it with itself, and lets absent objects linger.
//!
//! Each version of it has to be what its input's version makes of nothing, beside what lingers.

use std::sync::Arc;
use std::time::Duration;

use feedflip_core::error::Error;
use feedflip_engine::{Engine, Message, RunOptions};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::actor::Actor;
use super::audit::{Objects, list, manifest, number, objects_of};
use super::world::{CoveragePoint, FEED, World};

pub const FOLLOWER: &str = "shop";
const LINGERS: Duration = Duration::from_secs(1800);

/// `keep` is as low as can be, so that its input's versions last only as long as it needs them.
pub fn config(world: &World) -> String {
    let action = if world.one_in(3) { "hold" } else { "warn" };
    // A rule that nothing fails, but whose change has everything read again.
    let least = world.pick(0..8) / 7;
    format!(
        "[feeds.{FOLLOWER}]
         from = ['{FEED}']
         join.twin = {{ feed = '{FEED}', on = 'twin' }}
         where = 'price != 5'
         rules = [{{ check = 'price >= {least}' }}]
         fields = {{ price = 'price', twin = 'twin.price', left = 'null' }}
         linger = {{ for = '{}s', set.left = 'now' }}
         layout = 'packed'
         lease = '30s'
         keep = {{ versions = 1, age = '0s' }}
         guard.action = '{action}'",
        LINGERS.as_secs()
    )
}

fn made_of(homes: &Objects) -> Objects {
    let object = |home: &Value| {
        let twin = home["twin"].as_str().and_then(|id| homes.get(id));
        json!({"price": home["price"], "twin": twin.map(|twin| &twin["price"]), "left": null})
    };
    let wanted = homes.iter().filter(|(_, home)| home["price"] != 5);
    wanted.map(|(id, home)| (format!("{FEED}:{id}"), object(home))).collect()
}

/// Checks the version that a write to its state has made active, if any.
pub fn check_write(world: &World, before: &Value) {
    let item = world.item_of(FOLLOWER);
    let report = list(&item["ended"]).iter().skip(list(&before["ended"]).len()).next_back();
    if let Some(report) = report.filter(|report| report["outcome"] == "failed") {
        assert!(
            !report.to_string().contains("cannot read an input"),
            "it has lost its input: {report}"
        );
    }
    if item["head"] == before["head"] {
        return;
    }
    let active = manifest(world, &item["head"]["manifest"]);
    let (mut live, version) =
        (objects_of(world, &active), number(&active["source"]["inputs"][FEED]["version"]));
    let homes =
        if version == 0 { Objects::new() } else { world.audit().objects_at(version).clone() };
    let lingering = Objects::from_iter(live.extract_if(.., |_, object| !object["left"].is_null()));
    assert_eq!(live, made_of(&homes), "the follower is not version {version} of its input");
    assert_eq!(number(&active["counts"]["total"]), (live.len() + lingering.len()) as u64);
    assert_eq!(number(&active["lingering"]["counts"]["total"]), lingering.len() as u64);

    // A compaction has no report.
    let Some(report) = report else { return };
    let old = objects_of(world, &manifest(world, &before["head"]["manifest"]));
    check_lingering(&old, &lingering, &homes, report);
    let counts = &report["counts"];
    let total = old.len() as u64 + number(&counts["inserted"]) - number(&counts["deleted"]);
    assert_eq!(total, number(&active["counts"]["total"]), "the counts do not add up: {report}");
    for (has_arisen, sight) in [
        (
            report["kind"] == "sync"
                && (1..live.len() as u64 / 2).contains(&number(&counts["seen"])),
            CoveragePoint::FollowerReadOnlyChanges,
        ),
        (report["resumed"] == true, CoveragePoint::FollowerResumed),
        (!lingering.is_empty(), CoveragePoint::FollowerLingered),
        (report["kind"] == "expiry" && counts["deleted"] != 0, CoveragePoint::LingeringEndedByTick),
    ] {
        if has_arisen {
            world.see(sight);
        }
    }
}

fn check_lingering(old: &Objects, lingering: &Objects, homes: &Objects, report: &Value) {
    let time = |value: &Value| value.as_str().and_then(|text| text.parse::<Timestamp>().ok());
    let started = time(&report["started"]).expect("a report has its start");
    // The time in an object is rounded down to the second.
    let has_expired =
        |object: &Value| time(&object["left"]).is_some_and(|left| left + LINGERS <= started);
    for (id, object) in lingering {
        assert!(!homes.contains_key(&id[FEED.len() + 1..]), "{id} lingers, and is in the input");
        assert_eq!(object["price"], old[id]["price"], "{id} has changed since it began to linger");
        let is_overdue = time(&object["left"])
            .is_some_and(|left| left + LINGERS + Duration::from_secs(1) <= started);
        assert!(!is_overdue || report["kind"] == "approve", "{id} lingers too long");
    }
    for (id, object) in old.iter().filter(|_| report["kind"] == "expiry") {
        assert!(
            object["left"].is_null() || has_expired(object) || lingering.contains_key(id),
            "{id} has gone too soon"
        );
    }
}

/// An operator's command, or a request for a run.
pub fn disturb(world: &Arc<World>) {
    let (actor, choice) = (Actor::new(world, "a command for the follower", None), world.pick(0..6));
    let command = async move |engine: Engine| match choice {
        0 | 1 => engine.operator.approve(FOLLOWER, None).await.map(drop),
        2 => engine.upkeep.collector.collect(FOLLOWER, Duration::ZERO).await.map(drop),
        _ => {
            let options = RunOptions { full: choice == 3, ..RunOptions::default() };
            engine.request_run(FOLLOWER, options).await.map(drop)
        }
    };
    world.spawn(async move {
        match actor.act(command).await {
            None | Some(Ok(()) | Err(Error::Store(_) | Error::Conflict(_) | Error::LostLock)) => {}
            // Another collection may have removed what it was about to read.
            Some(Err(Error::Damaged { .. })) if choice <= 2 => {}
            Some(Err(error)) => panic!("a command for the follower failed: {error}"),
        }
    });
}

/// With no faults, ticks and approvals have to bring it to its input, and end all lingering.
pub async fn converge(world: &Arc<World>) {
    for _ in 0..3 {
        tokio::time::sleep(2 * LINGERS).await;
        world.post(&Message::tick(world.now()));
        world.settle().await;
        if world.item_of(FOLLOWER)["held"].is_object() {
            Actor::calmly(world, async |engine| engine.operator.approve(FOLLOWER, None).await)
                .await;
            world.settle().await;
        }
    }
    let active = manifest(world, &world.item_of(FOLLOWER)["head"]["manifest"]);
    let expected = made_of(&world.audit().model.objects);
    assert_eq!(objects_of(world, &active), expected, "the follower has not converged");

    let verify = async |engine: Engine| {
        engine.upkeep.collector.collect(FOLLOWER, Duration::ZERO).await?;
        engine.upkeep.verifier.verify(FOLLOWER).await
    };
    let verified = Actor::calmly(world, verify).await;
    assert_eq!((verified.damage, verified.checked), (Vec::new(), world.count_files(FOLLOWER)));
}
