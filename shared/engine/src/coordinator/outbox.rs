//! Gathers tasks into batches and sends them.
//!
//! The [`Outbox`] sends while the scan continues, but spawns nothing: its sends advance only while
//! they are polled. Any other call to storage must therefore go through [`Outbox::alongside`], or
//! it could wait forever for a connection that a send holds.

use std::mem;
use std::pin::pin;

use feedflip_core::config::{FeedConfig, Layout};
use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use feedflip_store::feed::FeedFiles;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;

use crate::dependencies::Tuning;
use crate::message::FencingToken;
use crate::rate::limiter::details_per_batch;
use crate::run::Runs;
use crate::run::batch::{BATCH_FILE, Task};

/// The most batches in flight while the scan continues.
const MAX_SENDING: usize = 3;

#[derive(Default)]
pub(super) struct Outbox<'a> {
    batch: Vec<u8>,
    tasks: usize,
    /// About what the worker will hold in memory for these tasks.
    weight: usize,
    sending: FuturesUnordered<BoxFuture<'a, Result<()>>>,
}

impl<'a> Outbox<'a> {
    pub fn push(&mut self, task: &Task, input: &[u8]) {
        task.append(input, &mut self.batch);
        self.tasks += 1;
        // A small record can stand for a large object, as a partial update does.
        self.weight += input.len().max(task.kept_bytes());
    }

    /// Whether the batch should be sent now. In the packed layout the limit grows with the number
    /// of batches `sent`, which keeps a huge run's lists short.
    pub fn is_full(&self, tuning: &Tuning, config: &FeedConfig, sent: usize) -> bool {
        let most = match (&config.http.detail, config.layout) {
            (Some(_), _) => details_per_batch(&config.http.rate),
            (None, Layout::Objects) => tuning.batch_records,
            (None, Layout::Packed) => tuning.batch_records * (1 + sent / 16).min(8),
        };
        self.tasks >= most || self.weight.max(self.batch.len()) >= tuning.batch_bytes
    }

    /// Begins to send what has been gathered, if anything, and returns the batch's name.
    pub async fn send(
        &mut self,
        runs: &'a Runs,
        files: &FeedFiles,
        token: &'a FencingToken,
    ) -> Result<Option<Hash>> {
        if mem::take(&mut self.tasks) == 0 {
            return Ok(None);
        }
        self.weight = 0;
        // The next batch will be about the same size.
        let room = Vec::with_capacity(self.batch.len() + self.batch.len() / 16);
        let batch = mem::replace(&mut self.batch, room);
        let name = Hash::of(&batch);
        let files = files.clone();
        let key = files.key(&token.run, BATCH_FILE, name);
        if self.sending.len() == MAX_SENDING {
            self.next_sent().await.transpose()?;
        }
        self.sending.push(Box::pin(async move {
            // Stored before it is marked pending, so that a pending batch can always be read.
            files.put(vec![(key, batch.into())]).await?;
            runs.dispatch(token, &[name]).await
        }));
        Ok(Some(name))
    }

    /// Runs `work` while polling the sends in flight, which may hold connections that it needs.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                result = &mut work => return result,
                Some(sent) = self.sending.next() => sent?,
            }
        }
    }

    /// Drives the sends until one finishes. `None` if none is in flight.
    pub async fn next_sent(&mut self) -> Option<Result<()>> {
        self.sending.next().await
    }
}
