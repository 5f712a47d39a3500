//! Events that drive a feed. Each batch leaves a file of its objects' ids, and the feed's state says
//! which of those files still want a run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::layout::StreamLayout;
use crate::concurrent;
use crate::engine::Engine;
use crate::message::{Job, Message};
use crate::state::RequestedBatches;

/// A line of a batch's file of ids.
#[derive(Serialize, Deserialize)]
struct ObjectId(String);

impl Versioned for ObjectId {
    const FORMAT: u32 = 1;
}

impl Engine {
    /// It may be repeated, so it comes before the batch is entered as counted.
    pub(super) async fn ask_for_sync(
        &self,
        stream: &str,
        batch: u64,
        feed: &str,
        ids: BTreeSet<String>,
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        // The first attempt's file stands, since the configuration may have changed for the second.
        let file = String::from_utf8_lossy(&format::encode_lines(ids.into_iter().map(ObjectId)))
            .into_owned();
        self.replace_file(&StreamLayout(stream).ids(batch), &file, |_| Ok(true)).await?;
        let ask = self.update(feed, |state| {
            state.want(stream, batch);
            Ok(state.is_failing())
        });
        if ask.await? {
            return Ok(());
        }
        let wake = Message(Job::Wake { feed: feed.to_owned() });
        match self.dependencies.tuning.burst {
            Duration::ZERO => Ok(self.dependencies.queue.send(vec![wake]).await?),
            burst => Ok(self.dependencies.queue.send_after(wake, burst).await?),
        }
    }

    /// The ids that these batches of each stream have asked for, each once.
    pub(crate) async fn wanted_ids(
        &self,
        wanted: &BTreeMap<String, RequestedBatches>,
    ) -> Result<BTreeSet<String>> {
        let mut keys = Vec::new();
        for (stream, batches) in wanted {
            keys.extend(
                (batches.synced + 1..=batches.through).map(|batch| StreamLayout(stream).ids(batch)),
            );
        }
        let read = |key: String| async move {
            // A batch that named no object has no file.
            match self.dependencies.blobs.get(&key).await? {
                Some(file) => format::decode_lines::<ObjectId>(&key, file),
                None => Ok::<_, Error>(Vec::new()),
            }
        };
        let mut files = concurrent::in_groups(keys.into_iter().map(read), 16);
        let mut ids = BTreeSet::new();
        while let Some(file) = files.try_next().await? {
            ids.extend(file.into_iter().map(|ObjectId(id)| id));
        }
        Ok(ids)
    }

    pub(super) async fn remove_synced_ids(&self, stream: &str, feed: &str) -> Result<()> {
        let synced = self.state(feed).await?.wanted.get(stream).map_or(0, |batches| batches.synced);
        let mut keys = self.dependencies.blobs.list(&StreamLayout(stream).folder("ids")).await?;
        keys.retain(|key| StreamLayout::number_in(key).is_some_and(|batch| batch <= synced));
        Ok(self.dependencies.blobs.delete(keys).await?)
    }
}
