//! The runtime's threads, as the pool on which a coordinator maps its batches.

use feedflip_engine::ports::Pool;
use futures::future::BoxFuture;

use crate::turn;

pub struct Threads;

impl Pool for Threads {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn size(&self) -> usize {
        turn::workers()
    }
}
