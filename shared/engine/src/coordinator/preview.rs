//! `preview`: takes a few records through the same steps as a run, and keeps the result in memory.
//!
//! It stops reading once it has enough. So it does not see a later record with the same id, except
//! in a feed with `group`, whose whole source it has to read.

use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::config::Mode;
use feedflip_core::error::Result;
use feedflip_core::record::{Object, Record, Rules};
use feedflip_core::text::{count, quote};
use feedflip_store::configs::Configs;
use feedflip_store::feed::{BlobRange, EntryState, Manifest, RunId};
use feedflip_store::runtime::Runtime;
use indexmap::IndexMap;

use super::SourceReader;
use super::identifier::{Identifier, Miss, Provenance};
use super::source::Source;
use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;
use crate::message::RunOptions;
use crate::process::rows::{merge_rows, size_of_row};
use crate::process::{BatchProcessor, Occurrence, Processed, Task, Verdict};
use crate::report::RunKind;
use crate::run::RunContext;
use crate::run::candidate::{Candidate, Kind};
use crate::run::filled::FilledFields;

const SHOWN: usize = 5;

/// More records are judged than are shown, to tell which fields are always null.
const JUDGED_AT_ONCE: usize = 200;

/// It gives up after this many rejects, since the rules are then at fault.
const MAX_REJECTS: usize = 1000;

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Preview {
    pub objects: Vec<Object>,
    /// Sentences about the records that would not be published, and warnings.
    pub notes: Vec<String>,
}

/// Shows what a sync would make of some records.
pub struct Previewer {
    feeds: FeedStore,
    source: SourceReader,
    configs: Configs,
    runtime: Runtime,
}

impl Previewer {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            source: SourceReader::new(dependencies),
            configs: dependencies.configs(),
            runtime: dependencies.runtime(),
        }
    }

    /// The first few objects of `feed`, or the one with this `id`.
    pub async fn preview(&self, feed: &str, id: Option<&str>) -> Result<Preview> {
        let context = Arc::new(self.context(feed).await?);
        let source = self.source.open_for_preview(&context).await?;
        let mut sampler = Sampler {
            context: Arc::clone(&context),
            source,
            id,
            has_ended: false,
            warnings: Vec::new(),
        };
        let mut findings = Findings { is_for_one: id.is_some(), ..Findings::default() };
        // Each detail takes a request.
        let at_once = if context.has_details() { SHOWN } else { JUDGED_AT_ONCE };
        while !findings.has_enough() {
            let Some(candidates) = sampler.next().await? else { break };
            for batch in candidates.chunks(at_once) {
                if !findings.has_enough() {
                    self.judge(&context, batch, &mut findings).await?;
                }
            }
        }
        let mut preview = findings.into_preview(&context, id);
        preview.notes.extend(sampler.warnings);
        Ok(preview)
    }

    async fn context(&self, feed: &str) -> Result<RunContext> {
        let rules = Rules::new(self.configs.current().await?.feed(feed)?.clone())?;
        let (files, started) = (self.feeds.files(feed), self.runtime.now());
        let base = Manifest::read(&files, self.feeds.state(feed).await?.manifest_key()).await?;
        Ok(RunContext {
            files,
            run: RunId::new(0, started),
            rules: Arc::new(rules),
            base,
            started,
            options: RunOptions { full: true, ..RunOptions::default() },
            kind: RunKind::Sync,
            is_reshaping: true,
        })
    }

    async fn judge(
        &self,
        context: &RunContext,
        batch: &[Candidate],
        findings: &mut Findings,
    ) -> Result<()> {
        let mut ids = Vec::from_iter(batch.iter().map(|candidate| candidate.id.as_str()));
        ids.sort_unstable();
        let entries = context.base.index.lookup(&context.files).entries(&ids).await?;
        let mut tasks = Vec::new();
        for candidate in batch {
            let place = ids.binary_search(&candidate.id.as_str());
            let before = place.ok().and_then(|place| entries[place].clone());
            let refuse = |id, problem: &_| {
                let occurrence = Occurrence::of(candidate, None);
                Task::Refuse {
                    occurrence,
                    id,
                    problem: Clone::clone(problem),
                    decides_entry: false,
                }
            };
            tasks.push(match &candidate.kind {
                Kind::Readable(record) => Task::process(candidate, record, before),
                Kind::Broken(problem) => refuse(Some(candidate.id.clone()), &**problem),
                Kind::Nameless(problem) => refuse(None, &**problem),
                Kind::Absent { .. } | Kind::Photos => continue,
            });
        }
        if context.has_details() {
            self.source.details(context).fetch(context, &mut tasks).await?;
        }
        let Processed { verdicts, files, filled } =
            BatchProcessor::process(context, tasks, Vec::new()).await?;
        findings.filled.append(&filled);
        for verdict in verdicts {
            let photos = verdict.edit.as_ref().and_then(|edit| edit.after.photos.as_ref());
            findings.owed_photos += photos.map_or(0, |photos| photos.summary.owed.len() as u64);
            if let Some((id, place)) = findings.note(verdict) {
                let json = read_object(context, &files, &place).await?;
                findings.preview.objects.push(Object { id, json, changed_at: context.started });
            }
        }
        Ok(())
    }
}

