//! How a run passes on: from the coordinator to the workers, and from the last to the finalizer.

use feedflip_core::error::Result;
use feedflip_core::hash::Hash;

use crate::engine::Engine;
use crate::message::{FencingToken, Job, Message, RunId, Work};
use crate::state::{Lock, Phase};

impl Engine {
    /// Marks stored batches as pending and sends them.
    pub(crate) async fn dispatch(&self, lease: &FencingToken, batches: &[Hash]) -> Result<()> {
        for batch in batches {
            self.dependencies
                .state
                .add_pending(&lease.feed, lease.run.number(), &batch.to_string())
                .await?;
        }
        self.send_batches(lease, batches.iter().copied()).await
    }

    pub(crate) async fn send_batches(
        &self,
        lease: &FencingToken,
        batches: impl Iterator<Item = Hash>,
    ) -> Result<()> {
        let work = |batch| {
            let (feed, run) = (lease.feed.clone(), lease.run.clone());
            Message(Job::Work(Work { feed, run, batch, hops: 0 }))
        };
        let messages = batches.map(work).collect();
        Ok(self.dependencies.queue.send(messages).await?)
    }

    /// The coordinator asks this after sealing and each worker after finishing, both with
    /// consistent reads. Whichever is last sees the other's write, so nobody has to poll.
    pub(crate) async fn call_finalizer_if_done(&self, feed: &str, run: &RunId) -> Result<()> {
        let is_sealed = |lock: &Lock| {
            lock.run == *run && !lock.is_deferred && matches!(lock.phase, Phase::Sealed { .. })
        };
        let Some(lock) = self.state(feed).await?.lock.filter(is_sealed) else {
            return Ok(());
        };
        if self.dependencies.state.any_pending(feed, run.number()).await? {
            return Ok(());
        }
        self.send(Job::Finalize(lock.lease(feed))).await
    }
}
