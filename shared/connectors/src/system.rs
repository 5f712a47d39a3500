//! The real clock and real randomness.

use std::time::Duration;

use async_trait::async_trait;
use feedflip_store::ports::{Clock, Random};
use jiff::Timestamp;

pub struct SystemClock;

#[async_trait]
impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

pub struct SystemRandom;

impl Random for SystemRandom {
    /// Tokens must differ between processes that start alike, as Lambda's do. The standard
    /// library's hash keys come from the operating system, which a clock-seeded generator's do not.
    fn next(&self) -> u64 {
        use std::hash::{BuildHasher, RandomState};
        RandomState::new().hash_one(0)
    }
}
