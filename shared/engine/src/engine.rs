//! The engine's parts, and its one entry point for queued work.

use std::sync::Arc;
use std::time::Duration;

use feedflip_core::config::{Bundle, Config, ConfigError};
use feedflip_core::error::{Error, Result, StoreError};
use feedflip_core::format;
use jiff::Timestamp;

use crate::message::{Job, Message, RunOptions};
use crate::monitor::metric::Sample;
use crate::ports::{
    Alerts, Blobs, Clock, ConfigFile, Keys, Meter, Metrics, Queue, Random, Sinks, Sources, State,
    Write,
};
use crate::state::Trigger;
use crate::store::Files;

const CONFIG_KEY: &str = "config.json";

/// All that an engine is made of.
#[derive(Clone)]
pub struct Dependencies {
    pub state: Arc<dyn State>,
    pub blobs: Arc<dyn Blobs>,
    pub keys: Arc<dyn Keys>,
    pub queue: Arc<dyn Queue>,
    pub sources: Arc<dyn Sources>,
    /// Without them nothing is delivered.
    pub sinks: Option<Arc<dyn Sinks>>,
    pub alerts: Vec<Arc<dyn Alerts>>,
    pub metrics: Option<Arc<dyn Metrics>>,
    pub meter: Option<Arc<dyn Meter>>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    pub config: ConfigSource,
    /// How a user calls this installation, such as `feedflip --stack shop`, for advice in reports.
    pub command: String,
    /// Whether its runs are thrown away, so that none of them can be approved.
    pub is_dry_run: bool,
    pub tuning: Tuning,
}

#[derive(Clone)]
pub enum ConfigSource {
    Fixed(Arc<Config>),
    /// A file, which may be saved again while the process runs.
    File(Arc<dyn ConfigFile>),
    /// Whatever [`Engine::push_config`] stored last.
    Pushed,
}

/// Sizes that affect speed and cost but never a result.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub batch_records: usize,
    pub batch_bytes: usize,
    pub shard_entries: usize,
    pub checkpoint_every: Duration,
    /// The most events that a file is taken in by at once.
    pub batch_events: usize,
    pub tallies_per_fold: u64,
    /// How long the first event that asks for a run waits for more.
    pub burst: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            batch_records: 1000,
            batch_bytes: 4 << 20,
            shard_entries: 4096,
            checkpoint_every: Duration::from_millis(900),
            batch_events: 50_000,
            tallies_per_fold: 32,
            burst: Duration::ZERO,
        }
    }
}

/// Runs feeds, and reads what they have published. It keeps no state of its own.
#[derive(Clone)]
pub struct Engine {
    pub(crate) dependencies: Arc<Dependencies>,
}

impl Engine {
    pub fn new(dependencies: Dependencies) -> Self {
        Self { dependencies: Arc::new(dependencies) }
    }

    pub fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    /// Asks for a run. The number returned lets [`Engine::follow`] find it.
    pub async fn request_run(&self, feed: &str, options: RunOptions) -> Result<u64> {
        let request = self.dependencies.random.next();
        self.send(Job::Start { feed: feed.to_owned(), request, options }).await?;
        Ok(request)
    }

    /// Does what a message asks. A coordinator still scanning at `hand_over_at` leaves the rest to
    /// a successor, and no wait for a source goes past it.
    ///
    /// After [`Error::LostLock`] the message is spent. After any other error it should be
    /// delivered again. A run that fails is no error here: its report says so.
    pub async fn handle(&self, message: &Message, hand_over_at: Option<Timestamp>) -> Result<()> {
        // What is left from the last message may be another feed's.
        self.take_usage();
        match &message.0 {
            Job::Tick { feed: None, at } => self.tick_all(*at).await,
            Job::Tick { feed: Some(feed), at } => self.tick(feed, *at, hand_over_at).await,
            Job::Start { feed, request, options } => {
                let trigger = Trigger::Request { number: *request, options: *options };
                self.start(feed, trigger, hand_over_at).await?;
                self.follow_up(feed).await
            }
            Job::Wake { feed } => {
                self.start(feed, Trigger::Tick { slot: None }, hand_over_at).await?;
                self.follow_up(feed).await
            }
            Job::Resume(lease) => {
                self.resume(lease, hand_over_at).await?;
                self.follow_up(&lease.feed).await
            }
            Job::Work(work) => self.work(work, hand_over_at).await,
            Job::Finalize(lease) => {
                self.finalize(lease).await?;
                self.follow_up(&lease.feed).await
            }
            Job::Deliver { feed, to, hops } => {
                self.deliver_some(feed, to, *hops, hand_over_at).await
            }
            Job::Measure(sample) => self.measure(sample).await,
            Job::TickStream { stream } => self.tick_stream(stream, hand_over_at).await,
            Job::Count { stream } => self.count_waiting(stream, hand_over_at).await,
        }
    }

