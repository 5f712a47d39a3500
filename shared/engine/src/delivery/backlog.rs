//! A destination's files: what it is owed, and what it has refused.

use std::sync::Arc;

use feedflip_core::config::{DestinationKind, FeedConfig};
use feedflip_core::error::{Result, unless_damaged};
use feedflip_core::format::{Versioned, encode_lines};
use feedflip_core::hash::Hash;
use feedflip_core::text::{clip, count, quote};
use feedflip_core::time::{HOUR, age};
use feedflip_store::feed::BlobRange;
use feedflip_store::monitor::{AlertKind, Finding};
use feedflip_store::ports::Blobs;
use feedflip_store::runtime::Runtime;
use feedflip_store::state::StateStore;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::state::{DestinationState, Target};
use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;

/// Past this many files of parked objects they are merged into one.
const MAX_PARKED_FILES: usize = 16;

/// A line of a backlog: one request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct PendingDelivery {
    pub id: String,
    /// `None` for a removal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<BlobRange>,
    /// The object that is removed, if a template needs it. Its file may be collected meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<String>,
    pub version: u64,
    pub changed_at: Timestamp,
    /// The backlog that it first stood in, which its idempotency key is made from.
    pub serial: u64,
    /// Whether that key also covers the request. It does not in the oldest backlogs, whose
    /// requests may have been sent already.
    #[serde(default)]
    pub keys_content: bool,
    pub since: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    /// Whether the destination may have the object, in any state.
    pub may_be_there: bool,
}

impl Versioned for PendingDelivery {
    const FORMAT: u32 = 1;
}

impl PendingDelivery {
    /// Removals go first, since a portal may have room for only so many objects. One that has been
    /// failing for an hour no longer keeps the rest waiting.
    pub fn goes_first(&self, failing_since: Option<Timestamp>, now: Timestamp) -> bool {
        let failing_since = self.failing_since.or(failing_since);
        self.object.is_none() && failing_since.is_none_or(|since| age(since, now) < HOUR)
    }
}

/// An object that a destination does not get until it changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parked {
    pub id: String,
    /// Whether it is the object's removal that was refused.
    pub removal: bool,
    pub reason: String,
    pub since: Timestamp,
}

impl Parked {
    pub(super) fn new(id: &str, removal: bool, reason: &str, since: Timestamp) -> Self {
        Self { id: id.to_owned(), removal, reason: clip(reason, 600), since }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ParkedLine {
    pub parked: Parked,
    /// `None` at a file.
    #[serde(rename = "owed")]
    pub pending: Option<PendingDelivery>,
}

impl Versioned for ParkedLine {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ParkedFiles {
    pub keys: Vec<String>,
    pub count: u64,
}

impl DestinationState {
    /// Takes in the parked objects as they now stand, with the `newest` if there is any.
    pub fn park(
        &mut self,
        files: ParkedFiles,
        newest: Option<&Parked>,
        advice: &str,
        now: Timestamp,
    ) {
        let total = format!("{} parked", count(files.count, "object"));
        let finding = match newest {
            Some(Parked { id, reason, .. }) => {
                Finding::Lasting(format!("{total}, such as {}: {reason}. {advice}", quote(id)))
            }
            None if files.count > 0 => Finding::Lasting(format!("{total}. {advice}")),
            None => Finding::Clear,
        };
        // One alert for each backlog that parks anything, however many rounds it takes.
        let is_news = newest.is_some() && self.parked_in != Some(self.serial);
        self.parked_in = if newest.is_some() { Some(self.serial) } else { self.parked_in };
        self.parked = files;
        match finding {
            Finding::Lasting(text) if is_news => {
                self.note(AlertKind::Parked, Finding::New(text), now)
            }
            finding => self.note(AlertKind::Parked, finding, now),
        }
    }
}

/// Reads and changes the state records and files of destinations.
#[derive(Clone)]
pub(crate) struct DestinationStore {
    feeds: FeedStore,
    states: StateStore,
    blobs: Arc<dyn Blobs>,
    runtime: Runtime,
}

impl DestinationStore {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            states: dependencies.states(),
            blobs: Arc::clone(&dependencies.blobs),
            runtime: dependencies.runtime(),
        }
    }

    pub(super) async fn state(&self, target: Target<'_>) -> Result<DestinationState> {
        self.states.load(&target.key()).await
    }

    /// The oldest version that a destination's next backlog starts from, if there is any.
    pub(crate) async fn oldest_position(&self, feed: &str, config: &FeedConfig) -> Result<u64> {
        let mut oldest = u64::MAX;
        for (name, destination) in &config.destinations {
            if destination.kind == DestinationKind::Http {
                let state = self.state(Target { feed, name: name.as_str() }).await?;
                oldest = oldest.min(state.reached.version);
            }
        }
        Ok(oldest)
    }

    /// Has everything sent again to the destinations whose own files are lost. Returns a warning
    /// for each.
    pub(crate) async fn recover(&self, feed: &str, config: &FeedConfig) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for name in config.destinations.keys() {
            let target = Target { feed, name: name.as_str() };
            let state = self.state(target).await?;
            let read =
                async { self.read_backlog(&state).await.and(self.read_parked(&state).await) };
            if unless_damaged(read.await)?.is_some() {
                continue;
            }
            self.states
                .update(&target.key(), |state: &mut DestinationState| {
                    state.start_over(self.runtime.now());
                    Ok(())
                })
                .await?;
            warnings.push(format!(
                "what {name} was still owed is lost. It is sent everything again, but objects \
                 that were deleted may have to be removed there by hand"
            ));
        }
        Ok(warnings)
    }

