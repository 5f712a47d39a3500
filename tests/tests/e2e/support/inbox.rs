//! Receives what a stack publishes over SNS.

use serde_json::{Value, json};

use super::Emulator;

/// A subscriber of one of the stack's topics.
pub struct Inbox<'a> {
    emulator: &'a Emulator,
    received: Vec<Value>,
}

impl<'a> Inbox<'a> {
    pub fn new(emulator: &'a Emulator, topic: &str) -> Self {
        let (sqs, arn) = (
            aws_sdk_sqs::Client::new(&emulator.sdk),
            "arn:aws:sqs:us-east-1:000000000000:shop-inbox",
        );
        let allow = json!({"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage", "Resource": arn});
        let policy = sqs.set_queue_attributes().queue_url(emulator.queue("inbox"));
        let policy = policy.attributes("Policy".into(), json!({"Statement": [allow]}).to_string());
        emulator.runtime.block_on(policy.send()).unwrap();
        let subscribe = aws_sdk_sns::Client::new(&emulator.sdk).subscribe();
        let subscribe = subscribe.topic_arn(topic).protocol("sqs").endpoint(arn);
        emulator.runtime.block_on(subscribe.send()).unwrap();
        Self { emulator, received: Vec::new() }
    }

    /// All messages so far whose subject has `words`.
    pub fn about(&mut self, words: &str) -> Vec<Value> {
        let receive = aws_sdk_sqs::Client::new(&self.emulator.sdk).receive_message();
        let receive = receive.queue_url(self.emulator.queue("inbox")).visibility_timeout(3600);
        let reply = self.emulator.runtime.block_on(receive.max_number_of_messages(10).send());
        let bodies = reply.unwrap().messages.into_iter().flatten().filter_map(|sent| sent.body);
        self.received.extend(bodies.map(|body| serde_json::from_str::<Value>(&body).unwrap()));
        self.received
            .iter()
            .filter(|sent| sent["Subject"].as_str().unwrap().contains(words))
            .cloned()
            .collect()
    }
}
