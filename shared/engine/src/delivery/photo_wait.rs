//! Lets a destination wait for a version's photos, so that it is not sent each new object twice.
//!
//! The wait counts from its oldest undelivered change, so new versions cannot prolong it.

use std::time::Duration;

use feedflip_core::config::Config;
use feedflip_core::error::Result;

use crate::derived::readiness;
use crate::feed_store::FeedStore;

/// How long the destinations of `feed` may wait, if photos are on their way into it. They may also
/// come from the feeds that it is made of.
pub(super) async fn wait_for_photos(
    feeds: &FeedStore,
    config: &Config,
    feed: &str,
) -> Result<Option<Duration>> {
    let upstream = config.upstream_of(feed);
    let wait_of = |name: &str| Some(config.feeds.get(name)?.media.as_ref()?.wait.0);
    let waits = upstream.iter().copied().chain([feed]).filter_map(wait_of);
    let Some(wait) = waits.max() else { return Ok(None) };
    let inherits_photos = upstream.iter().any(|name| wait_of(name).is_some());
    // Photos only move downstream, so those that pass a feed meanwhile are found at a later one.
    for name in upstream.into_iter().chain([feed]) {
        let state = feeds.state(name).await?;
        if wait_of(name).is_some() && state.awaits_photos() {
            return Ok(Some(wait));
        }
        if inherits_photos
            && let Some(inputs) = readiness(feeds, config.feed(name)?).await?
            && state.is_catching_up(&inputs)
        {
            return Ok(Some(wait));
        }
    }
    Ok(None)
}
