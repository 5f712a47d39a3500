//! A scan's checkpoints: a chain of files, each with what was added since the one before.
//!
//! The run's lock names the newest file. The sieve's hits are in binary files beside the chain.

use std::collections::BTreeSet;
use std::mem;

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use feedflip_core::text::clip;
use feedflip_store::concurrent;
use feedflip_store::feed::FeedFiles;
use feedflip_store::upload::Upload;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::outbox::Sent;
use super::ranges::Sample;
use super::sieve::Sieve;
use crate::run::anomalies::Anomalies;
use crate::run::hits::write_numbers;

const MAX_WARNINGS: usize = 10;
const FILES_AT_ONCE: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
struct Checkpoint {
    previous: Option<String>,
    progress: Progress,
    added: Lists,
}

impl Versioned for Checkpoint {
    const FORMAT: u32 = 2;
}

/// The state of the whole scan so far.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The position at which to resume reading the source.
    pub bookmark: Option<String>,
    pub edition: Option<String>,
    /// Whether every section so far has met `full_when`. `None` until one has been tested.
    pub is_full: Option<bool>,
    pub may_skip_records: bool,
    /// The keys of the archives that its records came in.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub archives: BTreeSet<String>,
    /// How many records have been read, and how many the source says that it has.
    pub seen: u64,
    pub total: Option<u64>,
    /// How many entries the candidates may change.
    pub changes: u64,
    pub anomalies: Anomalies,
    /// Whether unparsable records have come after the list of rejects was full.
    pub has_unlisted_unparsed: bool,
    pub warnings: Vec<String>,
}

impl Progress {
    pub fn warn(&mut self, warning: &str) {
        let warning = clip(warning, 500);
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// What grows with the scan.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Lists {
    pub sent: Vec<Sent>,
    pub samples: Vec<Sample>,
    /// The hashes of unparsable records, whose text may contain other records.
    pub unparsed: BTreeSet<Hash>,
    /// The `scope` values of the sections and the candidates.
    pub scopes: BTreeSet<String>,
    /// Files of hits, each a row's number and a record's, as little-endian `u32`s.
    hit_files: Vec<String>,
}

impl Lists {
    fn append(&mut self, later: Self) {
        self.sent.extend(later.sent);
        self.samples.extend(later.samples);
        self.unparsed.extend(later.unparsed);
        self.scopes.extend(later.scopes);
        self.hit_files.extend(later.hit_files);
    }
}

#[derive(Debug, Default)]
pub(super) struct Journal {
    pub progress: Progress,
    /// What the next checkpoint has to add.
    pub unsaved: Lists,
    saved: Lists,
    /// The number of records up to which the hits are stored.
    hits_saved: u64,
    last: Option<String>,
}

impl Journal {
    /// Reads the chain that ends at `last`. The next checkpoint starts a new chain, so that none
    /// spans more than one invocation.
    pub async fn read(files: &FeedFiles, last: Option<&str>) -> Result<Self> {
        let mut checkpoints = Vec::new();
        let mut next = last.map(str::to_owned);
        while let Some(key) = next {
            let mut checkpoint: Checkpoint = files.read_document(&key).await?;
            next = checkpoint.previous.take();
            checkpoints.push(checkpoint);
        }
        let mut journal = Self::default();
        for Checkpoint { progress, added, .. } in checkpoints.into_iter().rev() {
            journal.unsaved.append(added);
            (journal.hits_saved, journal.progress) = (progress.seen, progress);
        }
        Ok(journal)
    }

    pub async fn bookmark_at(files: &FeedFiles, checkpoint: &str) -> Result<Option<String>> {
        Ok(files.read_document::<Checkpoint>(checkpoint).await?.progress.bookmark)
    }

    /// Gives a new `sieve` the hits of earlier invocations.
    pub async fn restore_hits(&self, files: &FeedFiles, sieve: &mut Sieve) -> Result<()> {
        let keys = self.unsaved.hit_files.clone();
        if !keys.is_empty() {
            sieve.load().await?;
        }
        let read = |key: String| async move { files.read(&key).await };
        let mut hit_files = concurrent::in_groups(keys.into_iter().map(read), FILES_AT_ONCE);
        while let Some(file) = hit_files.try_next().await? {
            for hit in file.as_chunks().0.as_chunks().0 {
                sieve.restore(hit.map(u32::from_le_bytes));
            }
        }
        Ok(())
    }

    /// Writes a checkpoint, and returns its key.
    pub async fn write(
        &mut self,
        mut upload: Upload,
        sieve: &Sieve,
        hits_per_file: usize,
    ) -> Result<String> {
        let hits = sieve.hits_after(self.hits_saved).flatten();
        let keys = write_numbers(&mut upload, "work/checkpoint.bin", hits, 2 * hits_per_file);
        self.unsaved.hit_files.extend(keys.await?);
        let checkpoint = Checkpoint {
            previous: self.last.take(),
            progress: self.progress.clone(),
            added: mem::take(&mut self.unsaved),
        };
        let key = upload.add("work/checkpoint.json", format::encode(&checkpoint)).await?;
        upload.flush().await?;
        self.saved.append(checkpoint.added);
        self.hits_saved = self.progress.seen;
        Ok(self.last.insert(key).clone())
    }

    pub fn finish(mut self) -> (Progress, Lists) {
        self.saved.append(self.unsaved);
        (self.progress, self.saved)
    }
}
