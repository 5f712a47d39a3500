//! The guard: detects a suspicious drop in the number of objects.
//!
//! An [`Inspection`] compares a run's deletions with the active version, and its remaining objects
//! with the version of a day ago, which catches a gradual loss. It does so for the whole feed and
//! for each `guard.by` group. Objects that linger count as deleted.
//!
//! Growth and a high share of rejects only cause warnings and alerts.

use feedflip_core::config::{Guard, GuardAction};
use feedflip_core::error::{Error, Result};
use feedflip_core::text::{percent, quote, share};
use feedflip_store::feed::{Census, Manifest};
use feedflip_store::monitor::{Metric, percent_up};

use crate::reduce::{Deletions, Reduced, Suspects};
use crate::report::Counts;
use crate::run::RunContext;

/// The most groups that a feed may have, since every manifest stores a count for each.
const MAX_GROUPS: usize = 10_000;

/// How many tripped groups a reason names.
const NAMED: usize = 3;

/// A drop that is too large: in one group, or in all (`None`).
struct Trip {
    group: Option<String>,
    text: String,
}

/// An earlier version.
struct Baseline<'a> {
    manifest: &'a Manifest,
    counts: Census,
}

impl<'a> Baseline<'a> {
    fn of(manifest: &'a Manifest) -> Self {
        Self { manifest, counts: manifest.live_counts() }
    }
}

pub(super) struct Inspection<'a> {
    guard: &'a Guard,
    active: Baseline<'a>,
    day_ago: Baseline<'a>,
    after: Census,
    /// What becomes of the lost objects, in words.
    fate: &'static str,
    /// In order of group.
    trips: Vec<Trip>,
    /// The first few of the deletions that have tripped it, in words.
    examples: String,
}

impl<'a> Inspection<'a> {
    pub async fn new(
        context: &'a RunContext,
        day_ago: &'a Manifest,
        reduced: &Reduced,
    ) -> Result<Self> {
        let RunContext { rules, base, .. } = context;
        let (guard, mut after) = (&rules.config.guard, reduced.patch.counts_after(base));
        if guard.by.is_some() && after.groups.len() > MAX_GROUPS {
            return Err(Error::Invalid(format!(
                "`guard.by` has more than {MAX_GROUPS} different values: name a field that groups \
                 objects, such as an office"
            )));
        }
        after.remove_all(&reduced.patch.lingering_after(base));
        let Deletions { counts: deleted, .. } = &reduced.deletions;
        let mut inspection = Self {
            guard,
            active: Baseline::of(base),
            day_ago: Baseline::of(day_ago),
            after,
            fate: if rules.config.linger.is_some() {
                "to linger or be deleted"
            } else {
                "to be deleted"
            },
            trips: Vec::new(),
            examples: String::new(),
        };
        let groups =
            deleted.groups.keys().filter(|_| guard.by.is_some()).map(|group| Some(group.as_str()));
        inspection.trips = [None]
            .into_iter()
            .chain(groups)
            .filter_map(|group| inspection.trip(group, deleted.of(group)))
            .collect();
        inspection.examples = reduced.deletions.name_some(&inspection.suspects(), context).await?;
        Ok(inspection)
    }

    /// Checks one group, or the whole feed for `None`. A run that deletes nothing there never trips
    /// the guard, whatever was lost earlier.
    fn trip(&self, group: Option<&str>, deleted: u64) -> Option<Trip> {
        if deleted == 0 {
            return None;
        }
        let objects = match (group, &self.guard.by) {
            (Some(group), Some(by)) => format!("objects with {by} {}", quote(group)),
            _ => "objects".to_owned(),
        };
        let (active, day_ago) = (self.active.counts.of(group), self.day_ago.counts.of(group));
        let lost = day_ago.saturating_sub(self.after.of(group));
        let by = self.guard.by.as_ref().map(ToString::to_string);
        let is_comparable = group.is_none()
            || ([&self.day_ago, &self.active].iter().all(|one| one.manifest.grouped_by == by));
        let text = if self.is_too_many(deleted, active) {
            format!(
                "{deleted} of {active} {objects} ({}) are {}",
                percent(deleted, active),
                self.fate
            )
        } else if is_comparable && self.is_too_many(lost, day_ago) {
            let version = self.day_ago.manifest.version;
            format!(
                "{lost} of {day_ago} {objects} ({}) are lost since version {version}",
                percent(lost, day_ago)
            )
        } else {
            return None;
        };
        Some(Trip { group: group.map(str::to_owned), text })
    }

    fn is_too_many(&self, lost: u64, of: u64) -> bool {
        share(lost, of) > self.guard.max_drop.0 && (lost >= self.guard.min_lost || lost == of)
    }

    /// The deletions that have tripped the guard.
    pub fn suspects(&self) -> Suspects {
        Suspects(self.trips.iter().map(|trip| trip.group.clone()).collect())
    }

    /// What the guard does about this run. `None` if it has not tripped.
    pub fn action(&self) -> Option<GuardAction> {
        self.trips.first().map(|_| self.guard.action)
    }

    /// A description of the suspicious drop, if the guard has tripped.
    pub fn suspicion(&self) -> Option<String> {
        let first = self.trips.first()?;
        let named = if first.group.is_none() { 1 } else { NAMED };
        let mut texts: Vec<_> =
            self.trips.iter().take(named).map(|trip| trip.text.clone()).collect();
        if first.group.is_some() && self.trips.len() > NAMED {
            texts.push(format!("likewise in {} more groups", self.trips.len() - NAMED));
        }
        Some(format!("{}, such as {}", texts.join("; "), self.examples))
    }

    /// How far the count has fallen, whether or not that trips the guard.
    pub fn drops(&self) -> Vec<(Metric, u64)> {
        let since = |earlier: &Baseline| {
            let before = earlier.counts.total;
            percent_up(before.saturating_sub(self.after.total), before)
        };
        vec![
            (Metric::DropPercent, since(&self.active)),
            (Metric::DayDropPercent, since(&self.day_ago)),
        ]
    }

    pub fn growth(&self) -> Option<String> {
        [&self.active, &self.day_ago].into_iter().find_map(|earlier| {
            let (before, after) = (earlier.counts.total, self.after.total);
            let gained = after.saturating_sub(before);
            let is_odd = before > 0
                && gained >= self.guard.min_lost
                && share(gained, before) > self.guard.max_growth;
            is_odd.then(|| {
                format!(
                    "the feed grew from {before} objects in version {} to {after}",
                    earlier.manifest.version
                )
            })
        })
    }
}

pub(super) fn reject_share(guard: &Guard, counts: &Counts) -> Option<String> {
    let Counts { rejected, seen, .. } = *counts;
    (share(rejected, seen) > guard.max_rejected.0).then(|| {
        format!("{rejected} of {seen} records ({}) were rejected", percent(rejected, seen))
    })
}
