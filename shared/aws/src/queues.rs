//! The queue: one SQS queue for each function.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use feedflip_engine::ports::{Queue, StoreResult};
use feedflip_engine::{Message, Role, StoreError};

use crate::client::{Aws, failed};
use crate::resources::Resources;

const MESSAGES_PER_SEND: usize = 10;
const SEND_ATTEMPTS: u32 = 4;

pub(crate) struct Queues {
    client: Client,
    resources: Resources,
}

impl Queues {
    pub fn new(aws: &Aws, resources: &Resources) -> Self {
        Self { client: Client::new(&aws.0), resources: resources.clone() }
    }

    /// Has a message delivered again after `delay`, rather than after the queue's long timeout.
    #[cfg(feature = "lambda")]
    pub async fn retry_after(&self, role: Role, receipt: &str, delay: Duration) -> StoreResult<()> {
        let url = self.resources.queue(role);
        let request =
            self.client.change_message_visibility().queue_url(url).receipt_handle(receipt);
        let request = request.visibility_timeout(delay.as_secs().try_into().unwrap_or(i32::MAX));
        request.send().await.map(drop).map_err(failed(format!("hasten a message in {url}")))
    }

    /// A successful reply may list entries that failed. Those are sent again.
    async fn send_some(&self, url: &str, messages: &[&Message]) -> StoreResult<()> {
        let action = || format!("send to {url}");
        let entry = |(place, message): (usize, &&Message)| {
            SendMessageBatchRequestEntry::builder()
                .id(place.to_string())
                .message_body(message.encode())
                .build()
        };
        let entries = messages.iter().enumerate().map(entry).collect::<Result<Vec<_>, _>>();
        let mut entries = entries.map_err(|error| StoreError::new(action(), error))?;
        let mut attempt = 1;
        loop {
            let request =
                self.client.send_message_batch().queue_url(url).set_entries(Some(entries.clone()));
            let failures = request.send().await.map_err(failed(action()))?.failed;
            match failures.first() {
                None => return Ok(()),
                Some(failure) if attempt == SEND_ATTEMPTS => {
                    return Err(StoreError::new(action(), &failure.code));
                }
                Some(_) => {
                    entries.retain(|entry| failures.iter().any(|failure| failure.id == entry.id))
                }
            }
            tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
            attempt += 1;
        }
    }
}

#[async_trait]
impl Queue for Queues {
    async fn send(&self, messages: Vec<Message>) -> StoreResult<()> {
        for role in [Role::Coordinator, Role::Worker, Role::Finalizer] {
            let theirs: Vec<_> = messages.iter().filter(|message| message.role() == role).collect();
            for messages in theirs.chunks(MESSAGES_PER_SEND) {
                self.send_some(self.resources.queue(role), messages).await?;
            }
        }
        Ok(())
    }
}
