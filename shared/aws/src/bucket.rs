//! The blob store, in an S3 bucket.
//!
//! A tag is the object's ETag, and `replace` is a conditional put. If such a put fails in a way
//! that may have applied it, the result is `Write::Unknown`, and the caller has to find out.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::operation::get_object::GetObjectError;
use aws_sdk_s3::operation::put_object::builders::PutObjectFluentBuilder;
use aws_sdk_s3::types::{Delete, Error as KeyError, ObjectIdentifier};
use bytes::Bytes;
use feedflip_core::error::StoreError;
use feedflip_store::ports::{Blobs, KEYS_PER_PAGE, KeyPage, StoreResult, Tagged, Write};
use futures::{StreamExt, TryStreamExt, stream};

use crate::client::{Aws, causes, failed, may_have_applied, status};

/// Twenty workers then write about as fast as S3 allows under one prefix.
const CONCURRENT_PUTS: usize = 8;

/// The attempts at a key that fails within a `DeleteObjects`, and the pause before the second.
const DELETE_ATTEMPTS: u32 = 4;
const DELETE_PAUSE: Duration = Duration::from_millis(250);

/// Lambda's time for downloading this much costs less than another request.
const CHEAP_GAP: u64 = 1 << 20;

/// The attempts at a download. The SDK retries a request, but not a body that breaks off.
const DOWNLOAD_ATTEMPTS: u32 = 3;

/// A photo is named after its bytes, so it never changes.
const CACHE_FOR_GOOD: &str = "public, max-age=31536000, immutable";

pub struct Bucket {
    client: Client,
    name: String,
}

impl Bucket {
    pub fn new(aws: &Aws, name: &str) -> Self {
        Self::with_client(aws.s3(), name)
    }

    pub(crate) fn with_client(client: Client, name: &str) -> Self {
        Self { client, name: name.to_owned() }
    }

    fn action(&self, verb: &str, key: &str) -> String {
        format!("{verb} s3://{}/{key}", self.name)
    }

    fn put_object(&self, key: &str, bytes: Bytes) -> PutObjectFluentBuilder {
        let (content_type, is_photo) = match key.rsplit('.').next() {
            Some("json") => ("application/json", false),
            Some("bin") => ("application/octet-stream", false),
            Some("webp") => ("image/webp", true),
            Some("jpg") => ("image/jpeg", true),
            Some("png") => ("image/png", true),
            Some("gif") => ("image/gif", true),
            Some("pdf") => ("application/pdf", true),
            _ => ("text/plain; charset=utf-8", false),
        };
        self.client
            .put_object()
            .bucket(&self.name)
            .key(key)
            .content_type(content_type)
            .set_cache_control(is_photo.then(|| CACHE_FOR_GOOD.to_owned()))
            .body(bytes.into())
    }

    async fn download(&self, key: &str, range: Option<String>) -> StoreResult<Option<Tagged>> {
        let mut attempt = 1;
        loop {
            let get = self.client.get_object().bucket(&self.name).key(key);
            let reply = match get.set_range(range.clone()).send().await {
                // The range begins past the file's end.
                Err(error) if status(&error) == Some(416) => {
                    return Ok(Some(Tagged { bytes: Bytes::new(), tag: String::new() }));
                }
                Err(error)
                    if error.as_service_error().is_some_and(GetObjectError::is_no_such_key) =>
                {
                    return Ok(None);
                }
                other => other.map_err(failed(self.action("read", key)))?,
            };
            match reply.body.collect().await {
                Ok(body) => {
                    return Ok(Some(Tagged {
                        bytes: body.into_bytes(),
                        tag: reply.e_tag.unwrap_or_default(),
                    }));
                }
                Err(_) if attempt < DOWNLOAD_ATTEMPTS => attempt += 1,
                Err(error) => {
                    return Err(StoreError::explained(
                        self.action("read", key),
                        causes(&error),
                        error,
                    ));
                }
            }
        }
    }

