//! Reads photos, and makes their sizes. It is a crate of its own so that only the programs that
//! fetch photos link the image code.
//!
//! A photo is decoded once, to sRGB, by `jpeg` or `decode`. `picture` then resizes it for each size,
//! turns it upright, and encodes it without any metadata.
//!
//! This crate is internal to feedflip, whose interface is its commands, routes and files.

mod colour;
mod decode;
mod jpeg;
mod picture;
#[cfg(test)]
mod tests;

use std::num::NonZero;
use std::thread::available_parallelism;

use async_trait::async_trait;
use bytes::Bytes;
use feedflip_core::config::{Dimensions, PhotoFormat};
use feedflip_engine::ports::{PhotoError, Resized, Resizer};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use self::decode::FileType;

/// The most photos that are decoded at once, however many cores there are.
const MAX_THREADS: u32 = 8;

/// A photo with more pixels is decoded alone, to bound the memory.
const LARGE_PIXELS: u64 = 30_000_000;

/// Resizes on a thread for each core.
pub struct ThreadedResizer {
    threads: u32,
    permits: Semaphore,
}

impl Default for ThreadedResizer {
    fn default() -> Self {
        let threads = (available_parallelism().map_or(1, NonZero::get) as u32).min(MAX_THREADS);
        Self { threads, permits: Semaphore::new(threads as usize) }
    }
}

#[async_trait]
impl Resizer for ThreadedResizer {
    async fn resize(
        &self,
        file: Bytes,
        sizes: Vec<Dimensions>,
        format: PhotoFormat,
    ) -> Result<Resized, PhotoError> {
        let header = file.clone();
        let pixels = on_thread(move || FileType::of(&header)?.pixels(&header)).await?;
        let threads = if pixels > LARGE_PIXELS { self.threads } else { 1 };
        let _permits = self.permits.acquire_many(threads).await;
        on_thread(move || resize(&file, &sizes, format)).await
    }
}

/// A decoder that panics on a file fails only that photo.
async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, PhotoError> + Send + 'static,
) -> Result<T, PhotoError> {
    spawn_blocking(work).await.map_err(decode::damaged)?
}

/// Without any `sizes` the photo is still decoded, since only that shows whether it is whole.
fn resize(file: &[u8], sizes: &[Dimensions], format: PhotoFormat) -> Result<Resized, PhotoError> {
    let file_type = FileType::of(file)?;
    let extension = file_type.extension();
    let Some(mut picture) = file_type.decode(file, sizes)? else {
        return Ok(Resized { extension, dimensions: None, files: Vec::new() });
    };
    if format == PhotoFormat::Jpeg {
        picture = picture.on_white();
    }
    let files = sizes.iter().map(|size| picture.encode(*size, format).map(Bytes::from));
    let files = files.collect::<Result<_, _>>()?;
    Ok(Resized { extension, dimensions: Some(picture.upright), files })
}
