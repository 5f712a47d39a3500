//! Gathers candidates, and sends them on in sorted batches.
//!
//! A batch is stored as a segment, unless it needs the map step. Then the pool maps it, or else it
//! goes to a worker. Details are always left to workers, who can wait for their source.
//!
//! The [`Outbox`] sends while the scan continues. Without a pool its sends advance only while they
//! are polled. Any other call to storage must therefore go through [`Outbox::alongside`], or it could
//! wait forever for a connection that a send holds.

use std::mem;
use std::pin::pin;
use std::sync::Arc;

use feedflip_core::config::Layout;
use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};

use crate::dependencies::Tuning;
use crate::map;
use crate::message::FencingToken;
use crate::ports::Pool;
use crate::rate::limiter::details_per_batch;
use crate::run::batch::{BATCH_FILE, BatchName};
use crate::run::candidate::{Candidate, encode_block};
use crate::run::segment::Segment;
use crate::run::{RunContext, Runs};

/// The most batches in flight while the scan continues, beside those that a pool works on.
const MAX_SENDING: usize = 3;

/// In the packed layout batches grow with every so many, which keeps a huge run's lists short.
const BATCHES_PER_GROWTH: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sent {
    Segment(Segment),
    /// A map task for a worker.
    Batch(Hash),
}

/// All that sending a batch needs.
pub(super) struct Route {
    pub context: Arc<RunContext>,
    pub runs: Runs,
    pub token: FencingToken,
    pub pool: Option<Arc<dyn Pool>>,
    pub tuning: Tuning,
}

pub(super) struct Outbox {
    route: Arc<Route>,
    is_mapped: bool,
    batch: Batch,
    /// The number of batches that the run has begun to send.
    begun: usize,
    sending: FuturesUnordered<BoxFuture<'static, Result<Sent>>>,
    sent: Vec<Sent>,
}

#[derive(Default)]
struct Batch {
    candidates: Vec<Candidate>,
    /// How many of them are [open](Candidate::is_open).
    open: usize,
    text_bytes: usize,
    weight: u64,
}

impl Outbox {
    pub fn new(route: Route, begun: usize) -> Self {
        Self {
            is_mapped: map::is_needed(&route.context),
            route: Arc::new(route),
            batch: Batch::default(),
            begun,
            sending: FuturesUnordered::new(),
            sent: Vec::new(),
        }
    }

    pub async fn push(&mut self, candidate: Candidate) -> Result<()> {
        self.batch.open += usize::from(candidate.is_open());
        self.batch.text_bytes += candidate.text.len();
        self.batch.weight += candidate.weight();
        self.batch.candidates.push(candidate);
        if self.is_full() {
            self.send().await?;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        let (config, tuning) = (&self.route.context.rules.config, &self.route.tuning);
        let Batch { open, text_bytes, weight, .. } = self.batch;
        if weight >= tuning.range_bytes || !self.is_mapped {
            return weight >= tuning.range_bytes;
        }
        let grown = tuning.batch_records * (1 + self.begun / BATCHES_PER_GROWTH);
        let most = match (&config.http.detail, config.layout) {
            (Some(_), _) => details_per_batch(&config.http.rate),
            (None, Layout::Objects) => tuning.batch_records,
            (None, Layout::Packed) => grown.min(tuning.largest_batch()),
        };
        open >= most || text_bytes >= tuning.batch_bytes
    }

    /// Sends the partial batch, and waits for all. Returns what was sent since the last flush.
    pub async fn flush(&mut self) -> Result<Vec<Sent>> {
        self.send().await?;
        while self.next_sent().await.transpose()?.is_some() {}
        Ok(mem::take(&mut self.sent))
    }

    /// Begins to send what has been gathered, if anything.
    async fn send(&mut self) -> Result<()> {
        let Batch { candidates, open, .. } = mem::take(&mut self.batch);
        if candidates.is_empty() {
            return Ok(());
        }
        let most = MAX_SENDING + self.route.pool.as_ref().map_or(0, |pool| pool.size());
        if self.sending.len() >= most {
            self.next_sent().await.transpose()?;
        }
        let (route, needs_map) = (Arc::clone(&self.route), self.is_mapped && open > 0);
        let sending = async move { route.send(candidates, needs_map).await };
        self.sending.push(match &self.route.pool {
            Some(pool) => pool.start(sending),
            None => sending.boxed(),
        });
        self.begun += 1;
        Ok(())
    }

    /// Runs `work` while polling the sends in flight, which may hold connections that it needs.
    pub async fn alongside<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                result = &mut work => return result,
                Some(sent) = self.next_sent() => sent?,
            }
        }
    }

    /// Drives the sends until one finishes. `None` if none is in flight.
    pub async fn next_sent(&mut self) -> Option<Result<()>> {
        Some(self.sending.next().await?.map(|sent| self.sent.push(sent)))
    }
}

impl Route {
    async fn send(&self, mut candidates: Vec<Candidate>, needs_map: bool) -> Result<Sent> {
        let (RunContext { files, run, .. }, block_bytes) =
            (&*self.context, self.tuning.block_bytes);
        Candidate::sort(&mut candidates);
        if !needs_map {
            let (segment, file) = Segment::encode(files, run, candidates, block_bytes);
            files.put(vec![file]).await?;
            return Ok(Sent::Segment(segment));
        }
        if self.pool.is_some() && !self.context.has_details() {
            return map::map(&self.context, candidates, None, block_bytes).await.map(Sent::Segment);
        }
        let mut file = Vec::new();
        encode_block(&mut candidates.into_iter(), &mut file, usize::MAX);
        let name = Hash::of(&file);
        // Stored before it is marked pending, so that a pending batch can always be read.
        files.put(vec![(files.key(run, BATCH_FILE, name), file.into())]).await?;
        self.runs.dispatch(&self.token, &[BatchName::Map(name)]).await?;
        Ok(Sent::Batch(name))
    }
}
