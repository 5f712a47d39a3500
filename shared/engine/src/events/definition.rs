//! Definitions are stored for good, so that each count can be traced to its own.

use feedflip_core::config::StreamConfig;
use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use serde::{Deserialize, Serialize};

use super::layout::StreamLayout;
use crate::engine::Engine;

#[derive(Serialize, Deserialize)]
struct Pinned {
    config: StreamConfig,
}

impl Versioned for Pinned {
    const FORMAT: u32 = 1;
}

impl Engine {
    /// Returns its name.
    pub(super) async fn pin_definition(
        &self,
        stream: &str,
        config: &StreamConfig,
    ) -> Result<String> {
        let (name, text) =
            (config.definition(), format::encode(&Pinned { config: config.clone() }));
        self.replace_file(&StreamLayout(stream).definition(&name), &text, |_| Ok(true)).await?;
        Ok(name)
    }

    pub(super) async fn definition(&self, stream: &str, name: &str) -> Result<StreamConfig> {
        Ok(self.read_document::<Pinned>(&StreamLayout(stream).definition(name)).await?.config)
    }
}
