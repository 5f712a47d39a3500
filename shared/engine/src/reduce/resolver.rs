//! Turns the records and the entry of each id into an edit, and counts.
//!
//! Most ids are resolved at once: their record is unchanged, or the map step has judged it. For the
//! others the [`Resolver`] gathers tasks, and takes their verdicts back later.

use std::collections::VecDeque;

use feedflip_core::error::{Error, Result};
use feedflip_core::time::earliest;
use feedflip_store::feed::{Edit, Entry, EntryState, Row};

use super::absent::AbsenceRule;
use super::contest::{Contender, Contest};
use super::reduced::NumberedReject;
use super::{Plan, Reduced};
use crate::process::rows::{count_repeats, merge_rows};
use crate::process::{Occurrence, Task, Verdict};
use crate::run::candidate::{Candidate, Kind, Readable, Stage};
use crate::run::filled::FilledFields;
use crate::run::seal::Seal;
use crate::run::{RunContext, Settled};

pub(super) struct Resolver<'a> {
    context: &'a RunContext,
    absence: Option<AbsenceRule<'a>>,
    tasks: VecDeque<(Origin, Task)>,
    edits: Vec<Edit>,
    reduced: Reduced,
}

/// What the resolver has to remember of a task until its verdict is in.
#[derive(Default)]
pub(super) struct Origin {
    /// Its record's number in the scan.
    number: u64,
    is_nameless: bool,
    is_for_photos: bool,
    has_hidden_a_change: bool,
    links: Option<Box<str>>,
}

impl Origin {
    fn of(candidate: &Candidate) -> Self {
        Self { number: candidate.number, links: candidate.links.clone(), ..Self::default() }
    }
}

impl<'a> Resolver<'a> {
    pub fn new(context: &'a RunContext, seal: &'a Seal, plan: &Plan, candidates: usize) -> Self {
        let rule = |absence| AbsenceRule::new(context, absence, plan.is_short);
        Self {
            context,
            absence: seal.absence.as_ref().map(rule),
            tasks: VecDeque::new(),
            edits: Vec::with_capacity(candidates),
            reduced: Reduced::new(&context.rules.config),
        }
    }

    /// For a row whose only record is a hit.
    pub fn count_hit(&mut self, row: Row) {
        self.count(Settled::in_state(row.state()).unwrap_or(Settled::Unchanged));
        if self.context.rules.config.incremental.is_some() {
            self.reduced.newest = self.reduced.newest.max(self.context.if_credible(row.modified()));
        }
    }

    /// For a row that has no record.
    pub fn note_absent(&mut self, row: Row) {
        if row.state() == EntryState::Lingering {
            return self.note_lingering(row.entry());
        }
        let anomalies = &mut self.reduced.anomalies;
        let task = self.absence.as_ref().and_then(|rule| rule.task_for(row, anomalies));
        self.tasks.extend(task.map(|task| (Origin::default(), task)));
    }

    fn note_lingering(&mut self, entry: Entry) {
        let RunContext { rules, started, .. } = self.context;
        if rules.config.has_lingered(entry.since, *started) {
            return self.tasks.push_back((Origin::default(), Task::Remove(entry)));
        }
        self.reduced.lingering_since = earliest(self.reduced.lingering_since, Some(entry.since));
        if self.absence.as_ref().is_some_and(|rule| rule.redacts) {
            self.tasks.push_back((Origin::default(), Task::Redact(entry)));
        }
    }

    /// For an id that the input of a derived feed does not have.
    fn note_absent_from_input(&mut self, before: Option<Entry>, may_linger: bool) {
        self.reduced.anomalies.uncounted += 1;
        let may_linger = may_linger && self.context.rules.config.linger.is_some();
        match before {
            Some(entry) if entry.lingers() && may_linger => self.note_lingering(entry),
            Some(entry) => {
                self.tasks.push_back((Origin::default(), Task::for_absent(entry, may_linger)))
            }
            None => {}
        }
    }

    /// Such an object counts as seen once, and only if it is still there.
    fn note_new_photos(&mut self, results: &[Candidate], before: Option<Entry>) {
        let before = before.filter(|entry| entry.photos.is_some());
        self.reduced.anomalies.uncounted += results.len() as u64 - u64::from(before.is_some());
        let outcomes = results.iter().map(|result| result.text.clone()).collect();
        let origin = Origin { is_for_photos: true, ..Origin::default() };
        self.tasks.extend(before.map(|entry| (origin, Task::AddPhotos { entry, outcomes })));
    }

    pub fn refuse_nameless(&mut self, candidate: Candidate) {
        let occurrence = Occurrence::of(&candidate, None);
        let Kind::Nameless(problem) = candidate.kind else { return };
        let origin = Origin { number: candidate.number, is_nameless: true, ..Origin::default() };
        let task = Task::Refuse { occurrence, id: None, problem: *problem, decides_entry: false };
        self.tasks.push_back((origin, task));
    }

