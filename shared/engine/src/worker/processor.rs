//! Turns a batch's tasks into index entries, object files and rejects.
//!
//! The [`BatchProcessor`] applies the feed's rules to each record, and compares the result with the
//! published object. An unchanged object keeps its [`BlobRange`], which is how the finalizer knows
//! that it is unchanged. A new object's range has no key until all tasks are done and its file is
//! known. The processor writes nothing: it returns the files in [`Worked`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use feedflip_core::config::Layout;
use feedflip_core::error::{Error, Result};
use feedflip_core::hash::Hash;
use feedflip_core::record::{Detail, Judgement, Problem, Rules};
use feedflip_core::text::quote;
use feedflip_core::time::{if_credible, later};
use feedflip_core::{format, record};
use feedflip_store::concurrent;
use feedflip_store::feed::{BlobRange, Edit, Entry, EntryState, FeedFiles, Pack, Reject, RunId};
use jiff::Timestamp;
use serde_json::Value;

use super::details;
use super::old_objects::OldObjects;
use crate::ports::Sources;
use crate::rate::limiter::RateLimiter;
use crate::report::Tally;
use crate::run::batch::{Occurrence, RecordHashes, Task, TaskResult};

/// Tasks under way at once. Most wait for the old version of their object.
const CONCURRENCY: usize = 16;

/// A processed batch, with the files that must be written before its result is recorded.
pub(super) struct Worked {
    pub files: Vec<(String, Bytes)>,
    pub result_key: String,
    pub tally: Tally,
    pub uncounted: Option<String>,
}

/// The result of a task, and the bytes that are not assigned to a file yet.
struct Judged {
    done: TaskResult,
    object: Option<Bytes>,
    refused_input: Option<Bytes>,
}

impl From<TaskResult> for Judged {
    fn from(done: TaskResult) -> Self {
        Self { done, object: None, refused_input: None }
    }
}

/// The published object that a record replaces.
enum Old {
    None,
    Object(Value),
    Damaged(String),
}

impl Old {
    fn without_ignored(self, rules: &Rules) -> Self {
        match self {
            Self::Object(object) => Self::Object(rules.without_ignored(object)),
            other => other,
        }
    }
}

pub(super) struct BatchProcessor<'a> {
    pub files: &'a FeedFiles,
    pub old_objects: OldObjects<'a>,
    pub rules: &'a Rules,
    pub run: &'a RunId,
    pub batch: Hash,
    /// The start of the run, so that every attempt at a batch writes the same files.
    pub now: Timestamp,
    pub is_for_events: bool,
    pub is_repair: bool,
}

