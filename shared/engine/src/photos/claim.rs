//! Takes, renews and checks the claims on a feed's photos.

use std::time::Duration;

use feedflip_core::error::Result;
use feedflip_store::lease::keep_alive;
use feedflip_store::runtime::Runtime;
use feedflip_store::state::StateStore;

use super::place::new_folder;
use crate::dependencies::Dependencies;
use crate::feed_store::FeedStore;
use crate::state::{Claim, FeedState, PhotoWork};

const LEASE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Claims {
    feeds: FeedStore,
    states: StateStore,
    runtime: Runtime,
}

impl Claims {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            states: dependencies.states(),
            runtime: dependencies.runtime(),
        }
    }

    /// The feed's state, with only live claims and with a folder to write to.
    pub async fn review(&self, feed: &str) -> Result<FeedState> {
        let mut dead = Vec::new();
        for claim in self.feeds.state(feed).await?.photos.claims {
            if self.states.holder_is_gone(&claim.lease).await {
                dead.push(claim.token);
            }
        }
        let folder = new_folder(feed, self.runtime.random());
        let review = |state: &mut FeedState| {
            state.photos.drop_stale_claims(&dead, &folder, self.runtime.now());
            Ok(state.clone())
        };
        self.feeds.update(feed, review).await
    }

    /// Claims `work`, unless anyone has made a claim since the state was `seen`. Returns the state as
    /// it is then.
    pub async fn take(
        &self,
        seen: &FeedState,
        token: u64,
        work: PhotoWork,
    ) -> Result<Option<FeedState>> {
        let take = |state: &mut FeedState| {
            if state.photos.claimed != seen.photos.claimed {
                return Ok(None);
            }
            state.photos.claim(Claim { token, lease: self.states.new_lease(LEASE), work });
            Ok(Some(state.clone()))
        };
        self.feeds.update(&seen.feed, take).await
    }

    /// Renews the claim, provided that it still stands. With `work` it goes on to that.
    pub async fn renew(&self, feed: &str, token: u64, work: Option<PhotoWork>) -> Result<()> {
        let renew = |state: &mut FeedState| {
            let claim = state.photos.held(token)?;
            claim.lease.renew(self.runtime.now(), LEASE);
            claim.work = work.unwrap_or(claim.work);
            Ok(())
        };
        self.feeds.update(feed, renew).await
    }

    /// Renews the claim while `work` runs, and drops `work` if it is lost.
    pub async fn holding<T>(
        &self,
        feed: &str,
        token: u64,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        keep_alive(&self.runtime, feed, LEASE / 3, || self.renew(feed, token, None), work).await
    }
}
