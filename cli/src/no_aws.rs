//! Takes the place of `aws.rs` in a build without the `aws` feature.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use feedflip_connectors::Cloud;
use feedflip_core::config::{Config, ConfigError};
use feedflip_engine::Dependencies;
use feedflip_engine::ports::Places;

pub async fn dependencies(_: &str) -> Result<(Dependencies, Arc<dyn Cloud>)> {
    Err(refusal())
}

pub async fn find_obstacles(_: &str, _: &Config) -> Result<Vec<String>> {
    Err(refusal())
}

pub async fn redrive(_: &str) -> Result<BTreeMap<String, u64>> {
    Err(refusal())
}

pub fn cloud() -> Option<Arc<dyn Cloud>> {
    None
}

fn refusal() -> anyhow::Error {
    ConfigError("--stack needs a feedflip that is built with its `aws` feature".to_owned()).into()
}

pub fn buckets() -> Option<Arc<dyn Places>> {
    None
}
