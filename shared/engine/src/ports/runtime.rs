//! The ports for the message queue and for counting billable requests.

use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::error::Result;
use feedflip_store::ports::StoreResult;

use crate::message::{Job, Message};
use crate::usage::Usage;

/// Delivers each message to [`Engine::handle`](crate::Engine::handle): at least once, in any order.
#[async_trait]
pub trait Queue: Send + Sync {
    async fn send(&self, messages: Vec<Message>) -> StoreResult<()>;

    /// Sends a message that is delivered after `delay`, which is 15 minutes at most.
    async fn send_after(&self, message: Message, delay: Duration) -> StoreResult<()>;
}

impl dyn Queue {
    pub(crate) async fn push(&self, job: Job) -> Result<()> {
        Ok(self.send(vec![Message(job)]).await?)
    }
}

/// Counts the requests of a process that handles one message at a time.
pub trait Meter: Send + Sync {
    /// Returns the counts, and resets them.
    fn take(&self) -> Usage;
}
