//! The reduce step: writes the part of the new version that lies in one range of ids.
//!
//! The [`Reducer`] joins the range's candidates with its rows in the base index. So it sees all the
//! records of an id together, in the order of the source. `contest` picks the winner among them,
//! `absent` deals with rows that no record has, and `resolver` makes edits of both.
//!
//! A reduce task only adds files, and can be repeated. The finalizer uses that: where the sum of all
//! ranges shows that deletions must not go live, it has them reduced again under another [`Plan`].

mod absent;
mod contest;
mod deletions;
mod reduced;
mod resolver;

use feedflip_core::config::Layout;
use feedflip_core::error::Result;
use feedflip_core::format::Versioned;
use feedflip_store::feed::{Edit, Op, PatchWriter, Reject};
use feedflip_store::sorted::{IdRange, filter_map, pages_of};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

pub(crate) use self::deletions::{Deletions, Suspects};
pub(crate) use self::reduced::Reduced;
use self::resolver::Resolver;
use crate::dependencies::Tuning;
use crate::process::{BatchProcessor, Processed};
use crate::report::RunKind;
use crate::run::RunContext;
use crate::run::candidate::{Candidate, Kind};
use crate::run::seal::Seal;
use crate::run::segment::Segment;

pub(crate) const PLAN_FILE: &str = "work/plan.json";

/// What the reduce tasks need to know beyond the seal.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// The key of the seal.
    pub seal: String,
    /// The segments that the map tasks have made.
    pub mapped: Vec<Segment>,
    /// Whether the scan has turned out to be incomplete, so that absence deletes nothing.
    pub is_short: bool,
    /// The deletions that the guard holds back.
    pub withheld: Suspects,
}

impl Versioned for Plan {
    const FORMAT: u32 = 1;
}

impl Plan {
    /// Whether the ranges have been reduced before, under another plan.
    pub fn is_repeat(&self) -> bool {
        self.is_short || !self.withheld.is_empty()
    }

    /// Whether the run's records take the place of all earlier ones. A scoped scan says nothing
    /// about the other scopes.
    pub fn is_full(&self, seal: &Seal) -> bool {
        !self.is_short && seal.absence.as_ref().is_some_and(|absence| absence.scopes.is_none())
    }
}

pub(crate) struct Reducer<'a> {
    pub context: &'a RunContext,
    pub seal: &'a Seal,
    pub plan: &'a Plan,
    pub tuning: &'a Tuning,
}