/// An object is in one of the new `files`, unless it is unchanged.
async fn read_object(
    context: &RunContext,
    files: &[(String, Bytes)],
    place: &BlobRange,
) -> Result<Bytes> {
    match files.iter().find(|(key, _)| **key == *place.key) {
        Some((_, file)) => place.cut_from(file, 0),
        None => context.files.read_range(place).await,
    }
}

/// Picks the records to judge.
struct Sampler<'a> {
    context: Arc<RunContext>,
    source: Source,
    id: Option<&'a str>,
    has_ended: bool,
    warnings: Vec<String>,
}

impl Sampler<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Candidate>>> {
        if self.context.rules.config.group.is_none() {
            return self.next_chunk().await;
        }
        let mut groups: IndexMap<String, (Vec<Candidate>, u64)> = IndexMap::new();
        while let Some(rows) = self.next_chunk().await? {
            for mut row in rows {
                if groups.len() == JUDGED_AT_ONCE && !groups.contains_key(&row.id) {
                    continue;
                }
                let (rows, bytes) = groups.entry(row.id.clone()).or_default();
                if *bytes <= self.context.rules.config.limits.record_size.0 {
                    *bytes += size_of_row(&row);
                    row.text = Bytes::copy_from_slice(&row.text);
                    rows.push(row);
                }
            }
        }
        let merged = groups.values().map(|(rows, _)| merge_rows(&self.context, rows, true));
        Ok((!groups.is_empty()).then(|| merged.collect()))
    }

    async fn next_chunk(&mut self) -> Result<Option<Vec<Candidate>>> {
        let chunk = if self.has_ended { None } else { self.source.next().await? };
        let Some(chunk) = chunk else {
            self.has_ended = true;
            return Ok(None);
        };
        self.warnings.extend(chunk.warnings);
        let rules = &self.context.rules;
        let miss = |record: Record| {
            let record = rules.with_bare_id_wrapped(record);
            Miss { raw: rules.raw_hash(&record), record, number: 0, is_repeat: false }
        };
        let provenance =
            if rules.config.mode == Mode::Delta { Provenance::Delta } else { Provenance::FullScan };
        let mut identifier = Identifier::new(Arc::clone(&self.context), None);
        identifier.push(chunk.records.into_iter().map(miss).collect(), provenance);
        let mut candidates = identifier.next().await.unwrap_or_default().candidates;
        candidates.retain(|candidate| self.id.is_none_or(|id| id == candidate.id));
        Ok(Some(candidates))
    }
}

#[derive(Default)]
struct Findings {
    preview: Preview,
    is_for_one: bool,
    filled: FilledFields,
    published: u64,
    rejected: usize,
    left_out: u64,
    owed_photos: u64,
}

impl Findings {
    fn has_enough(&self) -> bool {
        let has_any = self.published + self.left_out > 0 || self.rejected > 0;
        (self.is_for_one && has_any)
            || self.preview.objects.len() == SHOWN
            || self.rejected >= MAX_REJECTS
    }

    /// Returns the id and the place of an object that is to be shown.
    fn note(&mut self, verdict: Verdict) -> Option<(String, BlobRange)> {
        let notes = &mut self.preview.notes;
        if let Some(reject) = verdict.reject {
            self.rejected += 1;
            notes.extend(
                (self.rejected <= SHOWN).then(|| format!("rejected: {}", reject.describe())),
            );
            return None;
        }
        let entry = verdict.edit?.after;
        let Some(place) = entry.object else {
            self.left_out += 1;
            let why = if entry.state == EntryState::Filtered {
                "fails `where`"
            } else {
                "meets `deleted_when`"
            };
            notes.extend(
                (self.left_out <= SHOWN as u64)
                    .then(|| format!("left out: {} {why}", quote(&entry.id))),
            );
            return None;
        };
        self.published += 1;
        (self.preview.objects.len() < SHOWN).then_some((entry.id, place))
    }

    fn into_preview(mut self, context: &RunContext, id: Option<&str>) -> Preview {
        let notes = &mut self.preview.notes;
        if self.rejected > SHOWN {
            notes
                .push(format!("{} more would be rejected among those read", self.rejected - SHOWN));
        }
        if self.published > 0 && !self.is_for_one {
            let objects = format!("the first {}", count(self.published, "object"));
            notes.extend(self.filled.warnings(&context.rules.config, &objects));
        }
        if self.owed_photos > 0 {
            let (photos, objects) =
                (count(self.owed_photos, "photo"), count(self.published, "object"));
            notes.push(format!("left out until they are fetched: {photos} of {objects}"));
        }
        if self.published == 0 && notes.is_empty() {
            let which = id.map(|id| format!(" with the id {}", quote(id))).unwrap_or_default();
            notes.push(format!("the source has no record{which}"));
            notes.extend(id.and_then(|id| context.rules.config.from.as_ref()?.advice_on(id)));
        }
        self.preview
    }
}