    /// `records` are the candidates with one id, and `hit` is the number of its hit if it has one.
    pub fn resolve(
        &mut self,
        records: &mut [Candidate],
        before: Option<Entry>,
        hit: Option<u64>,
    ) -> Result<()> {
        if let [Candidate { kind: Kind::Absent { may_linger }, .. }] = records {
            self.note_absent_from_input(before, *may_linger);
            return Ok(());
        }
        // Its records may leave it lingering.
        let since = before.as_ref().filter(|entry| entry.lingers()).map(|entry| entry.since);
        self.reduced.lingering_since = earliest(self.reduced.lingering_since, since);
        if records.iter().all(|record| record.kind == Kind::Photos) {
            self.note_new_photos(records, before);
            return Ok(());
        }
        let records = self.without_needless_retries(records, hit);
        if self.context.rules.config.group.is_none() {
            return self.resolve_records(records, before, hit);
        }
        self.reduced.anomalies.uncounted += records.len() as u64 - 1;
        self.reduced.anomalies.repeated_rows += count_repeats(records);
        let has_object = before.as_ref().is_some_and(|entry| entry.object.is_some());
        self.resolve_records(&mut [merge_rows(self.context, records, has_object)], before, None)
    }

    fn resolve_records(
        &mut self,
        records: &mut [Candidate],
        before: Option<Entry>,
        hit: Option<u64>,
    ) -> Result<()> {
        let contest = self.contest(records, before.as_ref(), hit);
        self.refuse_broken(records, before.as_ref(), hit, contest.winner.is_some());
        self.reduced.tally.counts.duplicates += contest.duplicates;
        self.reduced.newest = self.reduced.newest.max(contest.newest);
        for _ in 0..contest.conflicts {
            self.reduced.anomalies.conflicts.add(&records[0].id);
        }
        let Some(winner) = contest.winner else { return Ok(()) };
        let Some(place) = winner.place else { return self.count_as_entry(before.as_ref()) };
        let Contest { has_hidden_a_change, .. } = contest;
        let origin = Origin { has_hidden_a_change, ..Origin::of(&records[place]) };
        self.apply(origin, &mut records[place], before)
    }

