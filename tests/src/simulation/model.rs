//! What an undisturbed run should make of a feed: the rules of the data, with no protocol.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

#[derive(Debug, Clone, Default)]
pub struct Model {
    pub objects: BTreeMap<String, Value>,
    /// The `at` of each id's last record that was not rejected.
    newest: BTreeMap<String, String>,
    pub rejects: BTreeMap<String, Value>,
    /// Lines without an id, and the objects that are kept because of them.
    pub rubbish: Vec<String>,
    missing: BTreeSet<String>,
    min_price: u64,
}

fn text(record: &Value, field: &str) -> String {
    record[field].as_str().unwrap_or_default().to_owned()
}

impl Model {
    /// The state after a run over `lines`, and that run's counts.
    pub fn after(&self, lines: &[String], is_full: bool, min_price: u64) -> (Self, Value) {
        let mut next = Self { rubbish: Vec::new(), min_price, ..self.clone() };
        let mut winners: BTreeMap<String, Value> = BTreeMap::new();
        for line in lines {
            match serde_json::from_str::<Value>(line) {
                Err(_) => next.rubbish.push(line.clone()),
                Ok(record)
                    if winners
                        .get(&text(&record, "id"))
                        .is_some_and(|rival| text(rival, "at") > text(&record, "at")) => {}
                Ok(record) => drop(winners.insert(text(&record, "id"), record)),
            }
        }
        let duplicates = lines.len() - next.rubbish.len() - winners.len();
        if is_full {
            next.rejects.clear();
            next.drop_absent(self, &winners);
        } else if min_price != self.min_price {
            winners = self.rejects.clone().into_iter().chain(winners).collect();
        }

        let mut counts =
            BTreeMap::from(["inserted", "updated", "unchanged", "filtered"].map(|name| (name, 0)));
        counts.insert("rejected", next.rubbish.len());
        for (id, record) in winners {
            *counts.entry(next.take(id, record, is_full)).or_default() += 1;
        }
        counts.insert("duplicates", duplicates);
        counts.insert("seen", counts.values().sum());
        counts.insert(
            "deleted",
            self.objects.keys().filter(|id| !next.objects.contains_key(*id)).count(),
        );
        counts.insert("total", next.objects.len());
        (next, json!(counts))
    }

    /// Takes in an id's winning record, and returns the count that it goes to.
    fn take(&mut self, id: String, record: Value, is_full: bool) -> &'static str {
        if !is_full && self.newest.get(&id).is_some_and(|newest| *newest > text(&record, "at")) {
            return "unchanged";
        }
        self.missing.remove(&id);
        let is_withdrawn = record.get("gone").is_some();
        if !is_withdrawn && record["price"].as_u64() < Some(self.min_price) {
            self.rejects.insert(id, record);
            return "rejected";
        }
        self.rejects.remove(&id);
        self.newest.insert(id.clone(), text(&record, "at"));
        if is_withdrawn {
            self.objects.remove(&id);
            return "filtered";
        }
        match self.objects.insert(id, record.clone()) {
            None => "inserted",
            Some(old) if old == record => "unchanged",
            Some(_) => "updated",
        }
    }

    fn drop_absent(&mut self, before: &Self, winners: &BTreeMap<String, Value>) {
        let has_new_rubbish = self.rubbish.iter().any(|line| !before.rubbish.contains(line));
        let is_spared = |id: &&String| {
            if before.missing.contains(*id) { !self.rubbish.is_empty() } else { has_new_rubbish }
        };
        self.missing = before
            .objects
            .keys()
            .filter(|id| !winners.contains_key(*id))
            .filter(is_spared)
            .cloned()
            .collect();
        self.objects.retain(|id, _| winners.contains_key(id) || self.missing.contains(id));
        self.newest.retain(|id, _| winners.contains_key(id) || self.missing.contains(id));
    }

    /// Undoes the deletions of those objects that are still `published`.
    pub fn withhold(&mut self, before: &Self, published: &BTreeMap<String, Value>) {
        for (id, object) in &before.objects {
            if published.contains_key(id) && !self.objects.contains_key(id) {
                self.objects.insert(id.clone(), object.clone());
                self.newest.extend(before.newest.get(id).map(|at| (id.clone(), at.clone())));
                self.missing.extend(before.missing.get(id).cloned());
            }
        }
    }
}
