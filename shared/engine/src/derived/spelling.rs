//! Looks for misspelt paths in a feed's joins, which would otherwise just give null.

use std::collections::BTreeSet;

use feedflip_core::config::{Expression, FeedConfig, Inputs, Join, OWN_ID};
use feedflip_core::error::Result;
use feedflip_core::record::parse;
use feedflip_core::text::nearest;
use feedflip_store::feed::Snapshot;
use feedflip_store::sorted::{filter_map, flatten};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::Snapshots;

/// It goes by the first objects of each input: this many, or as many as have this size.
const SAMPLE_OBJECTS: usize = 100;
const SAMPLE_BYTES: u64 = 4 << 20;

pub(super) async fn warnings(config: &FeedConfig, snapshots: &Snapshots) -> Result<Vec<String>> {
    let (mut warnings, mut records) = (Vec::new(), Vec::new());
    if config.join.is_empty() {
        return Ok(warnings);
    }
    for input in config.from.iter().flat_map(Inputs::names).take(3) {
        records.extend(sample(&snapshots[input.as_str()]).await?);
    }
    let paths = BTreeSet::from_iter(config.expressions().flat_map(Expression::inputs));
    for (name, Join { feed, on }) in &config.join {
        let has_on = |record: &Value| on.as_str() == OWN_ID || !on.find(record).is_empty();
        if !records.is_empty() && !records.iter().any(has_on) {
            warnings.push(format!(
                "none of the first records has `{on}`: check `on` of the join {name}"
            ));
        }
        let objects = sample(&snapshots[feed.as_str()]).await?;
        let keys = objects.iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        let (keys, prefix) = (BTreeSet::from_iter(keys.map(String::as_str)), format!("{name}."));
        let fields = paths.iter().filter_map(|path| path.strip_prefix(&prefix)?.split('.').next());
        for field in BTreeSet::from_iter(fields).difference(&keys) {
            if let Some(key) = nearest(field, keys.iter().copied()) {
                warnings.push(format!(
                    "`{name}.{field}` may be misspelt: the objects of {feed} have {key:?}"
                ));
            }
        }
    }
    Ok(warnings)
}

async fn sample(snapshot: &Snapshot) -> Result<Vec<Value>> {
    let places = flatten(filter_map(snapshot.entries(), |entry| entry.object));
    let (mut places, mut bytes): (Vec<_>, _) =
        (places.take(SAMPLE_OBJECTS).try_collect().await?, 0);
    places.retain(|place| {
        bytes += place.length;
        bytes <= SAMPLE_BYTES
    });
    let objects = snapshot.files().read_ranges(places).await?;
    Ok(objects.iter().filter_map(|json| parse(json).ok()).collect())
}
