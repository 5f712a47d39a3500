//! Has a sealed run's ranges reduced, and adds their results up.
//!
//! A single range is reduced on the spot. For several, the [`Gatherer`] says which tasks are lacking,
//! and the finalizer ends after sending them. The next finalizer takes the same steps, and finds
//! their receipts. So it needs no checkpoint.

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::hash::Hash;
use feedflip_store::concurrent;
use feedflip_store::ports::{Batches, State};
use futures::TryStreamExt;

use crate::dependencies::Tuning;
use crate::reduce::{PLAN_FILE, Plan, Reduced, Reducer, Suspects};
use crate::run::RunContext;
use crate::run::batch::{BatchName, Output, Receipt};
use crate::run::seal::Seal;
use crate::usage::Usage;

const RESULTS_AT_ONCE: usize = 16;

/// Each of its steps gives `None` while tasks are `lacking`.
pub(super) struct Gatherer<'a> {
    context: &'a RunContext,
    seal: &'a Seal,
    tuning: &'a Tuning,
    batches: Batches,
    pub plan: Plan,
    /// Tasks that have not been sent yet, or whose results have expired in the store.
    pub lacking: Vec<BatchName>,
    /// The requests that the workers made.
    pub usage: Usage,
}

impl<'a> Gatherer<'a> {
    /// `key` is that of the `seal`.
    pub async fn new(
        context: &'a RunContext,
        records: &dyn State,
        (key, seal): (&str, &'a Seal),
        tuning: &'a Tuning,
    ) -> Result<Self> {
        let batches = match seal.batches.is_empty() && seal.bounds.is_empty() {
            true => Batches::default(),
            false => records.batches(&context.files.feed, context.run.number()).await?,
        };
        let plan = Plan { seal: key.to_owned(), ..Plan::default() };
        let (lacking, usage) = (Vec::new(), Usage::default());
        Ok(Self { context, seal, tuning, batches, plan, lacking, usage })
    }

    pub async fn gather(&mut self) -> Result<Option<Reduced>> {
        for &batch in &self.seal.batches {
            if let Some(Output::Mapped(segment)) = self.output_of(BatchName::Map(batch))? {
                self.plan.mapped.push(segment);
            }
        }
        if !self.lacking.is_empty() {
            return Ok(None);
        }
        let Some(reduced) = self.reduce().await? else { return Ok(None) };
        if self.seal.absence.is_none() || self.seal.shortfall(reduced.repeats()).is_none() {
            return Ok(Some(reduced));
        }
        self.plan.is_short = true;
        self.reduce().await
    }

    /// Gathers again, with the `suspects` in a patch of their own.
    pub async fn withhold(&mut self, suspects: Suspects) -> Result<Option<Reduced>> {
        self.plan.withheld = suspects;
        self.reduce().await
    }

    async fn reduce(&mut self) -> Result<Option<Reduced>> {
        let Self { context, seal, tuning, .. } = *self;
        if seal.bounds.is_empty() {
            return Reducer { context, seal, plan: &self.plan, tuning }.reduce(0).await.map(Some);
        }
        let plan = format::encode(&self.plan);
        let (hash, mut keys) = (Hash::of(&plan), Vec::new());
        for range in 0..=seal.bounds.len() {
            if let Some(Output::Reduced(key)) = self.output_of(BatchName::Reduce(hash, range))? {
                keys.push(key);
            }
        }
        if !self.lacking.is_empty() {
            context.files.write(&context.run, PLAN_FILE, plan).await?;
            return Ok(None);
        }
        let read = |key: String| async move { context.files.read_document(&key).await };
        let mut ranges = concurrent::in_groups(keys.into_iter().map(read), RESULTS_AT_ONCE);
        let mut reduced = Reduced::new(&context.rules.config);
        while let Some(range) = ranges.try_next().await? {
            reduced.append(range);
        }
        Ok(Some(reduced))
    }

    fn output_of(&mut self, batch: BatchName) -> Result<Option<Output>> {
        let Some(text) = self.batches.results.get(&batch.to_string()) else {
            self.lacking.push(batch);
            return Ok(None);
        };
        let receipt: Receipt = format::decode("a batch's result", text.as_bytes())?;
        self.usage.add(&receipt.usage);
        Ok(Some(receipt.output))
    }
}
