//! Metrics as log lines in CloudWatch's embedded metric format.

use std::io::{self, Write};

use async_trait::async_trait;
use feedflip_core::error::StoreError;
use feedflip_store::monitor::{Metric, Sample, Subject};
use feedflip_store::ports::{Metrics, StoreResult};
use jiff::Timestamp;
use serde_json::{Value, json};

const NAMESPACE: &str = "feedflip";

/// The metrics that `infra/monitoring.yaml` has alarms on. Ten are free of charge, and the
/// last exists only for a feed with `media`.
const WITH_ALARMS: [Metric; 11] = [
    Metric::Ticks,
    Metric::DropPercent,
    Metric::DayDropPercent,
    Metric::RejectPercent,
    Metric::IntervalPercent,
    Metric::Held,
    Metric::Failed,
    Metric::Stale,
    Metric::StrayPercent,
    Metric::LagSeconds,
    Metric::PhotoLagSeconds,
];

pub(crate) struct Emf {
    pub stack: String,
    /// Whether only what alarms watch becomes a metric. The other values stay in the line.
    pub is_lean: bool,
}

#[async_trait]
impl Metrics for Emf {
    /// Writes straight to stdout, since CloudWatch needs a bare JSON object on a line of its own.
    async fn publish(&self, sample: &Sample) -> StoreResult<()> {
        let line = format!("{}\n", self.document(sample, Timestamp::now()));
        let written = io::stdout().lock().write_all(line.as_bytes());
        written.map_err(|error| StoreError::new("print metrics", error))
    }
}

impl Emf {
    /// Builds the log line for `sample`. Each value is also published under the `Stack` dimension
    /// alone, which is what the alarms watch.
    fn document(&self, sample: &Sample, now: Timestamp) -> Value {
        let mut document = json!(sample.values);
        document["Stack"] = json!(self.stack);
        let mut dimensions = vec![vec!["Stack"]];
        let own = match &sample.subject {
            Subject::Installation => vec![],
            Subject::Feed(feed) => vec![("Feed", feed)],
            Subject::Stream(stream) => vec![("Stream", stream)],
            Subject::Destination { feed, name } => vec![("Feed", feed), ("Destination", name)],
        };
        own.iter().for_each(|(dimension, name)| document[dimension] = json!(name));
        if !own.is_empty() && !self.is_lean {
            dimensions
                .push(["Stack"].into_iter().chain(own.iter().map(|(name, _)| *name)).collect());
        }
        // For searching the logs. As a dimension it would make a billed metric of every run.
        if let Some(run) = &sample.run {
            document["run"] = json!(run);
        }
        let declared =
            sample.values.keys().filter(|name| !self.is_lean || WITH_ALARMS.contains(name));
        let metrics = declared.map(|name| json!({"Name": name, "Unit": name.unit()}));
        document["_aws"] = json!({
            "Timestamp": now.as_millisecond(),
            "CloudWatchMetrics": [{
                "Namespace": NAMESPACE,
                "Dimensions": dimensions,
                "Metrics": Vec::from_iter(metrics),
            }],
        });
        document
    }
}
