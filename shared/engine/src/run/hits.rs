//! A *hit* is a record that the scan recognised by its bytes, as a row of the base index.
//!
//! The scan leaves an array with an item for each row: the number of its hit in the scan, or 0. The
//! number tells a reduce task where a hit stood among other records with its id.

use std::collections::HashMap;

use bytes::Bytes;
use feedflip_core::error::Result;
use feedflip_store::feed::FeedFiles;
use feedflip_store::upload::Upload;
use serde::{Deserialize, Serialize};

/// The stored array.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Hits {
    rows_per_file: u64,
    files: Vec<String>,
}

impl Hits {
    pub async fn write(
        upload: &mut Upload,
        numbers: impl Iterator<Item = u32>,
        rows_per_file: usize,
    ) -> Result<Self> {
        let files = write_numbers(upload, "work/hits.bin", numbers, rows_per_file).await?;
        Ok(Self { rows_per_file: rows_per_file as u64, files })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn reader<'a>(&'a self, files: &'a FeedFiles) -> HitsReader<'a> {
        HitsReader { files, hits: self, fetched: HashMap::new(), current: (0, Bytes::new()) }
    }
}

/// Stores `numbers` in files of little-endian `u32`s, and returns their keys.
pub(crate) async fn write_numbers(
    upload: &mut Upload,
    name: &str,
    mut numbers: impl Iterator<Item = u32>,
    per_file: usize,
) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    loop {
        let file = Vec::from_iter(numbers.by_ref().take(per_file).flat_map(u32::to_le_bytes));
        if file.is_empty() {
            return Ok(keys);
        }
        keys.push(upload.add(name, file).await?);
    }
}

/// Fetches the files as they are needed. A range of ids needs a few for each layer.
pub(crate) struct HitsReader<'a> {
    files: &'a FeedFiles,
    hits: &'a Hits,
    fetched: HashMap<u64, Bytes>,
    /// The file that was used last, and its first row.
    current: (u64, Bytes),
}

impl HitsReader<'_> {
    /// The number of the record that hit `row`, if any did.
    pub async fn number_of(&mut self, row: u64) -> Result<Option<u64>> {
        if self.at_hand(row).is_none() {
            self.turn_to(row).await?;
        }
        Ok(self.at_hand(row).filter(|number| *number > 0))
    }

    fn at_hand(&self, row: u64) -> Option<u64> {
        let (first_row, file) = &self.current;
        let item = file.as_chunks().0.get(row.checked_sub(*first_row)? as usize)?;
        Some(u32::from_le_bytes(*item).into())
    }

    async fn turn_to(&mut self, row: u64) -> Result<()> {
        let Some(file) = row.checked_div(self.hits.rows_per_file) else { return Ok(()) };
        let Some(key) = self.hits.files.get(file as usize) else { return Ok(()) };
        if !self.fetched.contains_key(&file) {
            let bytes = self.files.read(key).await?;
            self.fetched.insert(file, bytes);
        }
        self.current = (file * self.hits.rows_per_file, self.fetched[&file].clone());
        Ok(())
    }
}
