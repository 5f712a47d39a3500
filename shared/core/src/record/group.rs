//! Makes one record of the *rows* that share an id.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::Value;

use super::{Path, Rules, parse_json, plain_text};
use crate::config::Group;
use crate::format::to_json;

impl Rules {
    /// The record for `rows`, which is a JSON list. In a delta they are merged into those of the
    /// `published` object.
    pub fn assemble(&self, rows: &[u8], published: Option<Value>) -> Result<Value, String> {
        let (Some(group), Value::Array(rows)) = (&self.config.group, parse_json(rows)?) else {
            return Err("it is no list of rows".to_owned());
        };
        let earlier = published.and_then(|mut object| Some(object.get_mut(&group.into)?.take()));
        let earlier = if let Some(Value::Array(earlier)) = earlier { earlier } else { Vec::new() };
        let rows = self.distinct(group, earlier.into_iter().chain(rows));
        let mut fields = rows.first().and_then(Value::as_object).cloned().unwrap_or_default();
        fields.insert(group.into.clone(), rows.into());
        Ok(fields.into())
    }

    /// A later row takes the place of an earlier one with its `group.id`, unless it is older.
    fn distinct(&self, group: &Group, rows: impl Iterator<Item = Value>) -> Vec<Value> {
        let Some(path) = &group.id else { return rows.collect() };
        let modified = |row: &Value| self.modified(row).unwrap_or_default();
        let mut distinct = IndexMap::new();
        for row in rows {
            let key = self.key_of(path, &row);
            let is_older = |kept| modified(&row).is_some_and(|own| Some(own) < modified(kept));
            if !distinct.get(&key).is_some_and(is_older) {
                distinct.insert(key, row);
            }
        }
        distinct.into_values().collect()
    }

    /// A row without an id is known by its content, so that sending it again adds nothing.
    fn key_of(&self, path: &Path, row: &Value) -> Result<String, String> {
        // The published rows have had `lists` and `types` applied.
        let mut row = Cow::Borrowed(row);
        if !self.config.types.is_empty() || !self.config.lists.is_empty() {
            self.prepare(row.to_mut()).ok();
        }
        id_of_row(path, &row).map(str::to_owned).ok_or_else(|| to_json(&row))
    }

    /// Whether any row of an assembled `record` has a value at `group.id`.
    pub fn has_row_id(&self, record: &Value) -> bool {
        let Some(Group { into, id: Some(path) }) = &self.config.group else { return false };
        record[into].as_array().into_iter().flatten().any(|row| id_of_row(path, row).is_some())
    }

    /// The rows of a record that has been assembled. The paths of `omit`, `lists`, `types` and
    /// `ignore` apply to each of them too.
    pub(super) fn rows_of<'a>(&self, record: &'a mut Value) -> &'a mut [Value] {
        let rows = self.config.group.as_ref().and_then(|group| record.get_mut(&group.into));
        rows.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }
}

fn id_of_row<'a>(path: &Path, row: &'a Value) -> Option<&'a str> {
    path.find(row).into_iter().find_map(plain_text).filter(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(keys: &str) -> Rules {
        Rules::new(toml::from_str(&format!("source = 'a'\nid = 'id'\n{keys}")).unwrap()).unwrap()
    }

    #[test]
    fn rows_are_merged_by_their_id_and_keep_their_places() {
        let rules = rules("modified = 'at'\ngroup = { into = 'rows', id = 'v' }");
        let published = json!({"rows": [{"v": 1, "at": "2026-01-02"}, {"v": 2}, {"photo": "a"}]});
        let rows = json!([{"v": 3}, {"v": "2", "new": true}, {"v": 1, "at": "2026-01-01"}, {"photo": "a"}]);
        let record = rules.assemble(rows.to_string().as_bytes(), Some(published)).unwrap();
        let merged = json!([{"v": 1, "at": "2026-01-02"}, {"v": "2", "new": true}, {"photo": "a"}, {"v": 3}]);
        assert_eq!(record, json!({"v": 1, "at": "2026-01-02", "rows": merged}));
    }

    #[test]
    fn a_row_that_is_sent_again_is_known_although_the_published_one_is_typed() {
        let rules =
            rules("types = { v = 'integer', n = 'integer' }\ngroup = { into = 'rows', id = 'v' }");
        let published = json!({"rows": [{"v": 7}, {"n": 1}]});
        let record = rules.assemble(br#"[{"v":"007"},{"n":"1"}]"#, Some(published)).unwrap();
        assert_eq!(record["rows"].as_array().unwrap().len(), 2);
    }

    #[test]
    fn types_reach_every_row() {
        let rules = rules("types.price = 'number'\ngroup.into = 'rows'");
        let record = rules.assemble(br#"[{"price":"1"},{"price":"2"}]"#, None).unwrap();
        let (_, record) = rules.sort_out(record).unwrap();
        assert_eq!(*record, json!({"price": 1, "rows": [{"price": 1}, {"price": 2}]}));
    }
}
