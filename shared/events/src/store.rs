//! Access to a stream's state record and files, shared by all roles in this crate.

use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::config::StreamConfig;
use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_store::blobs::{self, replace_file};
use feedflip_store::configs::Configs;
use feedflip_store::ports::Blobs;
use feedflip_store::runtime::Runtime;
use feedflip_store::state::StateStore;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::layout::StreamLayout;
use crate::state::StreamState;

/// A stream's definition. It is stored permanently, so that each count can be traced to its own.
#[derive(Serialize, Deserialize)]
struct Pinned {
    config: StreamConfig,
}

impl Versioned for Pinned {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct StreamStore {
    pub states: StateStore,
    pub blobs: Arc<dyn Blobs>,
    pub configs: Configs,
    pub runtime: Runtime,
    /// The command that invokes this installation, for advice in messages.
    pub command: String,
}

impl StreamStore {
    pub(crate) async fn state(&self, stream: &str) -> Result<StreamState> {
        self.states.load(stream).await
    }

    pub(crate) async fn update<T>(
        &self,
        stream: &str,
        change: impl Fn(&mut StreamState) -> T,
    ) -> Result<T> {
        self.states.update(stream, |state| Ok(change(state))).await
    }

    pub(crate) async fn read_file(&self, key: &str) -> Result<Bytes> {
        blobs::read(&*self.blobs, key).await
    }

    pub(crate) async fn read_document<T: DeserializeOwned + Versioned>(
        &self,
        key: &str,
    ) -> Result<T> {
        format::decode(key, &self.read_file(key).await?)
    }

    /// Stores the definition in `config`, and returns its name.
    pub(crate) async fn pin_definition(
        &self,
        stream: &str,
        config: &StreamConfig,
    ) -> Result<String> {
        let (name, text) =
            (config.definition(), format::encode(&Pinned { config: config.clone() }));
        replace_file(&*self.blobs, &StreamLayout(stream).definition(&name), &text, |_| Ok(true))
            .await?;
        Ok(name)
    }

    pub(crate) async fn definition(&self, stream: &str, name: &str) -> Result<StreamConfig> {
        Ok(self.read_document::<Pinned>(&StreamLayout(stream).definition(name)).await?.config)
    }
}
