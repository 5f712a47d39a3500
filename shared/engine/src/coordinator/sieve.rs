//! The sieve: recognises the records that the base index has already, without parsing them.
//!
//! It holds the hash of each row's bytes, and notes which record has hit each row. It knows no ids.
//! Whatever it does not recognise becomes a candidate, and the reduce step finds out the truth. So
//! the sieve may leave out any rows, and does where the index is too large for it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use feedflip_store::feed::{EntryState, Row};
use feedflip_store::sorted::IdRange;
use indexmap::IndexSet;
use jiff::Timestamp;

use super::hash_index::HashIndex;
use crate::run::candidate::Candidate;
use crate::run::{RunContext, Settled};

/// The item of a row that no record has hit.
const UNSEEN: u32 = 0;
/// The item of a row that cannot be absent: it is overridden, or in a scope that is not covered.
const IRRELEVANT: u32 = u32::MAX;

/// The table of contents is held beside that of bytes, so it may have only this share of the rows.
const ROWS_PER_CONTENT: u32 = 4;

const INSERTS_AT_ONCE: usize = 256;

pub(super) struct Sieve {
    context: Arc<RunContext>,
    max_rows: u32,
    by_bytes: Option<HashIndex>,
    by_content: Option<HashIndex>,
    /// For each row, the number of the record that has hit it.
    numbers: Vec<u32>,
    /// In a feed with `scope`, the place of each row's value in `scopes`.
    scope_of_row: Vec<u32>,
    scopes: IndexSet<String>,
    /// About how many rows have a record that is missed even if it is unchanged.
    pub blind_rows: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sifted {
    Hit,
    /// An earlier record had the same bytes, and was a hit.
    Repeat,
    Miss,
}

impl Sieve {
    /// It recognises nothing until it is loaded.
    pub fn new(context: Arc<RunContext>, max_rows: u32) -> Self {
        Self {
            context,
            max_rows,
            by_bytes: None,
            by_content: None,
            numbers: Vec::new(),
            scope_of_row: Vec::new(),
            scopes: IndexSet::new(),
            blind_rows: 0,
        }
    }

    /// The number of rows that it covers.
    pub fn rows(&self) -> u64 {
        self.numbers.len() as u64
    }

    pub async fn load(&mut self) -> Result<()> {
        let context = Arc::clone(&self.context);
        // If one row of a group has changed, the others are needed too.
        if context.rules.config.group.is_some() {
            self.blind_rows = u64::MAX;
            return Ok(());
        }
        // New rules seed new hashes, so nothing would match.
        let can_match = context.trusts_index() && context.base.rules == context.rules.hash;
        if self.by_bytes.is_some() || !can_match {
            return Ok(());
        }
        let rows = context.base.index.rows().min(self.max_rows.into()) as usize;
        self.blind_rows = context.base.index.rows() - rows as u64;
        self.numbers = vec![IRRELEVANT; rows];
        if context.rules.config.scope.is_some() {
            self.scope_of_row = vec![u32::MAX; rows];
        }
        let hash_of = |number: u32, row: Row| {
            self.numbers[number as usize] = UNSEEN;
            self.note_scope(number, row);
            // A withdrawn entry may have a time that its record lacks, so it cannot stand in for that.
            self.blind_rows += u64::from(row.state() == EntryState::Withdrawn);
            matches!(row.state(), EntryState::Published | EntryState::Filtered).then(|| row.raw())
        };
        self.by_bytes = Some(index_rows(&context, rows, hash_of).await?);
        Ok(())
    }

    fn note_scope(&mut self, number: u32, row: Row) {
        let Some(place) = self.scope_of_row.get_mut(number as usize) else { return };
        let Some(scope) = row.scope() else { return };
        let known = self.scopes.get_index_of(scope);
        *place = known.unwrap_or_else(|| self.scopes.insert_full(scope.to_owned()).0) as u32;
    }

    /// Looks for records by the hashes of their bytes. The `first` has that number in the scan. One
    /// without a hash is a miss.
    pub fn sift(&mut self, hashes: &[Option<Hash>], first: u64) -> Vec<Sifted> {
        let Some(by_bytes) = &self.by_bytes else { return vec![Sifted::Miss; hashes.len()] };
        // Each step has a loop of its own, so that the lookups wait for memory side by side.
        by_bytes.prefetch(hashes.iter().flatten().copied());
        let rows = Vec::from_iter(hashes.iter().map(|raw| by_bytes.get((*raw)?)));
        rows.into_iter().zip(first..).map(|(row, number)| self.note_hit(row, number)).collect()
    }

    fn note_hit(&mut self, row: Option<u32>, number: u64) -> Sifted {
        let Some(row) = row else { return Sifted::Miss };
        match (&mut self.numbers[row as usize], u32::try_from(number)) {
            (item @ &mut UNSEEN, Ok(number)) if number != IRRELEVANT => {
                *item = number;
                Sifted::Hit
            }
            _ => Sifted::Repeat,
        }
    }

