//! A *derived* feed has `from` in place of a source: its records are the objects of its *inputs*.
//!
//! Its runs are like any other, but for the scan. That pins a version of each input, and reads only
//! what has changed since the versions that the base was made of. Where that cannot be told, as after
//! a change of rules, it reads everything, and absence deletes.
//!
//! `items` lists the objects to read, and `joiner` makes records of them.

mod items;
mod joiner;
mod links;
mod spelling;

use std::collections::BTreeMap;
use std::sync::Arc;

use feedflip_core::config::{Config, FeedConfig, Inputs};
use feedflip_core::error::{Error, Result, SourceError, unless_damaged};
use feedflip_core::format::{self, to_json};
use feedflip_core::hash::Hash;
use feedflip_store::feed::{InputVersion, Snapshot};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use self::items::Lister;
use self::joiner::Joiner;
use self::links::ChangedLinks;
use crate::feed_store::FeedStore;
use crate::ports::Chunk;
use crate::run::RunContext;
use crate::state::Readiness;

/// The inputs, by name, at the versions that a run reads.
type Snapshots = BTreeMap<String, Snapshot>;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Bookmark {
    /// The key of each input's manifest.
    manifests: BTreeMap<String, String>,
    is_full: bool,
    /// How many of the feeds in `from` have been read, and the last id read of the next one.
    done: usize,
    after: String,
}

/// One pass over a derived feed's inputs.
pub(crate) struct DerivedScan {
    pub is_full: bool,
    pub versions: BTreeMap<String, InputVersion>,
    pub chunks: BoxStream<'static, Result<Chunk>>,
}

impl DerivedScan {
    pub async fn open(
        feeds: &FeedStore,
        context: &Arc<RunContext>,
        bookmark: Option<&str>,
    ) -> Result<Self> {
        let mut bookmark = match bookmark {
            Some(text) => format::parse("a bookmark", text.as_bytes())?,
            None => Bookmark {
                manifests: active_manifests(feeds, &context.rules.config).await?,
                is_full: !context.is_routine(),
                done: 0,
                after: String::new(),
            },
        };
        match Self::open_at(feeds, context, &mut bookmark).await {
            Ok(scan) => Ok(scan),
            Err(error) => Err(blame(feeds, context, &bookmark, error).await),
        }
    }

    async fn open_at(
        feeds: &FeedStore,
        context: &Arc<RunContext>,
        bookmark: &mut Bookmark,
    ) -> Result<Self> {
        let mut snapshots = Snapshots::new();
        for (name, key) in &bookmark.manifests {
            snapshots.insert(name.clone(), Snapshot::open(&feeds.files(name), Some(key)).await?);
        }
        let mut changed = None;
        if !bookmark.is_full && has_history(feeds, context, &snapshots).await? {
            changed = ChangedLinks::find(context, &snapshots).await?;
        }
        let is_full = changed.is_none();
        let has_begun = bookmark.done > 0 || !bookmark.after.is_empty();
        if is_full != bookmark.is_full && has_begun {
            return Err(SourceError::Changed.into());
        }
        bookmark.is_full = is_full;
        let versions =
            snapshots.iter().map(|(name, snapshot)| (name.clone(), version_of(snapshot)));
        let versions = versions.collect();

        let mut first = Chunk { bookmark: to_json(bookmark), ..Chunk::default() };
        if is_full && !has_begun {
            first.warnings = spelling::warnings(&context.rules.config, &snapshots).await?;
        }

        let lister = Lister { context: Arc::clone(context), changed: changed.map(Arc::new) };
        let chunks = chunks(lister, Arc::new(snapshots), bookmark.clone());
        let (feeds, context, bookmark) = (feeds.clone(), Arc::clone(context), bookmark.clone());
        let chunks = chunks.or_else(move |error| {
            let (feeds, context, bookmark) =
                (feeds.clone(), Arc::clone(&context), bookmark.clone());
            async move { Err(blame(&feeds, &context, &bookmark, error).await) }
        });
        // The first chunk has no records, so that there is a bookmark even if none has changed.
        Ok(Self { is_full, versions, chunks: stream::iter([Ok(first)]).chain(chunks).boxed() })
    }

