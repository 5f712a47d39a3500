//! What the source, the schedule and the operator do, until the feed has converged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use feedflip_core::config::Bundle;
use feedflip_core::error::Error;
use feedflip_core::record::Object;
use feedflip_engine::testing::database::Contents;
use feedflip_engine::{DeliveryOptions, Engine, Message, RunOptions};
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::actor::{Actor, CHANNELS};
use super::database::SITE;
use super::portal::{PORTAL, RATES, TIMEOUT};
use super::world::{CoveragePoint, FEED, World};
use super::{destinations, follower};

pub const MAX_DROP: f64 = 0.2;
pub const MIN_LOST: usize = 3;
const STEPS: u64 = 30;
const IDS: u64 = 24;

pub async fn play(world: &Arc<World>) {
    let mut script = Script {
        world: Arc::clone(world),
        homes: BTreeMap::new(),
        rubbish: None,
        backup: None,
        clock: 0,
    };
    (0..IDS).for_each(|id| script.edit(id));
    script.publish_edition();
    script.calmly(async |engine| engine.push_config(&config(world, "full", 1)).await).await;

    let fault_rate = [0.002, 0.01, 0.02, 0.04][world.pick(0..4) as usize];
    world.shared().fault_rate = fault_rate;
    for _ in 0..STEPS {
        script.step();
        let longest = [500, 4000, 15_000, 60_000, 60_000, 36_000_000][world.pick(0..6) as usize];
        world.pause(0..longest).await;
    }
    world.shared().fault_rate = 0.0;
    world.settle().await;
    destinations::check(world).await;
    script.converge().await;
    destinations::check(world).await;
    if world.has_follower {
        follower::converge(world).await;
    }
}

fn config(world: &World, mode: &str, min_price: u64) -> Bundle {
    let action = ["hold", "hold", "hold_deletes", "warn"][world.pick(0..4) as usize];
    let layout = if world.one_in(4) { "objects" } else { "packed" };
    let (unwanted, timeout) = (min_price + 2, TIMEOUT.as_secs());
    let rates = RATES.map(|(requests, seconds)| format!("{requests}/{seconds}s"));
    let portal = world.portal_style.keys();
    let follower = if world.has_follower { follower::config(world) } else { String::new() };
    let text = format!(
        "[feeds.{FEED}]
         source = 'simulated'
         id = 'id'
         modified = 'at'
         mode = '{mode}'
         every = '10m'
         layout = '{layout}'
         lease = '30s'
         unidentified_grace = '365d'
         deleted_when = 'has(record.gone)'
         rules = [{{ check = 'price >= {min_price}' }}]
         keep = {{ versions = 2, age = '0s' }}
         guard = {{ action = '{action}', by = 'office', max_drop = {MAX_DROP}, min_lost = {MIN_LOST} }}
         [feeds.{FEED}.destinations.{PORTAL}]
         kind = 'http'
         {portal}
         where = 'price != {unwanted}'
         timeout = '{timeout}s'
         rate = {rates:?}
         [feeds.{FEED}.destinations.{SITE}]
         kind = 'sql'
         url = 'postgres://me@database/site'
         table = 'homes'
         where = 'price != {unwanted}'
         columns = {{ price = 'integer', at = 'text' }}
         {follower}"
    );
    Bundle::gather("simulated", &text, |_| Err(String::new())).expect("the configuration is valid")
}