    /// A successful reply lists the keys that failed. The SDK does not try those again.
    async fn delete_some(&self, keys: &[String]) -> StoreResult<()> {
        let (mut errors, mut attempt) = (self.try_to_delete(keys).await?, 1);
        while let Some(first) = errors.first() {
            if attempt == DELETE_ATTEMPTS {
                let cause = first.message().or(first.code()).unwrap_or_default();
                return Err(StoreError::new(
                    self.action("delete", first.key().unwrap_or_default()),
                    cause,
                ));
            }
            tokio::time::sleep(DELETE_PAUSE * attempt * attempt).await;
            let left = Vec::from_iter(errors.into_iter().filter_map(|error| error.key));
            (errors, attempt) = (self.try_to_delete(&left).await?, attempt + 1);
        }
        Ok(())
    }

    async fn try_to_delete(&self, keys: &[String]) -> StoreResult<Vec<KeyError>> {
        let action = || self.action("delete from", "");
        let objects = keys.iter().map(|key| ObjectIdentifier::builder().key(key).build());
        let delete = objects
            .collect::<Result<_, _>>()
            .and_then(|objects| Delete::builder().set_objects(Some(objects)).quiet(true).build());
        let delete = delete.map_err(|error| StoreError::new(action(), error))?;
        let reply = self.client.delete_objects().bucket(&self.name).delete(delete).send().await;
        Ok(reply.map_err(failed(action()))?.errors.unwrap_or_default())
    }
}

#[async_trait]
impl Blobs for Bucket {
    async fn get(&self, key: &str) -> StoreResult<Option<Bytes>> {
        Ok(self.get_tagged(key).await?.map(|tagged| tagged.bytes))
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> StoreResult<Option<Bytes>> {
        let range = format!("bytes={}-{}", range.start, range.end.saturating_sub(1));
        Ok(self.download(key, Some(range)).await?.map(|tagged| tagged.bytes))
    }

    async fn put(&self, files: Vec<(String, Bytes)>) -> StoreResult<()> {
        let put = |(key, bytes): (String, Bytes)| async move {
            self.put_object(&key, bytes)
                .send()
                .await
                .map(drop)
                .map_err(failed(self.action("write", &key)))
        };
        stream::iter(files).map(put).buffer_unordered(CONCURRENT_PUTS).try_collect().await
    }

    async fn get_tagged(&self, key: &str) -> StoreResult<Option<Tagged>> {
        self.download(key, None).await
    }

    async fn replace(&self, key: &str, tag: Option<&str>, bytes: Bytes) -> StoreResult<Write> {
        let put = self.put_object(key, bytes).cache_control("no-cache");
        let put = match tag {
            Some(tag) => put.if_match(tag),
            None => put.if_none_match("*"),
        };
        match put.send().await {
            Ok(_) => Ok(Write::Applied),
            // 404 is `If-Match` on a key that is gone, and 409 a race with another such write.
            Err(error) if matches!(status(&error), Some(404 | 409 | 412)) => Ok(Write::Refused),
            Err(error) if may_have_applied(&error) => Ok(Write::Unknown),
            Err(error) => Err(failed(self.action("write", key))(error)),
        }
    }

    async fn list_page(&self, folder: &str, after: &str) -> StoreResult<KeyPage> {
        let request = self.client.list_objects_v2().bucket(&self.name).prefix(folder);
        let request = request.set_start_after((!after.is_empty()).then(|| after.to_owned()));
        let mut pages = request.max_keys(KEYS_PER_PAGE as i32).into_paginator().send();
        while let Some(page) =
            pages.try_next().await.map_err(failed(self.action("list", folder)))?
        {
            let keys =
                Vec::from_iter(page.contents.into_iter().flatten().filter_map(|object| object.key));
            // S3 may send an empty page that is not the last.
            if !keys.is_empty() {
                return Ok(KeyPage { keys, has_more: page.is_truncated == Some(true) });
            }
        }
        Ok(KeyPage::default())
    }

    async fn delete(&self, keys: Vec<String>) -> StoreResult<()> {
        for keys in keys.chunks(KEYS_PER_PAGE) {
            self.delete_some(keys).await?;
        }
        Ok(())
    }

    fn cheap_gap(&self) -> Option<u64> {
        Some(CHEAP_GAP)
    }
}
