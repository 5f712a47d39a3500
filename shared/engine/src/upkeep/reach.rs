//! The files that a feed's kept versions consist of.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use feedflip_core::error::{Error, Result};
use feedflip_core::time::age;
use feedflip_store::feed::{FeedFiles, Manifest, RejectsFile};
use futures::TryStreamExt;

use super::Upkeep;
use crate::state::FeedState;

type Keys = BTreeSet<Arc<str>>;

impl Upkeep {
    pub(super) async fn reach(&self, state: &FeedState) -> Result<Keys> {
        let files = &self.feeds.files(&state.feed);
        let mut manifest = Manifest::read(files, state.manifest_key()).await?;
        let mut reached: Keys =
            manifest.marks.iter().map(|mark| mark.manifest.as_str().into()).collect();
        reached.extend(state.failed_rejects.iter().map(|file| file.key.as_str().into()));
        // An object is in the oldest version, or came with a later one. So only one index has to
        // be read, however many versions are kept.
        loop {
            reach_lists(files, &manifest, &mut reached).await?;
            if manifest.version > state.oldest_kept {
                reach_new_objects(files, &manifest, &mut reached).await?;
            }
            if manifest.version <= state.oldest_version() {
                break;
            }
            manifest = Manifest::read(files, manifest.parent.as_deref()).await?;
        }
        // While nothing has been dropped, all of the oldest version counts as new.
        if state.oldest_kept > 0 {
            let mut pages = manifest.index.pages(files).await?;
            while let Some(page) = pages.try_next().await? {
                reached.extend(page.into_iter().filter_map(|entry| Some(entry.object?.key)));
            }
        }
        Ok(reached)
    }

    /// Adds the manifests that readers may still have: those replaced within the grace period, and
    /// those that the mirror may be at. Their objects belong to versions that are kept anyway,
    /// unless compaction has moved them.
    pub(super) async fn reach_replaced(
        &self,
        state: &FeedState,
        grace: Duration,
        reached: &mut Keys,
    ) -> Result<()> {
        let files = &self.feeds.files(&state.feed);
        let mut manifest = Manifest::read(files, state.manifest_key()).await?;
        while manifest.replaces.is_some()
            && (manifest.sequence > state.mirrored
                || age(manifest.created, self.runtime.now()) < grace)
        {
            reached.extend(manifest.emptied_packs.iter().map(|key| key.as_str().into()));
            let earlier = async {
                let earlier = Manifest::read(files, manifest.replaces.as_deref()).await?;
                reach_lists(files, &earlier, reached).await.map(|()| earlier)
            };
            match earlier.await {
                Ok(earlier) => manifest = earlier,
                // A collection with a shorter grace period has been here.
                Err(Error::Damaged { .. }) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Adds a manifest and all that it reaches, but for its objects.
async fn reach_lists(files: &FeedFiles, manifest: &Manifest, reached: &mut Keys) -> Result<()> {
    let unread = manifest.rejects.as_ref().filter(|file| !reached.contains(file.key.as_str()));
    reached
        .extend(RejectsFile::read(unread, files).await?.into_iter().map(|reject| reject.input.key));
    reached.extend(manifest.keys().map(Arc::from));
    Ok(())
}

async fn reach_new_objects(
    files: &FeedFiles,
    manifest: &Manifest,
    reached: &mut Keys,
) -> Result<()> {
    reached.extend(manifest.new_packs.iter().map(|key| key.as_str().into()));
    if manifest.has_new_files {
        let mut pages = manifest.pages_of_changes(files);
        while let Some(page) = pages.try_next().await? {
            reached.extend(page.into_iter().filter_map(|change| Some(change.object?.key)));
        }
    }
    Ok(())
}
