//! Deferred conversion of a CSV row or an XML element to JSON.
//!
//! The engine converts a record only if its raw bytes are new. The same bytes mean something else
//! under another header or `context`, so those go into a salt for the record's hash.

use std::sync::Arc;

use feedflip_core::config::FeedConfig;
use feedflip_core::record::{Converter, Record};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Context, Repairs, check_size, csv, xml};

/// The settings needed to parse a record's bytes, such as a CSV file's separator and columns.
#[derive(Debug, Serialize)]
pub(super) enum Dialect {
    Csv(csv::Dialect),
    Xml(xml::Dialect),
}

#[derive(Debug)]
pub(super) struct Conversion {
    config: Arc<FeedConfig>,
    dialect: Dialect,
    pub context: Context,
    salt: u64,
}

impl Conversion {
    pub fn new(config: Arc<FeedConfig>, dialect: Dialect, context: Context) -> Self {
        let salt =
            xxh3_64(serde_json::json!([dialect, context.fields(&config)]).to_string().as_bytes());
        Self { config, dialect, context, salt }
    }
}

impl Converter for Conversion {
    fn salt(&self) -> u64 {
        self.salt
    }

    fn convert(&self, record: &mut Record) -> Vec<String> {
        let mut repairs = Repairs::default();
        let (text, position) = (record.text.clone(), record.position.clone());
        *record = match &self.dialect {
            Dialect::Csv(dialect) => dialect.convert(&text, position, &self.config, &mut repairs),
            Dialect::Xml(dialect) => {
                dialect.convert(text, position, None, &self.config, &mut repairs)
            }
        };
        self.context.join(&self.config, record);
        check_size(record, self.config.limits);
        repairs.take().iter().map(ToString::to_string).collect()
    }
}
