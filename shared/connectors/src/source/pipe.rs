//! Lets a reader's thread read from an asynchronous download.

use std::io::{self, Read};

use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::mpsc;

use crate::transport::Body;

/// The reading end. Once the [`Pump`] is dropped it fails, so its thread never outlives a scan.
pub(crate) struct Pipe {
    /// `None` marks the proper end, which a channel that has merely closed must not pass for.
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
