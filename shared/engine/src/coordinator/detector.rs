//! Change detection: compares each scanned record with the base index.
//!
//! The [`ChangeDetector`] *settles* a record that matches its index entry, and turns any other into
//! a [`Task`] for a worker. Among records with the same id the last one *wins*, unless its
//! `modified` is older. A loser may already be in a batch, so its number is listed as *superseded*
//! and the finalizer ignores its result.
//!
//! Each checkpoint stores the detector's [`ScanProgress`], which the next invocation replays.

use std::collections::{BTreeSet, HashMap};
use std::mem;

use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use feedflip_core::record::{Identity, Record, Rules};
use feedflip_core::time::if_credible;
use feedflip_store::feed::{Entry, EntryState, Manifest, Row};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::anomalies::Anomalies;
use super::base_index::BaseIndex;
use crate::report::Counts;
use crate::run::Run;
use crate::run::batch::{Occurrence, RecordHashes, Task};

/// The number of records from which a delta fetches the whole index. Unchanged records can then be
/// recognised by their bytes, without parsing.
const MANY_RECORDS: u64 = 20_000;

/// A compact stand-in for an id: its row if the base index has it, or else its hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Slot {
    /// The number of its row in the base index.
    Known(u32),
    New(Hash),
}

/// The record that is winning for an id.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Winner {
    modified: Option<Timestamp>,
    fate: Fate,
    /// The low 32 bits of its short fingerprint, enough to warn of a duplicate with other content.
    #[serde(default)]
    content: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Fate {
    Unchanged,
    StillFiltered,
    /// Sent to a worker, under this number in the scan.
    Sent(u64),
    /// Like `Sent`, for a record that could not be read. Any readable record with its id replaces
    /// it.
    Broken(u64),
}

/// What one part of a scan added to the [`ChangeDetector`]. Replaying all parts rebuilds it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct ScanProgress {
    seen: u64,
    duplicates: u64,
    /// The row numbers of ids whose first record matched their entry. This is the usual case, so it
    /// is stored compactly.
    same: Vec<u32>,
    /// Every other record that became the winner for its id, in scan order.
    others: Vec<(Slot, Winner)>,
    /// The hashes of unparsable records, whose text may contain other records.
    #[serde(rename = "murky")]
    unparsed: Vec<Hash>,
    #[serde(default)]
    scopes: Vec<String>,
    /// The anomalies of the whole scan so far, not just of this part.
    #[serde(default)]
    anomalies: Anomalies,
}

impl ScanProgress {
    pub fn append(&mut self, later: Self) {
        self.seen += later.seen;
        self.duplicates += later.duplicates;
        self.same.extend(later.same);
        self.others.extend(later.others);
        self.unparsed.extend(later.unparsed);
        self.scopes.extend(later.scopes);
        self.anomalies = later.anomalies;
    }

    /// Takes the first `most` items of its long lists, unless that would be all of them. Appending
    /// the rest to the result gives it back.
    pub fn take_front(&mut self, most: usize) -> Option<Self> {
        if self.same.len().max(self.others.len()) <= most {
            return None;
        }
        let same = self.same.drain(..most.min(self.same.len())).collect();
        let others = self.others.drain(..most.min(self.others.len())).collect();
        Some(Self { same, others, ..Self::default() })
    }
}

pub(super) struct ChangeDetector<'a> {
    rules: &'a Rules,
    /// Whether this is a full scan, in which a record applies even if it is older than its entry.
    pub is_full: bool,
    /// Whether a record that matches its entry may skip the workers.
    trusts_index: bool,
    /// Whether the base may have objects that were shaped by earlier rules.
    pub is_reshaping: bool,
    started: Timestamp,
    known: BaseIndex<'a>,
    /// For each row, whether its id's winner is its first record and matches the row.
    same: Vec<bool>,
    /// The winners that `same` does not cover.
    others: HashMap<Slot, Winner>,
    pub counts: Counts,
    pub superseded: Vec<u64>,
    pub unparsed: BTreeSet<Hash>,
    /// The `scope` values that the scan has covered.
    scopes: BTreeSet<String>,
    /// How many different ids have been read, and their highest `modified`.
    pub ids: u64,
    pub newest: Option<Timestamp>,
    pub anomalies: Anomalies,
    unsaved: ScanProgress,
}

