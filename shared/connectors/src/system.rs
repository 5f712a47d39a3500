//! The system's clock and randomness, which implement the [`Clock`] and [`Random`] ports outside of
//! tests.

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
    /// A random number from the standard library's hash keys, which the operating system seeds.
    /// Tokens must differ between processes that start alike, as Lambda's do, and a generator
    /// seeded from the clock would not ensure that.
    fn next(&self) -> u64 {
        use std::hash::{BuildHasher, RandomState};
        RandomState::new().hash_one(0)
    }
}
