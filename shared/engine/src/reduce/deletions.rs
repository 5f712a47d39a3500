//! A run's deletions, as the guard needs to know them, and those of them that it suspects.

use std::collections::BTreeSet;

use feedflip_core::text::{SAMPLE_IDS, sample};
use feedflip_store::feed::{Census, Edit, Entry, Op};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Deletions {
    pub counts: Census,
    /// The first few ids of each group, with that group, in order of id.
    examples: Vec<(String, Option<String>)>,
}

impl Deletions {
    /// Edits have to come in order of id.
    pub fn add(&mut self, edit: &Edit) {
        let Some(entry) = deleted_by(edit) else { return };
        if self.wants_example(entry.group.as_deref()) {
            self.examples.push((entry.id.clone(), entry.group.clone()));
        }
        self.counts.add(entry);
    }

    pub fn append(&mut self, later: Self) {
        for (id, group) in later.examples {
            if self.wants_example(group.as_deref()) {
                self.examples.push((id, group));
            }
        }
        self.counts.add_all(&later.counts);
    }

    /// The first few ids among `suspects`, quoted.
    pub fn sample(&self, suspects: &Suspects) -> String {
        let examples = self.examples.iter().filter(|(_, group)| suspects.has(group));
        sample(examples.map(|(id, _)| id.as_str()))
    }

    fn wants_example(&self, group: Option<&str>) -> bool {
        self.counts.of(group) < SAMPLE_IDS as u64
    }
}

/// The groups whose deletions have tripped the guard. `None` stands for the whole feed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Suspects(pub BTreeSet<Option<String>>);

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn includes(&self, edit: &Edit) -> bool {
        deleted_by(edit).is_some_and(|entry| self.has(&entry.group))
    }

    fn has(&self, group: &Option<String>) -> bool {
        self.0.contains(&None) || self.0.contains(group)
    }
}

fn deleted_by(edit: &Edit) -> Option<&Entry> {
    edit.published_before().filter(|_| edit.op() == Some(Op::Delete))
}
