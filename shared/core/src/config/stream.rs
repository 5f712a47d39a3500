//! An `events.NAME` table: how one stream's events are identified, deduplicated and counted.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Expression, Name, Path, Period, Share, Zone};
use crate::time::{DAY, MINUTE};

/// A stream of events, and the definition that they are counted by.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StreamConfig {
    /// The path of the producer's id.
    pub id: Path,
    /// The path of the event's time.
    pub time: Path,
    /// A strftime format, for spellings that are ambiguous.
    pub time_format: Option<String>,
    /// How long an id is remembered.
    pub window: Period,
    /// How long after its time an event may arrive.
    pub lateness: Period,
    /// How far an event's time may lie after its arrival.
    #[serde(default = "default_future")]
    pub future: Period,
    /// An event that is older on arrival is invalid.
    #[serde(default = "thirty_days")]
    pub max_age: Period,
    /// What becomes of a late event.
    #[serde(default)]
    pub late: LateRule,
    /// Of hours and days, and of times without a zone.
    #[serde(default)]
    pub timezone: Zone,
    /// How long raw events are kept. Counts stay for good.
    #[serde(default = "thirty_days")]
    pub keep: Period,
    /// The share of late, future and invalid events that raises an alert.
    #[serde(default = "default_max_stray")]
    pub max_stray: Share,
    pub sync: Option<SyncTarget>,
    /// The counts, by name.
    #[serde(default)]
    pub counts: BTreeMap<Name, CountConfig>,
}

fn default_future() -> Period {
    Period(5 * MINUTE)
}

fn thirty_days() -> Period {
    Period(30 * DAY)
}

fn default_max_stray() -> Share {
    Share(0.05)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LateRule {
    /// Set aside, and not counted.
    #[default]
    Store,
    Discard,
    /// Counted, as a revision if its period has closed.
    Update,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CountConfig {
    /// The paths of the key.
    #[serde(default)]
    pub by: Vec<Path>,
    pub per: Per,
    /// Count the distinct values of these paths, rather than events.
    #[serde(default)]
    pub unique: Vec<Path>,
    /// Only these events.
    #[serde(rename = "where")]
    pub filter: Option<Expression>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Hour,
    Day,
}

/// The feed whose objects the events are about, and where an event has the object's id.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncTarget {
    pub feed: Name,
    pub id: Path,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn definition(more: &str) -> String {
        let text = format!("id = 'id'\ntime = 'at'\nwindow = '24h'\nlateness = '1h'\n{more}");
        toml::from_str::<StreamConfig>(&text).unwrap().definition()
    }

    #[test]
    fn a_definition_is_named_by_what_decides_its_counts_and_keeps_its_name() {
        let plays = "counts.plays = { by = ['video'], per = 'hour' }";
        assert_eq!(definition(plays), "f8314959ccf6");
        assert_eq!(
            definition(&format!("{plays}\nkeep = '9d'\nfuture = '300s'")),
            definition(plays)
        );
        assert_ne!(definition(&format!("{plays}\nlate = 'update'")), definition(plays));
        assert_ne!(definition(&plays.replace("hour", "day")), definition(plays));
    }
}
