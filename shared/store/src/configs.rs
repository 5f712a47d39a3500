//! Where the configuration comes from, and which one is in force.

use std::sync::Arc;

use feedflip_core::config::{Bundle, Config, ConfigError};
use feedflip_core::error::Result;
use feedflip_core::format;

use crate::blobs::replace_file;
use crate::ports::{Blobs, ConfigFile};

const CONFIG_KEY: &str = "config.json";

#[derive(Clone)]
pub enum ConfigSource {
    Fixed(Arc<Config>),
    /// A file, which may be saved again while the process runs.
    File(Arc<dyn ConfigFile>),
    /// Whatever [`Configs::push`] stored last.
    Pushed,
}

#[derive(Clone)]
pub struct Configs {
    source: ConfigSource,
    blobs: Arc<dyn Blobs>,
    /// The command that invokes this installation, for advice in messages.
    command: String,
}

impl Configs {
    pub fn new(source: ConfigSource, blobs: Arc<dyn Blobs>, command: &str) -> Self {
        Self { source, blobs, command: command.to_owned() }
    }

    /// The configuration for reads and intake, which keep working while the file has a mistake.
    pub async fn last_valid(&self) -> Result<Arc<Config>> {
        match &self.source {
            ConfigSource::File(file) => Ok(file.current().unwrap_or_else(|_| file.last_valid())),
            _ => self.current().await,
        }
    }

    /// The configuration for whatever publishes, sends or deletes. It fails while the file has a
    /// mistake, because the same edit may have added a field to `omit`.
    pub async fn current(&self) -> Result<Arc<Config>> {
        match &self.source {
            ConfigSource::Fixed(config) => return Ok(Arc::clone(config)),
            ConfigSource::File(file) => return Ok(file.current()?),
            ConfigSource::Pushed => {}
        }
        let Some(bundle) = self.pushed().await? else {
            let advice =
                format!("no configuration has been pushed: run `{} config push`", self.command);
            return Err(ConfigError(advice).into());
        };
        Ok(Arc::new(bundle.config()?))
    }

    pub async fn pushed(&self) -> Result<Option<Bundle>> {
        let stored = self.blobs.get(CONFIG_KEY).await?;
        stored.map(|stored| format::decode(CONFIG_KEY, &stored)).transpose()
    }

    /// Stores the configuration that [`ConfigSource::Pushed`] reads. Live runs keep their own.
    pub async fn push(&self, bundle: &Bundle) -> Result<()> {
        let text = format::encode(bundle);
        replace_file(&*self.blobs, CONFIG_KEY, &text, |stored| Ok(stored == text.as_bytes())).await
    }
}
