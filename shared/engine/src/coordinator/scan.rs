//! One invocation's part of a scan: from the last checkpoint to the seal, or until time is up.

use std::sync::Arc;

use feedflip_core::error::{Result, SourceError};
use feedflip_core::hash::Hash;
use feedflip_core::record::{Record, Rules};
use feedflip_core::time::{age, later};
use jiff::Timestamp;
use serde_json::Value;

use super::Stop;
use super::extent::Extent;
use super::journal::Journal;
use super::known::Known;
use super::ledger::Ledger;
use super::listed::Listed;
use super::outbox::Outbox;
use crate::engine::Engine;
use crate::item::Phase;
use crate::message::RunOptions;
use crate::ports::{Applied, Chunk, Dropped, Scan, ScanRequest};
use crate::run::batch::Task;
use crate::run::lease::Run;
use crate::store::{Files, Manifest};

/// Paging is taken for endless after this many empty pages in a row. A page that has only ids
/// that were read already is a surer sign, and counts as several.
const MAX_IDLE_PAGES: u32 = 200;
const REPEATED_PAGE: u32 = 20;

/// A source that gives this much between two checkpoints is cheaper to read again than to
/// checkpoint. So while it flows, some are left out.
const FAST_BYTES: usize = 8 << 20;
const MAX_LEFT_OUT: u32 = 10;

pub(super) struct Scanner<'a> {
    engine: &'a Engine,
    pub files: Files<'a>,
    pub run: &'a Run,
    pub rules: &'a Rules,
    pub journal: Journal,
    pub outbox: Outbox<'a>,
    percent: Option<u8>,
    pub extent: Extent,
    idle_pages: u32,
    pub dropped: Option<Dropped>,
    pub applied: Option<Applied>,
}

impl<'a> Scanner<'a> {
    pub async fn scan(
        engine: &'a Engine,
        run: &'a Run,
        rules: &'a Rules,
        checkpoint: Option<&str>,
        hand_over_at: Option<Timestamp>,
    ) -> Result<Stop> {
        let files = engine.files(&run.lease.feed);
        let (journal, sightings) = Journal::read(files, checkpoint).await?;
        let base = Manifest::read(files, run.base.as_deref()).await?;
        let extent = Extent::of(files, run, rules, &base).await?;
        let request = ScanRequest {
            spool: hand_over_at.map(|_| engine.spool_in(files.work_folder(&run.lease.run))),
            known_edition: extent.known_edition.as_deref(),
            ..engine.scan_request(run, rules, &extent, journal.bookmark.as_deref(), hand_over_at)
        };
        let source: Box<dyn Scan> = if extent.is_listed {
            Box::new(Listed::new(engine.wanted_ids(&run.lock.wanted).await?, request.bookmark))
        } else if let Some(source) = engine.parts.sources.open(request).await? {
            source
        } else {
            return Ok(Stop::SourceChanged);
        };

        // Where a list stands for its details, only asking for them all shows a silent edit.
        let RunOptions { full, repair, .. } = run.lock.options;
        let judges_all = repair || extent.is_listed || (full && rules.config.http.detail.is_some());
        let mut ledger = Ledger::new(
            run,
            rules,
            &base,
            Known::new(files, &base.index),
            extent.is_full || journal.is_full == Some(true),
            !judges_all,
        );
        ledger.replay(sightings).await?;

        let (outbox, percent) = (Outbox::default(), run.lock.percent);
        let mut scanner = Self {
            engine,
            files,
            run,
            rules,
            extent,
            journal,
            outbox,
            percent,
            idle_pages: 0,
            dropped: None,
            applied: None,
        };
        if !scanner.read_on(source, &mut ledger, hand_over_at).await? {
            return Ok(Stop::OutOfTime);
        }
        scanner.seal(ledger, &base).await.map(Stop::Scanned)
    }

