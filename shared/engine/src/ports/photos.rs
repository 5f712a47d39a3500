//! The ports for photos: the hosts that they come from, the resizer, and the place that they go to.
//!
//! Retries are the engine's job, so an implementation must not repeat a request.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use feedflip_core::config::{Dimensions, Media, PhotoFormat};
use feedflip_core::error::SourceError;
use feedflip_store::ports::{Blobs, StoreResult};
use jiff::Timestamp;

use crate::rate::limiter::RateLimiter;

#[derive(Clone)]
pub struct PhotoPorts {
    pub hosts: Arc<dyn PhotoHosts>,
    pub resizer: Arc<dyn Resizer>,
    pub places: Arc<dyn Places>,
}

#[async_trait]
pub trait PhotoHosts: Send + Sync {
    /// Resolves the credentials, and returns a client that takes a turn for each request.
    async fn open(
        &self,
        config: &Media,
        limiter: RateLimiter,
    ) -> Result<Box<dyn PhotoClient>, SourceError>;
}

#[async_trait]
pub trait PhotoClient: Send + Sync {
    /// Asks no host but the configured ones. An error is one that any photo would meet.
    async fn download(
        &self,
        address: &str,
        validator: Option<&str>,
    ) -> Result<Downloaded, SourceError>;
}

pub enum Downloaded {
    File {
        bytes: Bytes,
        validator: Option<String>,
    },
    /// It is still the one that the validator is of.
    Unchanged,
    Failed(PhotoError),
}

#[async_trait]
pub trait Resizer: Send + Sync {
    /// Checks that `file` is a whole photo or PDF, and makes each of `sizes` of a photo.
    async fn resize(
        &self,
        file: Bytes,
        sizes: Vec<Dimensions>,
        format: PhotoFormat,
    ) -> Result<Resized, PhotoError>;
}

#[derive(Debug)]
pub struct Resized {
    /// That of the source's type.
    pub extension: &'static str,
    /// Those of the upright source. A PDF has neither these nor any `files`.
    pub dimensions: Option<Dimensions>,
    pub files: Vec<Bytes>,
}

/// Why one photo has failed. The text holds no secret.
#[derive(Debug, Clone, PartialEq)]
pub struct PhotoError {
    pub reason: String,
    pub is_transient: bool,
    /// Until when its host wants no further request.
    pub pause_until: Option<Timestamp>,
}

impl PhotoError {
    pub fn transient(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_transient: true, pause_until: None }
    }

    pub fn permanent(reason: impl Into<String>) -> Self {
        Self { is_transient: false, ..Self::transient(reason) }
    }
}

/// Reaches the folders and buckets that `media.to` names.
#[async_trait]
pub trait Places: Send + Sync {
    /// The store of that place, and what each of its keys begins with.
    async fn open(&self, to: &str) -> StoreResult<(Arc<dyn Blobs>, String)>;
}
