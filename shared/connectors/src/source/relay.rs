//! Scans whose chunks are produced by a task of their own, ahead of the engine.
//!
//! The producer is a plain loop that sends to an [`Outlet`]. Dropping the scan aborts it.

use async_trait::async_trait;
use feedflip_core::error::SourceError;
use feedflip_engine::ports::{Chunk, Scan};
use tokio::sync::mpsc;

use crate::source::pipe::Pump;

type Delivery = Result<Option<Chunk>, SourceError>;

pub(crate) struct Outlet(mpsc::Sender<Delivery>);

impl Outlet {
    pub async fn send(&self, chunk: Chunk) -> Result<(), SourceError> {
        let abandoned = |_| SourceError::Failed("the scan was abandoned".to_owned());
        self.0.send(Ok(Some(chunk))).await.map_err(abandoned)
    }
}

/// Runs `produce` as a scan, so that it prepares the next chunk while the coordinator works on the
/// current one. The scan is complete only if `produce` returns `Ok`.
pub(crate) fn spawn<F>(produce: impl FnOnce(Outlet) -> F) -> Box<dyn Scan>
where
    F: Future<Output = Result<(), SourceError>> + Send + 'static,
{
    let (sender, chunks) = mpsc::channel(1);
    let producing = produce(Outlet(sender.clone()));
    let pump = Pump::spawn(async move {
        let _ = sender.send(producing.await.map(|()| None)).await;
    });
    Box::new(Relay { chunks, _pump: pump })
}

/// The scan of a source that has nothing new.
pub(crate) fn unchanged(edition: Option<String>, warnings: Vec<String>) -> Box<dyn Scan> {
    let chunk = Chunk { edition, warnings, is_unchanged: true, ..Chunk::default() };
    spawn(|outlet| async move { outlet.send(chunk).await })
}

/// The scan of an invocation whose time is up. It only gives a `bookmark` to hand over with.
pub(crate) fn out_of_time(bookmark: String) -> Box<dyn Scan> {
    spawn(|outlet| async move {
        outlet.send(Chunk { bookmark, ..Chunk::default() }).await?;
        std::future::pending().await
    })
}

struct Relay {
    chunks: mpsc::Receiver<Delivery>,
    _pump: Pump,
}

#[async_trait]
impl Scan for Relay {
    async fn next(&mut self) -> Delivery {
        let stopped = || Err(SourceError::Failed("its reader stopped".to_owned()));
        self.chunks.recv().await.unwrap_or_else(stopped)
    }
}
