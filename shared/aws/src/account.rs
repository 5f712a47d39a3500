//! Access to the AWS resources that a configuration names: `s3://` files and photos, secrets in the Parameter
//! Store, and RDS databases.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::ProvideCredentials;
use feedflip_connectors::{Cloud, Listed, StoredObject, environment_variable};
use feedflip_core::error::{SourceError, StoreError};
use feedflip_engine::ports::Places;
use feedflip_store::ports::{Blobs, StoreResult};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell};

use crate::client::{Aws, causes, source_error, status};
use crate::upload::upload;
use crate::{Bucket, rds};

/// How long a parameter is cached. Every batch of details needs it, and the Parameter Store allows
/// few reads a second.
const PARAMETER_LIFE: Duration = Duration::from_secs(60);

/// The AWS implementation of [`Cloud`]. `Account::default()` loads credentials on first use, so a
/// feed that does not use AWS never looks for them.
#[derive(Default)]
pub struct Account {
    clients: OnceCell<Clients>,
    variables: Variables,
    /// A cache of S3 clients by bucket, each set to its bucket's region.
    regional: Mutex<HashMap<String, aws_sdk_s3::Client>>,
    parameters: Mutex<HashMap<String, (String, Instant)>>,
}

/// Where the value of a `${NAME}` comes from.
#[derive(Default)]
pub enum Variables {
    #[default]
    Environment,
    /// A function of this stack: its own environment, or else the stack's parameter.
    OfFunction(String),
    /// A command on this stack: the stack's parameter, or else the environment. The other way round,
    /// a laptop's test database would be taken for the stack's.
    OfCommand(String),
}

/// The parameter in which a stack keeps `${NAME}`. With an empty name, the prefix of all its own.
pub(crate) fn parameter_of(stack: &str, name: &str) -> String {
    format!("/feedflip/{stack}/{name}")
}

pub(crate) fn command_to_set(parameter: &str) -> String {
    format!(
        "aws ssm put-parameter --type SecureString --overwrite --name {parameter} --value VALUE"
    )
}

struct Clients {
    s3: aws_sdk_s3::Client,
    ssm: aws_sdk_ssm::Client,
    config: SdkConfig,
}

impl Clients {
    fn new(aws: &Aws) -> Self {
        Self {
            s3: aws.s3(),
            ssm: aws_sdk_ssm::Client::new(&aws.config),
            config: aws.config.clone(),
        }
    }
}

impl Account {
    pub fn new(aws: &Aws, variables: Variables) -> Self {
        Self { clients: Clients::new(aws).into(), variables, ..Self::default() }
    }

    async fn stack_variable(&self, stack: &str, name: &str) -> Result<String, SourceError> {
        let path = parameter_of(stack, name);
        let explain = |cause: &str| match cause.starts_with("ParameterNotFound") {
            true => format!("${{{name}}} is not set on the stack: {}", command_to_set(&path)),
            false => format!("the parameter {path} cannot be read: {cause}"),
        };
        self.parameter(&path).await.map_err(|error| error.reworded(explain))
    }

    async fn clients(&self) -> &Clients {
        self.clients.get_or_init(|| async { Clients::new(&Aws::from_env().await) }).await
    }

    /// A client for the bucket's region, since the SDK does not follow redirects between regions.
    /// S3 names the region in a header even when it refuses the request.
    async fn s3(&self, bucket: &str) -> aws_sdk_s3::Client {
        let (own, mut regional) = (&self.clients().await.s3, self.regional.lock().await);
        if let Some(client) = regional.get(bucket) {
            return client.clone();
        }
        let asked = own.head_bucket().bucket(bucket).send().await;
        let refusal = asked.as_ref().err().and_then(|error| error.raw_response());
        let client = match refusal.and_then(|reply| reply.headers().get("x-amz-bucket-region")) {
            Some(region) => aws_sdk_s3::Client::from_conf(
                own.config().to_builder().region(Region::new(region.to_owned())).build(),
            ),
            None if asked.is_ok() => own.clone(),
            None => return own.clone(),
        };
        regional.entry(bucket.to_owned()).or_insert(client).clone()
    }
}