    /// The configuration, for reads and intake. They go on by the last valid one while a file has a
    /// mistake in it.
    pub async fn config(&self) -> Result<Arc<Config>> {
        match &self.dependencies.config {
            ConfigSource::File(file) => Ok(file.current().unwrap_or_else(|_| file.last_valid())),
            _ => self.current_config().await,
        }
    }

    /// The configuration, for what publishes, sends or deletes. That must not go by one that has
    /// been replaced, even by one with a mistake: it may be the one that hides a field.
    pub(crate) async fn current_config(&self) -> Result<Arc<Config>> {
        match &self.dependencies.config {
            ConfigSource::Fixed(config) => return Ok(Arc::clone(config)),
            ConfigSource::File(file) => return Ok(file.current()?),
            ConfigSource::Pushed => {}
        }
        let Some(stored) = self.dependencies.blobs.get(CONFIG_KEY).await? else {
            let advice = format!(
                "no configuration has been pushed: run `{} config push`",
                self.dependencies.command
            );
            return Err(ConfigError(advice).into());
        };
        Ok(Arc::new(format::decode::<Bundle>(CONFIG_KEY, &stored)?.config()?))
    }

    /// Stores the configuration that [`ConfigSource::Pushed`] reads. Live runs keep their own.
    pub async fn push_config(&self, bundle: &Bundle) -> Result<()> {
        let text = format::encode(bundle);
        self.replace_file(CONFIG_KEY, &text, |stored| Ok(stored == text.as_bytes())).await
    }

    /// Starts this engine's `feed` from what `other` has published, without its lock, hold or
    /// pause. For a dry run, whose blob store can read the other's files.
    pub async fn adopt(&self, other: &Self, feed: &str) -> Result<()> {
        other.check_state_matches_files(feed).await?;
        let theirs = other.state(feed).await?;
        self.update(feed, |state| {
            state.head.clone_from(&theirs.head);
            state.runs = theirs.runs;
            state.oldest_kept = theirs.oldest_kept;
            Ok(())
        })
        .await
    }

    /// Replaces a file with `text`, unless and until what is stored `is_current`.
    pub(crate) async fn replace_file(
        &self,
        key: &str,
        text: &str,
        is_current: impl Fn(&[u8]) -> Result<bool>,
    ) -> Result<()> {
        for _ in 0..8 {
            let stored = self.dependencies.blobs.get_tagged(key).await?;
            if let Some(stored) = &stored
                && is_current(&stored.bytes)?
            {
                return Ok(());
            }
            let tag = stored.as_ref().map(|stored| stored.tag.as_str());
            if self.dependencies.blobs.replace(key, tag, text.to_owned().into()).await?
                == Write::Applied
            {
                return Ok(());
            }
        }
        Err(Error::Store(StoreError::new(format!("replace {key}"), "no attempt was confirmed")))
    }

    pub(crate) async fn measure(&self, sample: &Sample) -> Result<()> {
        match &self.dependencies.metrics {
            Some(metrics) => Ok(metrics.publish(sample).await?),
            None => Ok(()),
        }
    }

    /// Whether the process that had this name has certainly died.
    pub(crate) async fn is_gone(&self, holder: Option<&str>) -> bool {
        match holder {
            Some(holder) => self.dependencies.state.is_gone(holder).await,
            None => false,
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.dependencies.clock.now()
    }

    pub(crate) fn files<'a>(&'a self, feed: &'a str) -> Files<'a> {
        Files::new(&*self.dependencies.blobs, feed)
    }

    pub(crate) async fn send(&self, job: Job) -> Result<()> {
        Ok(self.dependencies.queue.send(vec![Message(job)]).await?)
    }
}
