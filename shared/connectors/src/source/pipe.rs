//! A bridge from an asynchronous download to the blocking [`Read`] that a format's reader needs.
//!
//! A task, the [`Pump`], feeds a bounded channel, so a slow reader slows the download.

use std::io::{self, Read};

use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::mpsc;

use crate::transport::Body;

/// The reading end. Once the [`Pump`] is dropped it fails, so its thread never outlives a scan.
pub(crate) struct Pipe {
    /// The pieces of the body. `None` marks its end, and a channel that closes without it means
    /// that the download was aborted.
    pieces: mpsc::Receiver<Option<io::Result<Bytes>>>,
    piece: Bytes,
    has_ended: bool,
}

/// The task that downloads. It stops when this is dropped.
pub(crate) struct Pump(tokio::task::JoinHandle<()>);

impl Pump {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task))
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) fn pipe(mut body: Body) -> (Pipe, Pump) {
    let (sender, pieces) = mpsc::channel(4);
    let pump = Pump::spawn(async move {
        loop {
            let piece = body.next().await;
            let is_last = !matches!(piece, Some(Ok(_)));
            if sender.send(piece).await.is_err() || is_last {
                return;
            }
        }
    });
    (Pipe { pieces, piece: Bytes::new(), has_ended: false }, pump)
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() && !self.has_ended {
            match self
                .pieces
                .blocking_recv()
                .ok_or_else(|| io::Error::other("the download stopped"))?
            {
                Some(piece) => self.piece = piece?,
                None => self.has_ended = true,
            }
        }
        let length = self.piece.len().min(buffer.len());
        buffer[..length].copy_from_slice(&self.piece.split_to(length));
        Ok(length)
    }
}
