//! The ports for destinations: a [`Portal`] takes one request at a time, and a file is written
//! whole.
//!
//! Retries and rate limits are the engine's job, so an implementation must not repeat a portal's
//! request.

use async_trait::async_trait;
use bytes::Bytes;
use feedflip_core::config::{Destination, Method};
use feedflip_core::error::SinkError;
use feedflip_core::record::Object;
use futures::stream::BoxStream;
use jiff::Timestamp;

/// Reaches the destinations that a feed names.
#[async_trait]
pub trait Sinks: Send + Sync {
    /// Resolves the destination's credentials, and returns a client for it.
    async fn open(
        &self,
        config: &Destination,
        now: Timestamp,
    ) -> Result<Box<dyn Portal>, SinkError>;

    /// Atomically replaces a file with `objects`. On failure the file is left as it was.
    async fn write(
        &self,
        config: &Destination,
        version: u64,
        objects: BoxStream<'_, Result<Object, SinkError>>,
    ) -> Result<(), SinkError>;

    /// Whether the destination is a file that is known not to exist.
    fn is_missing(&self, config: &Destination) -> bool;
}

#[async_trait]
pub trait Portal: Send + Sync {
    /// Makes exactly one request, and is over within the destination's `timeout`.
    async fn send(&self, request: Request, now: Timestamp) -> Result<Reply, SinkError>;
}

#[derive(Debug, Clone)]
pub struct Request {
    pub method: Method,
    /// The URL, with its `${NAME}` placeholders not yet expanded.
    pub url: String,
    /// The content type and the body. A content type in the destination's headers takes precedence.
    pub body: Option<(&'static str, Bytes)>,
    pub idempotency_key: String,
}

#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<Timestamp>,
    pub body: Bytes,
    /// A description for messages: the status and the start of the body, without secrets.
    pub words: String,
}
