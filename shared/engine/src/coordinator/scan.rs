//! One invocation's part of a scan: from the last checkpoint to the seal, or until time is up.
//!
//! The [`Scanner`] passes each record to the change detector, and each resulting task to the
//! outbox. A checkpoint first flushes the outbox, so every record before its bookmark is either
//! settled or in a batch that has been sent.

use std::sync::Arc;

use feedflip_core::error::{Result, SourceError};
use feedflip_core::hash::Hash;
use feedflip_core::record::{Record, Rules};
use feedflip_core::time::{age, later};
use feedflip_store::feed::{Applied, FeedFiles, Manifest};
use jiff::Timestamp;
use serde_json::Value;

use super::base_index::BaseIndex;
use super::detector::ChangeDetector;
use super::journal::Journal;
use super::outbox::Outbox;
use super::plan::ScanPlan;
use super::{Coordinator, Stop};
use crate::message::RunOptions;
use crate::ports::{Chunk, Dropped, Scan};
use crate::run::Run;
use crate::run::batch::Task;
use crate::state::Phase;

/// Paging counts as endless after this many empty pages in a row. A page with only ids that were
/// already read is a surer sign, and counts as `REPEATED_PAGE` empty ones.
const MAX_IDLE_PAGES: u32 = 200;
const REPEATED_PAGE: u32 = 20;

/// A source that yields this much per checkpoint interval is cheaper to re-read than to checkpoint.
/// Up to `MAX_LEFT_OUT` checkpoints in a row are then skipped.
const FAST_BYTES: usize = 8 << 20;
const MAX_LEFT_OUT: u32 = 10;

pub(super) struct Scanner<'a> {
    coordinator: &'a Coordinator,
    pub files: FeedFiles,
    pub run: &'a Run,
    pub rules: &'a Rules,
    pub journal: Journal,
    pub outbox: Outbox<'a>,
    percent: Option<u8>,
    pub plan: ScanPlan,
    idle_pages: u32,
    pub dropped: Option<Dropped>,
    pub applied: Option<Applied>,
}

impl<'a> Scanner<'a> {
    pub async fn scan(
        coordinator: &'a Coordinator,
        run: &'a Run,
        rules: &'a Rules,
        checkpoint: Option<&str>,
        hand_over_at: Option<Timestamp>,
    ) -> Result<Stop> {
        let files = &coordinator.feeds.files(&run.token.feed);
        let (journal, progress) = Journal::read(files, checkpoint).await?;
        let base = Manifest::read(files, run.base.as_deref()).await?;
        let plan = ScanPlan::of(files, run, rules, &base).await?;
        let opening =
            coordinator.source.open(run, rules, &plan, journal.bookmark.as_deref(), hand_over_at);
        let Some(source) = opening.await? else { return Ok(Stop::SourceChanged) };

        // A detail can change without its list entry changing, so `--full` fetches every detail.
        let RunOptions { full, repair, .. } = run.lock.options;
        let judges_all =
            repair || plan.is_for_requested_ids || (full && rules.config.http.detail.is_some());
        let mut detector = ChangeDetector::new(
            run,
            rules,
            &base,
            BaseIndex::new(files, &base.index),
            plan.is_full || journal.is_full == Some(true),
            !judges_all,
        );
        detector.replay(progress).await?;

        let (outbox, percent) = (Outbox::default(), run.lock.percent);
        let mut scanner = Self {
            coordinator,
            files: files.clone(),
            run,
            rules,
            plan,
            journal,
            outbox,
            percent,
            idle_pages: 0,
            dropped: None,
            applied: None,
        };
        let feed = &run.token.feed;
        let reading = scanner.read_on(source, &mut detector, hand_over_at);
        if !coordinator.runtime.phase("scan", feed, reading).await? {
            return Ok(Stop::OutOfTime);
        }
        coordinator
            .runtime
            .phase("seal", feed, scanner.seal(detector, &base))
            .await
            .map(Stop::Scanned)
    }

    /// Returns whether the source has ended. If not, all that was read is checkpointed.
    async fn read_on(
        &mut self,
        mut source: Box<dyn Scan>,
        detector: &mut ChangeDetector<'_>,
        hand_over_at: Option<Timestamp>,
    ) -> Result<bool> {
        let every = self.coordinator.tuning.checkpoint_every;
        let mut considered_at = self.coordinator.runtime.now();
        // The deadline applies only after the first chunk, so that every invocation makes progress.
        let (mut leave_at, mut has_unsaved) = (None, false);
        let (mut bytes, mut left_out) = (0, 0);
        loop {
            let save_at = has_unsaved.then(|| later(considered_at, every));
            let wake_at = save_at.into_iter().chain(leave_at).min();
            let wait =
                wake_at.map(|at| age(self.coordinator.runtime.now(), at)).unwrap_or_default();
            tokio::select! {
                biased;
                Some(sent) = self.outbox.next_sent() => sent?,
                chunk = source.next() => {
                    if has_unsaved && matches!(chunk, Err(SourceError::Interrupted(_) | SourceError::Deferred { .. })) {
                        self.checkpoint(detector).await?;
                    }
                    let Some(chunk) = chunk? else { return Ok(true) };
                    if chunk.is_unchanged {
                        chunk.warnings.iter().for_each(|warning| self.journal.warn(warning));
                        (self.plan.is_full, self.journal.edition) = (false, chunk.edition);
                        self.applied = chunk.applied;
                        return Ok(true);
                    }
                    bytes += chunk.records.iter().map(|record| record.text.len()).sum::<usize>();
                    self.take_in(chunk, detector).await?;
                    (leave_at, has_unsaved) = (hand_over_at, true);
                }
                () = self.coordinator.runtime.sleep(wait), if wake_at.is_some() => bytes = 0,
            }
            let now = self.coordinator.runtime.now();
            let is_out_of_time = leave_at.is_some_and(|at| now >= at);
            if has_unsaved && (is_out_of_time || age(considered_at, now) >= every) {
                if bytes >= FAST_BYTES && left_out < MAX_LEFT_OUT && !is_out_of_time {
                    left_out += 1;
                } else {
                    self.checkpoint(detector).await?;
                    (has_unsaved, left_out) = (false, 0);
                }
                (considered_at, bytes) = (self.coordinator.runtime.now(), 0);
            }
            if is_out_of_time {
                return Ok(false);
            }
        }
    }