    pub(super) async fn read_backlog(
        &self,
        state: &DestinationState,
    ) -> Result<Vec<PendingDelivery>> {
        match state.backlog.as_deref().filter(|_| state.waiting() > 0) {
            Some(key) => self.feeds.files(&state.feed).read_lines(key).await,
            None => Ok(Vec::new()),
        }
    }

    pub(super) async fn read_parked(&self, state: &DestinationState) -> Result<Vec<ParkedLine>> {
        let mut lines = Vec::new();
        for key in &state.parked.keys {
            lines.extend(self.feeds.files(&state.feed).read_lines(key).await?);
        }
        Ok(lines)
    }

    /// The files that have just these `lines`.
    pub(super) async fn write_parked(
        &self,
        target: Target<'_>,
        serial: u64,
        lines: &[ParkedLine],
    ) -> Result<ParkedFiles> {
        let key = self.write_for(target, serial, "parked", lines).await?;
        Ok(ParkedFiles { keys: Vec::from_iter(key), count: lines.len() as u64 })
    }

    /// The state's files with these `lines` added.
    pub(super) async fn add_parked(
        &self,
        target: Target<'_>,
        state: &DestinationState,
        mut lines: Vec<ParkedLine>,
    ) -> Result<ParkedFiles> {
        if state.parked.keys.len() >= MAX_PARKED_FILES {
            lines.splice(..0, self.read_parked(state).await?);
            return self.write_parked(target, state.serial, &lines).await;
        }
        let ParkedFiles { keys, count } = self.write_parked(target, state.serial, &lines).await?;
        Ok(ParkedFiles {
            keys: [state.parked.keys.clone(), keys].concat(),
            count: state.parked.count + count,
        })
    }

    /// Returns the file's key, unless there are no lines.
    pub(super) async fn write_for<T: Serialize + Versioned + Sync>(
        &self,
        target: Target<'_>,
        serial: u64,
        name: &str,
        lines: &[T],
    ) -> Result<Option<String>> {
        if lines.is_empty() {
            return Ok(None);
        }
        let bytes = encode_lines(lines);
        let key = format!("{}{serial:012}-{name}.{}.jsonl", target.folder(), Hash::of(&bytes));
        self.blobs.put(vec![(key.clone(), bytes)]).await?;
        Ok(Some(key))
    }

    /// Removes the files of the backlogs before the last but one, which a reader may still have.
    /// So a sender that has stalled cannot remove its successor's.
    pub(super) async fn clear_away_before(&self, target: Target<'_>, serial: u64) -> Result<()> {
        let first_kept = format!("{}{:012}", target.folder(), serial.saturating_sub(1));
        let mut keys = self.blobs.list(&target.folder()).await?;
        keys.retain(|key| *key < first_kept);
        Ok(self.blobs.delete(keys).await?)
    }
}
