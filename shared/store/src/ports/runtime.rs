//! Time, randomness, the configuration file, and where alerts and metrics go.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::config::{AlertsConfig, Config, ConfigError};
use jiff::Timestamp;

use super::StoreResult;
use crate::monitor::{Alert, Sample};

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
