//! Decides what becomes of an entry whose id a full scan has not seen.
//!
//! Absence deletes only after a complete scan, and only in the scopes that it has covered. Even then
//! an object is *spared* in two cases. One that vanished just as a record became unparsable may be
//! that record. And where paging can skip records, an object must be absent twice.

use feedflip_core::time::age;
use feedflip_store::feed::{Entry, EntryState, Row};

use crate::process::Task;
use crate::run::RunContext;
use crate::run::anomalies::Anomalies;
use crate::run::seal::Absence;

pub(super) struct AbsenceRule<'a> {
    context: &'a RunContext,
    absence: &'a Absence,
    is_short: bool,
    /// Whether an object that stays may have fields that are now omitted.
    pub redacts: bool,
}

impl<'a> AbsenceRule<'a> {
    pub fn new(context: &'a RunContext, absence: &'a Absence, is_short: bool) -> Self {
        let redacts = context.is_reshaping || context.options.repair;
        Self { context, absence, is_short, redacts }
    }

    pub fn task_for(&self, row: Row, anomalies: &mut Anomalies) -> Option<Task> {
        if let Some(covered) = &self.absence.scopes {
            if row.scope().is_none() && row.object().is_some() && !self.is_short {
                anomalies.unscoped.add(&String::from_utf8_lossy(row.id()));
            }
            row.scope().filter(|scope| covered.contains(*scope))?;
        }
        let entry = row.entry();
        if self.is_short {
            let is_redacted =
                self.redacts && self.context.rules.redacts() && entry.object.is_some();
            return is_redacted.then_some(Task::SpareAndRedact(entry));
        }
        if !self.is_spared(&entry) {
            return Some(Task::for_absent(entry, self.context.rules.config.linger.is_some()));
        }
        anomalies.spared.add(&entry.id);
        if self.redacts {
            return Some(Task::SpareAndRedact(entry));
        }
        (entry.state != EntryState::Missing).then_some(Task::Spare(entry))
    }

    fn is_spared(&self, entry: &Entry) -> bool {
        let Absence { has_unparsed, has_new_unparsed, may_skip_records, .. } = *self.absence;
        let grace = self.context.rules.config.unidentified_grace.0;
        if entry.state == EntryState::Missing {
            return has_unparsed && age(entry.since, self.context.started) < grace;
        }
        entry.object.is_some() && (may_skip_records || (has_new_unparsed && !grace.is_zero()))
    }
}