    /// Returns whether the source has ended. If not, all that was read is checkpointed.
    async fn read_on(
        &mut self,
        mut source: Box<dyn Scan>,
        ledger: &mut Ledger<'_>,
        hand_over_at: Option<Timestamp>,
    ) -> Result<bool> {
        let every = self.engine.parts.tuning.checkpoint_every;
        let mut considered_at = self.engine.now();
        // Handing over before anything is read would get the run nowhere.
        let (mut leave_at, mut has_unsaved) = (None, false);
        let (mut bytes, mut left_out) = (0, 0);
        loop {
            let save_at = has_unsaved.then(|| later(considered_at, every));
            let wake_at = save_at.into_iter().chain(leave_at).min();
            let patience = wake_at.map(|at| age(self.engine.now(), at)).unwrap_or_default();
            tokio::select! {
                biased;
                Some(sent) = self.outbox.next_sent() => sent?,
                chunk = source.next() => {
                    if has_unsaved && matches!(chunk, Err(SourceError::Interrupted(_) | SourceError::PutOff { .. })) {
                        self.checkpoint(ledger).await?;
                    }
                    let Some(chunk) = chunk? else { return Ok(true) };
                    if chunk.is_unchanged {
                        chunk.warnings.iter().for_each(|warning| self.journal.warn(warning));
                        (self.extent.is_full, self.journal.edition) = (false, chunk.edition);
                        self.applied = chunk.applied;
                        return Ok(true);
                    }
                    bytes += chunk.records.iter().map(|record| record.text.len()).sum::<usize>();
                    self.take_in(chunk, ledger).await?;
                    (leave_at, has_unsaved) = (hand_over_at, true);
                }
                () = self.engine.parts.clock.sleep(patience), if wake_at.is_some() => bytes = 0,
            }
            let now = self.engine.now();
            let is_out_of_time = leave_at.is_some_and(|at| now >= at);
            if has_unsaved && (is_out_of_time || age(considered_at, now) >= every) {
                if bytes >= FAST_BYTES && left_out < MAX_LEFT_OUT && !is_out_of_time {
                    left_out += 1;
                } else {
                    self.checkpoint(ledger).await?;
                    (has_unsaved, left_out) = (false, 0);
                }
                (considered_at, bytes) = (self.engine.now(), 0);
            }
            if is_out_of_time {
                return Ok(false);
            }
        }
    }

    async fn take_in(&mut self, chunk: Chunk, ledger: &mut Ledger<'_>) -> Result<()> {
        let (known_ids, weight) =
            (ledger.ids, if chunk.records.is_empty() { 1 } else { REPEATED_PAGE });
        for section in chunk.sections {
            self.enter_section(section, ledger)?;
        }
        self.outbox.alongside(ledger.fetch_index_if_worthwhile()).await?;
        for record in chunk.records {
            let record = self.rules.with_bare_id_wrapped(record);
            let raw = self.rules.raw_hash(&record);
            if record.flaw.is_some() || !ledger.recognise(raw) {
                self.look_into(record, raw, ledger).await?;
            }
        }
        self.idle_pages =
            if ledger.ids > known_ids { 0 } else { self.idle_pages.saturating_add(weight) };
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
        ledger: &mut Ledger<'_>,
    ) -> Result<()> {
        record.convert(&mut self.journal.warnings);
        match self.outbox.alongside(ledger.observe(&mut record, raw)).await? {
            Some(task) => self.stage(&task, &record.text).await,
            None => Ok(()),
        }
    }

    /// A section says what a list of records is about, even if the list is empty.
    fn enter_section(&mut self, section: Value, ledger: &mut Ledger<'_>) -> Result<()> {
        ledger.note_scope(self.rules.scope_in(&section).as_deref());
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
        ledger.is_full = self.extent.is_full || is_full;
        Ok(())
    }

    pub async fn stage(&mut self, task: &Task, input: &[u8]) -> Result<()> {
        self.outbox.push(task, input);
        if self.outbox.is_full(
            &self.engine.parts.tuning,
            &self.rules.config,
            self.journal.batches.len(),
        ) {
            self.journal.batches.extend(self.outbox.send(self.engine, &self.run.lease).await?);
        }
        Ok(())
    }

    /// After this every task so far is in a batch that has been sent.
    pub async fn flush(&mut self) -> Result<()> {
        self.journal.batches.extend(self.outbox.send(self.engine, &self.run.lease).await?);
        while self.outbox.next_sent().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn checkpoint(&mut self, ledger: &mut Ledger<'_>) -> Result<()> {
        self.flush().await?;
        let lease = &self.run.lease;
        let checkpoint =
            Some(self.journal.write(self.files, &lease.run, ledger.take_unsaved()).await?);
        let (now, usage) = (self.engine.now(), self.engine.take_usage());
        self.engine
            .update(&lease.feed, |item| {
                let lock = item.locked(lease)?;
                lock.advance(Phase::Scanning { checkpoint: checkpoint.clone() }, now);
                lock.seen = ledger.counts.seen;
                lock.percent = self.percent;
                lock.usage.add(&usage);
                Ok(())
            })
            .await
    }
}
