//! Adds tallies up ahead of time, so that reading the counts takes only the latest few.

use std::collections::BTreeMap;

use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batch_counter::BatchCounts;
use super::layout::StreamLayout;
use super::state::{Generation, Revision};
use super::table::{Row, Slot, Table};
use crate::concurrent;
use crate::engine::Engine;
use crate::store::read_checked;

/// The key of each slot's file of rows.
pub(super) type SumFiles = BTreeMap<Slot, String>;

#[derive(Serialize, Deserialize)]
struct Summary {
    slots: Vec<(Slot, String)>,
}

impl Versioned for Summary {
    const FORMAT: u32 = 1;
}

#[derive(Serialize, Deserialize)]
struct Rows {
    rows: Vec<Row>,
}

impl Versioned for Rows {
    const FORMAT: u32 = 1;
}

/// A generation's counts: the folded ones, and the sum of the tallies since.
pub(super) struct Sums {
    pub folded: SumFiles,
    pub recent: Table,
}

impl Engine {
    pub(super) async fn read_summary(&self, key: Option<&str>) -> Result<SumFiles> {
        match key {
            Some(key) => Ok(self.read_sums::<Summary>(key).await?.slots.into_iter().collect()),
            None => Ok(SumFiles::new()),
        }
    }

    pub(super) async fn write_summary(
        &self,
        stream: &str,
        fold: u64,
        files: SumFiles,
    ) -> Result<String> {
        self.write_sums(stream, fold, &Summary { slots: files.into_iter().collect() }).await
    }

    async fn read_sums<T: DeserializeOwned + Versioned>(&self, key: &str) -> Result<T> {
        format::decode(key, &read_checked(&*self.dependencies.blobs, key).await?)
    }

    async fn write_sums(
        &self,
        stream: &str,
        fold: u64,
        sums: &(impl Serialize + Versioned),
    ) -> Result<String> {
        let text = format::encode(sums);
        let key = StreamLayout(stream).sums(fold, text.as_bytes());
        self.dependencies.blobs.put(vec![(key.clone(), text.into())]).await?;
        Ok(key)
    }

    pub(super) async fn sums(&self, stream: &str, generation: &Generation) -> Result<Sums> {
        let read = |batch| async move {
            let tally: BatchCounts =
                self.read_document(&StreamLayout(stream).tally(generation.number, batch)).await?;
            Ok::<_, Error>((generation.revision_by(batch), tally.table))
        };
        let batches = generation.folded + 1..=generation.counted;
        let mut tallies = concurrent::in_groups(batches.map(read), 4);
        let mut recent = Table::default();
        while let Some((revision, table)) = tallies.try_next().await? {
            for (slot, rows) in Vec::from(table) {
                let revision = Revision::of(revision, slot.closes);
                recent.add(slot, rows.into_iter().map(|row| Row { revision, ..row }));
            }
        }
        Ok(Sums { folded: self.read_summary(generation.summary.as_deref()).await?, recent })
    }

    /// Takes the rows of `slot` out of `sums`, in order of key.
    pub(super) async fn take_rows(&self, sums: &mut Sums, slot: &Slot) -> Result<Vec<Row>> {
        if let Some(key) = sums.folded.get(slot) {
            sums.recent.add(slot.clone(), self.read_sums::<Rows>(key).await?.rows);
        }
        Ok(sums.recent.take(slot))
    }

    /// Folds the tallies of a generation, if it has `at_least` that are not. Losing a race to
    /// another fold is no failure: the tallies are still there.
    pub(super) async fn fold(&self, stream: &str, number: u64, at_least: u64) -> Result<()> {
        let mut state = self.stream_state(stream).await?;
        let fold = state.folds + 1;
        let Some(generation) =
            state.generation(number).filter(|g| g.counted >= g.folded + at_least)
        else {
            return Ok(());
        };
        let mut sums = self.sums(stream, generation).await?;
        for slot in Vec::from_iter(sums.recent.slots().cloned()) {
            let rows = Rows { rows: self.take_rows(&mut sums, &slot).await? };
            sums.folded.insert(slot, self.write_sums(stream, fold, &rows).await?);
        }
        let (summary, folded) =
            (self.write_summary(stream, fold, sums.folded).await?, generation.counted);
        self.update_stream(stream, |state| {
            // Files of a fold whose number has been taken may be collected at any time.
            let is_next = state.folds + 1 == fold;
            if let Some(generation) = state.generation(number).filter(|_| is_next) {
                (generation.summary, generation.folded) = (Some(summary.clone()), folded);
                generation.revised.retain(|(batch, _)| *batch > folded);
                state.folds = fold;
            }
        })
        .await
    }
}
