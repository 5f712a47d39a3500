//! The end of a scan: sends the last candidates, cuts the ids into ranges, and writes the [`Seal`].

use std::collections::BTreeSet;

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::hash::Hash;
use feedflip_store::feed::{Applied, SourceState};

use super::intake::Intake;
use super::outbox::Sent;
use super::plan::ScanPlan;
use super::ranges::Ranges;
use crate::dependencies::Tuning;
use crate::ports::Dropped;
use crate::run::hits::Hits;
use crate::run::seal::{Absence, Seal};
use crate::run::{Run, RunContext};

pub(super) struct Sealer<'a> {
    pub context: &'a RunContext,
    pub run: &'a Run,
    pub tuning: &'a Tuning,
    pub plan: ScanPlan,
    pub is_full: bool,
    /// What the source's last chunk said of its files.
    pub dropped: Option<Dropped>,
    pub applied: Option<Applied>,
}

impl Sealer<'_> {
    /// Returns the key of the seal.
    pub async fn seal(self, mut intake: Intake) -> Result<String> {
        let RunContext { files, base, rules, run, .. } = self.context;
        intake.catch_up().await?;
        if self.retries_rejects() {
            let rejects = intake.outbox.alongside(base.read_rejects(files)).await?;
            intake.retry(rejects).await?;
        }
        intake.sieve.forget_hashes();
        intake.flush().await?;
        let Intake { mut sieve, journal, ranges, .. } = intake;
        let (progress, mut lists) = journal.finish();

        let mut absence = None;
        if self.is_full {
            sieve.cover_scopes(&mut lists.scopes);
            absence = Some(Absence {
                scopes: rules.config.scope.as_ref().map(|_| lists.scopes),
                has_unparsed: progress.has_unlisted_unparsed || !lists.unparsed.is_empty(),
                has_new_unparsed: progress.has_unlisted_unparsed
                    || self.has_new(&lists.unparsed).await?,
                may_skip_records: progress.may_skip_records || rules.config.http.may_skip_records(),
            });
        }
        let mut upload = files.upload(run);
        let hits = Hits::write(&mut upload, sieve.numbers(), self.tuning.checkpoint_ids).await?;

        // An estimate that is too low only leaves the merging of layers to the next run.
        let may_change = progress.changes > 0 || sieve.unseen(0..sieve.rows()) > 0;
        let changes = progress.changes.saturating_sub(sieve.blind_rows).max(may_change.into());
        let rewritten = base.index.layers_to_rewrite(changes);
        let visits_all_rows = self.is_full || !hits.is_empty() || self.context.may_have_expired();
        let read_layers = if visits_all_rows { usize::MAX } else { rewritten };
        let with_absence = Some(&sieve).filter(|_| self.is_full);
        lists.samples.extend(Ranges::of_shards(self.context, read_layers, with_absence));
        let bounds = ranges.bounds(lists.samples, lists.sent.len());

        let (mut segments, mut batches) = (Vec::new(), Vec::new());
        for sent in lists.sent {
            match sent {
                Sent::Segment(segment) => segments.push(segment),
                Sent::Batch(batch) => batches.push(batch),
            }
        }
        let archives = (progress.seen > 0).then_some(progress.archives);
        let seal = Seal {
            segments,
            batches,
            hits,
            visits_all_rows,
            rewritten: Some(rewritten).filter(|_| !bounds.is_empty()),
            bounds,
            absence,
            seen: progress.seen,
            total: progress.total,
            anomalies: progress.anomalies,
            warnings: progress.warnings,
            source: self.source_state(progress.edition, archives).await?,
            file: self.dropped.map(|file| (file.name, file.has_more)),
            bookmark: progress.bookmark,
        };
        let key = upload.add("work/seal.json", format::encode(&seal)).await?;
        upload.flush().await?;
        Ok(key)
    }

    /// Whether a stored reject may pass now, though the source has not sent it again.
    fn retries_rejects(&self) -> bool {
        let RunContext { base, rules, .. } = self.context;
        let may_pass = base.rules != rules.hash || self.context.has_details();
        may_pass && !self.is_full && self.context.reads_source()
    }

    /// Whether any of the `unparsed` records is not among the standing rejects.
    async fn has_new(&self, unparsed: &BTreeSet<Hash>) -> Result<bool> {
        if unparsed.is_empty() {
            return Ok(false);
        }
        let rejects = self.context.base.read_rejects(&self.context.files).await?;
        Ok(!unparsed.is_subset(&rejects.iter().map(|reject| reject.input.hash).collect()))
    }

    /// `archives` are those of the records, if any were read.
    async fn source_state(
        &self,
        edition: Option<String>,
        archives: Option<BTreeSet<String>>,
    ) -> Result<SourceState> {
        let mut state = self.plan.after(self.context, self.run, edition);
        if let Some(archives) = archives.filter(|_| self.context.reads_source()) {
            state.archives = archives;
        }
        if let Some(applied) = &self.applied {
            let RunContext { files, run, .. } = self.context;
            state.write_applied(files, run, &self.plan.applied, applied).await?;
        }
        Ok(state)
    }
}
