//! Writes a new version that has the content of an earlier one. No object is read or copied.

use feedflip_core::error::Result;
use feedflip_store::feed::{Difference, Draft, Edit, Entry, EntryState, Manifest, Snapshot};
use feedflip_store::sorted::{Pages, filter_map};
use futures::TryStreamExt;
use jiff::Timestamp;

use crate::dependencies::Tuning;
use crate::report::Tally;
use crate::run::Run;

pub(super) struct Rollback {
    pub active: Snapshot,
    pub target: Snapshot,
    pub now: Timestamp,
}

impl Rollback {
    /// Returns the new manifest, and `tally` with the counts filled in.
    pub async fn write(
        &self,
        run: &Run,
        mut tally: Tally,
        tuning: &Tuning,
    ) -> Result<(Manifest, Tally)> {
        let target = self.target.manifest();
        let mut edits = self.edits();
        while let Some(page) = edits.try_next().await? {
            page.iter().for_each(|edit| tally.add_edit(edit));
        }
        let counts = &mut tally.counts;
        counts.seen = target.counts.total;
        counts.total = target.counts.total;
        counts.unchanged = counts.seen - counts.inserted - counts.updated;
        // Children are counted from the objects, which a rollback does not read.
        tally.children.clear();
        let draft = Draft {
            run: &run.token.run,
            now: self.now,
            rejects: target.rejects.clone(),
            rules: target.rules,
            shaping: target.shaping,
            oldest_kept: run.oldest_kept,
            source: target.source.clone(),
            grouped_by: target.grouped_by.clone(),
            lingering_since: self.active.manifest().lingering_since(),
            resets_baseline: true,
            shard_entries: tuning.shard_entries,
            span_parts: tuning.span_parts,
        };
        let manifest =
            draft.write(self.active.files(), self.active.manifest(), || self.edits()).await?;
        Ok((manifest, tally))
    }

    fn edits(&self) -> Pages<'static, Edit> {
        let now = self.now;
        filter_map(self.active.differences_to(&self.target), move |difference| {
            edit_for(difference, now)
        })
    }
}

/// The edit that brings back an id's earlier entry, unless it differs in nothing that matters.
fn edit_for(Difference { before, after }: Difference, now: Timestamp) -> Option<Edit> {
    let Some(mut after) = after else {
        let gone = Entry::bare(&before.as_ref()?.id, EntryState::Gone, now);
        return Some(Edit::new(before, gone));
    };
    // If the content is the same, keep the current range, so that it does not count as a change.
    if let Some(old) = before.as_ref().and_then(|entry| entry.object.as_ref())
        && let Some(new) = after.object.as_mut().filter(|new| new.hash == old.hash)
    {
        new.clone_from(old);
    }
    // A restored object gets a new time, since some portals ignore one whose date has not advanced.
    let same =
        before.as_ref().filter(|old| (&old.object, old.state) == (&after.object, after.state));
    after.since = same.map_or(now, |old| old.since);
    Some(Edit::new(before, after)).filter(Edit::changes_entry)
}
