//! The changes that a load stages, in order of id and a batch at a time.

use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_core::record::Mapping;
use feedflip_store::feed::{BlobRange, Entry, Snapshot, Touched, with_objects};
use feedflip_store::runtime::Runtime;
use feedflip_store::sorted::{Keyed, filter_map, flatten, keep_newer, merge};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tracing::warn;

use super::Stop;
use super::coverage::Coverage;
use crate::delivery::Parked;
use crate::delivery::parked::{ParkedFiles, ParkedLine};
use crate::ports::{Database, RowChange};

/// A batch ends once its rows take about this much memory.
const BATCH_BYTES: usize = 4 << 20;
const CELL_BYTES: usize = 48;

/// Mapping is work for the processor alone. It pauses this often, so that the batch before it, which
/// is staged in the same task, keeps moving.
const OBJECTS_PER_PAUSE: usize = 16;

/// Which ids a load is about.
pub(super) enum Scope<'a> {
    All,
    /// Those touched since a version. The objects that were parked and are untouched stay parked.
    Since(u64, &'a ParkedFiles),
    /// All, but the parked objects are not tried again.
    AllBut(&'a ParkedFiles),
}

pub(super) enum Staged {
    /// Nothing is left. `count` is how many changes this call has staged.
    All {
        count: usize,
    },
    OutOfTime,
}

struct Case {
    id: String,
    object: Option<BlobRange>,
    parked: Option<Parked>,
}

impl Keyed for Case {
    fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}

pub(super) struct Changes<'a> {
    cases: BoxStream<'static, Result<(Case, Option<Bytes>)>>,
    mapping: &'a Mapping,
    runtime: &'a Runtime,
    feed: Arc<str>,
    /// Only when every object passes through here.
    coverage: Option<Coverage>,
}

impl<'a> Changes<'a> {
    /// The changes that lead to `snapshot`, for the ids that sort after `after`.
    pub async fn open(
        snapshot: &Snapshot,
        scope: Scope<'_>,
        after: &str,
        mapping: &'a Mapping,
        runtime: &'a Runtime,
    ) -> Result<Self> {
        let blobs = &snapshot.files().blobs;
        let published = || {
            filter_map(snapshot.entries_after(after), |Entry { id, object, .. }| {
                object.is_some().then_some(Case { id, object, parked: None })
            })
        };
        let parked = |ParkedLine { parked, .. }| {
            Some(Case { id: parked.id.clone(), object: None, parked: Some(parked) })
        };
        let touched = |Touched { id, object, .. }| Some(Case { id, object, parked: None });
        let is_whole = matches!(scope, Scope::All) && after.is_empty();
        // Of two lists that have an id, the later one decides.
        let lists = match scope {
            Scope::All => vec![published()],
            Scope::Since(version, files) => vec![
                filter_map(files.read(blobs, after).await?, parked),
                filter_map(snapshot.history_since(version).await?.touched(after), touched),
            ],
            Scope::AllBut(files) => {
                vec![published(), filter_map(files.read(blobs, after).await?, parked)]
            }
        };
        let cases = flatten(merge(lists, keep_newer));
        let cases = with_objects(snapshot.files(), cases, |case| case.object.as_ref());
        let (feed, coverage) =
            (Arc::clone(&snapshot.files().feed), is_whole.then(|| Coverage::new(mapping)));
        Ok(Self { cases: cases.fuse().boxed(), mapping, runtime, feed, coverage })
    }

    /// Stages the changes, `most` at a time, and maps each batch while the one before is on its way.
    pub async fn stage_in(
        mut self,
        database: &mut dyn Database,
        most: usize,
        deadline: Option<Timestamp>,
    ) -> Result<Staged, Stop> {
        let (mut batch, mut count) = (self.next_batch(most).await?, 0);
        while !batch.is_empty() {
            count += batch.len();
            let staging = database.stage(batch, self.runtime.now());
            let (staged, next) = futures::future::join(staging, self.next_batch(most)).await;
            staged?;
            batch = next?;
            if !batch.is_empty() && self.runtime.is_past(deadline) {
                return Ok(Staged::OutOfTime);
            }
        }
        if let Some(gaps) = self.coverage.and_then(|coverage| coverage.gaps(self.mapping)) {
            warn!(feed = &*self.feed, "{gaps}");
        }
        Ok(Staged::All { count })
    }

    /// None are left if it is empty.
    async fn next_batch(&mut self, most: usize) -> Result<Vec<RowChange>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < most
            && bytes < BATCH_BYTES
            && let Some((case, json)) = self.cases.try_next().await?
        {
            let change = self.change(case, json);
            if let (RowChange::Write { rows, .. }, Some(coverage)) = (&change, &mut self.coverage) {
                coverage.add(rows);
            }
            bytes += size_of_change(&change);
            batch.push(change);
            if batch.len() % OBJECTS_PER_PAUSE == 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(batch)
    }

    fn change(&self, Case { id, parked, .. }: Case, json: Option<Bytes>) -> RowChange {
        if let Some(parked) = parked {
            return RowChange::Park(parked);
        }
        match json.map_or(Ok(None), |json| self.mapping.rows(&json)) {
            Ok(Some(rows)) => RowChange::Write { id, rows },
            Ok(None) => RowChange::Remove { id },
            Err(reason) => RowChange::Park(Parked::new(&id, false, &reason, self.runtime.now())),
        }
    }
}

fn size_of_change(change: &RowChange) -> usize {
    let RowChange::Write { id, rows } = change else { return change.id().len() };
    let size_of_cell = |cell: &Option<String>| CELL_BYTES + cell.as_ref().map_or(0, String::len);
    rows.iter().flatten().map(|row| id.len() + row.iter().map(size_of_cell).sum::<usize>()).sum()
}
