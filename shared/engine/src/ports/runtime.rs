//! The queue, time, randomness, the configuration, and where alerts and metrics go.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::config::{AlertsConfig, Config, ConfigError};
use jiff::Timestamp;

use super::StoreResult;
use crate::message::Message;
use crate::monitor::alert::Alert;
use crate::monitor::metric::Sample;
use crate::monitor::usage::Usage;

/// Delivers each message to [`Engine::handle`](crate::Engine::handle): at least once, in any order.
#[async_trait]
pub trait Queue: Send + Sync {
    async fn send(&self, messages: Vec<Message>) -> StoreResult<()>;

    /// `delay` is 15 minutes at most.
    async fn send_after(&self, message: Message, delay: Duration) -> StoreResult<()>;
}

#[async_trait]
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;

    async fn sleep(&self, duration: Duration);
}

pub trait Random: Send + Sync {
    fn next(&self) -> u64;
}

pub trait ConfigFile: Send + Sync {
    /// The configuration as it is saved now.
    fn current(&self) -> Result<Arc<Config>, ConfigError>;

    fn last_valid(&self) -> Arc<Config>;
}

/// One of the places that alerts go to. One that is failing holds up no other.
#[async_trait]
pub trait Alerts: Send + Sync {
    /// What this one has been sent is stored under its name.
    fn name(&self) -> &'static str;

    /// An alert that fails is kept and sent again later.
    async fn send(&self, config: &AlertsConfig, alert: &Alert) -> StoreResult<()>;
}

#[async_trait]
pub trait Metrics: Send + Sync {
    async fn publish(&self, sample: &Sample) -> StoreResult<()>;
}

/// Counts the requests of a process that handles one message at a time.
pub trait Meter: Send + Sync {
    /// Returns the counts, and starts again from nothing.
    fn take(&self) -> Usage;
}
