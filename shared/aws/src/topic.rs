//! Alerts, published to the stack's SNS topic.

use async_trait::async_trait;
use aws_sdk_sns::Client;
use aws_sdk_sns::types::MessageAttributeValue;
use feedflip_core::config::AlertsConfig;
use feedflip_core::error::StoreError;
use feedflip_store::monitor::Alert;
use feedflip_store::ports::{Alerts, StoreResult};

use crate::Resources;
use crate::client::{Aws, failed};

/// SNS refuses a longer subject.
const MAX_SUBJECT: usize = 99;

pub(crate) struct Topic {
    client: Client,
    arn: String,
    stack: String,
}

impl Topic {
    pub fn new(aws: &Aws, resources: &Resources) -> Self {
        let (arn, stack) = (resources.topic.clone(), resources.stack.clone());
        Self { client: Client::new(&aws.config), arn, stack }
    }
}

#[async_trait]
impl Alerts for Topic {
    fn name(&self) -> &'static str {
        "topic"
    }

    /// The text is for people, and the attributes are for a subscription's filter.
    async fn send(&self, _: &AlertsConfig, alert: &Alert) -> StoreResult<()> {
        let action = || format!("publish an alert to {}", self.arn);
        let kind = alert.kind.to_string();
        let (feed, kind) = (alert.feed.as_str(), kind.as_str());
        let subject = format!("{feed}: {kind} (feedflip stack {})", self.stack);
        let mut request = self.client.publish().topic_arn(&self.arn).message(&alert.text);
        request = request.subject(String::from_iter(subject.chars().take(MAX_SUBJECT)));
        for (name, value) in [("feed", feed), ("kind", kind)] {
            let value = MessageAttributeValue::builder().data_type("String").string_value(value);
            let value = value.build().map_err(|error| StoreError::new(action(), error))?;
            request = request.message_attributes(name, value);
        }
        request.send().await.map(drop).map_err(failed(action()))
    }
}
