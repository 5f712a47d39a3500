//! An SDK interceptor that counts requests (retries included) and bytes, for the run's report.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_sdk_s3::config::ConfigBag;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextRef,
};
use aws_smithy_runtime_api::client::orchestrator::Metadata;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_runtime_api::http::Headers;
use feedflip_engine::Usage;
use feedflip_engine::ports::Meter;

#[derive(Debug, Clone, Default)]
pub(crate) struct SdkMeter(Arc<Mutex<Usage>>);

impl SdkMeter {
    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, call: &ConfigBag, count: u64, headers: &Headers) {
        let Some(call) = call.load::<Metadata>() else { return };
        let bytes = headers.get("content-length").and_then(|length| length.parse().ok());
        let operation = format!("{}:{}", call.service().to_lowercase(), call.name());
        self.usage().note(&operation, count, bytes.unwrap_or_default());
    }
}

impl Meter for SdkMeter {
    fn take(&self) -> Usage {
        std::mem::take(&mut self.usage())
    }
}

impl Intercept for SdkMeter {
    fn name(&self) -> &'static str {
        "SdkMeter"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        call: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.note(call, 1, context.request().headers());
        Ok(())
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        call: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.note(call, 0, context.response().headers());
        Ok(())
    }
}
