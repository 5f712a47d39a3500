//! Reads one published version.

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::record::Object;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use crate::engine::Engine;
use crate::state::FeedState;
use crate::store::{Entry, Manifest, Reject, in_portions};

/// A record that stands refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rejected {
    pub id: Option<String>,
    pub reason: String,
    pub field: Option<String>,
    /// Such as `line 7` or `record 7`.
    pub position: String,
    pub since: Timestamp,
}

impl From<Reject> for Rejected {
    fn from(reject: Reject) -> Self {
        let Reject { id, problem, position, since, .. } = reject;
        Self {
            id,
            reason: problem.reason,
            field: problem.field,
            position: position.to_string(),
            since,
        }
    }
}

impl Engine {
    /// One object of `version`, or of the active version.
    pub async fn get(&self, feed: &str, id: &str, version: Option<u64>) -> Result<Option<Bytes>> {
        let files = self.files(feed);
        let manifest = self.manifest_of(&self.state_to_read(feed).await?, version).await?;
        match manifest.index.get(files, id).await?.and_then(|entry| entry.object) {
            Some(place) => files.read_range(&place).await.map(Some),
            None => Ok(None),
        }
    }

    /// Every object of `version`, or of the active version, in order of id.
    pub async fn export<'a>(
        &'a self,
        feed: &'a str,
        version: Option<u64>,
    ) -> Result<BoxStream<'a, Result<Object>>> {
        let files = self.files(feed);
        let manifest = self.manifest_of(&self.state_to_read(feed).await?, version).await?;
        let pages = manifest.index.pages(files).await?;
        let entries = pages.map_ok(|mut page| {
            page.retain(|entry| entry.object.is_some());
            stream::iter(page).map(Ok)
        });
        let portions = in_portions(entries.try_flatten().boxed(), |entry| entry.object.as_ref());
        let objects = portions.and_then(move |entries: Vec<Entry>| async move {
            let places = entries.iter().filter_map(|entry| entry.object.clone()).collect();
            let read = entries.into_iter().zip(files.read_ranges(places).await?);
            let object =
                |(entry, json): (Entry, _)| Object { id: entry.id, json, changed_at: entry.since };
            Ok(stream::iter(read.map(object).map(Ok)))
        });
        Ok(objects.try_flatten().boxed())
    }

    pub async fn rejects(&self, feed: &str) -> Result<Vec<Rejected>> {
        let rejects = self.standing_rejects(&self.state_to_read(feed).await?).await?;
        Ok(rejects.into_iter().map(Rejected::from).collect())
    }

    /// Those of the last run if it rejected every record, or else those of the active version.
    pub(crate) async fn standing_rejects(&self, state: &FeedState) -> Result<Vec<Reject>> {
        let files = self.files(&state.feed);
        match &state.failed_rejects {
            Some(file) => files.read_lines(&file.key).await,
            None => Manifest::read(files, state.manifest_key()).await?.read_rejects(files).await,
        }
    }

    /// The last manifest of `version`, or the active manifest.
    pub(crate) async fn manifest_of(
        &self,
        state: &FeedState,
        version: Option<u64>,
    ) -> Result<Manifest> {
        let version = version.or(state.version()).unwrap_or_default();
        self.check_is_kept(state, version)?;
        let files = self.files(&state.feed);
        let mut manifest = Manifest::read(files, state.manifest_key()).await?;
        while manifest.version > version {
            manifest = Manifest::read(files, manifest.parent.as_deref()).await?;
        }
        Ok(manifest)
    }

    pub(crate) fn check_is_kept(&self, state: &FeedState, version: u64) -> Result<()> {
        let (feed, oldest) = (&state.feed, state.oldest_version());
        let Some(active) = state.version() else {
            let command = &self.dependencies.command;
            return Err(Error::NotFound(format!(
                "{feed} has published nothing yet: run `{command} sync {feed}`"
            )));
        };
        if (oldest..=active).contains(&version) {
            return Ok(());
        }
        let has = format!("{feed} has versions {oldest} to {active}");
        Err(match version < state.oldest_kept {
            true => Error::NotKept(format!("version {version} is no longer kept: {has}")),
            false => Error::NotFound(format!("version {version} does not exist: {has}")),
        })
    }
}
