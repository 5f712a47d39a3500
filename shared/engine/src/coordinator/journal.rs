//! A scan's checkpoints: a chain of files, each with what was read since the one before.
//!
//! The run's lock names the newest file. A [`Journal`] holds what the scan has accumulated outside
//! the change detector: the source's bookmark, the batches sent, and the warnings.

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use feedflip_core::text::clip;
use feedflip_store::feed::{FeedFiles, RunId};
use serde::{Deserialize, Serialize};

use super::detector::ScanProgress;

const MAX_WARNINGS: usize = 10;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Segment {
    previous: Option<String>,
    #[serde(rename = "sightings")]
    progress: ScanProgress,
    batches: Vec<Hash>,
    // The fields below describe the whole scan so far, not just this segment.
    #[serde(default)]
    edition: Option<String>,
    #[serde(default)]
    is_full: Option<bool>,
    may_skip_records: bool,
    #[serde(default)]
    total: Option<u64>,
    bookmark: Option<String>,
    warnings: Vec<String>,
}

impl Versioned for Segment {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Default)]
pub(super) struct Journal {
    /// The position at which to resume reading the source.
    pub bookmark: Option<String>,
    pub edition: Option<String>,
    /// Whether every section so far has met `full_when`. `None` until one has been tested.
    pub is_full: Option<bool>,
    pub may_skip_records: bool,
    /// How many records the source says that it has.
    pub total: Option<u64>,
    pub warnings: Vec<String>,
    /// All the run's batches so far.
    pub batches: Vec<Hash>,
    saved_batches: usize,
    last: Option<String>,
}

impl Journal {
    /// Reads the chain that ends at `last`. The next checkpoint starts a new chain and must repeat
    /// the returned progress, so that no chain spans more than one invocation.
    pub async fn read(files: &FeedFiles, last: Option<&str>) -> Result<(Self, ScanProgress)> {
        let mut segments = Vec::new();
        let mut next = last.map(str::to_owned);
        while let Some(key) = next {
            let mut segment: Segment = files.read_document(&key).await?;
            next = segment.previous.take();
            segments.push(segment);
        }
        let (mut journal, mut progress) = (Self::default(), ScanProgress::default());
        for segment in segments.into_iter().rev() {
            progress.append(segment.progress);
            journal.batches.extend(segment.batches);
            (journal.edition, journal.is_full) = (segment.edition, segment.is_full);
            journal.may_skip_records = segment.may_skip_records;
            journal.total = segment.total;
            (journal.bookmark, journal.warnings) = (segment.bookmark, segment.warnings);
        }
        Ok((journal, progress))
    }

    pub async fn bookmark_at(files: &FeedFiles, checkpoint: &str) -> Result<Option<String>> {
        Ok(files.read_document::<Segment>(checkpoint).await?.bookmark)
    }

    /// Writes a checkpoint, in files of up to `most` ids each, and returns the key of the last.
    pub async fn write(
        &mut self,
        files: &FeedFiles,
        run: &RunId,
        mut progress: ScanProgress,
        most: usize,
    ) -> Result<String> {
        while let Some(front) = progress.take_front(most) {
            self.write_segment(files, run, front).await?;
        }
        self.write_segment(files, run, progress).await
    }

    async fn write_segment(
        &mut self,
        files: &FeedFiles,
        run: &RunId,
        progress: ScanProgress,
    ) -> Result<String> {
        let segment = Segment {
            previous: self.last.take(),
            progress,
            batches: self.batches[self.saved_batches..].to_vec(),
            bookmark: self.bookmark.clone(),
            edition: self.edition.clone(),
            is_full: self.is_full,
            may_skip_records: self.may_skip_records,
            total: self.total,
            warnings: self.warnings.clone(),
        };
        let key = files.write(run, "work/checkpoint.json", format::encode(&segment)).await?;
        self.saved_batches = self.batches.len();
        Ok(self.last.insert(key).clone())
    }

    pub fn warn(&mut self, warning: &str) {
        let warning = clip(warning, 500);
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