impl BatchProcessor<'_> {
    pub async fn batch(
        &self,
        tasks: Vec<(Task, Bytes)>,
        sources: &dyn Sources,
        limiter: RateLimiter,
    ) -> Result<Worked> {
        let repeats: Vec<_> = tasks
            .iter()
            .map(|(task, _)| task.occurrence().is_some_and(|occurrence| occurrence.is_repeat))
            .collect();
        let details = details::fetch(&tasks, self.rules, sources, limiter).await?;
        // In an event-triggered run one failure counts as an outage: it often has a single object,
        // and no later run would fetch that again.
        details::check_for_outage(&tasks, &details, if self.is_for_events { 1 } else { 3 })?;
        let judging = tasks
            .into_iter()
            .zip(details)
            .map(|((task, input), detail)| self.task(task, input, detail));
        let mut judged = concurrent::collect(judging, CONCURRENCY).await?;

        let mut files = self.place(&mut judged);
        let mut tally = Tally::zero(&self.rules.config);
        let counted = judged.iter().zip(repeats).filter(|(_, is_repeat)| !is_repeat);
        counted.flat_map(|(judged, _)| &judged.done.edit).for_each(|edit| tally.add_edit(edit));
        let result = format::encode_lines(judged.iter().map(|judged| &judged.done));
        let result_key = self.files.key(self.run, "work/result.jsonl", Hash::of(&result));
        files.push((result_key.clone(), result));
        let uncounted = judged.into_iter().find_map(|judged| judged.done.uncounted);
        Ok(Worked { files, result_key, tally, uncounted })
    }

    /// Builds the files for the new objects and the rejected inputs, and fills in their ranges.
    fn place(&self, judged: &mut [Judged]) -> Vec<(String, Bytes)> {
        let (mut files, mut objects, mut inputs) = (Vec::new(), Pack::default(), Pack::default());
        let mut by_id = Vec::from_iter(judged);
        by_id.sort_by(|a, b| a.done.id().cmp(&b.done.id()));
        for Judged { done: TaskResult { edit, reject, .. }, object, refused_input } in by_id {
            if let (Some(reject), Some(input)) = (reject, refused_input.take()) {
                inputs.push(&mut reject.input, input);
            }
            let (Some(Edit { after: Entry { id, object: Some(place), .. }, .. }), Some(bytes)) =
                (edit, object.take())
            else {
                continue;
            };
            match self.rules.config.layout {
                Layout::Packed => objects.push(place, bytes),
                Layout::Objects => {
                    let key = self.files.object_key(self.run, self.batch, id, place.hash);
                    place.key = key.as_str().into();
                    files.push((key, bytes));
                }
            }
        }
        files.extend(objects.finish(self.files, self.run));
        files.extend(inputs.finish_as(self.files, self.run, "rejects/inputs.txt"));
        files
    }

    async fn task(&self, task: Task, input: Bytes, detail: Option<Detail>) -> Result<Judged> {
        match task {
            Task::Process { occurrence, id, hashes, modified } => {
                self.record(occurrence, id, hashes, modified, input, detail).await
            }
            Task::Refuse { occurrence, id, problem } => {
                self.refuse(occurrence, id, problem, input, false).await
            }
            Task::Remove(entry) => {
                let after = Entry::bare(&entry.id, EntryState::Gone, self.now);
                self.take_down(None, Edit::new(Some(entry), after)).await
            }
            Task::Spare(entry) => Ok(self.spare(entry)),
            Task::SpareAndRedact(entry) => self.redact(self.spare(entry)).await,
        }
    }

    fn spare(&self, entry: Entry) -> Judged {
        let state = EntryState::Missing;
        let after = Entry { state, since: self.since(Some(&entry), state), ..entry.clone() };
        TaskResult { edit: Some(Edit::new(Some(entry), after)), ..TaskResult::default() }.into()
    }

    /// Removes the fields in `omit` from the last good object that `judged` keeps.
    async fn redact(&self, mut judged: Judged) -> Result<Judged> {
        let Some(edit) = judged.done.edit.as_mut().filter(|_| !self.rules.config.omit.is_empty())
        else {
            return Ok(judged);
        };
        let Old::Object(old) = self.old(edit).await? else { return Ok(judged) };
        let new = self.rules.redact(&old);
        if new == old {
            return Ok(judged);
        }
        let bytes = Bytes::from(format::to_json(&new));
        edit.after.object = Some(BlobRange::of(Arc::default(), 0, &bytes));
        edit.after.since = self.now;
        edit.fields = record::changed_fields(&old, &new);
        edit.is_redaction = true;
        Ok(Judged { object: Some(bytes), ..judged })
    }

    async fn record(
        &self,
        occurrence: Occurrence,
        id: String,
        mut hashes: RecordHashes,
        mut modified: Option<Timestamp>,
        input: Bytes,
        detail: Option<Detail>,
    ) -> Result<Judged> {
        let listed = modified.filter(|_| detail.is_some());
        let text = detail.map_or(Ok(input.clone()), |detail| self.rules.check_detail(&id, detail));
        let parsed = text
            .and_then(|text| self.rules.parse(&text).map_err(|reason| Problem::new(None, reason)));
        let scope = parsed.as_ref().ok().and_then(|record| self.rules.scope_of(record));
        let hides_record =
            occurrence.is_repeat && parsed.as_ref().is_ok_and(|record| self.rules.is_stub(record));
        let lags_behind = listed.filter(|listed| {
            let own = parsed.as_ref().ok().and_then(|record| self.rules.modified(record).ok()?);
            own.is_some_and(|own| details::lags(own, *listed, self.now))
        });
        if lags_behind.is_some() {
            // No record has these hashes, so the next scan has the detail fetched again.
            hashes = RecordHashes::default();
        }
        let sorted = parsed.and_then(|record| self.rules.sort_out(record));
        let published = match &sorted {
            Ok((Judgement::Stub, _)) => self.published(occurrence.before.as_ref()).await?,
            _ => None,
        };
        let (state, record) = match sorted.and_then(|sorted| self.shape(sorted, published)) {
            Ok(shaped) => shaped,
            Err(problem) => {
                let mut refused = self.refuse(occurrence, Some(id), problem, input, true).await?;
                // Give the entry a scope, or no scoped scan would ever remove it.
                if let Some(edit) = &mut refused.done.edit {
                    edit.after.scope = edit.after.scope.take().or(scope);
                }
                return Ok(refused);
            }
        };
        let before = occurrence.before.as_ref();
        // An event has only the id, so compare the detail's own `modified` to keep a stale copy
        // out.
        if self.is_for_events && modified.is_none() {
            let known = if_credible(self.modified_of(before).await?, self.now);
            modified = if_credible(self.rules.modified(&record).unwrap_or_default(), self.now);
            if modified.is_some() && modified < known {
                return Ok(
                    TaskResult { number: Some(occurrence.number), ..TaskResult::default() }.into()
                );
            }
        }
        // A withdrawal without a time of its own must still keep out the record that it withdraws.
        let last_time =
            before.and_then(|entry| entry.modified).filter(|_| state == EntryState::Withdrawn);
        let after = Entry {
            raw: hashes.raw,
            fingerprint: hashes.fingerprint,
            // A stub has the values of the object that it overlays.
            scope: self.rules.scope_in(&record).or(scope),
            modified: modified.or(last_time.map(|at| later(at, Duration::from_nanos(1)))),
            ..Entry::bare(&id, state, self.since(before, state))
        };
        // An equal fingerprint proves that the same rules shaped the object.
        let is_reshaped = occurrence.is_reshaped
            && before.is_some_and(|entry| entry.fingerprint != after.fingerprint);
        let edit = Edit::new(occurrence.before, after);
        let mut judged = match state {
            EntryState::Published => {
                self.publish(occurrence.number, edit, record, input.len(), is_reshaped).await?
            }
            _ => self.take_down(Some(occurrence.number), edit).await?,
        };
        judged.done.hides_record = hides_record;
        judged.done.lags_behind = lags_behind;
        Ok(judged)
    }

    /// The state that a record gives its entry, and the form in which it is published.
    fn shape(
        &self,
        (judgement, record): (Judgement, Arc<Value>),
        published: Option<Value>,
    ) -> Result<(EntryState, Value), Problem> {
        Ok(match judgement {
            Judgement::Filtered => (EntryState::Filtered, Arc::unwrap_or_clone(record)),
            Judgement::Withdrawn => (EntryState::Withdrawn, Arc::unwrap_or_clone(record)),
            Judgement::Stub => {
                (EntryState::Published, self.rules.finish(Rules::overlay(published, record))?)
            }
            Judgement::Wanted => (EntryState::Published, self.rules.finish(record)?),
        })
    }

    /// Loads the published object, and removes the paths that are now in `omit`.
    async fn published(&self, entry: Option<&Entry>) -> Result<Option<Value>> {
        let Some(place) = entry.and_then(|entry| entry.object.as_ref()) else {
            return Ok(None);
        };
        let mut object = record::parse(&self.old_objects.read(place).await?).ok();
        if let Some(object) = &mut object {
            self.rules.omit(object);
        }
        Ok(object)
    }

    /// Compares `record` with the published object, and replaces that if they differ.
    ///
    /// `size` estimates the record's length as text. If the object `is_reshaped`, ignored paths are
    /// compared too, since new rules may have changed them.
    async fn publish(
        &self,
        number: u64,
        mut edit: Edit,
        record: Value,
        size: usize,
        is_reshaped: bool,
    ) -> Result<Judged> {
        let old = self.old(&edit).await?;
        let before = edit.published_before();
        let (old_place, added) =
            (before.and_then(|e| e.object.clone()), before.and_then(|e| e.added));
        edit.after.added = added.or(Some(self.now));
        edit.after.group = self.rules.group(&record);

        let bytes = Bytes::from(record::to_text(&record, size));
        let compares_all = is_reshaped
            || matches!(&old, Old::Object(old) if !self.rules.agree_where_omitted(old, &record));
        let (old, record) = if compares_all {
            (old, record)
        } else {
            (old.without_ignored(self.rules), self.rules.without_ignored(record))
        };
        if let Old::Object(old) = &old {
            if *old == record {
                edit.after.object = old_place;
                return Ok(TaskResult {
                    number: Some(number),
                    edit: Some(edit),
                    ..TaskResult::default()
                }
                .into());
            }
            edit.fields = record::changed_fields(old, &record);
        }
        edit.after.object = Some(BlobRange::of(Arc::default(), 0, &bytes));
        edit.after.since = self.now;
        let done = self.count_children(Some(number), edit, &old, Some(&record));
        Ok(Judged { object: Some(bytes), ..done.into() })
    }

    async fn take_down(&self, number: Option<u64>, edit: Edit) -> Result<Judged> {
        let old =
            if self.rules.config.children.is_empty() { Old::None } else { self.old(&edit).await? };
        Ok(self.count_children(number, edit, &old.without_ignored(self.rules), None).into())
    }

    /// Rejects a record. Its entry changes only in state, so the last good object stays published.
    async fn refuse(
        &self,
        occurrence: Occurrence,
        id: Option<String>,
        problem: Problem,
        input: Bytes,
        is_readable: bool,
    ) -> Result<Judged> {
        let state = EntryState::Rejected;
        let since = self.since(occurrence.before.as_ref(), state);
        let edit = id.as_deref().filter(|_| is_readable || !occurrence.is_repeat).map(|id| {
            let kept = occurrence.before.clone().unwrap_or_else(|| Entry::bare(id, state, since));
            Edit::new(occurrence.before, Entry { state, since, ..kept })
        });
        let reject = Reject {
            id,
            problem,
            position: occurrence.position,
            since: self.now,
            input: BlobRange::of(Arc::default(), 0, &input),
            is_readable,
        };
        let done = TaskResult {
            number: Some(occurrence.number),
            edit,
            reject: Some(reject),
            ..TaskResult::default()
        };
        let judged = Judged { refused_input: Some(input), ..done.into() };
        if occurrence.is_reshaped || self.is_repair {
            return self.redact(judged).await;
        }
        Ok(judged)
    }

    /// The known `modified` of an id: from its entry or, if the source's list has no times, from
    /// the published object.
    async fn modified_of(&self, entry: Option<&Entry>) -> Result<Option<Timestamp>> {
        if let Some(modified) = entry.and_then(|entry| entry.modified) {
            return Ok(Some(modified));
        }
        Ok(self.published(entry).await?.and_then(|object| self.rules.modified(&object).ok()?))
    }

    fn since(&self, before: Option<&Entry>, state: EntryState) -> Timestamp {
        before.filter(|entry| entry.state == state).map_or(self.now, |entry| entry.since)
    }

    /// Loads the object that `edit` replaces. Damage is no error: the object is then rewritten,
    /// which is how repair works.
    async fn old(&self, edit: &Edit) -> Result<Old> {
        let Some(place) = edit.before.as_ref().and_then(|entry| entry.object.as_ref()) else {
            return Ok(Old::None);
        };
        match self.old_objects.read(place).await {
            Ok(bytes) => Ok(record::parse(&bytes).map_or_else(Old::Damaged, Old::Object)),
            Err(error @ Error::Damaged { .. }) => Ok(Old::Damaged(error.to_string())),
            Err(error) => Err(error),
        }
    }

    fn count_children(
        &self,
        number: Option<u64>,
        mut edit: Edit,
        old: &Old,
        new: Option<&Value>,
    ) -> TaskResult {
        let children = &self.rules.config.children;
        let counted = match old {
            Old::Damaged(cause) if !children.is_empty() => Err(cause.clone()),
            Old::Object(old) => record::count_children(children, Some(old), new),
            _ => record::count_children(children, None, new),
        };
        let uncounted = counted.map(|counts| edit.children = counts).err();
        let uncounted = uncounted.map(|cause| format!("in {}, {cause}", quote(&edit.after.id)));
        TaskResult { number, edit: Some(edit), uncounted, ..TaskResult::default() }
    }
}
