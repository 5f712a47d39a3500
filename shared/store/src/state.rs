//! Reads and changes state records.
//!
//! A change is a pure function of a record. It is committed by a write that is conditional on the
//! record's revision, and runs again on the newer record if another writer came first.
//!
//! A write whose reply is lost may have happened. So each write leaves a random token in the
//! record, by which its writer recognises its own success. A change is therefore applied exactly
//! once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use feedflip_core::backoff::Backoff;
use feedflip_core::error::{Result, StoreError};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::lease::Lease;
use crate::ports::{State, Write};
use crate::runtime::Runtime;

const MAX_ATTEMPTS: u32 = 20;

const BACKOFF: Backoff =
    Backoff { base: Duration::from_millis(5), max_doublings: 5, jitter_percent: 100 };

/// A writer finds its token as long as fewer than this many writes have followed its own.
const MAX_TOKENS: usize = 16;

/// The state of a feed, a destination or a stream.
pub trait StoredState: Clone + PartialEq + Serialize + DeserializeOwned + Versioned {
    /// The name of its record.
    fn key(name: &str) -> String;

    /// The state of something that has no record yet.
    fn new(name: &str, now: Timestamp) -> Self;

    /// The tokens of the last writes, newest first.
    fn tokens(&mut self) -> &mut VecDeque<u64>;

    /// A hook that is called after this record has replaced `before`, only in the process that
    /// wrote it.
    fn log_changes(&self, _before: &Self) {}
}

#[derive(Clone)]
pub struct StateStore {
    records: Arc<dyn State>,
    runtime: Runtime,
}

impl StateStore {
    pub fn new(records: Arc<dyn State>, runtime: Runtime) -> Self {
        Self { records, runtime }
    }

    pub async fn load<S: StoredState>(&self, name: &str) -> Result<S> {
        Ok(self.load_with_revision(name).await?.1)
    }

    /// Applies `change`, which may be called several times. Nothing is written if it fails or
    /// changes nothing.
    pub async fn update<S: StoredState, T>(
        &self,
        name: &str,
        change: impl Fn(&mut S) -> Result<T>,
    ) -> Result<T> {
        let (key, token) = (S::key(name), self.runtime.random());
        let (mut revision, mut stored) = self.load_with_revision::<S>(name).await?;
        for attempt in 0..MAX_ATTEMPTS {
            let mut state = stored.clone();
            let result = change(&mut state)?;
            if state == stored {
                return Ok(result);
            }
            state.tokens().truncate(MAX_TOKENS - 1);
            state.tokens().push_front(token);
            if self.records.swap(&key, revision, &format::encode(&state)).await? != Write::Applied {
                self.runtime.back_off(BACKOFF, attempt).await;
                let (newer_revision, mut newer) = self.load_with_revision::<S>(name).await?;
                if !newer.tokens().contains(&token) {
                    (revision, stored) = (newer_revision, newer);
                    continue;
                }
            }
            state.log_changes(&stored);
            return Ok(result);
        }
        let cause = format!("none of {MAX_ATTEMPTS} attempts was confirmed");
        Err(StoreError::new(format!("update the state of {name}"), cause).into())
    }

    /// The name under which this process holds leases.
    pub fn holder(&self) -> Option<String> {
        self.records.holder()
    }

    /// A lease for this process, from now on.
    pub fn new_lease(&self, duration: Duration) -> Lease {
        Lease::new(self.holder(), self.runtime.now(), duration)
    }

    /// Whether the holder of `lease` may still be at work.
    pub async fn is_live(&self, lease: &Lease) -> bool {
        !lease.has_expired(self.runtime.now()) && !self.holder_is_gone(lease).await
    }

    /// Whether the process that holds `lease` has certainly died.
    pub async fn holder_is_gone(&self, lease: &Lease) -> bool {
        match &lease.holder {
            Some(holder) => self.records.is_gone(holder).await,
            None => false,
        }
    }

    async fn load_with_revision<S: StoredState>(&self, name: &str) -> Result<(u64, S)> {
        let Some(record) = self.records.load(&S::key(name)).await? else {
            return Ok((0, S::new(name, self.runtime.now())));
        };
        let state = format::decode(&format!("the state of {name}"), record.body.as_bytes())?;
        Ok((record.revision, state))
    }
}
