//! Reads across versions: what has changed since one, and what has happened to an object.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_core::format::to_json;
use feedflip_store::feed::{Changed, EntryState, Manifest, Op, RunId, in_portions};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use super::version::{Reader, Rejected};
use crate::delivery::ObjectDelivery;

/// The newest state of an id that has been touched.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    pub op: Op,
    pub id: String,
    /// One line of JSON, unless the object is deleted.
    pub object: Option<Bytes>,
}

impl Change {
    /// With its line break.
    pub fn to_json_line(&self) -> Vec<u8> {
        let start =
            format!(r#"{{"op":"{}","id":{},"object":"#, self.op.as_str(), to_json(&self.id));
        [start.as_bytes(), self.object.as_deref().unwrap_or(b"null"), b"}\n"].concat()
    }
}

/// Why an object is there, or not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ObjectExplanation {
    pub id: String,
    pub state: ObjectState,
    /// Whether readers see an object now. A rejected or missing one keeps its last good version.
    pub published: bool,
    /// When it got this state or, if it is published, this content.
    pub since: Option<Timestamp>,
    /// When it came, even if that version is no longer kept.
    pub added: Option<Timestamp>,
    pub rejection: Option<Rejected>,
    /// Oldest first.
    pub history: Vec<HistoryEntry>,
    /// The version that the history begins with.
    pub oldest_kept: u64,
    /// What approving the held run would do to it.
    pub held: Option<Op>,
    pub deliveries: Vec<ObjectDelivery>,
}

/// What the source last said of an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ObjectState {
    Published,
    Rejected,
    /// It fails `where`.
    Filtered,
    /// It meets `deleted_when`.
    Withdrawn,
    /// It is absent, but a record that could not be read may be to blame.
    Missing,
    Absent,
}

impl From<EntryState> for ObjectState {
    fn from(state: EntryState) -> Self {
        match state {
            EntryState::Published => Self::Published,
            EntryState::Rejected => Self::Rejected,
            EntryState::Filtered => Self::Filtered,
            EntryState::Withdrawn => Self::Withdrawn,
            EntryState::Missing => Self::Missing,
            EntryState::Gone => Self::Absent,
        }
    }
}

/// What one version did to an object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    pub version: u64,
    pub at: Timestamp,
    pub run: Option<RunId>,
    pub op: Op,
    /// Its state in that version, which for a deletion is the cause.
    pub state: ObjectState,
    /// The paths that an update changed. A rollback names none.
    pub fields: Vec<String>,
}

impl Reader {
    /// Each id touched after version `since`, in order, and the version that this leads to. 0 stands
    /// for the time before version 1. To go on with an earlier list, give its version and last id.
    pub async fn changes(
        &self,
        feed: &str,
        since: u64,
        after: Option<(u64, &str)>,
    ) -> Result<(u64, BoxStream<'static, Result<Change>>)> {
        let (files, state) = (&self.feeds.files(feed), self.feeds.state_to_read(feed).await?);
        if since > 0 || state.oldest_kept > 0 {
            self.feeds.check_is_kept(&state, since)?;
        }
        let mut manifest = match after {
            Some((version, _)) => self.feeds.manifest_of(&state, Some(version)).await?,
            None => Manifest::read(files, state.manifest_key()).await?,
        };
        let (version, last_id) = (manifest.version, after.map_or("", |(_, id)| id));
        let mut touched: BTreeMap<String, Changed> = BTreeMap::new();
        while manifest.version > since {
            let changes = manifest.read_changes(files).await?;
            for earlier in changes.into_iter().filter(|change| change.id.as_str() > last_id) {
                // The newest change gives the object. The oldest tells whether it was there before.
                let op = if earlier.op == Op::Insert { Op::Insert } else { Op::Update };
                let newest = touched.entry(earlier.id.clone()).or_insert(earlier);
                if newest.op != Op::Delete {
                    newest.op = op;
                }
            }
            if manifest.version == since + 1 {
                break;
            }
            manifest = Manifest::read(files, manifest.parent.as_deref()).await?;
        }
        let owner = Arc::new((self.clone(), feed.to_owned()));
        let fetch = move |changes: Vec<Changed>| {
            let owner = Arc::clone(&owner);
            async move {
                let (engine, feed) = &*owner;
                let places = changes.iter().filter_map(|change| change.object.clone()).collect();
                let mut objects = engine.feeds.files(feed).read_ranges(places).await?.into_iter();
                let change = move |Changed { op, id, object, .. }| {
                    Ok(Change { op, id, object: object.and_then(|_| objects.next()) })
                };
                Result::<_>::Ok(stream::iter(changes).map(change))
            }
        };
        let touched = stream::iter(touched.into_values()).map(Ok).boxed();
        let portions = in_portions(touched, |change| change.object.as_ref());
        Ok((version, portions.and_then(fetch).try_flatten().boxed()))
    }

    pub async fn why(&self, feed: &str, id: &str) -> Result<ObjectExplanation> {
        let (files, state) = (&self.feeds.files(feed), self.feeds.state_to_read(feed).await?);
        let active = Manifest::read(files, state.manifest_key()).await?;
        let entry = active.index.get(files, id).await?;
        let rejects = self.standing_rejects(&state).await?;
        let held = Manifest::read(files, state.held.as_ref().map(|held| &*held.manifest)).await?;
        let is_approvable = held.replaces == active.key;
        let oldest_kept = state.oldest_version();
        let history = self.history(feed, id, active, oldest_kept).await?;
        let place = entry.as_ref().and_then(|entry| entry.object.as_ref());
        let touched_by = history.last().map_or(0, |event| event.version);
        Ok(ObjectExplanation {
            deliveries: self.deliveries.deliveries(feed, id, place, touched_by).await?,
            id: id.to_owned(),
            state: entry.as_ref().map_or(ObjectState::Absent, |entry| entry.state.into()),
            published: entry.as_ref().is_some_and(|entry| entry.object.is_some()),
            since: entry.as_ref().map(|entry| entry.since),
            added: entry.and_then(|entry| entry.added),
            rejection: rejects
                .into_iter()
                .find(|reject| reject.id.as_deref() == Some(id))
                .map(Into::into),
            history,
            oldest_kept,
            held: if is_approvable {
                held.change_of(files, id).await?.map(|change| change.op)
            } else {
                None
            },
        })
    }

    async fn history(
        &self,
        feed: &str,
        id: &str,
        mut manifest: Manifest,
        oldest: u64,
    ) -> Result<Vec<HistoryEntry>> {
        let files = &self.feeds.files(feed);
        let mut events = Vec::new();
        loop {
            if let Some(Changed { op, state, fields, .. }) = manifest.change_of(files, id).await? {
                let Manifest { version, published: at, .. } = manifest;
                events.push(HistoryEntry {
                    version,
                    at,
                    run: manifest.run.clone(),
                    op,
                    state: state.into(),
                    fields,
                });
            }
            if manifest.version <= oldest {
                events.reverse();
                return Ok(events);
            }
            manifest = Manifest::read(files, manifest.parent.as_deref()).await?;
        }
    }
}
