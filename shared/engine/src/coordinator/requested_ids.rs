//! The source of an event-triggered run: just the ids that the events named. Workers fetch the
//! details.

use std::collections::BTreeSet;

use async_trait::async_trait;
use feedflip_core::error::SourceError;
use feedflip_core::format::to_json;
use feedflip_core::record::{Position, Record};

use crate::ports::{Chunk, Scan};

const IDS_PER_CHUNK: usize = 1000;

pub(super) struct RequestedIds {
    ids: Vec<String>,
    read: usize,
}

impl RequestedIds {
    pub fn new(ids: BTreeSet<String>, bookmark: Option<&str>) -> Self {
        let read = bookmark.and_then(|bookmark| bookmark.parse().ok()).unwrap_or_default();
        Self { ids: Vec::from_iter(ids), read }
    }
}

#[async_trait]
impl Scan for RequestedIds {
    async fn next(&mut self) -> Result<Option<Chunk>, SourceError> {
        let record = |(id, number)| Record::new(to_json(id), Position::Record(number));
        let ids = self.ids.iter().zip(1..).skip(self.read).take(IDS_PER_CHUNK);
        let records: Vec<_> = ids.map(record).collect();
        self.read += records.len();
        let bookmark = self.read.to_string();
        Ok((!records.is_empty()).then(|| Chunk { records, bookmark, ..Chunk::default() }))
    }
}
