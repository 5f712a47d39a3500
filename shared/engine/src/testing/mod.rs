//! For tests: an installation with one feed, `homes`, on a back end in memory. The test plays its
//! source, its portal, its database, its photos' host, its queue and its clock.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

pub mod database;
pub mod photos;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::config::{Bundle, Destination, FeedConfig, WithSecrets};
use feedflip_core::error::{SinkError, SourceError};
use feedflip_core::record::{Detail, Mapping, Object, Position, Record};
use feedflip_store::configs::ConfigSource;
use feedflip_store::feed::Applied;
use feedflip_store::memory::Memory;
use feedflip_store::ports::{Clock, Random, StoreResult};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::database::MemoryDatabase;
use self::photos::MemoryPhotos;
use crate::message::Role;
use crate::ports::{
    Chunk, ListEntry, NoReply, Portal, Queue, Reply, Request, Scan, ScanRequest, Sinks, Sources,
};
use crate::{
    Dependencies, Engine, Following, Message, RateLimiter, Rejected, Report, RunOptions, Tuning,
};

pub const FEED: &str = "homes";
pub const MIRROR: &str = "feeds/homes/current.json";
pub const PORTAL: &str = "destinations.portal = { kind = 'http', url = 'http://portal/{{ id }}' }";

pub struct Rig {
    pub engine: Engine,
    pub memory: Arc<Memory>,
    pub database: MemoryDatabase,
    pub photos: MemoryPhotos,
    world: World,
}

pub type Respond = Box<dyn FnMut(&Request) -> Result<Reply, NoReply> + Send>;

/// What the engine meets outside its stores.
#[derive(Default)]
pub struct Outside {
    pub lines: Vec<String>,
    pub total: Option<u64>,
    pub applied: Option<Applied>,
    pub details: BTreeMap<String, Value>,
    /// What the next scans end with, in the place of their records.
    pub errors: VecDeque<SourceError>,
    /// What the last scan was opened with.
    pub asked_since: Option<String>,
    pub asked_applied: Applied,
    pub asked_details: Vec<String>,
    pub requests: Vec<Request>,
    /// Answers in the portal's place.
    pub portal: Option<Respond>,
    pub notices: Vec<String>,
    pub queue: VecDeque<Message>,
    now: Timestamp,
    numbers: u64,
}

#[derive(Clone)]
struct World(Arc<Mutex<Outside>>);

impl World {
    fn lock(&self) -> MutexGuard<'_, Outside> {
        self.0.lock().unwrap()
    }
}

/// `count` records, from `h00` on.
pub fn homes(count: u32, price: u32) -> Vec<Value> {
    (0..count).map(|n| json!({"id": format!("h{n:02}"), "price": price})).collect()
}

