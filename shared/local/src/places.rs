//! The places for photos that one server can reach.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use feedflip_core::config::SourceKind;
use feedflip_core::error::StoreError;
use feedflip_engine::ports::Places;
use feedflip_store::ports::{Blobs, StoreResult};

use crate::Folder;

pub struct LocalPlaces {
    /// The folder that relative names start from.
    pub base: PathBuf,
    /// `None` in a build without AWS.
    pub buckets: Option<Arc<dyn Places>>,
}

#[async_trait]
impl Places for LocalPlaces {
    async fn open(&self, to: &str) -> StoreResult<(Arc<dyn Blobs>, String)> {
        match (SourceKind::of(to), &self.buckets) {
            (SourceKind::File, _) => {
                Ok((Arc::new(Folder::new(&self.base.join(to))), String::new()))
            }
            (_, Some(buckets)) => buckets.open(to).await,
            (_, None) => Err(StoreError::new(
                format!("reach {to}"),
                "this feedflip was built without its `aws` feature",
            )),
        }
    }
}
