//! Makes the backlog that leads from where a portal stands to a new version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::record::{Expression, parse};
use feedflip_store::concurrent;
use feedflip_store::feed::{BlobRange, Entry, FeedFiles, Manifest, READ_AHEAD};
use futures::{TryStreamExt, future};
use jiff::Timestamp;

use super::backlog::{ParkedLine, PendingDelivery};
use super::sender::Sender;
use super::state::{DestinationState, Goal};
use crate::state::FeedState;

pub(super) struct Plan {
    pub backlog: Vec<PendingDelivery>,
    pub parked: Vec<ParkedLine>,
    /// Whether the version that the portal had is no longer kept, so that removals are unknown.
    pub has_gap: bool,
}

/// One id that has to be looked at.
struct Case {
    id: String,
    since: Timestamp,
    /// What the last backlog had for it, if that was never answered or was refused.
    unsettled: Option<PendingDelivery>,
    before: Option<BlobRange>,
    now: Option<Entry>,
}

struct Planner<'a> {
    files: &'a FeedFiles,
    filter: Option<&'a Expression>,
    earlier_filter: Option<Expression>,
    keeps_removed: bool,
    version: u64,
    serial: u64,
}

impl Sender<'_> {
    /// It takes every id *touched* since, rather than the net difference: an object that came and
    /// went may have been sent in between.
    pub async fn plan(
        &self,
        state: &DestinationState,
        feed: &FeedState,
        goal: Goal,
        mut backlog: Vec<PendingDelivery>,
        keeps_removed: bool,
    ) -> Result<Plan> {
        let (delivery, reached) = (self.delivery, state.reached);
        let (files, now) = (&delivery.feeds.files(&state.feed), delivery.runtime.now());
        let active = Manifest::read(files, feed.manifest_key()).await?;
        let has_gap = (1..feed.oldest_kept).contains(&reached.version);
        let (earlier, mut ids) = match reached.version > 0 && !has_gap {
            true => touched_since(files, &active, reached.version).await?,
            false => (Manifest::default(), BTreeMap::new()),
        };

        for open in &state.open {
            let Some(pending) = backlog.get_mut(open.line) else { continue };
            pending.may_be_there = true;
            pending.failing_since = pending.failing_since.or(open.failing_since);
        }
        let lines: BTreeSet<_> = state.unanswered().collect();
        let left = (0..).zip(backlog).filter(|(line, _)| lines.contains(line));
        let mut pending: BTreeMap<_, _> =
            left.map(|(_, pending)| (pending.id.clone(), pending)).collect();
        let mut parked = delivery.destinations.read_parked(state).await?;

        let is_anew = has_gap || (goal.shape, goal.resends) != (reached.shape, reached.resends);
        let retries = is_anew || goal.retries != reached.retries;
        let is_due = |line: &mut ParkedLine| retries || ids.contains_key(&line.parked.id);
        for line in Vec::from_iter(parked.extract_if(.., is_due)) {
            ids.entry(line.parked.id.clone()).or_insert(now);
            pending.extend(
                line.pending
                    .map(|refused| (line.parked.id, PendingDelivery { since: now, ..refused })),
            );
        }
        let entries = if is_anew {
            let entries = active.index.load(files).await?;
            for id in entries.iter().map(|entry| &entry.id).chain(pending.keys()) {
                ids.entry(id.clone()).or_insert(now);
            }
            entries
        } else {
            active.index.get_many(files, ids.keys().map(String::as_str).collect()).await?
        };

        let before =
            earlier.index.get_many(files, ids.keys().map(String::as_str).collect()).await?;
        let (mut entries, mut before) =
            (entries.into_iter().peekable(), before.into_iter().peekable());
        let cases = ids.into_iter().map(|(id, since)| Case {
            unsettled: pending.remove(&id),
            before: before.next_if(|entry| entry.id == id).and_then(|entry| entry.object),
            now: entries.next_if(|entry| entry.id == id),
            id,
            since,
        });
        let planner = Planner {
            files,
            filter: self.config.filter.as_ref(),
            earlier_filter: state.filter.clone().and_then(|text| text.try_into().ok()),
            keeps_removed,
            version: goal.version,
            serial: state.serial + 1,
        };
        let decided = concurrent::in_groups(cases.map(|case| planner.decide(case)), READ_AHEAD);
        let mut backlog: Vec<_> = decided.try_filter_map(future::ok).try_collect().await?;
        backlog.extend(pending.into_values());
        // Oldest first, so that a feed that changes faster than the rate allows starves no object.
        backlog.sort_by_key(|pending| {
            (!pending.goes_first(None, now), pending.failing_since, pending.since)
        });
        Ok(Plan { backlog, parked, has_gap })
    }
}

/// The last manifest of `version`, and for each id touched since, when that first happened.
async fn touched_since(
    files: &FeedFiles,
    active: &Manifest,
    version: u64,
) -> Result<(Manifest, BTreeMap<String, Timestamp>)> {
    let (mut manifest, mut ids) = (active.clone(), BTreeMap::new());
    while manifest.version > version {
        let changes = manifest.read_changes(files).await?;
        ids.extend(changes.into_iter().map(|change| (change.id, manifest.published)));
        manifest = Manifest::read(files, manifest.parent.as_deref()).await?;
    }
    Ok((manifest, ids))
}

impl Planner<'_> {
    async fn decide(&self, case: Case) -> Result<Option<PendingDelivery>> {
        let Case { id, since, unsettled, before, now } = case;
        let may_be_there =
            unsettled.as_ref().map_or(before.is_some(), |pending| pending.may_be_there);
        let mut pending = PendingDelivery {
            id,
            object: None,
            last: None,
            version: self.version,
            changed_at: now.as_ref().map_or(since, |entry| entry.since),
            serial: self.serial,
            keys_content: true,
            since: unsettled.as_ref().map_or(since, |pending| pending.since.min(since)),
            failing_since: None,
            may_be_there,
        };
        if let Some(place) = now.and_then(|entry| entry.object)
            && self.may_pass(self.filter, &place).await?
        {
            return Ok(Some(PendingDelivery { object: Some(place), ..pending }));
        }
        if !may_be_there {
            return Ok(None);
        }
        pending.last = unsettled.as_ref().and_then(|pending| pending.last.clone());
        let Some(before) = before else { return Ok(Some(pending)) };
        if unsettled.is_none() && !self.may_pass(self.earlier_filter.as_ref(), &before).await? {
            return Ok(None);
        }
        if self.keeps_removed
            && let Some(json) = self.read(&before).await?
        {
            pending.last = String::from_utf8(json.into()).ok();
        }
        Ok(Some(pending))
    }

    /// An object that cannot be judged passes here, and is parked when its turn comes.
    async fn may_pass(&self, filter: Option<&Expression>, place: &BlobRange) -> Result<bool> {
        let Some(filter) = filter else { return Ok(true) };
        let object = self.read(place).await?.and_then(|json| parse(&json).ok());
        Ok(object.is_none_or(|object| filter.holds(&Arc::new(object)) != Ok(false)))
    }

    /// `None` if it is damaged.
    async fn read(&self, place: &BlobRange) -> Result<Option<Bytes>> {
        match self.files.read_range(place).await {
            Err(Error::Damaged { .. }) => Ok(None),
            other => other.map(Some),
        }
    }
}