impl<'a> ChangeDetector<'a> {
    pub fn new(
        run: &Run,
        rules: &'a Rules,
        base: &Manifest,
        known: BaseIndex<'a>,
        is_full: bool,
        trusts_index: bool,
    ) -> Self {
        Self {
            rules,
            is_full,
            trusts_index,
            is_reshaping: !base.is_shaped_by(rules.hash, rules.config.shaping_hash()),
            started: run.lock.started,
            anomalies: Anomalies::default(),
            same: vec![false; known.rows()],
            known,
            others: HashMap::new(),
            counts: Counts::default(),
            superseded: Vec::new(),
            unparsed: BTreeSet::new(),
            scopes: BTreeSet::new(),
            ids: 0,
            newest: None,
            unsaved: ScanProgress::default(),
        }
    }

    /// Restores the progress of earlier invocations, and keeps it for the next checkpoint.
    pub async fn replay(&mut self, progress: ScanProgress) -> Result<()> {
        if !progress.same.is_empty() {
            self.known.fetch_all().await?;
        }
        self.counts.seen += progress.seen;
        self.counts.duplicates += progress.duplicates;
        self.anomalies = progress.anomalies.clone();
        self.unparsed.extend(&progress.unparsed);
        self.scopes.extend(progress.scopes.iter().cloned());
        for &number in &progress.same {
            if let Some(winner) = self.known.row(number).and_then(as_its_row) {
                self.lead_as_same(number, winner);
            }
        }
        progress.others.iter().for_each(|&(slot, winner)| self.lead(slot, winner));
        self.unsaved = progress;
        Ok(())
    }

    pub fn take_unsaved(&mut self) -> ScanProgress {
        ScanProgress { anomalies: self.anomalies.clone(), ..mem::take(&mut self.unsaved) }
    }

    pub async fn has_seen(&mut self, id: &str) -> Result<bool> {
        let slot = self.slot(id).await?;
        Ok(self.winner(slot).is_some())
    }

    pub fn note_scope(&mut self, scope: Option<&str>) {
        if let Some(scope) = scope.filter(|scope| !self.scopes.contains(*scope)) {
            self.scopes.insert(scope.to_owned());
            self.unsaved.scopes.push(scope.to_owned());
        }
    }

    /// Fetches the whole index in a full scan or a large delta. [`Self::recognise`] and
    /// [`Self::absent`] find nothing before that.
    pub async fn fetch_index_if_worthwhile(&mut self) -> Result<()> {
        match self.is_full || self.counts.seen >= MANY_RECORDS {
            true => self.known.fetch_all().await,
            false => Ok(()),
        }
    }

    /// The ids of absent objects that were published before the feed had a `scope`, and so belong
    /// to no scope.
    pub fn absent_without_scope(&self) -> impl Iterator<Item = &str> {
        let rows = self.rules.config.scope.iter().flat_map(|_| self.unseen());
        let rows = rows.filter(|row| row.scope().is_none() && row.object().is_some());
        rows.filter_map(|row| str::from_utf8(row.id()).ok())
    }

    /// The entries whose id the scan did not see. With `scope`, only those in a scope that it
    /// covered.
    pub fn absent(&self) -> impl Iterator<Item = Entry> + Send {
        let is_covered = |row: &Row| {
            self.rules.config.scope.is_none()
                || row.scope().is_some_and(|scope| self.scopes.contains(scope))
        };
        self.unseen().filter(is_covered).map(Row::entry)
    }

