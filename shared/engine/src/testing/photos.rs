//! For tests: a host of photos, a resizer and a place for the files, all in memory.
//!
//! A photo's bytes are the last part of its address, without any query. The host answers 404 for a
//! part that begins with `gone`.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;
use feedflip_core::config::{Dimensions, Media, PhotoFormat};
use feedflip_core::error::SourceError;
use feedflip_store::memory::Memory;
use feedflip_store::ports::{Blobs, StoreResult};

use crate::RateLimiter;
use crate::ports::{
    Downloaded, PhotoClient, PhotoError, PhotoHosts, PhotoPorts, Places, Resized, Resizer,
};

#[derive(Clone, Default)]
pub struct MemoryPhotos {
    pub place: Arc<Memory>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl MemoryPhotos {
    pub fn ports(&self) -> PhotoPorts {
        let photos = Arc::new(self.clone());
        PhotoPorts { hosts: photos.clone(), resizer: photos.clone(), places: photos }
    }

    /// The addresses that have been asked for.
    pub fn requests(&self) -> MutexGuard<'_, Vec<String>> {
        self.requests.lock().unwrap()
    }

    pub fn name_in(address: &str) -> &str {
        address.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap()
    }
}

#[async_trait]
impl PhotoHosts for MemoryPhotos {
    async fn open(&self, _: &Media, _: RateLimiter) -> Result<Box<dyn PhotoClient>, SourceError> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl PhotoClient for MemoryPhotos {
    async fn download(
        &self,
        address: &str,
        validator: Option<&str>,
    ) -> Result<Downloaded, SourceError> {
        self.requests().push(address.to_owned());
        Ok(match Self::name_in(address) {
            name if name.starts_with("gone") => {
                Downloaded::Failed(PhotoError::transient("it answered 404"))
            }
            name if validator == Some(name) => Downloaded::Unchanged,
            name => {
                Downloaded::File { bytes: name.to_owned().into(), validator: Some(name.to_owned()) }
            }
        })
    }
}

#[async_trait]
impl Resizer for MemoryPhotos {
    /// A size is the text of the photo and of its box.
    async fn resize(
        &self,
        file: Bytes,
        sizes: Vec<Dimensions>,
        _: PhotoFormat,
    ) -> Result<Resized, PhotoError> {
        let files =
            sizes.iter().map(|size| format!("{} {size}", String::from_utf8_lossy(&file)).into());
        Ok(Resized {
            extension: "png",
            dimensions: Some(Dimensions { width: 4, height: 3 }),
            files: files.collect(),
        })
    }
}

#[async_trait]
impl Places for MemoryPhotos {
    async fn open(&self, to: &str) -> StoreResult<(Arc<dyn Blobs>, String)> {
        Ok((self.place.clone(), format!("{to}/")))
    }
}
