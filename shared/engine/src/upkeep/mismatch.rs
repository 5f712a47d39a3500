//! Notices when a feed's state and its files are not of the same moment, as after a restore of only
//! one of them. Whatever writes would then make things worse, so it asks here first.

use feedflip_core::error::{Error, Result};

use crate::engine::Engine;
use crate::state::FeedState;
use crate::store::Head;

impl Engine {
    pub(crate) async fn check_state_matches_files(&self, feed: &str) -> Result<()> {
        match self.find_mismatch(feed).await? {
            Some(mismatch) => Err(Error::Conflict(mismatch)),
            None => Ok(()),
        }
    }

    /// The state, for a reader. A lost one must not pass for a feed that has published nothing.
    pub(crate) async fn state_to_read(&self, feed: &str) -> Result<FeedState> {
        let state = self.state(feed).await?;
        match self.find_loss(&state).await? {
            Some(mismatch) => Err(Error::damaged(feed, mismatch)),
            None => Ok(state),
        }
    }

    /// Costs nothing once the state has a version.
    pub(crate) async fn find_loss(&self, state: &FeedState) -> Result<Option<String>> {
        match state.head {
            Some(_) => Ok(None),
            None => self.find_mismatch(&state.feed).await,
        }
    }

    /// What is wrong, and the way out.
    pub(crate) async fn find_mismatch(&self, feed: &str) -> Result<Option<String>> {
        let state = self.state(feed).await?;
        let mirror = self.read_mirror(self.files(feed)).await?;
        let mut mismatch = mirror.and_then(|mirror| compare(&state, &mirror));
        if let Some(head) = &state.head
            && self.dependencies.blobs.get_range(&head.manifest, 0..1).await?.is_none()
        {
            mismatch = Some(format!("the manifest of version {} is missing", head.version));
        }
        let Some(mismatch) = mismatch else { return Ok(None) };
        // A flip between those reads explains all of that.
        if self.state(feed).await?.head != state.head {
            return Ok(None);
        }
        Ok(Some(format!(
            "the state and the files of {feed} disagree: {mismatch}. Restore both from one \
             backup, or go on from the newest whole version with: {} recover {feed}",
            self.dependencies.command
        )))
    }
}

/// `mirror` was read after `state`.
fn compare(state: &FeedState, mirror: &Head) -> Option<String> {
    let theirs = format!("current.json names version {}", mirror.version);
    let Some(head) = &state.head else {
        return Some(format!("{theirs}, and the state has none"));
    };
    if mirror.sequence < state.mirrored {
        return Some(format!("{theirs}, and is older than the state"));
    }
    let is_unknown = mirror.sequence >= head.sequence && mirror.manifest != head.manifest;
    is_unknown.then(|| format!("{theirs}, and is newer than the state"))
}
