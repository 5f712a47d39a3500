//! How long to wait before trying again.

use std::time::Duration;

/// Exponential back-off with jitter.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    /// The wait before any doubling.
    pub base: Duration,
    /// The number of failures after which the wait stops growing.
    pub max_doublings: u32,
    /// The largest share of a wait that is taken off at random, so that callers who failed
    /// together do not retry together.
    pub jitter_percent: u32,
}

impl Backoff {
    /// The wait after `failures` failures in a row. `random` is any random number.
    pub fn delay(self, failures: u32, random: u64) -> Duration {
        let longest = self.base * 2_u32.pow(failures.min(self.max_doublings));
        let thousandths = (random % 1000) as u32;
        longest - longest * self.jitter_percent / 100 * thousandths / 1000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_doubles_up_to_a_limit_and_jitter_only_shortens_it() {
        let backoff =
            Backoff { base: Duration::from_secs(1), max_doublings: 3, jitter_percent: 50 };
        let waits = [0, 1, 3, u32::MAX].map(|failures| backoff.delay(failures, 0).as_secs());
        assert_eq!(waits, [1, 2, 8, 8]);
        let jittered = [500, 999].map(|random| backoff.delay(3, random).as_millis());
        assert_eq!(jittered, [6000, 4004]);
    }
}