    fn unseen(&self) -> impl Iterator<Item = Row<'_>> {
        let numbers = self.known.in_order().iter().filter(|&&number| self.is_unseen(number));
        numbers.filter_map(|&number| self.known.row(number))
    }

    fn is_unseen(&self, number: u32) -> bool {
        !self.same[number as usize] && !self.others.contains_key(&Slot::Known(number))
    }

    /// Settles a record without parsing it, if the index has the hash of its bytes and its id has
    /// not been seen yet. If this returns `false`, pass the record to [`Self::observe`].
    pub fn recognise(&mut self, raw: Hash) -> bool {
        let found = self.known.by_raw(raw);
        let is_settled = found.is_some_and(|number| self.settle_by_bytes(number, raw));
        if is_settled {
            self.count_record();
        }
        is_settled
    }

    fn settle_by_bytes(&mut self, number: u32, raw: Hash) -> bool {
        let row = self.known.row(number).filter(|row| row.raw() == raw);
        let Some(row) = row.filter(|_| self.trusts_index && self.is_unseen(number)) else {
            return false;
        };
        let Some(winner) = as_its_row(row) else { return false };
        let scope = row.scope().filter(|scope| !self.scopes.contains(*scope)).map(str::to_owned);
        self.note_scope(scope.as_deref());
        self.unsaved.same.push(number);
        self.lead_as_same(number, winner);
        true
    }

    /// Parses the next record, and returns the task for a worker if it needs one. Omitted fields
    /// are removed from the record's text, so that it is safe to store.
    pub async fn observe(&mut self, record: &mut Record, raw: Hash) -> Result<Option<Task>> {
        self.count_record();
        match self.rules.identify(record, &mut self.anomalies.omitted) {
            Identity::Readable { id, modified, fingerprint, scope } => {
                self.note_scope(scope.as_deref());
                let (slot, hashes) = (self.slot(&id).await?, RecordHashes { raw, fingerprint });
                // The same result as `recognise` gives when the whole index is loaded.
                if matches!(slot, Slot::Known(number) if self.settle_by_bytes(number, raw)) {
                    return Ok(None);
                }
                if modified != if_credible(modified, self.started) {
                    self.anomalies.ahead.add(&id);
                }
                let modified = if_credible(modified, self.started);
                let occurrence = self.contest(record, &id, slot, modified, fingerprint);
                Ok(occurrence.map(|occurrence| Task::Process { occurrence, id, hashes, modified }))
            }
            Identity::Broken { id, problem, may_hide_others } => {
                let hash = Hash::of(&record.text);
                if may_hide_others && self.unparsed.insert(hash) {
                    self.unsaved.unparsed.push(hash);
                }
                let occurrence = match &id {
                    Some(id) => self.slot(id).await.map(|slot| self.stand_in(record, slot))?,
                    None => self.occurrence(record, None, false),
                };
                if id.is_none() || occurrence.is_repeat {
                    self.anomalies.nameless += 1;
                    if self.anomalies.unlisted() > 0 {
                        return Ok(None);
                    }
                }
                Ok(Some(Task::Refuse { occurrence, id, problem }))
            }
        }
    }

    fn count_record(&mut self) {
        self.counts.seen += 1;
        self.unsaved.seen += 1;
    }

    /// Compares a readable record with the current winner for its id. Returns its occurrence if it
    /// wins and needs a worker.
    fn contest(
        &mut self,
        record: &Record,
        id: &str,
        slot: Slot,
        modified: Option<Timestamp>,
        fingerprint: Hash,
    ) -> Option<Occurrence> {
        let content = fingerprint.short() as u32;
        let rival = self.winner(slot).filter(|rival| !matches!(rival.fate, Fate::Broken(_)));
        if let Some(rival) = rival {
            self.counts.duplicates += 1;
            self.unsaved.duplicates += 1;
            if is_older(modified, if_credible(rival.modified, self.started)) {
                return None;
            }
            if modified == rival.modified && content != rival.content {
                self.anomalies.conflicts.add(id);
            }
        }
        let settled = self.row(slot).and_then(|row| self.settle(row, modified, fingerprint));
        let fate = settled.unwrap_or(Fate::Sent(self.counts.seen));
        self.record(slot, Winner { modified, fate, content });
        let is_repeat = rival.is_some_and(|rival| matches!(rival.fate, Fate::Sent(_)));
        settled.is_none().then(|| self.occurrence(record, self.row(slot), is_repeat))
    }

    /// Registers a broken record that has an id. It does not count as a duplicate, since the id may
    /// be misread.
    fn stand_in(&mut self, record: &Record, slot: Slot) -> Occurrence {
        let is_repeat = self.winner(slot).is_some();
        if !is_repeat {
            let fate = Fate::Broken(self.counts.seen);
            self.record(slot, Winner { modified: None, fate, content: 0 });
        }
        self.occurrence(record, self.row(slot), is_repeat)
    }

    /// The fate of a record, if its index entry decides that without a worker.
    fn settle(&self, row: Row, modified: Option<Timestamp>, fingerprint: Hash) -> Option<Fate> {
        let known = if_credible(row.modified(), self.started);
        if !self.is_full && is_older(modified, known) {
            return Some(Fate::Unchanged);
        }
        // A newer `modified` is no change if that field is ignored. A feed with deltas must still
        // store it, to keep older records out.
        let has_new_time = self.rules.config.has_deltas() && modified > known;
        settled_fate(row)
            .filter(|_| self.trusts_index && fingerprint == row.fingerprint() && !has_new_time)
    }

    fn occurrence(&self, record: &Record, before: Option<Row>, is_repeat: bool) -> Occurrence {
        Occurrence {
            number: self.counts.seen,
            position: record.position.clone(),
            length: record.text.len(),
            is_repeat,
            is_reshaped: self.is_reshaping && before.is_some(),
            before: before.map(Row::entry),
        }
    }

    async fn slot(&mut self, id: &str) -> Result<Slot> {
        Ok(self.known.find(id).await?.map_or_else(|| Slot::New(Hash::of(id)), Slot::Known))
    }

    fn row(&self, slot: Slot) -> Option<Row<'_>> {
        match slot {
            Slot::Known(number) => self.known.row(number),
            Slot::New(_) => None,
        }
    }

    fn winner(&self, slot: Slot) -> Option<Winner> {
        match slot {
            Slot::Known(number) if self.same[number as usize] => {
                self.row(slot).and_then(as_its_row)
            }
            _ => self.others.get(&slot).copied(),
        }
    }

    /// Makes `winner` the winner for its id, and notes that for the next checkpoint.
    fn record(&mut self, slot: Slot, winner: Winner) {
        if let Slot::Known(number) = slot
            && self.is_unseen(number)
            && self.row(slot).and_then(as_its_row) == Some(winner)
        {
            self.unsaved.same.push(number);
            return self.lead_as_same(number, winner);
        }
        self.unsaved.others.push((slot, winner));
        self.lead(slot, winner);
    }

    fn lead_as_same(&mut self, number: u32, winner: Winner) {
        self.same[number as usize] = true;
        self.tally(winner, None);
    }

    fn lead(&mut self, slot: Slot, winner: Winner) {
        let loser = self.winner(slot);
        if let Slot::Known(number) = slot {
            self.same[number as usize] = false;
        }
        self.others.insert(slot, winner);
        self.tally(winner, loser);
    }

    fn tally(&mut self, winner: Winner, loser: Option<Winner>) {
        self.newest = self.newest.max(if_credible(winner.modified, self.started));
        match loser.map(|loser| loser.fate) {
            Some(Fate::Unchanged) => self.counts.unchanged -= 1,
            Some(Fate::StillFiltered) => self.counts.filtered -= 1,
            Some(Fate::Sent(number) | Fate::Broken(number)) => self.superseded.push(number),
            None => self.ids += 1,
        }
        match winner.fate {
            Fate::Unchanged => self.counts.unchanged += 1,
            Fate::StillFiltered => self.counts.filtered += 1,
            Fate::Sent(_) | Fate::Broken(_) => {}
        }
    }
}

/// A record without a time is neither older nor newer than any other.
fn is_older(modified: Option<Timestamp>, than: Option<Timestamp>) -> bool {
    modified.is_some() && modified < than
}

/// The fate of a record that equals `row`. A rejected or missing one has to be processed again.
fn settled_fate(row: Row) -> Option<Fate> {
    match row.state() {
        EntryState::Published => Some(Fate::Unchanged),
        EntryState::Filtered | EntryState::Withdrawn => Some(Fate::StillFiltered),
        EntryState::Rejected | EntryState::Missing | EntryState::Gone => None,
    }
}

fn as_its_row(row: Row) -> Option<Winner> {
    let content = row.fingerprint().short() as u32;
    Some(Winner { modified: row.modified(), fate: settled_fate(row)?, content })
}
