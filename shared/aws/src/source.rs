//! Reads `s3://` sources.

use std::io;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use feedflip_connectors::{ObjectStore, StoredObject};
use futures::{StreamExt, stream};
use tokio::sync::OnceCell;

use crate::client::{Aws, causes, explain, status};

/// By default it looks for credentials on first use, so that a feed without S3 never does.
#[derive(Default)]
pub struct S3Sources(OnceCell<Client>);

impl S3Sources {
    pub fn new(aws: &Aws) -> Self {
        Self(aws.s3().into())
    }
}

#[async_trait]
impl ObjectStore for S3Sources {
    async fn read(&self, bucket: &str, key: &str, offset: u64) -> Result<StoredObject, String> {
        let client = self.0.get_or_init(|| async { Aws::from_env().await.s3() }).await;
        let range = (offset > 0).then(|| format!("bytes={offset}-"));
        let reply = match client.get_object().bucket(bucket).key(key).set_range(range).send().await
        {
            Err(error) if offset > 0 && status(&error) == Some(416) => {
                return self.read(bucket, key, 0).await;
            }
            other => other.map_err(|error| explain(&error))?,
        };
        let body = stream::unfold(reply.body, |mut body| async {
            let piece = body.next().await?;
            Some((
                piece.map_err(|error| {
                    io::Error::other(format!("the download was cut short: {}", causes(&error)))
                }),
                body,
            ))
        });
        let length = reply.content_length.and_then(|length| offset.checked_add_signed(length));
        Ok(StoredObject { body: body.boxed(), offset, length, etag: reply.e_tag })
    }
}
