//! A *link* is a hash of a joined feed's name and an id in it.
//!
//! Each entry of a feed with joins keeps the links of its record. So when a joined feed changes, a
//! pass over the index finds the objects that this touches, and none of the others is read.

use std::collections::{BTreeSet, HashSet};

use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use futures::TryStreamExt;

use super::Snapshots;
use crate::run::RunContext;

const DIGITS: usize = 16;

/// Past this many changes in the joined feeds, every object is read instead.
const MAX_CHANGED: usize = 1_000_000;

fn link(feed: &str, id: &str) -> u64 {
    Hash::of(feed).and(id.as_bytes()).short()
}

/// Adds a link to those of an entry, which are hexadecimal numbers in a row.
pub(super) fn push_link(links: &mut String, feed: &str, id: &str) {
    links.push_str(&format!("{:0DIGITS$x}", link(feed, id)));
}

/// The links to the objects that have changed since the base was made. A chance match only has an
/// object read again.
pub(super) struct ChangedLinks(HashSet<u64>);

impl ChangedLinks {
    /// `None` if there are too many.
    pub async fn find(context: &RunContext, snapshots: &Snapshots) -> Result<Option<Self>> {
        let joins = context.rules.config.join.values();
        let mut changed = HashSet::new();
        for feed in BTreeSet::from_iter(joins.map(|join| join.feed.as_str())) {
            let since = context.base.source.inputs[feed].version;
            let mut pages = snapshots[feed].history_since(since).await?.touched("");
            while let Some(page) = pages.try_next().await? {
                changed.extend(page.iter().map(|touched| link(feed, &touched.id)));
                if changed.len() > MAX_CHANGED {
                    return Ok(None);
                }
            }
        }
        Ok(Some(Self(changed)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_any_of(&self, links: &str) -> bool {
        let number = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        links.as_bytes().chunks(DIGITS).filter_map(number).any(|link| self.0.contains(&link))
    }
}
