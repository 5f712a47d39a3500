//! Stores the configuration that a run keeps from start to end.
//!
//! Every role reads this *pinned* copy, so a change of configuration cannot mix two sets of rules
//! in one run.

use feedflip_core::config::FeedConfig;
use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use feedflip_core::record::Rules;
use feedflip_store::feed::{FeedFiles, RunId};

const CONFIG_FILE: &str = "work/config.json";

pub(crate) async fn pin_config(files: &FeedFiles, run: &RunId, config: &FeedConfig) -> Result<()> {
    files.write(run, CONFIG_FILE, config.to_pinned()).await.map(drop)
}

/// Reads a run's pinned configuration. `hash` is the one in the run's lock.
pub(crate) async fn read_pinned_rules(files: &FeedFiles, run: &RunId, hash: Hash) -> Result<Rules> {
    let key = files.key(run, CONFIG_FILE, hash);
    Ok(Rules::new(FeedConfig::from_pinned(&key, &files.read(&key).await?)?)?)
}
