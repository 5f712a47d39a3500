//! A feed with photos, and a follower that keeps the first of them as its cover.
//!
//! There are few photos, so a file that has become garbage is soon needed again. After each write,
//! every file that a kept version of either feed names has to be there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::config::{Bundle, Media};
use feedflip_core::error::{Error, SourceError};
use feedflip_engine::ports::{Downloaded, PhotoClient, PhotoError, PhotoHosts, PhotoPorts, Places};
use feedflip_engine::testing::photos::MemoryPhotos;
use feedflip_engine::{Engine, Message, RateLimiter, RunOptions};
use feedflip_store::ports::{Blobs, StoreResult};
use serde_json::{Value, json};

use super::actor::Actor;
use super::audit::{Objects, list, manifest, number, objects_of};
use super::world::{CoveragePoint, World};

const GALLERY: &str = "gallery";
const ALBUM: &str = "album";
pub const PLACE: &str = "public/";
const STEPS: u64 = 40;
const IDS: u64 = 6;
const PHOTOS: u64 = 16;

#[derive(Default)]
pub struct Photos {
    host: MemoryPhotos,
    /// The files that each version of each feed names.
    named: BTreeMap<(&'static str, u64), BTreeSet<String>>,
}

pub fn ports(actor: &Arc<Actor>) -> PhotoPorts {
    let outside = Arc::new(Outside(Arc::clone(actor)));
    PhotoPorts {
        hosts: outside.clone(),
        resizer: Arc::new(MemoryPhotos::default()),
        places: outside,
    }
}

struct Outside(Arc<Actor>);

#[async_trait]
impl Places for Outside {
    async fn open(&self, _: &str) -> StoreResult<(Arc<dyn Blobs>, String)> {
        Ok((self.0.clone(), PLACE.to_owned()))
    }
}

#[async_trait]
impl PhotoHosts for Outside {
    async fn open(&self, _: &Media, _: RateLimiter) -> Result<Box<dyn PhotoClient>, SourceError> {
        Ok(Box::new(Self(Arc::clone(&self.0))))
    }
}

#[async_trait]
impl PhotoClient for Outside {
    async fn download(
        &self,
        address: &str,
        validator: Option<&str>,
    ) -> Result<Downloaded, SourceError> {
        let world = &self.0.world;
        self.0.travel(address).await;
        world.pause(0..1500).await;
        if world.has_fault(3.0) {
            let pause_until =
                world.one_in(3).then(|| world.now() + Duration::from_secs(world.pick(1..60)));
            return Ok(Downloaded::Failed(PhotoError {
                pause_until,
                ..PhotoError::transient("it is having trouble")
            }));
        }
        let host = world.shared().photos.host.clone();
        host.download(address, validator).await
    }
}

fn config(world: &World, size: &str) -> Bundle {
    let layout = if world.one_in(3) { "objects" } else { "packed" };
    let (action, original) =
        (["hold", "hold_deletes", "warn"][world.pick(0..3) as usize], world.one_in(8));
    let text = format!(
        "[feeds.{GALLERY}]
         source = 'simulated'
         id = 'id'
         every = '10m'
         layout = '{layout}'
         lease = '30s'
         rules = [{{ check = 'price > 0' }}]
         keep = {{ versions = 2, age = '0s' }}
         guard = {{ action = '{action}', min_lost = 2 }}
         media = {{ path = 'photos', to = 'm', base_url = '/m', sizes.card = '{size}', original = {original} }}
         [feeds.{ALBUM}]
         from = '{GALLERY}'
         fields = {{ cover = 'photos[0].card', first = 'photos[0].card' }}
         once = ['first']
         lease = '30s'
         keep = {{ versions = 2, age = '0s' }}
         guard = {{ action = '{action}', min_lost = 2 }}"
    );
    Bundle::gather("simulated", &text, |_| Err(String::new())).expect("the configuration is valid")
}

fn version_at(world: &World, key: &Value) -> Objects {
    objects_of(world, &manifest(world, key))
}

fn files_in(objects: &Objects) -> BTreeSet<String> {
    let text = json!(objects).to_string();
    assert!(!text.contains("http"), "a source's address is published: {text}");
    text.split('"')
        .filter_map(|part| Some(format!("{PLACE}{}", part.strip_prefix("/m/")?)))
        .collect()
}

/// Every file that a kept version names has to be there, and so has each of a run that can be approved.
pub fn check_files(world: &World) {
    for feed in [GALLERY, ALBUM] {
        let item = world.item_of(feed);
        let (oldest, active) = (number(&item["oldest_kept"]), number(&item["head"]["version"]));
        if !world.shared().photos.named.contains_key(&(feed, active)) {
            let files = files_in(&version_at(world, &item["head"]["manifest"]));
            world.shared().photos.named.insert((feed, active), files);
        }
        let kept = (feed, oldest)..=(feed, active);
        let mut needed = BTreeSet::from_iter(
            world.shared().photos.named.range(kept).flat_map(|(_, files)| files.clone()),
        );
        if item["held"].is_object() && item["held"]["base"] == item["head"]["manifest"] {
            needed.extend(files_in(&version_at(world, &item["held"]["manifest"])));
        }
        for key in needed {
            let is_there = world.memory.contents().files.contains_key(&key);
            assert!(is_there, "{feed} names {key}, which is not there");
        }
        let claims = list(&item["photos"]["claims"]);
        if claims.len() > 1 {
            world.see(CoveragePoint::TwoFetchersAtOnce);
        }
        if list(&item["photos"]["folders"]).len() > 1 {
            world.see(CoveragePoint::PhotoCollectorStalled);
        }
    }
}

pub async fn play(world: &Arc<World>) {
    let mut homes = BTreeMap::from_iter((0..IDS).map(|id| (id, home(world, id))));
    publish_edition(world, &homes);
    Actor::calmly(world, async |engine| engine.push_config(&config(world, "2x2")).await).await;
    let fault_rate = [0.001, 0.004, 0.01, 0.02][world.pick(0..4) as usize];
    world.shared().fault_rate = fault_rate;
    for _ in 0..STEPS {
        step(world, &mut homes);
        let longest = [500, 4000, 15_000, 60_000, 200_000, 200_000][world.pick(0..6) as usize];
        world.pause(0..longest).await;
        if world.one_in(30) {
            tokio::time::sleep(Duration::from_secs(86_400)).await;
        }
    }
    world.shared().fault_rate = 0.0;
    world.settle().await;
    converge(world, &mut homes).await;
    check_nothing_is_fetched_again(world, &mut homes).await;
    check_no_garbage_is_left(world).await;
}

fn home(world: &World, id: u64) -> Value {
    let photo = |_| match world.pick(0..PHOTOS) {
        0 => "http://host/gone".to_owned(),
        number => format!("http://host/{number}"),
    };
    json!({"id": format!("h{id}"), "price": world.pick(0..8), "photos": Vec::from_iter((0..world.pick(0..4)).map(photo))})
}

fn publish_edition(world: &World, homes: &BTreeMap<u64, Value>) {
    // One good record is always there, since a scan of nothing but rejects fails by design.
    let anchor = json!({"id": "anchor", "price": 9, "photos": []});
    let lines = Vec::from_iter([&anchor].into_iter().chain(homes.values()).map(Value::to_string));
    world.shared().editions.push(lines.into());
}

fn step(world: &Arc<World>, homes: &mut BTreeMap<u64, Value>) {
    let item = world.item_of(GALLERY);
    match world.pick(0..20) {
        _ if item["is_paused"] == true && !world.one_in(3) => command(world, Command::Unpause),
        _ if item["held"].is_object() && world.one_in(2) => {
            command(world, Command::Approve(GALLERY))
        }
        _ if world.item_of(ALBUM)["held"].is_object() && world.one_in(3) => {
            command(world, Command::Approve(ALBUM))
        }
        0..=8 => {
            for _ in 0..world.pick(1..5) {
                match world.pick(0..IDS) {
                    id if world.one_in(4) => drop(homes.remove(&id)),
                    id => drop(homes.insert(id, home(world, id))),
                }
            }
            publish_edition(world, homes);
            command(world, Command::Sync);
        }
        9..=11 => world.post(&Message::tick(world.now())),
        12 => command(world, Command::Push(["2x2", "3x3"][world.pick(0..2) as usize])),
        13 => command(world, Command::Rollback(number(&item["oldest_kept"]).max(1))),
        14 => command(world, Command::Retry),
        _ => command(world, Command::Collect),
    }
}

#[derive(Debug, Clone, Copy)]
enum Command {
    Sync,
    Retry,
    Collect,
    Approve(&'static str),
    Rollback(u64),
    Unpause,
    Push(&'static str),
}

fn command(world: &Arc<World>, command: Command) {
    let stalls_at = world.one_in(6).then(|| world.pick(0..150));
    let (actor, shared) =
        (Actor::new(world, &format!("{command:?}"), stalls_at), Arc::clone(world));
    world.spawn(async move {
        match actor.act(async |engine| carry_out(&engine, command, &shared).await).await {
            None | Some(Ok(()) | Err(Error::Store(_) | Error::Conflict(_) | Error::LostLock)) => {}
            Some(Err(Error::NotFound(_) | Error::NotKept(_)))
                if matches!(command, Command::Rollback(_)) => {}
            // A collection may have removed what it was about to read.
            Some(Err(Error::Damaged { .. }))
                if matches!(
                    command,
                    Command::Collect | Command::Rollback(_) | Command::Approve(_)
                ) => {}
            Some(Err(error)) => panic!("{command:?} failed: {error}"),
        }
    });
}

async fn carry_out(engine: &Engine, command: Command, world: &World) -> Result<(), Error> {
    match command {
        Command::Sync => engine.request_run(GALLERY, RunOptions::default()).await.map(drop),
        Command::Retry => {
            engine.photos.fetcher.end_back_off(GALLERY, true).await?;
            engine.photos.fetcher.request(GALLERY).await
        }
        Command::Collect => {
            for feed in [ALBUM, GALLERY] {
                engine.upkeep.collector.collect(feed, Duration::ZERO).await?;
            }
            if engine.photos.collector.collect(GALLERY).await?.is_some_and(|removed| removed > 0) {
                world.see(CoveragePoint::PhotosCollected);
            }
            Ok(())
        }
        Command::Approve(feed) => engine.operator.approve(feed, None).await.map(drop),
        Command::Rollback(version) => engine.operator.rollback(GALLERY, version).await.map(drop),
        Command::Unpause => engine.operator.unpause(GALLERY).await,
        Command::Push(size) => engine.push_config(&config(world, size)).await,
    }
}

async fn tick_and_approve(world: &Arc<World>) {
    tokio::time::sleep(Duration::from_secs(86_400)).await;
    world.post(&Message::tick(world.now()));
    world.settle().await;
    for feed in [GALLERY, ALBUM] {
        let item = world.item_of(feed);
        if item["held"].is_object() && item["held"]["base"] == item["head"]["manifest"] {
            Actor::calmly(world, async |engine| engine.operator.approve(feed, None).await).await;
            world.settle().await;
        }
    }
}

/// With no faults, ticks and approvals have to give each object all the photos that exist.
async fn converge(world: &Arc<World>, homes: &mut BTreeMap<u64, Value>) {
    homes.values_mut().for_each(|home| home["price"] = 20.into());
    publish_edition(world, homes);
    Actor::calmly(world, async |engine| engine.push_config(&config(world, "2x2")).await).await;
    Actor::calmly(world, async |engine| engine.operator.unpause(GALLERY).await).await;
    for _ in 0..4 {
        tick_and_approve(world).await;
    }
    check_published(world, homes).await;
}

async fn check_published(world: &Arc<World>, homes: &BTreeMap<u64, Value>) {
    let published = version_at(world, &world.item_of(GALLERY)["head"]["manifest"]);
    let content = |photo: &Value| {
        let key = photo["card"].as_str().unwrap_or_default().replace("/m/", PLACE);
        String::from_utf8_lossy(&world.memory.contents().files[&key]).into_owned()
    };
    let mut counts = json!({"stored": 0, "failed": 0, "waiting": 0});
    for (id, home) in homes {
        let names =
            list(&home["photos"]).iter().filter_map(Value::as_str).map(MemoryPhotos::name_in);
        let (gone, there): (Vec<_>, Vec<_>) = names.partition(|name| *name == "gone");
        let shown = list(&published[&format!("h{id}")]["photos"]).iter().map(content);
        assert!(
            shown.eq(there.iter().map(|name| format!("{name} 2x2"))),
            "h{id} has the wrong photos"
        );
        counts["stored"] = (number(&counts["stored"]) + there.len() as u64).into();
        counts["failed"] = (number(&counts["failed"]) + gone.len() as u64).into();
    }
    let status = Actor::calmly(world, async |engine| engine.status.status(GALLERY).await).await;
    assert_eq!(json!(status.photos.map(|photos| photos.counts)), counts, "the counts are wrong");
}

/// Each object gets a twin with the same photos.
async fn check_nothing_is_fetched_again(world: &Arc<World>, homes: &mut BTreeMap<u64, Value>) {
    // Photos in an older folder are not shared.
    if list(&world.item_of(GALLERY)["photos"]["folders"]).len() > 1 {
        return;
    }
    let host = world.shared().photos.host.clone();
    host.requests().clear();
    for (id, mut home) in homes.clone() {
        home["id"] = format!("h{}", id + IDS).into();
        homes.insert(id + IDS, home);
    }
    publish_edition(world, homes);
    tick_and_approve(world).await;
    check_published(world, homes).await;
    assert!(
        host.requests().iter().all(|address| address.ends_with("gone")),
        "a photo was fetched again"
    );
    world.see(CoveragePoint::PhotosShared);
}

async fn check_no_garbage_is_left(world: &Arc<World>) {
    Actor::calmly(world, async |engine| carry_out(&engine, Command::Collect, world).await).await;
    let verified =
        Actor::calmly(world, async |engine| engine.upkeep.verifier.verify(GALLERY).await).await;
    assert_eq!((verified.damage, verified.checked), (Vec::new(), world.count_files(GALLERY)));
    // The same file in two folders stays in both.
    let name = |key: &String| key.rsplit('/').next().map(str::to_owned);
    let mut needed = BTreeSet::new();
    for feed in [GALLERY, ALBUM] {
        let kept = (feed, number(&world.item_of(feed)["oldest_kept"]))..=(feed, u64::MAX);
        needed
            .extend(world.shared().photos.named.range(kept).flat_map(|(_, files)| files).map(name));
    }
    let stored = BTreeSet::from_iter(
        world.memory.contents().files.keys().filter(|key| key.starts_with(PLACE)).map(name),
    );
    assert_eq!(stored, needed, "garbage is left");
}
