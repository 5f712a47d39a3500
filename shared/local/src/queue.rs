//! The in-process queue, which takes the place of SQS and Lambda.
//!
//! The engine sends messages into a channel, and the [`Dispatcher`] handles each on a task of its
//! own. Nothing is handled unless a caller drains the dispatcher, and messages are not persisted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::error::{Error, StoreError};
use feedflip_engine::ports::Queue;
use feedflip_engine::{Dependencies, Engine, Message, Role};
use feedflip_store::ports::StoreResult;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tracing::warn;

use crate::turn::{self, Turn};

/// The key in the map of failures for a message without a feed, such as a stream's.
pub const NO_FEED: &str = "";

const WORKER_RETRIES: u32 = 2;

/// A queue to build an engine with, and the dispatcher that delivers its messages.
pub fn dispatcher() -> (Arc<dyn Queue>, Dispatcher) {
    // Unbounded, since messages are small references. The workers are what needs a limit.
    let (sender, messages) = mpsc::unbounded_channel();
    (Arc::new(Sender(sender)), Dispatcher { messages, workers: HashMap::new() })
}

struct Sender(mpsc::UnboundedSender<Message>);

#[async_trait]
impl Queue for Sender {
    async fn send_after(&self, message: Message, delay: Duration) -> StoreResult<()> {
        tokio::time::sleep(delay).await;
        self.send(vec![message]).await
    }

    async fn send(&self, messages: Vec<Message>) -> StoreResult<()> {
        let closed = |_| StoreError::new("queue a message", "nothing delivers them any more");
        messages.into_iter().try_for_each(|message| self.0.send(message).map_err(closed))
    }
}

/// Why a feed's work in this process did not finish.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// Another process took over the run, or ended it.
    LostLock,
    Error(String),
}

pub struct Dispatcher {
    messages: mpsc::UnboundedReceiver<Message>,
    /// The limit on each feed's concurrent workers. It also bounds those that are waiting for
    /// details, which have released their [`Turn`].
    workers: HashMap<String, Arc<Semaphore>>,
}

impl Dispatcher {
    /// Delivers messages until none is left and none is being handled. A run that cannot finish
    /// is failed. Returns the first failure of each feed.
    pub async fn drain(&mut self, engine: &Engine) -> BTreeMap<String, Failure> {
        self.drain_from(None, engine).await
    }

    /// Waits for a message, and then drains.
    pub async fn drain_next(&mut self, engine: &Engine) -> BTreeMap<String, Failure> {
        let first = self.messages.recv().await;
        self.drain_from(first, engine).await
    }

    async fn drain_from(
        &mut self,
        mut first: Option<Message>,
        engine: &Engine,
    ) -> BTreeMap<String, Failure> {
        let mut failures = BTreeMap::new();
        let (mut tasks, mut feeds) = (JoinSet::new(), HashMap::new());
        while first.is_some() || !(tasks.is_empty() && self.messages.is_empty()) {
            let next =
                async { if first.is_some() { first.take() } else { self.messages.recv().await } };
            tokio::select! {
                Some(message) = next => {
                    let feed = message.feed().unwrap_or(NO_FEED).to_owned();
                    let workers = (message.role() == Role::Worker).then(|| workers_of(&mut self.workers, &feed));
                    feeds.insert(tasks.spawn(deliver(engine.clone(), message, workers)).id(), feed);
                }
                Some(joined) = tasks.join_next_with_id() => {
                    let (task, delivered) = joined.unwrap_or_else(|panic| (panic.id(), Err(Failure::Error(panic.to_string()))));
                    if let (Some(feed), Err(failure)) = (feeds.remove(&task), delivered) {
                        give_up(engine, &feed, &failure).await;
                        failures.entry(feed).or_insert(failure);
                    }
                }
            }
        }
        failures
    }
}

fn workers_of(workers: &mut HashMap<String, Arc<Semaphore>>, feed: &str) -> Arc<Semaphore> {
    let new = || Arc::new(Semaphore::new(turn::workers()));
    Arc::clone(workers.entry(feed.to_owned()).or_insert_with(new))
}

/// Handles one message. Only a worker's is retried, after a store error. The others cannot be
/// handled again once their epoch is claimed, and the engine retries their steps itself.
async fn deliver(
    engine: Engine,
    message: Message,
    workers: Option<Arc<Semaphore>>,
) -> Result<(), Failure> {
    let _place = match workers {
        Some(workers) => workers.acquire_owned().await.ok(),
        None => None,
    };
    let dependencies = engine.dependencies().clone();
    let sources = Turn::take(message.role()).await.watching(dependencies.sources);
    let engine = Engine::new(Dependencies { sources, ..dependencies });
    let mut retries = if message.role() == Role::Worker { WORKER_RETRIES } else { 0 };
    loop {
        match engine.handle(&message, None).await {
            Ok(()) => return Ok(()),
            // Reporting this as the feed's failure would also fail its live run.
            Err(error) if matches!(message.role(), Role::Deliver | Role::Photos) => {
                warn!(feed = message.feed(), "{error}; the next tick goes on with that");
                return Ok(());
            }
            Err(Error::LostLock) => return Err(Failure::LostLock),
            Err(Error::Store(error)) if retries > 0 => {
                warn!(feed = message.feed(), "{error}; trying again")
            }
            Err(error) => return Err(Failure::Error(error.to_string())),
        }
        retries -= 1;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn give_up(engine: &Engine, feed: &str, failure: &Failure) {
    if let Failure::Error(reason) = failure
        && let Err(error) = engine.operator.give_up(feed, reason).await
    {
        warn!(feed, "{error}");
    }
}
