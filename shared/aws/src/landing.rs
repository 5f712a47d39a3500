//! S3's messages that a file has landed, and the feeds that they start.
//!
//! Other buckets speak through EventBridge. The stack's own notifies the queue directly, since only
//! that way can be limited to `incoming/`: EventBridge would get an event for every file of every run.

use feedflip_connectors::Connectors;
use feedflip_core::error::Result;
use feedflip_engine::Engine;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tracing::{info, warn};

/// The `BUCKET/KEY` of each object that `message` is about, if it is one of S3's.
pub(crate) fn landed_objects(message: &str) -> Option<Vec<String>> {
    let message: Value = serde_json::from_str(message).ok()?;
    let path = |event: &Value, decode: fn(&str) -> String| {
        Some(format!(
            "{}/{}",
            event["bucket"]["name"].as_str()?,
            decode(event["object"]["key"].as_str()?)
        ))
    };
    if message["source"] == "aws.s3" {
        return Some(Vec::from_iter(path(&message["detail"], str::to_owned)));
    }
    // S3 sends this once, when the notification is set up.
    if message["Event"] == "s3:TestEvent" {
        return Some(Vec::new());
    }
    let decode =
        |key: &str| percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
    Some(
        message["Records"]
            .as_array()?
            .iter()
            .filter_map(|record| path(&record["s3"], decode))
            .collect(),
    )
}

pub(crate) async fn start_feeds(
    engine: &Engine,
    connectors: &Connectors,
    objects: &[String],
) -> Result<()> {
    for object in objects {
        for (name, config) in &engine.config().await?.feeds {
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
                // That feed's own runs report it, and it must not keep the others from starting.
                Err(error) => warn!(feed, "{error}"),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_direct_notification_has_its_key_encoded() {
        let event = json!({"bucket": {"name": "b"}, "object": {"key": "in/a+b%2B.csv"}});
        for (message, expected) in [
            (json!({"source": "aws.s3", "detail": event}), Some(vec!["b/in/a+b%2B.csv"])),
            (json!({"Records": [{"s3": event}]}), Some(vec!["b/in/a b+.csv"])),
            (json!({"Service": "Amazon S3", "Event": "s3:TestEvent"}), Some(vec![])),
            (json!({"format": 1, "kind": "wake", "feed": "homes"}), None),
        ] {
            assert_eq!(json!(landed_objects(&message.to_string())), json!(expected));
        }
    }
}
