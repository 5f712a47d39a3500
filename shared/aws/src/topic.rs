//! The stack's SNS topics: one for alerts, and one for new versions.

use async_trait::async_trait;
use aws_sdk_sns::Client;
use aws_sdk_sns::types::MessageAttributeValue;
use feedflip_core::config::AlertsConfig;
use feedflip_core::error::StoreError;
use feedflip_core::format::to_json;
use feedflip_engine::ports::{Announcer, NewVersion};
use feedflip_store::monitor::Alert;
use feedflip_store::ports::{Alerts, StoreResult};

use crate::client::{Aws, failed};

/// SNS refuses a longer subject.
const MAX_SUBJECT: usize = 99;

pub(crate) struct Topic {
    client: Client,
    arn: String,
    stack: String,
}

impl Topic {
    pub fn new(aws: &Aws, arn: &str, stack: &str) -> Self {
        Self { client: Client::new(&aws.config), arn: arn.to_owned(), stack: stack.to_owned() }
    }

    /// The attributes `feed` and `kind` are for a subscription's filter.
    async fn publish(&self, feed: &str, kind: &str, message: &str) -> StoreResult<()> {
        let action = || format!("publish to {}", self.arn);
        let subject = format!("{feed}: {kind} (feedflip stack {})", self.stack);
        let mut request = self.client.publish().topic_arn(&self.arn).message(message);
        request = request.subject(String::from_iter(subject.chars().take(MAX_SUBJECT)));
        for (name, value) in [("feed", feed), ("kind", kind)] {
            let value = MessageAttributeValue::builder().data_type("String").string_value(value);
            let value = value.build().map_err(|error| StoreError::new(action(), error))?;
            request = request.message_attributes(name, value);
        }
        request.send().await.map(drop).map_err(failed(action()))
    }
}

#[async_trait]
impl Alerts for Topic {
    fn name(&self) -> &'static str {
        "topic"
    }

    async fn send(&self, _: &AlertsConfig, alert: &Alert) -> StoreResult<()> {
        self.publish(&alert.feed, &alert.kind.to_string(), &alert.text).await
    }
}

#[async_trait]
impl Announcer for Topic {
    async fn announce(&self, version: &NewVersion) -> StoreResult<()> {
        self.publish(&version.feed, "version", &to_json(version)).await
    }
}
