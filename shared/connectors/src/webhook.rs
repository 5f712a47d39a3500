//! Sends alerts to the configured webhook.

use std::time::Duration;

use async_trait::async_trait;
use feedflip_engine::config::{AlertsConfig, WithSecrets};
use feedflip_engine::ports::{Alerts, StoreResult};
use feedflip_engine::{Alert, StoreError};
use reqwest::header::CONTENT_TYPE;
use tracing::warn;

use crate::http::{LazyClient, explain};
use crate::secrets::Secrets;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Posts each alert as JSON, if there is a webhook, and logs it.
#[derive(Default)]
pub struct Webhook {
    client: LazyClient,
}

#[async_trait]
impl Alerts for Webhook {
    async fn send(&self, config: &AlertsConfig, alert: &Alert) -> StoreResult<()> {
        if let Some(url) = &config.webhook {
            let mut secrets = Secrets::default();
            let posted = self.post(url, alert, &mut secrets).await;
            posted.map_err(|cause| {
                StoreError::new("send an alert to the webhook", secrets.hide(&cause))
            })?;
        }
        warn!(feed = alert.feed, "[alert] {}", alert.text);
        Ok(())
    }
}

impl Webhook {
    async fn post(
        &self,
        url: &WithSecrets,
        alert: &Alert,
        secrets: &mut Secrets,
    ) -> Result<(), String> {
        let url = secrets.reveal(url).map_err(|error| error.0)?;
        // Chat services read <…> as a link or a mention, and the text quotes the feed's own.
        let mut alert = alert.clone();
        alert.text = alert.text.replace('<', "‹").replace('>', "›");
        let body = serde_json::to_vec(&alert).map_err(|error| error.to_string())?;
        let request =
            self.client.get()?.post(url).timeout(TIMEOUT).header(CONTENT_TYPE, "application/json");
        let status = request.body(body).send().await.map_err(explain)?.status();
        if !status.is_success() {
            return Err(format!("it answered {status}"));
        }
        Ok(())
    }
}
