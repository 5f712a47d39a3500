//! Decides what a database needs, from its survey and the destination's state record.
//!
//! A load of only the changes is right if the tables show a kept version in the current mapping.
//! In any doubt the load is full. That costs time, but still writes only the rows that differ.

use feedflip_core::config::Destination;
use feedflip_core::error::{Result, SinkError, unless_damaged};
use feedflip_core::record::Mapping;
use feedflip_core::text::quote;
use feedflip_store::feed::Snapshot;

use super::position::{Load, Position};
use crate::delivery::state::{DestinationState, Target};
use crate::ports::Survey;

/// What is known of a database and of its feed. The feed is read after the survey, so that no plan
/// leads back to a version older than the one that the tables show.
pub(super) struct Situation<'a> {
    pub target: Target<'a>,
    pub config: &'a Destination,
    pub mapping: &'a Mapping,
    pub survey: Survey,
    pub state: DestinationState,
    pub active: Snapshot,
    pub oldest_kept: u64,
}

pub(super) struct Plan {
    pub load: Load,
    /// The version that it leads to.
    pub snapshot: Snapshot,
    /// The version that it has the changes since, unless it is full.
    pub since: Option<u64>,
    /// The position while it is staged.
    pub position: Position,
    /// If an earlier sender began it: the last id that is staged.
    pub resumes_after: Option<String>,
}

impl Situation<'_> {
    /// The position, unless another feed wrote it.
    pub fn position(&self) -> Option<&Position> {
        self.survey.position.as_ref().filter(|position| position.feed == self.target.feed)
    }

    /// Refuses tables that have rows which this feed did not write, unless they are to be adopted.
    pub fn check_ownership(&self, command: &str) -> Result<(), SinkError> {
        let is_own =
            |name| self.position().is_some_and(|position| position.tables.contains_key(name));
        let mut tables = self.mapping.tables.iter().zip(&self.survey.tables);
        let foreign = tables.find(|(table, found)| found.has_rows && !is_own(&table.name));
        let may_adopt = self.state.may_adopt == Some(self.config.shape());
        let Some((table, _)) = foreign.filter(|_| !may_adopt) else { return Ok(()) };
        let Target { feed, name } = self.target;
        Err(SinkError::Failed(format!(
            "the table {} has rows that {feed} did not write, so it is left alone. To make it follow \
             the feed, and delete the rows that the feed lacks, run: {command} deliver {feed} --to \
             {name} --adopt (with --dry-run to see what that would do)",
            quote(&table.name)
        )))
    }

    /// Whether the tables show the active version, and nothing else is asked for.
    pub fn is_current(&self) -> bool {
        let is_active = |shown: Load| shown.identity == Load::identity_of(&self.active);
        let has_indexes = self.survey.tables.iter().all(|table| table.has_indexes);
        has_indexes && self.trusted().is_some_and(is_active)
    }

    /// Whether the state record lists the objects that the shown load has parked.
    pub fn knows_parked(&self) -> bool {
        let is_noted = |shown: &Load| self.state.database_load == Some(shown.token);
        self.position().and_then(|position| position.shown.as_ref()).is_some_and(is_noted)
    }

    /// The next load. `token` is for a new one.
    pub async fn plan(&self, token: u64) -> Result<Plan> {
        let mut since = None;
        if let Some(shown) = self.trusted() {
            since = self.snapshot_of(&shown).await?.map(|_| shown.version);
        }
        let load = Load {
            token,
            version: self.active.version(),
            identity: Load::identity_of(&self.active),
            mapping: self.mapping.hash(),
            is_full: since.is_none(),
            resends: self.state.resends,
            retries: self.state.retries,
        };
        if let Some(plan) = self.resumed(&load, since).await? {
            return Ok(plan);
        }
        let mut position = self.position().cloned().unwrap_or_default();
        self.target.feed.clone_into(&mut position.feed);
        position.staging = Some(load);
        Ok(Plan { load, snapshot: self.active.clone(), since, position, resumes_after: None })
    }

    /// The version of `load`, if it is one of this feed's and is still kept.
    pub async fn snapshot_of(&self, load: &Load) -> Result<Option<Snapshot>> {
        if !(self.oldest_kept..=self.active.version()).contains(&load.version) {
            return Ok(None);
        }
        let snapshot = unless_damaged(self.active.at_version(load.version).await)?;
        Ok(snapshot.filter(|snapshot| Load::identity_of(snapshot) == load.identity))
    }

    /// The unfinished load, if it does all that `wanted` would. It keeps its own version, or a feed
    /// that changes faster than it loads would never arrive.
    async fn resumed(&self, wanted: &Load, since: Option<u64>) -> Result<Option<Plan>> {
        let (Some(position), Some(after)) = (self.position(), &self.survey.staged_up_to) else {
            return Ok(None);
        };
        let inputs = |load: &Load| (load.mapping, load.is_full, load.resends, load.retries);
        let Some(load) = position.staging.filter(|load| inputs(load) == inputs(wanted)) else {
            return Ok(None);
        };
        // After a failure the newer version goes first, since it may be the correction.
        if load.version != wanted.version && self.state.trouble.is_some() {
            return Ok(None);
        }
        let Some(snapshot) = self.snapshot_of(&load).await? else { return Ok(None) };
        let (position, resumes_after) = (position.clone(), Some(after.clone()));
        Ok(Some(Plan { load, snapshot, since, position, resumes_after }))
    }

    /// The shown load, if the next one may build on it.
    fn trusted(&self) -> Option<Load> {
        let (position, state) = (self.position()?, &self.state);
        let shown = position.shown.filter(|shown| shown.mapping == self.mapping.hash())?;
        for (table, found) in self.mapping.tables.iter().zip(&self.survey.tables) {
            let had_rows = *position.tables.get(&table.name)?;
            if !found.has_columns || found.has_rows != had_rows {
                return None;
            }
        }
        // A full load that has begun may have added a column, which only its end fills.
        let has_unfinished_full_load = position.staging.is_some_and(|load| load.is_full);
        let is_resent = state.resends != state.reached.resends;
        let is_retried = state.retries != state.reached.retries;
        let needs_parked = position.parked > 0 && (is_retried || !self.knows_parked());
        (!has_unfinished_full_load && !is_resent && !needs_parked).then_some(shown)
    }
}
