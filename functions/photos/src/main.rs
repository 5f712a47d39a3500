//! The fetcher: downloads and resizes a feed's photos, and removes those that no version names.

use std::sync::Arc;

use feedflip_aws::lambda::serve_photos;
use feedflip_media::ThreadedResizer;

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    serve_photos(Arc::new(ThreadedResizer::default())).await
}
