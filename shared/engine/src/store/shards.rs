//! Lines sorted by id and cut into files, so that one id is found with one read.

use serde::{Deserialize, Serialize};

use super::Files;
use crate::error::Result;
use crate::format::encode_lines;
use crate::message::RunId;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub key: String,
    /// The id on its first line.
    pub first: String,
    pub lines: u64,
}

impl Shard {
    pub async fn write<T: Serialize + Sync>(
        files: Files<'_>,
        run: &RunId,
        name: &str,
        first: &str,
        lines: &[T],
    ) -> Result<Self> {
        let key = files.write(run, name, encode_lines(lines)).await?;
        Ok(Self { key, first: first.to_owned(), lines: lines.len() as u64 })
    }

    /// The only one of `shards` that can hold `id`.
    pub fn holding<'a>(shards: &'a [Self], id: &str) -> Option<&'a Self> {
        shards[..shards.partition_point(|shard| shard.first.as_str() <= id)].last()
    }
}
