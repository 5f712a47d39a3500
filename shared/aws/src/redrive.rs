//! Moves the messages in a stack's dead-letter queues back to their source queues, to be retried.

use std::collections::{BTreeMap, HashMap, HashSet};

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::MessageAttributeValue;
use aws_sdk_sqs::types::MessageSystemAttributeName::SentTimestamp;
use feedflip_engine::{Message, Role};
use feedflip_store::ports::StoreResult;
use futures::future::try_join_all;
use jiff::Timestamp;

use crate::Stack;
use crate::client::failed;
use crate::queues::FIRST_SENT;

/// Long polling, since a short poll may come back empty from a queue that is not.
const WAIT_SECONDS: i32 = 2;

/// The visibility timeout, after which a message reappears if this command is killed.
const HIDDEN_SECONDS: i32 = 60;

impl Stack {
    /// Moves each dead letter back to its queue. Returns the number moved for each owner of a
    /// dead-letter queue, such as `worker`.
    pub async fn redrive(&self) -> StoreResult<BTreeMap<String, u64>> {
        let (client, resources) = (&Client::new(&self.aws.config), &self.resources()?);
        let queues = self.outputs.iter().filter_map(|(output, url)| {
            output.strip_suffix("DeadLetters").map(|owner| (owner, url))
        });
        let moves = queues.map(|(owner, from)| async move {
            // The schedule has no queue. Its dead letters become ticks for the current time, which
            // catch up on all that were missed.
            let tick = Message::tick(Timestamp::now()).encode();
            let (to, instead) = match self.outputs.get(&format!("{owner}Queue")) {
                Some(queue) => (queue.as_str(), None),
                None => (resources.queue(Role::Coordinator), Some(tick.as_str())),
            };
            Ok((owner.to_lowercase(), move_all(client, from, to, instead).await?))
        });
        try_join_all(moves).await.map(BTreeMap::from_iter)
    }
}

/// Sends before it deletes, so a failure can repeat a message but not lose it.
async fn move_all(
    client: &Client,
    from: &str,
    to: &str,
    instead: Option<&str>,
) -> StoreResult<u64> {
    let mut moved = HashSet::new();
    loop {
        let receive = client.receive_message().queue_url(from).max_number_of_messages(10);
        let receive = receive.wait_time_seconds(WAIT_SECONDS).visibility_timeout(HIDDEN_SECONDS);
        let receive =
            receive.message_attribute_names("All").message_system_attribute_names(SentTimestamp);
        let reply = receive.send().await.map_err(failed(format!("read {from}")))?;
        let mut letters = reply.messages.unwrap_or_default();
        // Skips messages that were moved and have failed again, or this would never end.
        letters.retain(|letter| !moved.contains(&letter.message_id));
        if letters.is_empty() {
            return Ok(moved.len() as u64);
        }
        for letter in letters {
            let body = instead.or(letter.body()).unwrap_or_default();
            let send = client.send_message().queue_url(to).message_body(body);
            let send = send.set_message_attributes(Some(attributes_of(&letter))).send();
            moved.insert(send.await.map_err(failed(format!("send to {to}")))?.message_id);
            let delete = client.delete_message().queue_url(from);
            let delete = delete.set_receipt_handle(letter.receipt_handle).send();
            delete.await.map_err(failed(format!("delete from {from}")))?;
        }
    }
}

/// The attributes of a redriven message: its `stream`, and its first arrival, which decides whether
/// its events are late. The others are dropped, since SQS limits their number.
fn attributes_of(letter: &aws_sdk_sqs::types::Message) -> HashMap<String, MessageAttributeValue> {
    let mut attributes = letter.message_attributes.clone().unwrap_or_default();
    attributes.retain(|name, _| name == "stream" || name == FIRST_SENT);
    let sent = letter.attributes().and_then(|system| system.get(&SentTimestamp)).cloned();
    let value = MessageAttributeValue::builder().data_type("Number");
    if let Some(Ok(sent)) = sent.map(|sent| value.string_value(sent).build()) {
        attributes.entry(FIRST_SENT.to_owned()).or_insert(sent);
    }
    attributes
}
