//! Lets a destination wait for a version's photos, so that it is not sent each new object twice.
//!
//! The wait counts from its oldest undelivered change, so new versions cannot prolong it.

use std::time::Duration;

use feedflip_core::config::Config;
use feedflip_core::error::Result;

use crate::feed_store::FeedStore;
use crate::state::FeedState;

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
    for name in upstream.into_iter().chain([feed]) {
        let state = feeds.state(name).await?;
        let is_follower = !config.feed(name)?.inputs().is_empty();
        let is_passing_on = inherits_photos && is_follower && is_catching_up(&state);
        if is_passing_on || (wait_of(name).is_some() && state.awaits_photos()) {
            return Ok(Some(wait));
        }
    }
    Ok(None)
}

fn is_catching_up(follower: &FeedState) -> bool {
    !follower.is_paused && (follower.has_news_of_inputs || follower.lock.is_some())
}
