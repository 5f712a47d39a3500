//! Counts the changes among an object's children, such as its photos.

use std::collections::BTreeMap;

use serde_json::Value;

use super::identity::plain_text;
use crate::config::Child;
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChildCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl AddAssign for ChildCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
    }
}

/// One count per entry of `children`, or why they cannot be counted.
pub fn count_children(
    children: &[Child],
    old: Option<&Value>,
    new: Option<&Value>,
) -> Result<Vec<ChildCounts>, String> {
    children.iter().map(|child| Ok(compare(&by_id(child, old)?, &by_id(child, new)?))).collect()
}

fn compare(old: &BTreeMap<&str, &Value>, new: &BTreeMap<&str, &Value>) -> ChildCounts {
    let mut counts = ChildCounts::default();
    for (id, value) in new {
        match old.get(id) {
            None => counts.inserted += 1,
            Some(before) if before != value => counts.updated += 1,
            Some(_) => {}
        }
    }
    counts.deleted = old.keys().filter(|id| !new.contains_key(*id)).count() as u64;
    counts
}

/// Indexes the children of `parent` by id. Of several with the same id, the last wins.
fn by_id<'a>(
    child: &Child,
    parent: Option<&'a Value>,
) -> Result<BTreeMap<&'a str, &'a Value>, String> {
    let found = parent.map(|parent| child.path.find(parent)).unwrap_or_default();
    // A single value counts as a list of one, and an empty XML element as an empty list.
    let items = found.into_iter().flat_map(|value| match value {
        Value::Array(items) => items.as_slice(),
        Value::Null => &[],
        Value::String(text) if text.is_empty() => &[],
        one => std::slice::from_ref(one),
    });
    let mut children = BTreeMap::new();
    for item in items {
        let id = child.id.as_ref().map_or(Some(item), |path| path.find(item).first().copied());
        let no_id = || {
            let lack = child.id.as_ref().map(|id| format!("has no `{id}`"));
            let lack =
                lack.as_deref().unwrap_or("is no plain value: give its `id` under `children`");
            format!("a {} in `{}` {lack}", child.entity, child.path)
        };
        children.insert(id.and_then(plain_text).ok_or_else(no_id)?, item);
    }
    Ok(children)
}
