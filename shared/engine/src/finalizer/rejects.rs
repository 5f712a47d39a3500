//! Computes the list of rejects after a run, and which of them are new.
//!
//! A full scan replaces the list. A delta keeps the earlier rejects whose ids it did not touch.

use std::collections::{HashMap, HashSet};

use feedflip_core::hash::Hash;
use feedflip_core::text::count;
use feedflip_store::feed::Reject;
use feedflip_store::monitor::Finding;

/// How many new rejects an alert names.
const NAMED: usize = 3;

pub(super) struct StandingRejects {
    pub all: Vec<Reject>,
    /// The indices in `all` of the rejects that are new, or have a new reason.
    new: Vec<usize>,
}

impl StandingRejects {
    /// Merges the run's `own` rejects with the `old` list. A delta gives the ids in that list which
    /// are `outdated`, and a full scan `None`.
    pub fn after_run(old: Vec<Reject>, own: Vec<Reject>, outdated: Option<&[String]>) -> Self {
        let mut all = Vec::new();
        if let Some(outdated) = outdated {
            let rejected_again = own.iter().flat_map(|reject| &reject.id);
            let outdated: HashSet<_> = outdated.iter().chain(rejected_again).collect();
            let stays = |id: &String| !outdated.contains(id);
            all.extend(old.iter().filter(|reject| reject.id.as_ref().is_some_and(stays)).cloned());
        }

        let by_id: HashMap<_, _> = old.iter().map(|reject| (identity(reject), reject)).collect();
        let mut new = Vec::new();
        for mut reject in own {
            match by_id.get(&identity(&reject)).filter(|old| old.problem == reject.problem) {
                // Keeping the old copy of the input lets an unchanged list stay the same file.
                Some(old) if old.input.hash == reject.input.hash => {
                    (reject.since, reject.input) = (old.since, old.input.clone())
                }
                Some(old) => reject.since = old.since,
                None => new.push(all.len()),
            }
            all.push(reject);
        }
        Self { all, new }
    }

    pub fn finding(&self, command: &str, feed: &str) -> Finding {
        if self.all.is_empty() {
            return Finding::Clear;
        }
        let standing = format!("{} rejected", count(self.all.len() as u64, "record"));
        let advice = format!("See: {command} rejects {feed}");
        if !self.has_new() {
            return Finding::Lasting(format!("{standing}. {advice}"));
        }
        Finding::New(format!("{standing}, {}. {advice}", self.name_new()))
    }

    /// How many are new, and the first few of them.
    pub fn name_new(&self) -> String {
        let named: Vec<_> =
            self.new.iter().take(NAMED).map(|&place| self.all[place].describe()).collect();
        let more = if self.new.len() > NAMED { "; …" } else { "" };
        format!("{} new: {}{more}", self.new.len(), named.join("; "))
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }
}

/// A reject is known by its id, or else by its input.
fn identity(reject: &Reject) -> Result<String, Hash> {
    reject.id.clone().ok_or(reject.input.hash)
}

#[cfg(test)]
mod tests {
    use feedflip_core::record::{Position, Problem};
    use feedflip_store::feed::BlobRange;
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_delta_that_repeats_a_broken_record_lists_it_once() {
        let broken = vec![Reject {
            id: Some("a".to_owned()),
            label: None,
            problem: Problem::new(None, "it is not JSON".to_owned()),
            position: Position::Line(1),
            since: Timestamp::UNIX_EPOCH,
            input: BlobRange::unplaced(b"{"),
            is_readable: false,
            archive: None,
        }];
        let standing = StandingRejects::after_run(broken.clone(), broken.clone(), Some(&[]));
        assert_eq!((standing.has_new(), standing.all), (false, broken));
    }
}
