//! S3's messages that a file has landed, and the feeds that they start.
//!
//! Other buckets speak through EventBridge. The stack's own notifies the queue directly, since only
//! that way can be limited to `incoming/`: EventBridge would get an event for every file of every run.

use feedflip_connectors::Connectors;
use feedflip_core::error::{Result, SourceError};
use feedflip_engine::Engine;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tracing::{info, warn};

/// The `BUCKET/KEY` of each object that `message` is about, if it is one of S3's.
pub(crate) fn landed_objects(message: &str) -> Option<Vec<String>> {
    let message: Value = serde_json::from_str(message).ok()?;
    let events = match &message["Records"] {
        Value::Array(records) => records.iter().map(|record| &record["s3"]).collect(),
        _ if message["source"] == "aws.s3" => vec![&message["detail"]],
        // S3 sends this once, when the notification is set up.
        _ if message["Event"] == "s3:TestEvent" => Vec::new(),
        _ => return None,
    };
    let mut objects = Vec::new();
    for event in events {
        let (bucket, key) = (event["bucket"]["name"].as_str()?, event["object"]["key"].as_str()?);
        // A direct notification encodes its key, and EventBridge's documents do not say. So both
        // readings count: a wrong one costs at most a run that finds nothing new.
        let decoded = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
        objects.extend([key, &decoded].map(|key| format!("{bucket}/{key}")));
    }
    objects.dedup();
    Some(objects)
}

pub(crate) async fn start_feeds(
    engine: &Engine,
    connectors: &Connectors,
    objects: &[String],
) -> Result<()> {
    let (all, mut result) = (engine.config().await?, Ok(()));
    for object in objects {
        for (name, config) in &all.feeds {
            // Whoever runs a feed by hand may be about to, or may not be done uploading.
            if config.interval().is_none() {
                continue;
            }
            let feed = name.as_str();
            match connectors.wait_after_landing(config, object).await {
                Ok(Some(wait)) => {
                    info!(feed, "a file of its source has landed");
                    engine.note_landed_file(feed, wait).await?;
                }
                Ok(None) => {}
                // That feed's own runs report it, and another attempt would not mend it.
                Err(error @ SourceError::Failed(_)) => warn!(feed, "{error}"),
                Err(passing) => result = Err(passing.into()),
            }
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_message_gives_its_key_in_both_readings() {
        let event = json!({"bucket": {"name": "b"}, "object": {"key": "in/a+b%2B.csv"}});
        let both = vec!["b/in/a+b%2B.csv", "b/in/a b+.csv"];
        for (message, expected) in [
            (json!({"source": "aws.s3", "detail": event}), Some(both.clone())),
            (json!({"Records": [{"s3": event}]}), Some(both)),
            (json!({"Service": "Amazon S3", "Event": "s3:TestEvent"}), Some(vec![])),
            (json!({"format": 1, "kind": "wake", "feed": "homes"}), None),
        ] {
            assert_eq!(json!(landed_objects(&message.to_string())), json!(expected));
        }
    }
}
