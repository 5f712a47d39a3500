//! Where a version goes: portals and files.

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
    /// Gets the credentials ready.
    async fn open(
        &self,
        config: &Destination,
        now: Timestamp,
    ) -> Result<Box<dyn Portal>, SinkError>;

    /// Replaces a file with all of `objects` at once, or leaves it as it is.
    async fn write(
        &self,
        config: &Destination,
        version: u64,
        objects: BoxStream<'_, Result<Object, SinkError>>,
    ) -> Result<(), SinkError>;

    /// Whether it is a file that is known not to be there.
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
    /// With its `${NAME}` still in it.
    pub url: String,
    /// With the content type to give it, unless the destination's headers have one.
    pub body: Option<(&'static str, Bytes)>,
    pub idempotency_key: String,
}

#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<Timestamp>,
    pub body: Bytes,
    /// The status and the start of the body, without secrets.
    pub words: String,
}