#[async_trait]
impl Cloud for Account {
    async fn object(
        &self,
        bucket: &str,
        key: &str,
        offset: u64,
        known: Option<&str>,
    ) -> Result<Option<StoredObject>, SourceError> {
        let range = (offset > 0).then(|| format!("bytes={offset}-"));
        let request = self.s3(bucket).await.get_object().bucket(bucket).key(key).set_range(range);
        let reply = match request.set_if_none_match(known.map(str::to_owned)).send().await {
            Err(error) if status(&error) == Some(304) => return Ok(None),
            Err(error) if offset > 0 && status(&error) == Some(416) => {
                return self.object(bucket, key, 0, known).await;
            }
            other => other.map_err(source_error)?,
        };
        let body = stream::unfold(reply.body, |mut body| async {
            let cut = |error| {
                io::Error::other(SourceError::Interrupted(format!(
                    "the download was cut short: {}",
                    causes(&error)
                )))
            };
            Some((body.next().await?.map_err(cut), body))
        });
        let length = reply.content_length.and_then(|length| offset.checked_add_signed(length));
        Ok(Some(StoredObject { body: body.boxed(), offset, length, etag: reply.e_tag }))
    }

    async fn list(
        &self,
        bucket: &str,
        prefix: &str,
        most: usize,
    ) -> Result<Vec<Listed>, SourceError> {
        let request = self.s3(bucket).await.list_objects_v2().bucket(bucket).prefix(prefix);
        let (mut pages, mut listed) = (request.into_paginator().send(), Vec::new());
        while listed.len() < most
            && let Some(page) = pages.try_next().await.map_err(source_error)?
        {
            listed.extend(page.contents().iter().filter_map(|object| {
                Some(Listed {
                    name: object.key()?.strip_prefix(prefix)?.to_owned(),
                    edition: object.e_tag()?.to_owned(),
                    modified: Timestamp::from_second(object.last_modified()?.secs()).ok()?,
                })
            }));
        }
        Ok(listed)
    }

    async fn upload(&self, bucket: &str, key: &str, file: File) -> Result<(), String> {
        upload(&self.s3(bucket).await, bucket, key, file).await
    }

    async fn parameter(&self, name: &str) -> Result<String, SourceError> {
        let mut parameters = self.parameters.lock().await;
        if let Some((value, _)) =
            parameters.get(name).filter(|(_, read)| read.elapsed() < PARAMETER_LIFE)
        {
            return Ok(value.clone());
        }
        let request = self.clients().await.ssm.get_parameter().name(name).with_decryption(true);
        let reply = request.send().await.map_err(source_error)?;
        let value = reply.parameter.and_then(|parameter| parameter.value).unwrap_or_default();
        parameters.insert(name.to_owned(), (value.clone(), Instant::now()));
        Ok(value)
    }

    async fn variable(&self, name: &str) -> Result<String, SourceError> {
        match (&self.variables, environment_variable(name)) {
            (Variables::OfFunction(stack), Err(_)) => self.stack_variable(stack, name).await,
            (Variables::OfCommand(stack), own) => {
                self.stack_variable(stack, name).await.or_else(|error| own.or(Err(error)))
            }
            (_, own) => own,
        }
    }

    async fn database_token(
        &self,
        host: &str,
        port: u16,
        user: &str,
    ) -> Result<String, SourceError> {
        let failed =
            |cause: String| SourceError::Failed(format!("cannot sign in with IAM: {cause}"));
        let config = &self.clients().await.config;
        let region = rds::region_of(host).or(config.region().map(AsRef::as_ref));
        let region =
            region.ok_or_else(|| failed("set AWS_REGION to the database's region".into()))?;
        let provider =
            config.credentials_provider().ok_or_else(|| failed("no credentials".into()))?;
        let credentials =
            provider.provide_credentials().await.map_err(|error| failed(causes(&error)))?;
        rds::token(&format!("{host}:{port}"), user, region, credentials, SystemTime::now())
            .map_err(|error| failed(error.to_string()))
    }
}

#[async_trait]
impl Places for Account {
    async fn open(&self, to: &str) -> StoreResult<(Arc<dyn Blobs>, String)> {
        let no_bucket = || StoreError::new(format!("reach {to}"), "it is no s3://BUCKET/PREFIX");
        let (_, path) = to.split_once("://").ok_or_else(no_bucket)?;
        let folder = format!("{}/", path.trim_end_matches('/'));
        let (bucket, prefix) = folder.split_once('/').ok_or_else(no_bucket)?;
        Ok((Arc::new(Bucket::with_client(self.s3(bucket).await, bucket)), prefix.to_owned()))
    }
}