    /// Frees most of its memory, once the source has ended.
    pub fn forget_hashes(&mut self) {
        (self.by_bytes, self.by_content) = (None, None);
    }

    /// Lets [`Self::has_content_of`] answer, for a source whose bytes change while its content does
    /// not. It does nothing before [`Self::load`].
    pub async fn load_contents(&mut self) -> Result<()> {
        if self.by_bytes.is_none() || self.by_content.is_some() {
            return Ok(());
        }
        let rows = self.numbers.len().min((self.max_rows / ROWS_PER_CONTENT) as usize);
        let context = &self.context;
        let hash_of = |_, row: Row| {
            let modified = context.if_credible(row.modified());
            Settled::in_state(row.state())
                .map(|_| content_key(context, row.id(), row.fingerprint(), modified))
        };
        let by_content = index_rows(context, rows, hash_of).await?;
        if !context.refreshes_raw_hashes() {
            self.blind_rows = context.base.index.rows() - rows as u64;
        }
        self.by_content = Some(by_content);
        Ok(())
    }

    /// Whether its entry is sure to settle `candidate`.
    pub fn has_content_of(&self, candidate: &Candidate) -> bool {
        let (Some(by_content), Some(record)) = (&self.by_content, candidate.unjudged()) else {
            return false;
        };
        let id = candidate.id.as_bytes();
        by_content
            .get(content_key(&self.context, id, record.fingerprint, record.modified))
            .is_some()
    }

    /// The row and the record's number of each hit after the first `seen` records.
    pub fn hits_after(&self, seen: u64) -> impl Iterator<Item = [u32; 2]> + Send {
        let is_later =
            move |&[_, number]: &[u32; 2]| number != IRRELEVANT && u64::from(number) > seen;
        self.numbers.iter().copied().zip(0..).map(|(number, row)| [row, number]).filter(is_later)
    }

    /// Notes a hit of an earlier invocation. The sieve has to be loaded first.
    pub fn restore(&mut self, [row, number]: [u32; 2]) {
        if row as usize >= self.numbers.len() {
            self.numbers.resize(row as usize + 1, IRRELEVANT);
        }
        self.numbers[row as usize] = number;
    }

    /// Adds the scopes of the hits to those that the scan has `covered`. Rows in any other scope no
    /// longer count as unseen.
    pub fn cover_scopes(&mut self, covered: &mut BTreeSet<String>) {
        let mut is_covered =
            Vec::from_iter(self.scopes.iter().map(|scope| covered.contains(scope)));
        for [row, _] in self.hits_after(0) {
            let scope = self.scope_of_row.get(row as usize);
            if let Some(flag) = scope.and_then(|&scope| is_covered.get_mut(scope as usize)) {
                *flag = true;
            }
        }
        for (number, &scope) in self.numbers.iter_mut().zip(&self.scope_of_row) {
            if *number == UNSEEN && is_covered.get(scope as usize) != Some(&true) {
                *number = IRRELEVANT;
            }
        }
        let scopes = self.scopes.iter().zip(is_covered).filter(|(_, is_covered)| *is_covered);
        covered.extend(scopes.map(|(scope, _)| scope.clone()));
    }

    /// About how many of these `rows` may be absent.
    pub fn unseen(&self, rows: Range<u64>) -> u64 {
        let end = rows.end.min(self.rows());
        let known = &self.numbers[rows.start.min(end) as usize..end as usize];
        let unseen = known.iter().filter(|&&number| number == UNSEEN).count();
        rows.end - rows.start - (known.len() - unseen) as u64
    }

    /// For each row, the number of the record that has hit it, or 0.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + Send {
        self.numbers.iter().copied().map(|number| if number == IRRELEVANT { 0 } else { number })
    }
}

/// An index of those of the base's current rows that have a number below `limit`, and a hash.
async fn index_rows(
    context: &RunContext,
    limit: usize,
    mut hash_of: impl FnMut(u32, Row) -> Option<Hash> + Send,
) -> Result<HashIndex> {
    let (mut index, mut waiting) = (HashIndex::with_capacity(limit), Vec::new());
    let mut rows = context.base.index.current_rows(&context.files, &IdRange::default());
    'rows: while let Some(stretch) = rows.next().await? {
        for (number, row) in stretch {
            if number >= limit as u64 {
                break 'rows;
            }
            waiting.extend(hash_of(number as u32, row).map(|hash| (hash, number as u32)));
        }
        if waiting.len() >= INSERTS_AT_ONCE {
            index.insert_all(&waiting);
            waiting.clear();
        }
    }
    index.insert_all(&waiting);
    Ok(index)
}

/// A hash of all that [`RunContext::settle`] compares.
fn content_key(
    context: &RunContext,
    id: &[u8],
    fingerprint: Hash,
    modified: Option<Timestamp>,
) -> Hash {
    let modified = modified.filter(|_| context.rules.config.has_deltas());
    let time = modified.map_or(i128::MIN, Timestamp::as_nanosecond) as u128;
    Hash::of(id).and(&(u128::from(fingerprint) ^ time).to_le_bytes())
}
