//! Which of a feed's `fields` have had a value. One that never has is usually a typing error.

use std::collections::BTreeSet;

use feedflip_core::config::FeedConfig;
use feedflip_core::text::sample;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Their positions among the `fields`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FilledFields(BTreeSet<usize>);

impl FilledFields {
    pub fn of(config: &FeedConfig, object: &Value) -> Vec<bool> {
        let values = object.as_object().into_iter().flat_map(|fields| fields.values());
        values.take(config.fields.len()).map(|value| !value.is_null()).collect()
    }

    /// Adds what [`Self::of`] has found in one object.
    pub fn add(&mut self, is_filled: &[bool]) {
        if self.0.len() < is_filled.len() {
            self.0.extend((0..is_filled.len()).filter(|&position| is_filled[position]));
        }
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A warning about the fields that were null in all these `objects`.
    pub fn warning(&self, config: &FeedConfig, objects: &str) -> Option<String> {
        let empty =
            config.fields.keys().enumerate().filter(|(position, _)| !self.0.contains(position));
        let names = sample(empty.map(|(_, name)| name.as_str()));
        (!names.is_empty()).then(|| {
            format!(
                "null in {objects}: {names}. A path that is absent gives null, so check the spelling \
                 and case of the paths under `fields`"
            )
        })
    }
}
