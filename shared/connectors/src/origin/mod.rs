//! The places a feed's bytes come from: a file, a URL, or S3.

pub(crate) mod file;
pub(crate) mod url;

use std::io::{self, Read};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::pipe::{Pump, pipe};

/// Bytes as they arrive. It fails, rather than ends, if it is cut short.
pub type Body = BoxStream<'static, io::Result<Bytes>>;

/// An open source.
pub(crate) struct Download {
    pub bytes: Box<dyn Read + Send>,
    pub pump: Option<Pump>,
    /// Where `bytes` begins: at or before the offset that was asked for.
    pub offset: u64,
    /// Of the whole source.
    pub length: Option<u64>,
    /// Changes whenever the content does. Without one, a scan cannot be resumed.
    pub edition: Option<String>,
    pub can_seek: bool,
}

impl Download {
    pub fn of(
        body: Body,
        offset: u64,
        length: Option<u64>,
        edition: Option<String>,
        can_seek: bool,
    ) -> Self {
        let (pipe, pump) = pipe(body);
        Self { bytes: Box::new(pipe), pump: Some(pump), offset, length, edition, can_seek }
    }
}

/// Reads `s3://` sources. It is a trait so that this crate needs no AWS SDK.
#[async_trait]
pub trait ObjectStore: Send + Sync {
    /// The object from `offset` on, or why it cannot be read. An object that is too short for
    /// `offset` may be given from its start.
    async fn read(&self, bucket: &str, key: &str, offset: u64) -> Result<StoredObject, String>;
}

pub struct StoredObject {
    pub body: Body,
    /// Where `body` begins.
    pub offset: u64,
    /// Of the whole object.
    pub length: Option<u64>,
    pub etag: Option<String>,
}