#[track_caller]
pub fn assert_has(text: impl std::fmt::Debug, part: &str) {
    let text = format!("{text:?}");
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

impl Rig {
    /// `keys` are added to the feed's configuration.
    pub async fn new(keys: &str) -> Self {
        Self::tuned(keys, Tuning { shard_entries: 8, ..Tuning::default() }).await
    }

    pub async fn tuned(keys: &str, tuning: Tuning) -> Self {
        let now = "2026-01-02T12:00:00Z".parse().unwrap();
        let world = World(Arc::new(Mutex::new(Outside { now, ..Outside::default() })));
        let (memory, ports) = (Arc::new(Memory::default()), Arc::new(world.clone()));
        let database = MemoryDatabase::default();
        let photos = MemoryPhotos::default();
        let engine = Engine::new(Dependencies {
            state: memory.clone(),
            blobs: memory.clone(),
            keys: memory.clone(),
            queue: ports.clone(),
            pool: None,
            sources: ports.clone(),
            sinks: Some(ports.clone()),
            databases: Some(Arc::new(database.clone())),
            photos: Some(photos.ports()),
            alerts: Vec::new(),
            messenger: None,
            announcer: None,
            metrics: None,
            meter: None,
            clock: ports.clone(),
            random: ports,
            config: ConfigSource::Pushed,
            command: "feedflip".to_owned(),
            is_dry_run: false,
            tuning,
        });
        let rig = Self { engine, memory, database, photos, world };
        rig.configure(keys).await;
        rig
    }

    pub async fn configure(&self, keys: &str) {
        let text = format!("[feeds.{FEED}]\nsource = 'http://source/'\nid = 'id'\n{keys}");
        let bundle = Bundle::gather("test", &text, |_| Err(String::new())).unwrap();
        self.engine.push_config(&bundle).await.unwrap();
    }

    pub fn outside(&self) -> MutexGuard<'_, Outside> {
        self.world.lock()
    }

    pub fn now(&self) -> Timestamp {
        self.outside().now
    }

    /// Sets the clock on, or back.
    pub fn pass_hours(&self, hours: i64) {
        self.outside().now += SignedDuration::from_hours(hours);
    }

    pub fn feed(&self, records: &[Value]) {
        self.outside().lines = records.iter().map(Value::to_string).collect();
    }

    pub async fn sync(&self, records: &[Value]) -> Report {
        self.feed(records);
        self.sync_with(RunOptions::default()).await
    }

    /// Syncs another feed than [`FEED`], which [`Self::configure`] has been given a table for.
    pub async fn sync_other(&self, feed: &str, records: &[Value]) -> Report {
        self.feed(records);
        self.engine.request_run(feed, RunOptions::default()).await.unwrap();
        self.drain().await;
        self.last_run(feed).await
    }

    pub async fn last_run(&self, feed: &str) -> Report {
        self.engine.status.status(feed).await.unwrap().last_run.unwrap()
    }

    pub async fn sync_with(&self, options: RunOptions) -> Report {
        let request = self.engine.request_run(FEED, options).await.unwrap();
        self.drain().await;
        self.report_of(request).await
    }

    pub async fn report_of(&self, request: u64) -> Report {
        match self.engine.status.follow(FEED, request).await.unwrap() {
            Following::Ended(report) => *report,
            other => panic!("the run has not ended: {other:?}"),
        }
    }

    pub async fn tick(&self) {
        let tick = Message::tick(self.now());
        self.outside().queue.push_back(tick);
        self.drain().await;
    }

    /// Empties the queue, and returns what was in it.
    pub fn take_messages(&self) -> Vec<Message> {
        self.outside().queue.drain(..).collect()
    }

    /// Queues a run of `records`, and handles messages until the next one is for `role`.
    pub async fn run_until(&self, records: &[Value], role: Role) {
        self.feed(records);
        self.engine.request_run(FEED, RunOptions::default()).await.unwrap();
        while self.outside().queue[0].role() != role {
            self.step().await;
        }
    }

    /// Handles the next message, if there is one.
    pub async fn step(&self) -> bool {
        let Some(message) = self.outside().queue.pop_front() else { return false };
        self.engine.handle(&message, None).await.unwrap();
        true
    }

    pub async fn drain(&self) {
        while self.step().await {}
    }

    pub async fn published(&self) -> Vec<Value> {
        self.version(None).await
    }

    pub async fn version(&self, version: Option<u64>) -> Vec<Value> {
        self.objects_of(FEED, version).await
    }

    pub async fn objects_of(&self, feed: &str, version: Option<u64>) -> Vec<Value> {
        let objects = self.engine.reader.export(feed, version).await.unwrap();
        let parse = |object: Object| serde_json::from_slice::<Value>(&object.json).unwrap();
        objects.map_ok(parse).try_collect().await.unwrap()
    }

    pub async fn rejects(&self) -> Vec<Rejected> {
        self.engine.reader.rejects(FEED).await.unwrap().try_collect().await.unwrap()
    }

    /// Collects garbage without any grace, and verifies what is left.
    pub async fn collect_and_verify(&self) {
        self.engine.upkeep.collector.collect(FEED, Duration::ZERO).await.unwrap();
        self.verify().await;
    }

    /// Checks that all that is needed is stored, and nothing else.
    pub async fn verify(&self) {
        let verified = self.engine.upkeep.verifier.verify(FEED).await.unwrap();
        assert_eq!(
            (verified.damage, verified.checked),
            (vec![], self.keys("homes/versions/").len() as u64)
        );
    }

    /// The stored keys that have `part` in them.
    pub fn keys(&self, part: &str) -> Vec<String> {
        self.memory.contents().files.keys().filter(|key| key.contains(part)).cloned().collect()
    }

    pub fn document(&self, key: &str) -> Value {
        serde_json::from_slice(&self.memory.contents().files[key]).unwrap()
    }

    pub fn item(&self) -> Value {
        serde_json::from_str(&self.memory.contents().items[FEED].body).unwrap()
    }
}