impl Reducer<'_> {
    pub async fn reduce(&self, range: usize) -> Result<Reduced> {
        let ids = IdRange::between(&self.seal.bounds, range);
        let mut resolver = self.resolve(&ids).await?;
        self.judge(&mut resolver).await?;
        let (mut reduced, edits) = resolver.finish();
        if !self.plan.is_full(self.seal) && self.context.kind != RunKind::Photos {
            reduced.outdated_rejects = self.outdated_rejects(&edits).await?;
        }
        self.write_patches(&ids, &edits, &mut reduced).await?;
        Ok(reduced)
    }

    async fn resolve(&self, ids: &IdRange) -> Result<Resolver<'_>> {
        let segments = Vec::from_iter(self.seal.segments.iter().chain(&self.plan.mapped));
        let mut candidates = Segment::read_all(&self.context.files, &segments, ids).await?;
        let mut resolver = Resolver::new(self.context, self.seal, self.plan, candidates.len());
        for nameless in candidates.extract_if(.., |one| matches!(one.kind, Kind::Nameless(_))) {
            resolver.refuse_nameless(nameless);
        }
        match self.seal.visits_all_rows {
            true => self.join_with_all_rows(&mut resolver, Groups(&mut candidates), ids).await?,
            false => self.join_with_own_rows(&mut resolver, Groups(&mut candidates)).await?,
        }
        Ok(resolver)
    }

    async fn join_with_all_rows(
        &self,
        resolver: &mut Resolver<'_>,
        mut groups: Groups<'_>,
        ids: &IdRange,
    ) -> Result<()> {
        let RunContext { files, base, .. } = self.context;
        let (mut rows, mut hits) =
            (base.index.current_rows(files, ids), self.seal.hits.reader(files));
        while let Some(stretch) = rows.next().await? {
            for (number, row) in stretch {
                let (id, hit) = (row.id(), hits.number_of(number).await?);
                while let Some(records) = groups.next_if(|other| other < id) {
                    resolver.resolve(records, None, None)?;
                }
                match (groups.next_if(|other| other == id), hit) {
                    (Some(records), _) => resolver.resolve(records, Some(row.entry()), hit)?,
                    (None, Some(_)) => resolver.count_hit(row),
                    (None, None) => resolver.note_absent(row),
                }
            }
        }
        while let Some(records) = groups.next_if(|_| true) {
            resolver.resolve(records, None, None)?;
        }
        Ok(())
    }

    /// A small delta reads only the shards that its ids are in.
    async fn join_with_own_rows(
        &self,
        resolver: &mut Resolver<'_>,
        mut groups: Groups<'_>,
    ) -> Result<()> {
        let mut ids = Vec::from_iter(groups.0.iter().map(|candidate| candidate.id.as_str()));
        ids.dedup();
        let entries = self.context.base.index.lookup(&self.context.files).entries(&ids).await?;
        for before in entries {
            let records = groups.next_if(|_| true).unwrap_or_default();
            resolver.resolve(records, before, None)?;
        }
        Ok(())
    }

    /// Does the resolver's tasks, a batch at a time.
    async fn judge(&self, resolver: &mut Resolver<'_>) -> Result<()> {
        let most = match self.context.rules.config.layout {
            Layout::Objects => self.tuning.batch_records,
            Layout::Packed => self.tuning.largest_batch(),
        };
        // Unlike in the map step, each record has its old object beside it.
        while let Some((origins, tasks)) = resolver.take_tasks(most, self.tuning.batch_bytes / 2) {
            let Processed { verdicts, files, filled } =
                BatchProcessor::process(self.context, tasks, Vec::new()).await?;
            resolver.add_filled(&filled);
            if !files.is_empty() {
                self.context.files.put(files).await?;
            }
            for (origin, verdict) in origins.into_iter().zip(verdicts) {
                resolver.add(origin, verdict);
            }
        }
        Ok(())
    }

    /// The ids of the standing rejects that one of the sorted `edits` has.
    async fn outdated_rejects(&self, edits: &[Edit]) -> Result<Vec<String>> {
        let RunContext { files, base, .. } = self.context;
        let Some(standing) = base.rejects.as_ref().filter(|_| !edits.is_empty()) else {
            return Ok(Vec::new());
        };
        let is_edited = |id: &String| edits.binary_search_by(|edit| edit.after.id.cmp(id)).is_ok();
        let edited = |reject: Reject| reject.id.filter(is_edited);
        filter_map(standing.pages(files), edited).try_concat().await
    }

    async fn write_patches(
        &self,
        ids: &IdRange,
        edits: &[Edit],
        reduced: &mut Reduced,
    ) -> Result<()> {
        let RunContext { files, base, run, .. } = self.context;
        let (withheld, released): (Vec<&Edit>, Vec<&Edit>) =
            edits.iter().partition(|edit| self.plan.withheld.includes(edit));
        let mut writer = PatchWriter {
            files,
            base: &base.index,
            ids,
            rewritten: self.seal.rewritten,
            shard_entries: self.tuning.shard_entries,
        };
        let mut upload = files.upload(run);
        reduced.patch = writer.write(&mut upload, || pages_of(released.iter().copied())).await?;
        // It goes on top of the first patch, so it cannot rewrite any of the base's layers.
        writer.rewritten = Some(0);
        reduced.withheld = writer.write(&mut upload, || pages_of(withheld.iter().copied())).await?;
        for edit in withheld {
            reduced.withheld_tally.add_edit(edit);
            reduced.withheld_tally.counts.seen += u64::from(edit.op() == Some(Op::Update));
        }
        upload.flush().await
    }
}

/// Sorted candidates, to be taken id by id.
struct Groups<'a>(&'a mut [Candidate]);

impl<'a> Groups<'a> {
    fn next_if(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Option<&'a mut [Candidate]> {
        let first = self.0.first().filter(|first| is_wanted(first.id.as_bytes()))?;
        let length = self.0.iter().take_while(|other| other.id == first.id).count();
        self.0.split_off_mut(..length)
    }
}
