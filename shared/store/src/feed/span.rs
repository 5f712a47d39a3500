//! Shortcuts through a feed's history.
//!
//! Each manifest names its parent, so reaching back 3,000 versions by parents takes 3,000 requests
//! in a row. A manifest therefore also lists [`Span`]s that cover the versions before it.
//!
//! A span is a single version, or eight spans of equal length: 8 versions, 64, 512 and so on. A
//! long span has a file that names its parts, and its parts' changes merged into one list. Any
//! version is then a few requests away, and any range of versions consists of a few dozen spans.
//! Each change is written once more for each level.
//!
//! Spans only repeat what the manifests say. Versions that no span covers are reached by parents.

use feedflip_core::error::{Error, Result, unless_damaged};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{FeedFiles, History, Manifest};
use crate::sorted::{Piece, PieceWriter};
use crate::upload::Upload;

/// The most changes that one run merges. A span with more is read through its parts.
const MAX_MERGED_CHANGES: u64 = 2_000_000;

/// Consecutive versions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: u64,
    pub last: u64,
    /// How many changes those versions have made.
    pub changes: u64,
    /// The key of the version's last manifest for a single version, or else of a [`SpanFile`].
    pub key: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SpanFile {
    /// Oldest first.
    pub parts: Vec<Span>,
    /// The merged changes: a [`Touched`](super::Touched) line for each id. Garbage collection
    /// deletes them with the span's first version.
    pub merged: Option<Vec<Piece>>,
}

impl Versioned for SpanFile {
    const FORMAT: u32 = 1;
}

impl SpanFile {
    pub fn is_stored_at(key: &str) -> bool {
        key.contains("/history/span.")
    }
}

impl Span {
    pub fn is_single(&self) -> bool {
        self.first == self.last
    }

    /// The file of a span of several versions. `None` if it is lost, which only costs a detour.
    pub async fn read(&self, files: &FeedFiles) -> Result<Option<SpanFile>> {
        let file = unless_damaged(files.read_cached(&self.key).await)?;
        file.map(|file| format::decode(&self.key, &file)).transpose()
    }

    /// The key of the last manifest of `version`. If the span that covers it is lost, the first
    /// later version that `spans` lead to takes its place. `None` if there is no such version.
    pub(super) async fn find_manifest(
        files: &FeedFiles,
        spans: &[Self],
        version: u64,
    ) -> Result<Option<String>> {
        // A stack, with the oldest on top.
        let mut ahead = Vec::from_iter(spans.iter().rev().cloned());
        while let Some(span) = ahead.pop() {
            if span.last < version {
                continue;
            }
            if span.is_single() {
                return Ok(Some(span.key));
            }
            if let Some(file) = span.read(files).await? {
                ahead.extend(file.parts.into_iter().rev());
            }
        }
        Ok(None)
    }
}

/// Writes the spans of a new version.
pub(super) struct SpanWriter<'a> {
    pub files: &'a FeedFiles,
    pub upload: &'a mut Upload,
    /// The feed's oldest kept version. The files of earlier ones may be gone.
    pub oldest_kept: u64,
    pub lines_per_piece: usize,
    /// How many spans make the next longer one.
    pub parts: usize,
}

impl SpanWriter<'_> {
    /// The `history` of the version that follows `parent`.
    pub async fn history_after(&mut self, parent: &Manifest) -> Result<Vec<Span>> {
        // The first load is left out. It changes every object, and would be copied for each level.
        let Some(key) = parent.key.clone().filter(|_| parent.version > 1) else {
            return Ok(Vec::new());
        };
        let changes = parent.changes.iter().map(|piece| piece.lines).sum();
        let mut spans = parent.history.clone();
        spans.retain(|span| span.last >= self.oldest_kept);
        spans.push(Span { first: parent.version, last: parent.version, changes, key });
        while let Some(start) = spans.len().checked_sub(self.parts)
            && spans[start..].iter().map(|part| part.last - part.first).all_equal()
        {
            let parts = spans.split_off(start);
            // A part may just have been collected, and a missing shortcut must not fail a run.
            match unless_damaged(self.join(parts).await)? {
                Some(span) => spans.push(span),
                None => spans.clear(),
            }
        }
        Ok(spans)
    }

    async fn join(&mut self, parts: Vec<Span>) -> Result<Span> {
        let (first, last) = (parts[0].first, parts[parts.len() - 1].last);
        let changes = parts.iter().map(|part| part.changes).sum();
        let mut merged = None;
        if first >= self.oldest_kept && changes <= MAX_MERGED_CHANGES {
            merged = Some(self.merge_changes(&parts, first).await?);
        }
        let key = self
            .upload
            .add("history/span.json", format::encode(&SpanFile { parts, merged }))
            .await?;
        // The next longer span may read it at once.
        self.upload.flush().await?;
        Ok(Span { first, last, changes, key })
    }

    async fn merge_changes(&mut self, parts: &[Span], first: u64) -> Result<Vec<Piece>> {
        let mut history = History::new(self.files);
        if let Some(lost) = history.add_spans(parts, first - 1).await?.first() {
            return Err(Error::damaged(&lost.key, "it is missing or unreadable"));
        }
        let mut pages = history.touched("");
        let mut writer = PieceWriter::new("history/list.jsonl", self.lines_per_piece);
        while let Some(page) = pages.try_next().await? {
            for touched in page {
                writer.push(self.upload, &touched, None).await?;
            }
        }
        writer.finish(self.upload).await
    }
}
