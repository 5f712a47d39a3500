//! The result of a task, and its form in a candidate that the map step has judged.

use std::mem;

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_store::feed::{Edit, Entry, EntryState, Reject};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::run::candidate::{Candidate, Insert, Kind, Readable, Stage};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    /// `None` for a broken record that decides no entry, and for a detail that is older than what
    /// is known.
    pub edit: Option<Edit>,
    pub reject: Option<Reject>,
    /// Why its children could not be counted.
    pub uncounted: Option<String>,
    pub is_stub: bool,
    /// The time in its list entry, if its detail is older than that.
    pub lags_behind: Option<Timestamp>,
    /// Whether `once` and `track` had only a damaged object to go by.
    pub has_forgotten: bool,
    /// Why `linger.set` could not be applied.
    pub unset: Option<String>,
}

impl From<Edit> for Verdict {
    fn from(edit: Edit) -> Self {
        Self { edit: Some(edit), ..Self::default() }
    }
}

impl Verdict {
    /// Stores it in the candidate that it is about, in place of the record's text.
    pub fn put_into(mut self, candidate: &mut Candidate) {
        match candidate.readable().and_then(|record| self.take_insert(record)) {
            Some(insert) => candidate.advance(Stage::Inserted(Box::new(insert)), Bytes::new()),
            None => candidate.advance(Stage::Judged, format::to_json(&self).into()),
        }
    }

    /// Takes out what [`Self::put_into`] has stored, if anything. `now` is the start of the run.
    pub fn take_from(candidate: &mut Candidate, now: Timestamp) -> Result<Option<Self>> {
        let Kind::Readable(record) = &mut candidate.kind else { return Ok(None) };
        let insert = match mem::replace(&mut record.stage, Stage::Unjudged) {
            Stage::Inserted(insert) => *insert,
            Stage::Judged => return format::parse("a verdict", &candidate.text).map(Some),
            other => {
                record.stage = other;
                return Ok(None);
            }
        };
        let after = Entry {
            id: mem::take(&mut candidate.id),
            state: EntryState::Published,
            object: Some(insert.object),
            raw: record.raw,
            fingerprint: record.fingerprint,
            modified: record.modified,
            group: insert.group,
            scope: insert.scope,
            added: Some(now),
            since: now,
            photos: None,
        };
        Ok(Some(Edit { children: insert.children, ..Edit::new(None, after) }.into()))
    }

    /// The short form of a verdict that only inserts `record`.
    fn take_insert(&mut self, record: &Readable) -> Option<Insert> {
        let is_plain = self.uncounted.is_none() && self.lags_behind.is_none() && !self.is_stub;
        let edit = self.edit.as_mut().filter(|edit| {
            is_plain
                && edit.before.is_none()
                && edit.after.photos.is_none()
                && edit.after.modified == record.modified
        })?;
        Some(Insert {
            object: edit.after.object.take()?,
            group: edit.after.group.take(),
            scope: edit.after.scope.take(),
            children: mem::take(&mut edit.children),
        })
    }
}