#[derive(Debug, Clone)]
enum Command {
    Sync(RunOptions),
    Deliver(&'static str, DeliveryOptions),
    LandFile(Duration),
    Approve,
    Discard,
    Rollback(u64),
    Pause,
    Unpause,
    Collect,
    Recover,
    Export(u64),
    Changes(u64),
    Push { mode: &'static str, min_price: u64 },
}

struct Script {
    world: Arc<World>,
    /// What the source holds.
    homes: BTreeMap<u64, Value>,
    rubbish: Option<String>,
    /// Of the database.
    backup: Option<Contents>,
    clock: u64,
}

impl Script {
    fn step(&mut self) {
        let world = Arc::clone(&self.world);
        let item = world.item();
        let [oldest, active] = [&item["oldest_kept"], &item["head"]["version"]]
            .map(|n| n.as_u64().unwrap_or(1).max(1));
        if world.one_in(4) {
            self.command(Command::Changes(world.pick(oldest - 1..active)), None);
        }
        if world.one_in(6) {
            self.disturb_database();
        }
        if world.has_follower && world.one_in(3) {
            follower::disturb(&world);
        }
        match world.pick(0..26) {
            _ if item["is_paused"] == true && !world.one_in(3) => {
                self.command(Command::Unpause, None)
            }
            _ if item["held"].is_object() && world.one_in(5) => {
                self.command(Command::Approve, None)
            }
            _ if item["held"].is_object() && world.one_in(5) => {
                self.command(Command::Collect, None)
            }
            _ if item["held"]["is_full"] == true && world.one_in(2) => {
                self.command(Command::Push { mode: "delta", min_price: 1 }, None);
                self.change_source();
                self.command(Command::Sync(RunOptions::default()), None);
            }
            _ if item["lock"].is_object() && world.one_in(2) => {
                world.post(&Message::tick(world.now()))
            }
            0..=10 => {
                self.change_source();
                self.command(
                    Command::Sync(RunOptions {
                        full: world.one_in(8),
                        repair: world.one_in(12),
                        no_deliver: world.one_in(4),
                        no_followers: world.one_in(4),
                        ..RunOptions::default()
                    }),
                    None,
                );
            }
            11 if world.one_in(2) => self.change_source(),
            11 => {
                self.change_source();
                self.command(Command::LandFile(Duration::from_secs(world.pick(0..3))), None);
            }
            12 => {
                let (all, retry_parked) = (world.one_in(3), world.one_in(2));
                let options = DeliveryOptions { all, retry_parked, ..DeliveryOptions::default() };
                self.command(Command::Deliver(PORTAL, options), None);
                self.command(Command::Deliver(SITE, options), None);
            }
            13..=15 => world.post(&Message::tick(world.now())),
            16..=18 => {
                let mode = if world.one_in(2) { "full" } else { "delta" };
                self.command(Command::Push { mode, min_price: 1 + world.pick(0..2) }, None);
            }
            19 => {
                self.command(if world.one_in(2) { Command::Pause } else { Command::Discard }, None)
            }
            20 => {
                self.command(Command::Collect, None);
                self.sync_during_compaction();
            }
            21 => self.command(Command::Rollback(world.pick(1..active + 2)), None),
            22 => self.command(Command::Export(active), None),
            23 if world.one_in(2) => self.command(Command::Recover, None),
            // The two race for the oldest version, and one of them stalls somewhere.
            _ => {
                let (stall, is_gc) = (Some(world.pick(0..40)), world.one_in(2));
                self.command(Command::Collect, stall.filter(|_| is_gc));
                self.command(Command::Rollback(oldest), stall.filter(|_| !is_gc));
            }
        }
    }

    /// Backs it up, restores it, or drops its tables.
    fn disturb_database(&mut self) {
        let (world, drops) = (&self.world, self.world.one_in(5));
        let mut contents = world.database.contents();
        match self.backup.take() {
            _ if drops => contents.rows = None,
            None => self.backup = Some(contents.clone()),
            Some(backup) => {
                *contents = backup;
                world.see(CoveragePoint::DatabaseRestored);
            }
        }
    }

    fn edit(&mut self, id: u64) {
        let world = &self.world;
        self.clock += 1;
        // Few prices and times, so that objects change back, and that times tie and go backwards.
        let at = (1_700_000_000 + self.clock / 8 - world.pick(0..3)).to_string();
        let mut home = json!({"id": format!("h{id:02}"), "at": at, "price": world.pick(0..8), "office": id % 2});
        home["twin"] = format!("h{:02}", (id + self.clock % 2) % 6).into();
        if world.one_in(10) {
            home["gone"] = true.into();
        }
        self.homes.insert(id, home);
    }

    fn change_source(&mut self) {
        let world = Arc::clone(&self.world);
        let old = self.homes.clone();
        for _ in 0..[0, 1, 1, 2, 4, 12][world.pick(0..6) as usize] {
            match world.pick(0..IDS) {
                id if world.one_in(5) => drop(self.homes.remove(&id)),
                id => self.edit(id),
            }
        }
        match world.pick(0..10) {
            0 => self.rubbish = Some(format!("rubbish {}", self.clock)),
            1..=3 => self.rubbish = None,
            _ => {}
        }
        let mut lines = self.lines(world.one_in(6));
        // Earlier forms of some objects come along, before or after the current ones.
        for home in old.values().filter(|_| world.one_in(12)) {
            lines.insert(world.pick(0..lines.len() as u64 + 1) as usize, home.to_string());
        }
        world.shared().editions.push(lines.into());
    }

    fn lines(&self, is_cut: bool) -> Vec<String> {
        let homes = self.homes.values().take(if is_cut { 8 } else { usize::MAX });
        // One good record is always there, since a scan of nothing but rejects fails by design.
        let anchor = json!({"id": "anchor", "at": "1700000000", "price": 9, "office": 0});
        [&anchor]
            .into_iter()
            .chain(homes)
            .map(Value::to_string)
            .chain(self.rubbish.clone())
            .collect()
    }

    fn publish_edition(&self) {
        let lines = self.lines(false);
        self.world.shared().editions.push(lines.into());
    }

    fn command(&self, command: Command, stalls_at: Option<u64>) {
        let world = Arc::clone(&self.world);
        let actor = Actor::new(&world, &format!("{command:?}"), stalls_at);
        if let Command::Rollback(version) = command {
            world.audit().rollbacks.insert(actor.id, version);
        }
        let collection = u32::from(matches!(command, Command::Collect));
        self.world.spawn(async move {
            world.shared().collections += collection;
            let result =
                actor.act(async |engine| carry_out(&engine, command.clone(), &world).await).await;
            world.shared().collections -= collection;
            // What a collection removes, another collection or a rollback may be about to read.
            let may_miss_files = matches!(
                command,
                Command::Collect
                    | Command::Rollback(_)
                    | Command::Approve
                    | Command::Recover
                    | Command::Export(_)
                    | Command::Changes(_)
            );
            match result {
                Some(Err(error)) if error.to_string().contains("disagree") => panic!("{error}"),
                None
                | Some(
                    Ok(())
                    | Err(
                        Error::Store(_)
                        | Error::Conflict(_)
                        | Error::NotFound(_)
                        | Error::NotKept(_)
                        | Error::LostLock,
                    ),
                ) => {}
                Some(Err(Error::Damaged { .. })) if may_miss_files => {}
                Some(Err(error)) => panic!("{command:?} failed: {error}"),
            }
        });
    }

    /// Asks for a run as soon as a compaction has the lock, if one does soon. By chance alone the two
    /// would rarely meet.
    fn sync_during_compaction(&self) {
        let world = Arc::clone(&self.world);
        self.world.spawn(async move {
            for _ in 0..100 {
                world.pause(50..150).await;
                if world.item()["lock"]["kind"] == "compaction" {
                    let request = async |engine: Engine| {
                        engine.request_run(FEED, RunOptions::default()).await
                    };
                    Actor::new(&world, "Sync", None).act(request).await;
                    return;
                }
            }
        });
    }

    async fn calmly<T>(&self, work: impl AsyncFnOnce(Engine) -> Result<T, Error>) -> T {
        Actor::calmly(&self.world, work).await
    }

    /// With no faults, ticks alone have to finish all that was left, and publish the source.
    async fn converge(&mut self) {
        let world = Arc::clone(&self.world);
        self.rubbish = None;
        self.homes.values_mut().for_each(|home| home["price"] = 20.into());
        self.publish_edition();
        self.calmly(async |engine| engine.push_config(&config(&world, "full", 1)).await).await;
        self.calmly(async |engine| engine.operator.unpause(FEED).await).await;
        for _ in 0..5 {
            tokio::time::sleep(Duration::from_secs(600)).await;
            world.post(&Message::tick(world.now()));
            world.settle().await;
        }
        if world.item()["held"].is_object() {
            self.calmly(async |engine| engine.operator.approve(FEED, None).await).await;
            world.settle().await;
        }

        let item = world.item();
        assert!(item["lock"].is_null() && item["ended"] == json!([]), "work is left: {item}");
        let source: BTreeSet<_> =
            self.lines(false).into_iter().filter(|line| !line.contains("gone")).collect();
        let published: BTreeSet<_> =
            world.audit().model.objects.values().map(Value::to_string).collect();
        assert_eq!(published, source, "the feed has not converged");
        assert!(world.audit().mirror_is_current(), "the mirror is behind");
        assert_eq!(item["head"]["version"], world.audit().announced, "a version is not announced");
        let alerts = world.shared().alerts.len() / CHANNELS.len();
        assert_eq!(item["watch"]["raised"], alerts, "an alert is lost");
        let runs = item["runs"].as_u64().unwrap_or_default() as usize - world.audit().compactions;
        let entries = world.audit().entries;
        assert_eq!(runs - entries, world.shared().measured_runs.len(), "a run has no metrics");
        let reports =
            self.calmly(async |engine| engine.status.runs(FEED, None, usize::MAX).await).await;
        assert_eq!(runs, reports.len(), "a run has no report");

        self.calmly(async |engine| engine.upkeep.collector.collect(FEED, Duration::ZERO).await)
            .await;
        let verified = self.calmly(async |engine| engine.upkeep.verifier.verify(FEED).await).await;
        let stored = world.count_files(FEED);
        assert_eq!(
            (verified.damage, verified.checked),
            (Vec::new(), stored),
            "garbage is left, or too little"
        );
    }
}

async fn carry_out(engine: &Engine, command: Command, world: &World) -> Result<(), Error> {
    match command {
        Command::Sync(options) => engine.request_run(FEED, options).await.map(drop),
        Command::Deliver(to, options) => {
            engine.delivery.set_delivery_options(FEED, to, options).await?;
            engine.delivery.request_delivery(FEED, to).await
        }
        Command::LandFile(wait) => engine.note_landed_file(FEED, wait).await,
        Command::Approve => engine.operator.approve(FEED, None).await.map(drop),
        Command::Discard => engine.operator.discard(FEED, None).await.map(drop),
        Command::Pause => engine.operator.pause(FEED).await,
        Command::Unpause => engine.operator.unpause(FEED).await,
        Command::Collect => engine.upkeep.collector.collect(FEED, Duration::ZERO).await.map(drop),
        Command::Recover => engine.upkeep.recovery.recover(FEED).await.map(drop),
        Command::Changes(since) => {
            let (version, changes) = engine.reader.changes(FEED, since, None, usize::MAX).await?;
            let changes: Vec<_> = changes.try_collect().await?;
            world.audit().check_changes(since, version, &changes);
            if version > since + 4 {
                world.see(CoveragePoint::ChangesOfManyVersions);
            }
            Ok(())
        }
        Command::Export(version) => {
            let parse = |object: Object| {
                (object.id, serde_json::from_slice(&object.json).expect("an object"))
            };
            let exported = engine
                .reader
                .export(FEED, Some(version))
                .await?
                .map_ok(parse)
                .try_collect()
                .await?;
            world.audit().check_export(version, &exported);
            world.see(CoveragePoint::Exported);
            Ok(())
        }
        Command::Push { mode, min_price } => {
            engine.push_config(&config(world, mode, min_price)).await
        }
        Command::Rollback(version) => {
            let was_kept = world.item()["oldest_kept"].as_u64() <= Some(version);
            let result = engine.operator.rollback(FEED, version).await;
            let is_collecting = world.shared().collections > 0;
            match &result {
                Ok(_) if is_collecting => world.see(CoveragePoint::RollbackWhileGcStalls),
                Err(error) if was_kept && error.to_string().contains("no longer kept") => {
                    world.see(CoveragePoint::RollbackFencedByGc)
                }
                _ => {}
            }
            result.map(drop)
        }
    }
}
