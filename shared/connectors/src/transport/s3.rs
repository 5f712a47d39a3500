//! The transport for S3, through [`Cloud`]. A path is `BUCKET/KEY`, and an edition is an ETag.

use std::io::{self, Seek};
use std::sync::Arc;

use async_trait::async_trait;
use feedflip_core::error::SinkError;
use feedflip_core::error::SourceError::{self, Failed};

use super::listing::{MAX_FILES, check_count};
use super::{Access, Download, Fill, Transport, Want};
use crate::cloud::{Cloud, Listed, NO_CLOUD};
use crate::source::pattern;

const KEY_ADVICE: &str = "write it as s3://BUCKET/KEY";

pub(super) struct S3Transport {
    /// `None` in a build without AWS.
    pub cloud: Option<Arc<dyn Cloud>>,
}

#[async_trait]
impl Transport for S3Transport {
    async fn open(
        &self,
        path: &str,
        want: Want<'_>,
        _: &Access,
    ) -> Result<Option<Download>, SourceError> {
        let (bucket, key) = path.split_once('/').ok_or(Failed(KEY_ADVICE.to_owned()))?;
        let cloud = self.cloud.as_ref().ok_or(Failed(NO_CLOUD.to_owned()))?;
        let object = cloud.object(bucket, key, want.offset()).await?;
        Ok(Some(Download::of(object.body, object.offset, object.length, object.etag, true)))
    }

    async fn list(&self, folder: &str, pattern: &str) -> Result<Vec<Listed>, SourceError> {
        let (bucket, prefix) =
            folder.split_once('/').ok_or(Failed("write it as s3://BUCKET/PREFIX".to_owned()))?;
        let wanted = pattern::compile(pattern).map_err(Failed)?;
        let cloud = self.cloud.as_ref().ok_or(Failed(NO_CLOUD.to_owned()))?;
        let mut files = cloud.list(bucket, prefix, MAX_FILES + 1).await?;
        // Counted before the pattern is applied, since a truncated listing may lack matches.
        check_count(&files).map_err(Failed)?;
        files.retain(|file| !file.name.is_empty() && pattern::matches(&wanted, &file.name));
        Ok(files)
    }

    async fn write(&self, path: &str, fill: Fill<'_>) -> io::Result<()> {
        let (bucket, key) = path.split_once('/').ok_or_else(|| io::Error::other(KEY_ADVICE))?;
        let cloud = self.cloud.as_ref().ok_or_else(|| io::Error::other(NO_CLOUD))?;
        let mut file = tempfile::tempfile()?;
        fill(file.try_clone()?).await?;
        file.rewind()?;
        let uploaded = cloud.upload(bucket, key, file).await;
        uploaded.map_err(|cause| io::Error::other(SinkError::Interrupted(cause)))
    }
}
