//! The configuration: what users write in `feedflip.toml`.

mod bundle;
mod feed;
mod http;
mod load;
mod values;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::bundle::Bundle;
pub use self::feed::{
    Child, FeedConfig, Format, Guard, GuardAction, IdPaths, Keep, Mode, Rule, Schema,
};
pub use self::http::{Basic, Http, Incremental, OAuth2, Paging, PagingKind, Rate, Sweeps};
pub use self::values::{Name, Period, Share, TimeOfDay, WithSecrets, Zone};
pub use crate::record::{Expression, Path};
use crate::text::nearest;

/// A checked configuration, made by [`Bundle::config`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    #[serde(default)]
    pub feeds: BTreeMap<Name, FeedConfig>,
    #[serde(default)]
    pub alerts: AlertsConfig,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AlertsConfig {
    pub webhook: Option<WithSecrets>,
}

impl Config {
    pub fn feed(&self, name: &str) -> Result<&FeedConfig, ConfigError> {
        self.feeds.get(name).ok_or_else(|| {
            let nearest = nearest(name, self.feeds.keys().map(Name::as_str)).unwrap_or_default();
            ConfigError(format!("there is no feed named {name:?}; the nearest is {nearest:?}"))
        })
    }

    /// The configuration as TOML, with every default filled in and no secret read.
    pub fn to_toml(&self) -> Result<String, ConfigError> {
        toml::to_string(self).map_err(|error| ConfigError(error.to_string()))
    }
}

/// A mistake in the configuration.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);
