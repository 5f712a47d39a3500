//! The hashes of the configuration that are stored, and later compared.
//!
//! A changed hash is expensive: every record is judged again, a live run starts over, a portal is
//! sent every object, or a stream asks for a recount. An upgrade must cause none of that, so the
//! input of these hashes is frozen, and the tests hold their values from the first release.
//!
//! A new key may count only when it is set:
//!
//! - Give its field `skip_serializing_if`, so that a configuration without it is written as before.
//! - If it belongs in one of the lists below, leave the list as it is. Mix the key into the result
//!   with [`Hash::and`], when it is set.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Destination, FeedConfig, StreamConfig};
use crate::error::Result;
use crate::format::{self, Versioned, to_json};
use crate::hash::Hash;

/// A feed's configuration as a run stores it, with the content of its schema file.
#[derive(Serialize, Deserialize)]
struct Pinned {
    config: FeedConfig,
    schema: Option<Value>,
}

impl Versioned for Pinned {
    /// This number is part of [`FeedConfig::pinned_hash`].
    const FORMAT: u32 = 1;
}

impl FeedConfig {
    /// The hash of the keys that decide a record's index entry.
    pub fn rules_hash(&self) -> Hash {
        let document = self.schema.as_ref().map(|schema| &schema.document);
        Hash::of(to_json(&(
            (&self.id, &self.modified, &self.timezone, &self.time_format),
            (&self.ignore, &self.filter, &self.deleted_when),
            (&self.required, document, &self.rules, &self.guard.by),
            (&self.omit, &self.lists, &self.types, self.decimal, &self.merge_when),
            (&self.set, &self.scope, self.limits),
            // A cursor says nothing about another source, or another selection from it.
            (
                &self.http.detail,
                self.incremental.as_ref().map(|_| (&self.source, &self.http.query)),
            ),
        )))
    }

    /// The hash of the keys that can change a published value.
    pub fn shaping_hash(&self) -> Hash {
        Hash::of(to_json(&(
            (&self.omit, &self.lists, &self.types, &self.set),
            (self.decimal, &self.timezone, &self.time_format),
        )))
    }

    /// The hash of everything that a run depends on.
    pub fn pinned_hash(&self) -> Hash {
        Hash::of(self.to_pinned())
    }

    /// The document in which a run keeps this configuration.
    pub fn to_pinned(&self) -> String {
        let schema = self.schema.as_ref().map(|schema| schema.document.clone());
        // A run does not depend on where its version will go.
        let config = Self { destinations: BTreeMap::new(), ..self.clone() };
        format::encode(&Pinned { config, schema })
    }

    /// Reads what [`Self::to_pinned`] wrote. `key` names the file in an error.
    pub fn from_pinned(key: &str, text: &[u8]) -> Result<Self> {
        let Pinned { mut config, schema } = format::decode(key, text)?;
        if let (Some(named), Some(document)) = (&mut config.schema, schema) {
            named.document = document;
        }
        Ok(config)
    }
}

impl Destination {
    /// The hash of the keys that decide what the destination is sent. When it changes, every object
    /// is sent again.
    pub fn shape(&self) -> Hash {
        let template = self.template.as_ref().map(|template| &template.text);
        let place = (self.kind, &self.path, &self.url, self.method);
        Hash::of(to_json(&(place, &self.filter, template, self.content_type())))
    }
}

impl StreamConfig {
    /// A name for all that decides the counts. Every count carries it, so it is part of the
    /// stored form.
    pub fn definition(&self) -> String {
        let mut name = Hash::of(to_json(&(
            (&self.id, &self.time, &self.time_format, &self.timezone),
            (self.window, self.lateness, self.future, self.max_age, self.late),
            &self.counts,
        )))
        .to_string();
        name.truncate(12);
        name
    }
}
