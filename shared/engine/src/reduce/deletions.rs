//! A run's deletions, as the guard needs to know them, and those of them that it suspects.
//!
//! For the guard an object is lost when it begins to linger, and not again when that ends.

use std::collections::BTreeSet;

use feedflip_core::error::{Result, unless_damaged};
use feedflip_core::text::{SAMPLE_IDS, first_few, name_of};
use feedflip_store::feed::{BlobRange, Census, Edit, Entry, Op};
use serde::{Deserialize, Serialize};

use crate::run::RunContext;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Deletions {
    pub counts: Census,
    /// The first few of each group, in order of id.
    examples: Vec<Example>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Example {
    id: String,
    group: Option<String>,
    object: Option<BlobRange>,
}

impl Deletions {
    /// Edits have to come in order of id.
    pub fn add(&mut self, edit: &Edit) {
        let Some(entry) = deleted_by(edit) else { return };
        if self.wants_example(entry.group.as_deref()) {
            let Entry { id, group, object, .. } = entry.clone();
            self.examples.push(Example { id, group, object });
        }
        self.counts.add(entry);
    }

    pub fn append(&mut self, later: Self) {
        for example in later.examples {
            if self.wants_example(example.group.as_deref()) {
                self.examples.push(example);
            }
        }
        self.counts.add_all(&later.counts);
    }

    /// The first few objects among `suspects`, by label and id.
    pub async fn name_some(&self, suspects: &Suspects, context: &RunContext) -> Result<String> {
        let (config, mut names) = (&context.rules.config, Vec::new());
        let examples = self.examples.iter().filter(|example| suspects.has(&example.group));
        for Example { id, object, .. } in Vec::from_iter(examples.take(SAMPLE_IDS)) {
            let mut label = None;
            if let (Some(place), Some(_)) = (object, &config.label) {
                let json = unless_damaged(context.files.read_range(place).await)?;
                label = json.and_then(|json| config.label_in(&json));
            }
            names.push(name_of(id, label.as_deref()));
        }
        Ok(first_few(names))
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
    let is_lost = edit.op() == Some(Op::Delete) || edit.begins_to_linger();
    edit.published_before().filter(|before| is_lost && !before.lingers())
}