#[async_trait]
impl Sources for World {
    async fn open(&self, request: ScanRequest<'_>) -> Result<Option<Box<dyn Scan>>, SourceError> {
        let mut outside = self.lock();
        outside.asked_since = request.since.map(str::to_owned);
        outside.asked_applied = request.applied.clone();
        if let Some(error) = outside.errors.pop_front() {
            return Err(error);
        }
        let lines = outside.lines.iter().zip(1..).filter(|_| request.bookmark.is_none());
        let records =
            lines.map(|(line, at)| Record::new(line.clone(), Position::Line(at))).collect();
        let chunk = Chunk {
            records,
            total: outside.total,
            applied: outside.applied.clone(),
            ..Chunk::default()
        };
        Ok(Some(Box::new(OneChunk(Some(chunk)))))
    }

    async fn details(
        &self,
        _: &FeedConfig,
        entries: &[ListEntry],
        _: RateLimiter,
    ) -> Result<Vec<Detail>, SourceError> {
        let mut outside = self.lock();
        outside.asked_details.extend(entries.iter().map(|entry| entry.id.clone()));
        Ok(entries.iter().map(|entry| Ok(outside.details[&entry.id].to_string().into())).collect())
    }
}

struct OneChunk(Option<Chunk>);

#[async_trait]
impl Scan for OneChunk {
    async fn next(&mut self) -> Result<Option<Chunk>, SourceError> {
        Ok(self.0.take())
    }
}

#[async_trait]
impl Sinks for World {
    async fn open(&self, _: &Destination, _: Timestamp) -> Result<Box<dyn Portal>, SinkError> {
        Ok(Box::new(self.clone()))
    }

    async fn write(
        &self,
        _: &Destination,
        _: &Mapping,
        _: u64,
        _: BoxStream<'_, Result<Object, SinkError>>,
    ) -> Result<(), SinkError> {
        unreachable!("these tests have no file destination")
    }

    fn is_missing(&self, _: &Destination) -> bool {
        false
    }

    async fn notify(&self, _: &WithSecrets, json: String) -> Result<(), SinkError> {
        self.lock().notices.push(json);
        Ok(())
    }
}

#[async_trait]
impl Portal for World {
    async fn send(&self, request: Request, _: Timestamp) -> Result<Reply, NoReply> {
        let status = if request.url.contains("/refused") { 422 } else { 200 };
        let mut outside = self.lock();
        let reply = outside.portal.as_mut().map(|respond| respond(&request));
        outside.requests.push(request);
        reply.unwrap_or(Ok(Reply { status, ..Reply::default() }))
    }

    fn reason_in(&self, text: &[u8]) -> String {
        String::from_utf8_lossy(text).into_owned()
    }
}

#[async_trait]
impl Queue for World {
    async fn send(&self, messages: Vec<Message>) -> StoreResult<()> {
        self.lock().queue.extend(messages);
        Ok(())
    }

    async fn send_after(&self, message: Message, _: Duration) -> StoreResult<()> {
        Queue::send(self, vec![message]).await
    }
}

#[async_trait]
impl Clock for World {
    fn now(&self) -> Timestamp {
        self.lock().now
    }

    /// The runtime's time is paused, so this ends as soon as nothing else can go on.
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
        self.lock().now += duration;
    }
}

impl Random for World {
    fn next(&self) -> u64 {
        let mut outside = self.lock();
        outside.numbers += 1;
        outside.numbers
    }
}
