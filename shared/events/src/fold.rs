//! Folding: adds tallies up ahead of time, so that a reader needs only the latest few.
//!
//! A fold writes a file of rows for each [`Slot`] that has changed, and a [`Summary`] that names
//! the files of all slots. One write to the state record then switches to that summary. The current
//! counts are the summary plus the tallies after it.

use std::collections::BTreeMap;

use feedflip_core::config::{Per, StreamConfig};
use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::time::later;
use feedflip_store::blobs::read_checked;
use feedflip_store::concurrent;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch_counter::BatchCounts;
use crate::event::period_of;
use crate::layout::StreamLayout;
use crate::state::{Carried, Generation, Revision, StreamState};
use crate::store::StreamStore;
use crate::table::{Row, Slot, Table};

/// The key of each slot's file of rows.
pub(crate) type SumFiles = BTreeMap<Slot, String>;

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
pub(crate) struct Sums {
    pub folded: SumFiles,
    pub recent: Table,
}

pub(crate) async fn read_summary(store: &StreamStore, key: Option<&str>) -> Result<SumFiles> {
    match key {
        Some(key) => Ok(read_sums::<Summary>(store, key).await?.slots.into_iter().collect()),
        None => Ok(SumFiles::new()),
    }
}

pub(crate) async fn write_summary(
    store: &StreamStore,
    stream: &str,
    fold: u64,
    files: SumFiles,
) -> Result<String> {
    write_sums(store, stream, fold, &Summary { slots: files.into_iter().collect() }).await
}

async fn read_sums<T: DeserializeOwned + Versioned>(store: &StreamStore, key: &str) -> Result<T> {
    format::decode(key, &read_checked(&*store.blobs, key).await?)
}

async fn write_sums(
    store: &StreamStore,
    stream: &str,
    fold: u64,
    sums: &(impl Serialize + Versioned),
) -> Result<String> {
    let text = format::encode(sums);
    let key = StreamLayout(stream).sums(fold, text.as_bytes());
    store.blobs.put(vec![(key.clone(), text.into())]).await?;
    Ok(key)
}

pub(crate) async fn sums(
    store: &StreamStore,
    stream: &str,
    generation: &Generation,
) -> Result<Sums> {
    let read = |batch| async move {
        let tally: BatchCounts =
            store.read_document(&StreamLayout(stream).tally(generation.number, batch)).await?;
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
    Ok(Sums { folded: read_summary(store, generation.summary.as_deref()).await?, recent })
}

/// Takes the rows of `slot` out of `sums`, in order of key.
pub(crate) async fn take_rows(
    store: &StreamStore,
    sums: &mut Sums,
    slot: &Slot,
) -> Result<Vec<Row>> {
    if let Some(key) = sums.folded.get(slot) {
        sums.recent.add(slot.clone(), read_sums::<Rows>(store, key).await?.rows);
    }
    Ok(sums.recent.take(slot))
}

/// Folds a generation's unfolded tallies, if there are `at_least` that many. Losing a race to
/// another fold is no failure, since the tallies are still there.
pub(crate) async fn fold(
    store: &StreamStore,
    stream: &str,
    number: u64,
    at_least: u64,
) -> Result<()> {
    let mut state = store.state(stream).await?;
    let fold = state.folds + 1;
    let Some(generation) = state.generation(number).filter(|g| g.counted >= g.folded + at_least)
    else {
        return Ok(());
    };
    let mut sums = sums(store, stream, generation).await?;
    for slot in Vec::from_iter(sums.recent.slots().cloned()) {
        let rows = Rows { rows: take_rows(store, &mut sums, &slot).await? };
        sums.folded.insert(slot, write_sums(store, stream, fold, &rows).await?);
    }
    let (summary, folded) =
        (write_summary(store, stream, fold, sums.folded).await?, generation.counted);
    store
        .update(stream, |state| {
            // If another fold has taken this number, this fold's files may be collected at any
            // time.
            let is_next = state.folds + 1 == fold;
            if let Some(generation) = state.generation(number).filter(|_| is_next) {
                (generation.summary, generation.folded) = (Some(summary.clone()), folded);
                generation.revised.retain(|(batch, _)| *batch > folded);
                state.folds = fold;
            }
        })
        .await
}

/// Seeds `next` with the old counts of the days that may have had events in expired batches, which
/// cannot be recounted. Those batches are all folded.
pub(crate) async fn carry_over(
    store: &StreamStore,
    stream: &str,
    config: &StreamConfig,
    state: &StreamState,
    next: Generation,
) -> Result<Generation> {
    let (Some(last_received), Some(active)) = (state.forgotten.last_received, &state.active) else {
        return Ok(next);
    };
    let old = store.definition(stream, &active.definition).await?;
    let latest = later(last_received, config.future.0.max(old.future.0));
    let before = period_of(latest, Per::Day, &old.timezone).1;
    let mut files = read_summary(store, active.summary.as_deref()).await?;
    files.retain(|slot, _| slot.start < before);
    // A generation that was rebuilt from files may have carried more batches than it has folded.
    let through = active.carried.map_or(0, |carried| carried.through).max(active.folded);
    Ok(Generation {
        summary: Some(write_summary(store, stream, state.folds + 1, files).await?),
        carried: Some(Carried { before, through }),
        ..next
    })
}