    /// Whether the inputs are still as they were when `bookmark` was made.
    pub async fn is_current(
        feeds: &FeedStore,
        config: &FeedConfig,
        bookmark: &str,
    ) -> Result<bool> {
        let bookmark: Bookmark = format::parse("a bookmark", bookmark.as_bytes())?;
        Ok(active_manifests(feeds, config).await? == bookmark.manifests)
    }
}

/// The records from `start` on.
fn chunks(
    lister: Lister,
    snapshots: Arc<Snapshots>,
    start: Bookmark,
) -> BoxStream<'static, Result<Chunk>> {
    let from = lister.context.rules.config.from.iter().flat_map(Inputs::names);
    let from = Vec::from_iter(from.map(ToString::to_string).enumerate().skip(start.done));
    let of_input = move |(done, name): (usize, String)| {
        let (lister, snapshots) = (lister.clone(), Arc::clone(&snapshots));
        let after = if done == start.done { start.after.clone() } else { String::new() };
        let bookmark = Bookmark { done, after, ..start.clone() };
        async move {
            let items = lister.list(&snapshots[&name], &bookmark.after).await?;
            let joiner = Joiner { context: lister.context, snapshots, input: Arc::new(name) };
            Ok::<_, Error>(joiner.records(items).map_ok(move |(records, after)| Chunk {
                records,
                bookmark: to_json(&Bookmark { after, ..bookmark.clone() }),
                ..Chunk::default()
            }))
        }
    };
    stream::iter(from).then(of_input).try_flatten().boxed()
}

async fn active_manifests(
    feeds: &FeedStore,
    config: &FeedConfig,
) -> Result<BTreeMap<String, String>> {
    let mut manifests = BTreeMap::new();
    for name in config.inputs() {
        let Some(head) = feeds.state_to_read(name).await?.head else {
            return Err(
                SourceError::Failed(format!("{name} has no version yet: sync it first")).into()
            );
        };
        manifests.insert(name.to_owned(), head.manifest);
    }
    Ok(manifests)
}

fn version_of(snapshot: &Snapshot) -> InputVersion {
    InputVersion { version: snapshot.version(), run: snapshot.manifest().run.clone() }
}

/// Whether each input still has all that it has changed since the base was made.
async fn has_history(
    feeds: &FeedStore,
    context: &RunContext,
    snapshots: &Snapshots,
) -> Result<bool> {
    for (name, snapshot) in snapshots {
        let Some(known) = context.base.source.inputs.get(name) else { return Ok(false) };
        if known.version < feeds.state(name).await?.oldest_kept
            || version_of(&snapshot.at_version(known.version).await?) != *known
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A file that is gone is no damage if its input has moved on: it may have been collected.
async fn blame(
    feeds: &FeedStore,
    context: &RunContext,
    bookmark: &Bookmark,
    error: Error,
) -> Error {
    if !matches!(error, Error::Damaged { .. }) {
        return error;
    }
    match active_manifests(feeds, &context.rules.config).await {
        Ok(active) if active != bookmark.manifests => SourceError::Changed.into(),
        Ok(_) => SourceError::Failed(format!("cannot read an input: {error}")).into(),
        Err(other) => other,
    }
}

/// How the inputs of a feed stand, if it has any.
pub(crate) async fn readiness(feeds: &FeedStore, config: &FeedConfig) -> Result<Option<Readiness>> {
    let mut versions = Vec::new();
    for name in config.inputs() {
        match feeds.state(name).await?.head {
            Some(head) => versions.push((head.version, head.published)),
            None => return Ok(Some(Readiness::WaitingFor(name.to_owned()))),
        }
    }
    Ok((!versions.is_empty()).then(|| Readiness::Ready(Hash::of(to_json(&versions)))))
}

/// The oldest version of `feed` that a follower's next run starts from, if there is any.
pub(crate) async fn oldest_followed(feeds: &FeedStore, config: &Config, feed: &str) -> Result<u64> {
    let mut oldest = u64::MAX;
    for follower in Vec::from_iter(config.followers_of(feed)) {
        // A follower that is damaged must not keep its inputs from being collected.
        let active = unless_damaged(feeds.active(&feeds.state(follower).await?).await)?;
        let known = active.as_ref().and_then(|active| active.manifest().source.inputs.get(feed));
        oldest = oldest.min(known.map_or(u64::MAX, |known| known.version));
    }
    Ok(oldest)
}