    /// A stored reject counts only if the source has no record with its id. Retries come last.
    fn without_needless_retries<'r>(
        &mut self,
        records: &'r mut [Candidate],
        hit: Option<u64>,
    ) -> &'r mut [Candidate] {
        let is_retry = |one: &Candidate| one.readable().is_some_and(|record| record.is_retry);
        let from_source = records.iter().position(is_retry).unwrap_or(records.len());
        if from_source > 0 || hit.is_some() {
            return &mut records[..from_source];
        }
        self.reduced.tally.counts.seen += records.iter().filter(|one| is_retry(one)).count() as u64;
        records
    }

    fn contest(&self, records: &[Candidate], before: Option<&Entry>, hit: Option<u64>) -> Contest {
        let as_contender = |entry: &Entry| Contender {
            place: None,
            modified: self.context.if_credible(entry.modified),
            fingerprint: entry.fingerprint,
            is_settled: true,
        };
        let (mut contest, mut hit) = (Contest::default(), hit.zip(before.map(as_contender)));
        for (place, candidate) in records.iter().enumerate() {
            if let Some((_, hit)) = hit.take_if(|(number, _)| *number < candidate.number) {
                contest.enter(hit);
            }
            let Some(record) = candidate.readable() else { continue };
            contest.enter(Contender {
                place: Some(place),
                modified: record.modified,
                fingerprint: record.fingerprint,
                is_settled: self.context.settle(record, before).is_some(),
            });
        }
        hit.into_iter().for_each(|(_, hit)| contest.enter(hit));
        contest
    }

    /// A broken record is reported even when a readable one has its id. It is no duplicate, since
    /// the id may be misread.
    fn refuse_broken(
        &mut self,
        records: &[Candidate],
        before: Option<&Entry>,
        hit: Option<u64>,
        has_winner: bool,
    ) {
        for (place, candidate) in records.iter().enumerate() {
            let Kind::Broken(problem) = &candidate.kind else { continue };
            let is_repeat = place > 0 || hit.is_some_and(|number| number < candidate.number);
            self.reduced.anomalies.nameless += u64::from(is_repeat);
            let task = Task::Refuse {
                occurrence: Occurrence::of(candidate, before.cloned()),
                id: Some(candidate.id.clone()),
                problem: (**problem).clone(),
                decides_entry: !is_repeat && !has_winner,
            };
            let origin = Origin { is_nameless: is_repeat, ..Origin::of(candidate) };
            self.tasks.push_back((origin, task));
        }
    }

    /// Lets the `winner` among an id's records decide its entry.
    fn apply(
        &mut self,
        origin: Origin,
        winner: &mut Candidate,
        before: Option<Entry>,
    ) -> Result<()> {
        if let Some(verdict) = Verdict::take_from(winner, self.context.started)? {
            self.add(origin, verdict);
            return Ok(());
        }
        let Some(record) = winner.readable() else { return Ok(()) };
        match (self.context.settle(record, before.as_ref()), before) {
            (Some(_), Some(before)) if self.has_outdated_raw_hash(&before, record) => {
                let after = Entry { raw: record.raw, ..before.clone() };
                self.add(origin, Edit::new(Some(before), after).into());
            }
            (Some(settled), _) => self.count(settled),
            (None, before) if record.stage == Stage::Settled => {
                return self.count_as_entry(before.as_ref());
            }
            (None, before) => self.tasks.push_back((origin, Task::process(winner, record, before))),
        }
        Ok(())
    }

    /// Whether only the record's formatting has changed. With the new hash of its bytes, the next
    /// scan recognises it again.
    fn has_outdated_raw_hash(&self, before: &Entry, record: &Readable) -> bool {
        before.raw != record.raw
            && before.fingerprint == record.fingerprint
            && Settled::in_state(before.state).is_some()
            && self.context.refreshes_raw_hashes()
    }

    /// Counts a record that the scan has found to equal its entry.
    fn count_as_entry(&mut self, entry: Option<&Entry>) -> Result<()> {
        let settled = entry.and_then(|entry| Settled::in_state(entry.state));
        self.count(
            settled.ok_or_else(|| Error::damaged("a segment", "it does not fit the index"))?,
        );
        Ok(())
    }

    fn count(&mut self, settled: Settled) {
        match settled {
            Settled::Unchanged => self.reduced.tally.counts.unchanged += 1,
            Settled::StillFiltered => self.reduced.tally.counts.filtered += 1,
        }
    }

    /// The next batch: up to `most` tasks, which weigh about `most_bytes` or less.
    pub fn take_tasks(
        &mut self,
        most: usize,
        most_bytes: usize,
    ) -> Option<(Vec<Origin>, Vec<Task>)> {
        let (mut origins, mut tasks, mut bytes) = (Vec::new(), Vec::new(), 0);
        while tasks.len() < most
            && bytes < most_bytes
            && let Some((origin, task)) = self.tasks.pop_front()
        {
            bytes += task.weight();
            origins.push(origin);
            tasks.push(task);
        }
        (!tasks.is_empty()).then_some((origins, tasks))
    }

    pub fn add(&mut self, origin: Origin, verdict: Verdict) {
        let Reduced { tally, anomalies, rejects, uncounted, oldest_lagging, .. } =
            &mut self.reduced;
        *uncounted = uncounted.take().or(verdict.uncounted);
        match verdict.reject {
            Some(reject) => {
                tally.counts.rejected += 1;
                let Origin { number, is_nameless, .. } = origin;
                rejects.push(NumberedReject { number, is_nameless, reject });
            }
            None => tally.counts.unchanged += u64::from(verdict.edit.is_none()),
        }
        anomalies.unset = anomalies.unset.take().or(verdict.unset);
        let Some(mut edit) = verdict.edit else { return };
        if let Some(links) = origin.links {
            edit.after.scope = Some(links.into());
        }
        let id = &edit.after.id;
        if verdict.has_forgotten {
            anomalies.forgetful.add(id);
        }
        if origin.is_for_photos && edit.after.photos.is_none() {
            anomalies.without_photo_list.add(id);
        }
        if verdict.is_stub && origin.has_hidden_a_change {
            anomalies.hiding_stubs.add(id);
        }
        if let Some(listed) = verdict.lags_behind {
            anomalies.lagging.add(id);
            *oldest_lagging = earliest(*oldest_lagging, Some(listed));
        }
        if edit.is_redaction {
            anomalies.redacted.add(id);
        }
        tally.add_edit(&edit);
        match edit.after.state {
            _ if origin.is_for_photos => tally.counts.unchanged += u64::from(edit.op().is_none()),
            EntryState::Published if edit.op().is_none() => tally.counts.unchanged += 1,
            EntryState::Filtered | EntryState::Withdrawn => tally.counts.filtered += 1,
            EntryState::Lingering if edit.begins_to_linger() => {
                tally.counts.seen += 1;
                anomalies.begin_to_linger += 1;
            }
            _ => {}
        }
        self.edits.push(edit);
    }

    pub fn add_filled(&mut self, filled: &FilledFields) {
        self.reduced.anomalies.filled.append(filled);
    }

    /// All that was found, and the edits in order of id.
    pub fn finish(mut self) -> (Reduced, Vec<Edit>) {
        self.edits.sort_unstable_by(|a, b| a.after.id.cmp(&b.after.id));
        self.edits.iter().for_each(|edit| self.reduced.deletions.add(edit));
        (self.reduced, self.edits)
    }
}
