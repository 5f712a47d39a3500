//! The list of currently rejected records.
//!
//! Each [`Reject`] refers to a stored copy of its input, so that a later run can retry it under new
//! rules without the source sending it again.

use std::sync::Arc;

use feedflip_core::error::Result;
use feedflip_core::format::{Versioned, encode_lines};
use feedflip_core::hash::Hash;
use feedflip_core::record::{Position, Problem};
use feedflip_core::text::{name_of, quote};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BlobRange, FeedFiles, RunId};
use crate::blobs::hash_in;
use crate::sorted::{Pages, read_lines};

/// The most rejects that are stored where no object depends on them: those without an id, and
/// those of a run that has failed.
pub const MAX_LISTED_REJECTS: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub problem: Problem,
    pub position: Position,
    /// The start of the first run that rejected this record for this reason.
    pub since: Timestamp,
    pub input: BlobRange,
    /// Whether the input is a whole record, which other rules might accept.
    pub is_readable: bool,
    /// In a feed with `media`, the key of the archive that it came in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<Arc<str>>,
}

impl Versioned for Reject {
    const FORMAT: u32 = 1;
}

impl Reject {
    pub fn describe(&self) -> String {
        let id = self.id.as_deref().map(|id| name_of(id, self.label.as_deref()));
        let id = id.as_deref().unwrap_or("a record without an id");
        let field = self.problem.field.as_deref().map(|field| format!(", field {}", quote(field)));
        format!("{id} ({}{}): {}", self.position, field.unwrap_or_default(), self.problem.reason)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RejectsFile {
    pub key: String,
    pub lines: u64,
}

impl RejectsFile {
    pub async fn read(file: Option<&Self>, files: &FeedFiles) -> Result<Vec<Reject>> {
        match file {
            Some(file) => files.read_lines(&file.key).await,
            None => Ok(Vec::new()),
        }
    }

    /// Streams the rejects, in bounded memory.
    pub fn pages(&self, files: &FeedFiles) -> Pages<'static, Reject> {
        read_lines(Arc::clone(&files.blobs), self.key.clone())
    }

    /// Writes `rejects`, unless there are none. If the `standing` file has the same content, it is
    /// reused.
    pub async fn write(
        files: &FeedFiles,
        run: &RunId,
        rejects: &[Reject],
        standing: Option<&Self>,
    ) -> Result<Option<Self>> {
        if rejects.is_empty() {
            return Ok(None);
        }
        let bytes = encode_lines(rejects);
        if standing.is_some_and(|file| hash_in(&file.key) == Some(Hash::of(&bytes))) {
            return Ok(standing.cloned());
        }
        let key = files.write(run, "rejects/list.jsonl", bytes).await?;
        Ok(Some(Self { key, lines: rejects.len() as u64 }))
    }
}
