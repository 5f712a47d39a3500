//! Tells people and dashboards how the work is going, by alerts and metrics.

mod alert;
mod metric;

use std::sync::Arc;

use feedflip_core::error::Result;
use tracing::warn;

pub use self::alert::{Alert, AlertKind, Condition, Finding, Watch, Watched};
pub use self::metric::{Metric, Sample, Subject, percent_up};
use crate::configs::Configs;
use crate::ports::{Alerts, Metrics};
use crate::runtime::Runtime;
use crate::state::StateStore;

#[derive(Clone)]
pub struct Monitor {
    pub states: StateStore,
    pub configs: Configs,
    pub runtime: Runtime,
    pub channels: Vec<Arc<dyn Alerts>>,
    pub metrics: Option<Arc<dyn Metrics>>,
}

impl Monitor {
    pub async fn measure(&self, sample: &Sample) -> Result<()> {
        match &self.metrics {
            Some(metrics) => Ok(metrics.publish(sample).await?),
            None => Ok(()),
        }
    }

    /// Sends the unsent alerts of the state record `name` to every channel.
    pub async fn send_alerts<S: Watched>(&self, name: &str) -> Result<()> {
        for channel in &self.channels {
            self.send_alerts_to::<S>(name, &**channel).await?;
        }
        Ok(())
    }

    /// Sends alerts in order until one fails. The sender holds a lease on the channel, so an alert
    /// goes out twice only if its sender dies or stalls.
    async fn send_alerts_to<S: Watched>(&self, name: &str, channel: &dyn Alerts) -> Result<()> {
        let claim_next =
            |state: &mut S| state.watch().claim_next(channel.name(), self.runtime.now());
        let mut next = self.states.update(name, |state| Ok(claim_next(state))).await?;
        while let Some(alert) = next {
            let sent = self.send(channel, &alert).await;
            if let Err(error) = &sent {
                warn!(feed = name, "{error}; the alert is kept for the next run or tick");
            }
            let sent = sent.ok().map(|()| alert.number);
            let settle = |state: &mut S| {
                state.watch().release(channel.name(), sent);
                state.watch().forget_sent(self.channels.iter().map(|channel| channel.name()));
                Ok(sent.and_then(|_| claim_next(state)))
            };
            next = self.states.update(name, settle).await?;
        }
        Ok(())
    }

    async fn send(&self, channel: &dyn Alerts, alert: &Alert) -> Result<()> {
        Ok(channel.send(&self.configs.last_valid().await?.alerts, alert).await?)
    }
}
