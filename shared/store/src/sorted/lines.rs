//! Reads a file of lines of any size, in bounded memory.
//!
//! The file is checked against its hash before any line is passed on. A file that fits the reader's
//! window is read once. A larger one is read a second time, a window at a time.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::{PAGE_ITEMS, Pages};
use crate::blobs::{PART_BYTES, check, read_range};
use crate::ports::Blobs;

/// The lines of the file at `key`.
pub fn read_lines<T: DeserializeOwned + Versioned + Send + 'static>(
    blobs: Arc<dyn Blobs>,
    key: String,
) -> Pages<'static, T> {
    stream::once(LineReader::open(blobs, key, PART_BYTES))
        .map_ok(LineReader::into_pages)
        .try_flatten()
        .boxed()
}

pub(super) struct LineReader {
    blobs: Arc<dyn Blobs>,
    key: String,
    /// How many bytes are fetched at a time.
    window: usize,
    /// Fetched, but not parsed yet.
    buffer: Bytes,
    unfetched: Range<u64>,
}

impl LineReader {
    pub async fn open(blobs: Arc<dyn Blobs>, key: String, window: usize) -> Result<Self> {
        let (mut buffer, size) = check(&*blobs, &key).await?;
        if buffer.len() > window {
            // A copy, so that the rest is freed.
            buffer = Bytes::copy_from_slice(&buffer[..window]);
        }
        Ok(Self { blobs, key, window, unfetched: buffer.len() as u64..size, buffer })
    }

    pub fn into_pages<T: DeserializeOwned + Versioned + Send + 'static>(self) -> Pages<'static, T> {
        let next = |(mut reader, is_at_start): (Self, bool)| async move {
            if is_at_start {
                let header = reader.next_line().await?.unwrap_or_default();
                format::check::<T>(&reader.key, &header)?;
            }
            let page = reader.next_page().await?;
            Ok((!page.is_empty()).then_some((page, (reader, false))))
        };
        stream::try_unfold((self, true), next).boxed()
    }

    async fn next_page<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < PAGE_ITEMS
            && bytes < self.window
            && let Some(line) = self.next_line().await?
        {
            bytes += line.len();
            page.push(format::parse(&self.key, &line)?);
        }
        Ok(page)
    }

    async fn next_line(&mut self) -> Result<Option<Bytes>> {
        while !self.unfetched.is_empty() && memchr::memchr(b'\n', &self.buffer).is_none() {
            // A line that is longer than the window doubles the buffer until it fits.
            let length = self.window.max(self.buffer.len()) as u64;
            let range = self.unfetched.start..self.unfetched.end.min(self.unfetched.start + length);
            self.unfetched.start = range.end;
            let more = read_range(&*self.blobs, &self.key, range).await?;
            self.buffer = [&self.buffer[..], &more].concat().into();
        }
        Ok((!self.buffer.is_empty()).then(|| format::take_line(&mut self.buffer)))
    }
}
