//! A configuration together with the files it names, in a form that can be stored.
//!
//! A [`Bundle`] is self-contained: it can be pushed to a stack and parsed there without the
//! original schema and template files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::explain::Source;
use super::lint::{Findings, lint};
use super::{Config, ConfigError, load};
use crate::format::Versioned;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    /// The configuration's file name, for messages.
    name: String,
    text: String,
    pub(super) files: BTreeMap<String, String>,
    /// The stream that was once the only one, so that its producers need not name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default_stream: Option<String>,
}

impl Versioned for Bundle {
    const FORMAT: u32 = 1;
}

impl Bundle {
    /// The largest configuration, schema or template, in bytes.
    pub const MAX_FILE_BYTES: u64 = 4 << 20;

    /// Checks the configuration `text`, and gathers the files it names through `read`.
    pub fn gather(
        name: &str,
        text: &str,
        read: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Self, ConfigError> {
        let mut files = BTreeMap::new();
        load::load(name, text, &mut |file| {
            let content = read(file)?;
            files.insert(file.to_owned(), content.clone());
            Ok(content)
        })?;
        Ok(Self { name: name.to_owned(), text: text.to_owned(), files, default_stream: None })
    }

    /// Makes it the successor of `old`: messages that name no stream go on going to the same one.
    pub fn succeed(&mut self, old: &Config) {
        self.default_stream.clone_from(&old.default_stream);
    }

    /// Runs the lints, which find settings that load but cannot work.
    pub fn check(&self) -> Result<Findings, ConfigError> {
        Ok(lint(&self.config()?, Source::new(&self.name, &self.text)))
    }

    pub fn config(&self) -> Result<Config, ConfigError> {
        let mut config = load::load(&self.name, &self.text, &mut |file| {
            self.files.get(file).cloned().ok_or_else(|| "it was not pushed".to_owned())
        })?;
        let is_default =
            |name: &String| config.events.len() == 1 || self.default_stream.as_ref() == Some(name);
        config.default_stream = config.events.keys().map(ToString::to_string).find(is_default);
        Ok(config)
    }
}
