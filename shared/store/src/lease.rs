//! A lease: a claim on some work, which ends by itself if its holder dies or stalls.
//!
//! A lease is a field of a state record, so it is taken, renewed and given up by compare-and-swap.
//! Runs, deliveries, the counting of events and the sending of alerts all use it.
//!
//! Clocks decide only *when* another may take over. A former holder may wake up at any time, so
//! work that must not happen twice also checks a token in the same record with each write.

use std::time::Duration;

use feedflip_core::error::{ErrorKind, Result};
use feedflip_core::time::{age, later};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::runtime::Runtime;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The name of its process, on a back end that can tell when a process has died.
    pub holder: Option<String>,
    pub expires: Timestamp,
}

impl Lease {
    pub fn new(holder: Option<String>, now: Timestamp, duration: Duration) -> Self {
        Self { holder, expires: later(now, duration) }
    }

    pub fn renew(&mut self, now: Timestamp, duration: Duration) {
        self.expires = later(now, duration);
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires <= now
    }

    /// Whether its remaining time exceeds `longest`, which only a clock that was far ahead can
    /// cause.
    pub fn outlasts(&self, longest: Duration, now: Timestamp) -> bool {
        age(now, self.expires) > longest
    }
}

/// Calls `renew` at intervals while `work` runs. If the lease is lost, `work` is dropped.
///
/// `work` must not give the lease up itself, or its success would look like that loss.
pub async fn keep_alive<T, Renewal: Future<Output = Result<()>>>(
    runtime: &Runtime,
    feed: &str,
    every: Duration,
    renew: impl Fn() -> Renewal,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let keep_renewing = async {
        loop {
            runtime.sleep(every).await;
            match renew().await {
                Ok(()) => {}
                // The lease lasts for several intervals, so the next renewal may still be in time.
                Err(error) if error.kind() == ErrorKind::Transient => warn!(feed, "{error}"),
                Err(error) => return error,
            }
        }
    };
    tokio::select! {
        biased;
        result = work => result,
        lost = keep_renewing => Err(lost),
    }
}
