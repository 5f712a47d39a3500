//! Reads one published version.

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_core::record::Object;
use feedflip_store::feed::{Manifest, Reject};
use futures::stream::BoxStream;
use jiff::Timestamp;
use serde::Serialize;

use crate::delivery::DeliveryReader;
use crate::dependencies::Dependencies;
use crate::feed_store::{FeedStore, export, get_object};
use crate::state::FeedState;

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

/// Reads a feed's objects and history.
#[derive(Clone)]
pub struct Reader {
    pub(super) feeds: FeedStore,
    pub(super) deliveries: DeliveryReader,
}

impl Reader {
    pub(crate) fn new(dependencies: &Dependencies) -> Self {
        Self { feeds: FeedStore::new(dependencies), deliveries: DeliveryReader::new(dependencies) }
    }

    /// One object of `version`, or of the active version.
    pub async fn get(&self, feed: &str, id: &str, version: Option<u64>) -> Result<Option<Bytes>> {
        get_object(&self.feeds, feed, id, version).await
    }

    /// Every object of `version`, or of the active version, in order of id.
    pub async fn export<'a>(
        &'a self,
        feed: &'a str,
        version: Option<u64>,
    ) -> Result<BoxStream<'a, Result<Object>>> {
        export(&self.feeds, feed, version).await
    }

    pub async fn rejects(&self, feed: &str) -> Result<Vec<Rejected>> {
        let rejects = self.standing_rejects(&self.feeds.state_to_read(feed).await?).await?;
        Ok(rejects.into_iter().map(Rejected::from).collect())
    }

    /// Those of the last run if it rejected every record, or else those of the active version.
    pub(crate) async fn standing_rejects(&self, state: &FeedState) -> Result<Vec<Reject>> {
        let files = &self.feeds.files(&state.feed);
        match &state.failed_rejects {
            Some(file) => files.read_lines(&file.key).await,
            None => Manifest::read(files, state.manifest_key()).await?.read_rejects(files).await,
        }
    }
}