    async fn take_in(&mut self, chunk: Chunk, detector: &mut ChangeDetector<'_>) -> Result<()> {
        let (known_ids, weight) =
            (detector.ids, if chunk.records.is_empty() { 1 } else { REPEATED_PAGE });
        for section in chunk.sections {
            self.enter_section(section, detector)?;
        }
        self.outbox.alongside(detector.fetch_index_if_worthwhile()).await?;
        for record in chunk.records {
            let record = self.rules.with_bare_id_wrapped(record);
            let raw = self.rules.raw_hash(&record);
            if record.flaw.is_some() || !detector.recognise(raw) {
                self.look_into(record, raw, detector).await?;
            }
        }
        self.idle_pages =
            if detector.ids > known_ids { 0 } else { self.idle_pages.saturating_add(weight) };
        if self.rules.config.http.paging.is_some() && self.idle_pages >= MAX_IDLE_PAGES {
            let problem = format!(
                "its pages go on without bringing a new id, after {known_ids} ids: check `id` and `paging`"
            );
            return Err(SourceError::Failed(format!(
                "cannot read {}: {problem}",
                self.rules.config.source.shown()
            ))
            .into());
        }
        chunk.warnings.iter().for_each(|warning| self.journal.warn(warning));
        (self.journal.bookmark, self.journal.edition) = (Some(chunk.bookmark), chunk.edition);
        self.journal.may_skip_records |= chunk.may_skip_records;
        self.journal.total = chunk.total;
        self.percent = chunk.percent;
        (self.dropped, self.applied) = (chunk.dropped, chunk.applied);
        Ok(())
    }

    pub async fn look_into(
        &mut self,
        mut record: Record,
        raw: Hash,
        detector: &mut ChangeDetector<'_>,
    ) -> Result<()> {
        record.convert(&mut self.journal.warnings);
        match self.outbox.alongside(detector.observe(&mut record, raw)).await? {
            Some(task) => self.stage(&task, &record.text).await,
            None => Ok(()),
        }
    }

    /// Notes a section's scope, and tests it against `full_when`. A section describes a list of
    /// records, so it applies even if that list is empty.
    fn enter_section(&mut self, section: Value, detector: &mut ChangeDetector<'_>) -> Result<()> {
        detector.note_scope(self.rules.scope_in(&section).as_deref());
        let Some(full_when) = &self.rules.config.full_when else {
            return Ok(());
        };
        let holds = full_when.holds(&Arc::new(section)).map_err(|problem| {
            SourceError::Failed(format!(
                "`full_when` sees only `context` and `file`: {}",
                problem.reason
            ))
        })?;
        let is_full = *self.journal.is_full.insert(holds && self.journal.is_full != Some(false));
        detector.is_full = self.plan.is_full || is_full;
        Ok(())
    }

    pub async fn stage(&mut self, task: &Task, input: &[u8]) -> Result<()> {
        self.outbox.push(task, input);
        if self.outbox.is_full(
            &self.coordinator.tuning,
            &self.rules.config,
            self.journal.batches.len(),
        ) {
            self.journal.batches.extend(
                self.outbox.send(&self.coordinator.runs, &self.files, &self.run.token).await?,
            );
        }
        Ok(())
    }

    /// Sends the partial batch, and waits until every batch has been sent.
    pub async fn flush(&mut self) -> Result<()> {
        self.journal
            .batches
            .extend(self.outbox.send(&self.coordinator.runs, &self.files, &self.run.token).await?);
        while self.outbox.next_sent().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn checkpoint(&mut self, detector: &mut ChangeDetector<'_>) -> Result<()> {
        self.flush().await?;
        let token = &self.run.token;
        let (progress, most) = (detector.take_unsaved(), self.coordinator.tuning.checkpoint_ids);
        let checkpoint = Some(self.journal.write(&self.files, &token.run, progress, most).await?);
        let (now, usage) = (self.coordinator.runtime.now(), self.coordinator.runs.take_usage());
        self.coordinator
            .feeds
            .update(&token.feed, |state| {
                let lock = state.locked(token)?;
                lock.advance(Phase::Scanning { checkpoint: checkpoint.clone() }, now);
                lock.seen = detector.counts.seen;
                lock.percent = self.percent;
                lock.usage.add(&usage);
                Ok(())
            })
            .await
    }
}
