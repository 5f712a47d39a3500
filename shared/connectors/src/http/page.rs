//! One reply of a paged source, and the records in it.
//!
//! A page is read whole into memory. The identities of its first and last record, its [`Edges`],
//! show when a source repeats it or when it has changed before a resume.

use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::config::FeedConfig;
use feedflip_core::error::SourceError;
use feedflip_core::record::Record;
use reqwest::header::CONTENT_RANGE;
use reqwest::{StatusCode, Url};
use xxhash_rust::xxh3::xxh3_64;

use super::Session;
use super::retry::Reply;
use crate::formats::{self, Records};

/// The identities of a page's first and last record, or `None` if it is empty.
pub(crate) type Edges = Option<[u64; 2]>;

pub(crate) struct Page {
    pub(super) reply: Reply,
    pub records: Vec<Record>,
    pub warnings: Vec<String>,
    pub sections: Vec<serde_json::Value>,
    pub edges: Edges,
    /// How many records the reply has, including any that are later dropped from `records`.
    pub size: usize,
}

impl Page {
    pub async fn fetch(
        session: &Session,
        url: &Url,
        config: &Arc<FeedConfig>,
    ) -> Result<Self, SourceError> {
        Self::read(session.fetch(url, None).await?, config).await
    }

    pub(super) async fn read(
        mut reply: Reply,
        config: &Arc<FeedConfig>,
    ) -> Result<Self, SourceError> {
        if reply.status != StatusCode::OK && !is_range_of_records(&reply, config) {
            return Err(SourceError::Failed(reply.describe()));
        }
        let (body, headers, shared) =
            (reply.body.clone(), reply.headers.clone(), Arc::clone(config));
        let read = tokio::task::spawn_blocking(move || {
            let text = formats::page_text(body, &headers, &shared)?;
            Ok((records_in(&text, &shared)?, text))
        });
        let read = read.await.unwrap_or_else(|panic| Err(panic.to_string()));
        let (Records { records, warnings, sections }, text) = read.map_err(|cause| {
            SourceError::Failed(format!("it answered {}, but {cause}", reply.status))
        })?;
        reply.body = text;
        let edges = records
            .first()
            .zip(records.last())
            .map(|(first, last)| [first, last].map(|record| identity(record, config)));
        Ok(Self { reply, size: records.len(), records, warnings, sections, edges })
    }
}

/// Whether `reply` is a 206 that holds a page. Some APIs answer 206 for each page but the last, but
/// a range of bytes means a truncated reply.
fn is_range_of_records(reply: &Reply, config: &FeedConfig) -> bool {
    let range = reply.headers.get(CONTENT_RANGE);
    reply.status == StatusCode::PARTIAL_CONTENT
        && config.http.paging.is_some()
        && !range.is_some_and(|range| range.as_bytes().starts_with(b"bytes"))
}

fn records_in(body: &Bytes, config: &FeedConfig) -> Result<Records, String> {
    let read = formats::read_page(body, config)?;
    let records = &read.records;
    // Without `records`, an error message parses as one line of JSON Lines.
    let is_lone_object =
        records.len() == 1 && config.records.is_none() && body.trim_ascii_start().starts_with(b"{");
    if is_lone_object && id_of(&records[0], config).is_none() {
        return Err(format!(
            "it is no list of records. It begins {}",
            formats::excerpt_for(config, body)
        ));
    }
    Ok(read)
}

fn id_of(record: &Record, config: &FeedConfig) -> Option<Vec<String>> {
    config.id.paths().iter().map(|path| path.text_in(&record.text)).collect()
}

/// A hash that identifies a record. It covers only the id if there is one, since other fields may
/// differ with each request.
pub(crate) fn identity(record: &Record, config: &FeedConfig) -> u64 {
    id_of(record, config)
        .map_or_else(|| xxh3_64(&record.text), |id| xxh3_64(id.join("\0").as_bytes()))
}
