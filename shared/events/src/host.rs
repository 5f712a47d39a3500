//! What streams need from the program that runs them.

use async_trait::async_trait;
use feedflip_core::error::Result;

/// The queue and the feeds, as streams see them.
#[async_trait]
pub trait Host: Send + Sync {
    /// Has [`Counter::count_waiting`](crate::Counter::count_waiting) called for `stream` soon.
    async fn request_count(&self, stream: &str) -> Result<()>;

    /// Has `feed` sync the objects that this batch has named. It may be called again for a batch.
    async fn request_sync(&self, feed: &str, stream: &str, batch: u64) -> Result<()>;

    /// The number of the last batch of `stream` whose objects `feed` has synced.
    async fn last_synced(&self, feed: &str, stream: &str) -> Result<u64>;
}
