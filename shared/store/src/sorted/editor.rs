//! Changes a stored list, and rewrites only the pieces that the changes fall in.

use std::collections::VecDeque;
use std::sync::Arc;

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Keyed, Piece, PieceWriter};
use crate::blobs::read_checked;
use crate::ports::Blobs;
use crate::upload::Upload;

/// Takes lines out of a list and puts lines in, in one pass in order of id.
pub struct PieceEditor<T> {
    blobs: Arc<dyn Blobs>,
    writer: PieceWriter,
    max_lines: usize,
    /// Gives a line's time for [`Piece::oldest`].
    waiting_since: fn(&T) -> Option<Timestamp>,
    /// The pieces that have not been reached yet.
    ahead: VecDeque<Piece>,
    /// What is left of the piece that is open.
    lines: VecDeque<T>,
    /// That piece, as long as nothing in it has changed.
    unchanged: Option<Piece>,
    has_opened_any: bool,
}

impl<T: Keyed + Serialize + DeserializeOwned + Versioned + Send + Sync> PieceEditor<T> {
    /// `writer` writes the pieces that change.
    pub fn new(
        blobs: Arc<dyn Blobs>,
        pieces: Vec<Piece>,
        writer: PieceWriter,
        waiting_since: fn(&T) -> Option<Timestamp>,
    ) -> Self {
        Self {
            blobs,
            max_lines: writer.max_lines,
            writer,
            waiting_since,
            ahead: pieces.into(),
            lines: VecDeque::new(),
            unchanged: None,
            has_opened_any: false,
        }
    }

    /// Removes the line for `id`, if there is one.
    pub async fn take(&mut self, upload: &mut Upload, id: &str) -> Result<Option<T>> {
        self.seek(upload, id.as_bytes()).await?;
        let Ok(place) = self.lines.binary_search_by(|line| line.id().cmp(id.as_bytes())) else {
            return Ok(None);
        };
        self.rewrite(upload, place).await?;
        Ok(self.lines.pop_front())
    }

    /// Adds a line whose id is not in the list, or has just been taken out.
    pub async fn put(&mut self, upload: &mut Upload, line: &T) -> Result<()> {
        self.seek(upload, line.id()).await?;
        // A line before all others joins the first piece, rather than being a piece of its own.
        if !self.has_opened_any
            && let Some(first) = self.ahead.pop_front()
        {
            self.open(first).await?;
        }
        let place = self.lines.partition_point(|other| other.id() < line.id());
        self.rewrite(upload, place).await?;
        self.writer.push(upload, line, (self.waiting_since)(line)).await
    }

    pub async fn finish(mut self, upload: &mut Upload) -> Result<Vec<Piece>> {
        self.close(upload).await?;
        for piece in self.ahead {
            self.writer.reuse(upload, piece).await?;
        }
        self.writer.finish(upload).await
    }

    /// Opens the piece that can hold `id`. Those on the way are not read.
    async fn seek(&mut self, upload: &mut Upload, id: &[u8]) -> Result<()> {
        let is_reached = |piece: &Piece| piece.first.as_bytes() <= id;
        while let Some(piece) = self.ahead.pop_front_if(|piece| is_reached(piece)) {
            self.close(upload).await?;
            if self.ahead.front().is_some_and(is_reached) {
                self.writer.reuse(upload, piece).await?;
            } else {
                self.open(piece).await?;
            }
        }
        Ok(())
    }

    async fn open(&mut self, piece: Piece) -> Result<()> {
        let file = read_checked(&*self.blobs, &piece.key).await?;
        self.lines = format::decode_lines(&piece.key, file)?.into();
        // A full piece is split in halves. Otherwise each line added to it would leave a tiny
        // piece.
        let is_full = self.lines.len() >= self.max_lines;
        self.writer.max_lines = if is_full { self.max_lines / 2 + 1 } else { self.max_lines };
        self.unchanged = Some(piece);
        self.has_opened_any = true;
        Ok(())
    }

    async fn close(&mut self, upload: &mut Upload) -> Result<()> {
        let Some(piece) = self.unchanged.take() else {
            return self.rewrite(upload, self.lines.len()).await;
        };
        self.lines.clear();
        self.writer.reuse(upload, piece).await
    }

    /// Marks the open piece as changed, and writes its next `count` lines again.
    async fn rewrite(&mut self, upload: &mut Upload, count: usize) -> Result<()> {
        self.unchanged = None;
        for line in self.lines.drain(..count) {
            self.writer.push(upload, &line, (self.waiting_since)(&line)).await?;
        }
        Ok(())
    }
}
