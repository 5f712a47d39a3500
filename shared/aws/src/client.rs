//! The SDK's shared settings (timeouts, retries, metering), and the classification of its errors.

use std::error::Error;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, SdkConfig};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use feedflip_core::error::{SourceError, StoreError};

use crate::meter::SdkMeter;

/// An account and region to work in. Clients made from it share their connections.
#[derive(Clone)]
pub struct Aws {
    pub(crate) config: SdkConfig,
    pub(crate) meter: SdkMeter,
}

impl Aws {
    /// Takes credentials, region and endpoint from where the AWS CLI would.
    pub async fn from_env() -> Self {
        Self::load(|loader| loader).await
    }

    /// Like [`Self::from_env`], with the overrides that `adjust` sets.
    pub async fn load(adjust: impl FnOnce(ConfigLoader) -> ConfigLoader) -> Self {
        // By default only connecting has a timeout, and a stalled call would outlast any lease.
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(Duration::from_secs(20))
            .operation_timeout(Duration::from_secs(50));
        // The pauses start at up to a second, as by default. S3 needs that long to stop throttling.
        let retries = RetryConfig::standard().with_max_attempts(6);
        let loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
            .timeout_config(timeouts.build())
            .retry_config(retries);
        Self { config: adjust(loader).load().await, meter: SdkMeter::default() }
    }

    pub(crate) fn s3(&self) -> aws_sdk_s3::Client {
        // Custom endpoints seldom have a host name for each bucket.
        let config = aws_sdk_s3::config::Builder::from(&self.config)
            .force_path_style(self.config.endpoint_url().is_some());
        aws_sdk_s3::Client::from_conf(config.interceptor(self.meter.clone()).build())
    }

    pub(crate) fn dynamodb(&self) -> aws_sdk_dynamodb::Client {
        let config = aws_sdk_dynamodb::config::Builder::from(&self.config);
        aws_sdk_dynamodb::Client::from_conf(config.interceptor(self.meter.clone()).build())
    }

    pub(crate) fn sqs(&self) -> aws_sdk_sqs::Client {
        let config = aws_sdk_sqs::config::Builder::from(&self.config);
        aws_sdk_sqs::Client::from_conf(config.interceptor(self.meter.clone()).build())
    }
}

/// The service's code and message, or else the chain of causes.
pub(crate) fn explain<E: ProvideErrorMetadata + Error + 'static>(error: &SdkError<E>) -> String {
    match (error.code(), error.message()) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        (Some(code), None) => code.to_owned(),
        _ => causes(error),
    }
}

pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// For `map_err`. `action` completes the words "cannot …".
pub(crate) fn failed<E: ProvideErrorMetadata + Error + Send + Sync + 'static>(
    action: String,
) -> impl FnOnce(SdkError<E>) -> StoreError {
    move |error| StoreError::explained(action, explain(&error), error)
}

/// Classifies a failed read of a source. A transient error becomes `Interrupted`, which lets the
/// run keep its progress.
pub(crate) fn source_error<E: ProvideErrorMetadata + Error + 'static>(
    error: SdkError<E>,
) -> SourceError {
    // The Parameter Store throttles with a 400.
    let is_throttled = error.code().is_some_and(|code| code.contains("Throttl"));
    match is_throttled || may_have_applied(&error) {
        true => SourceError::Interrupted(explain(&error)),
        false => SourceError::Failed(explain(&error)),
    }
}

pub(crate) fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

/// Whether a write that failed this way may have been carried out all the same.
pub(crate) fn may_have_applied<E>(error: &SdkError<E>) -> bool {
    match error {
        SdkError::ServiceError(_) => status(error) >= Some(500),
        SdkError::ConstructionFailure(_) => false,
        SdkError::DispatchFailure(failure) => failure.is_io() || failure.is_timeout(),
        _ => true,
    }
}
