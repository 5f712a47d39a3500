//! Makes one record of the *rows* that share an id.

use indexmap::IndexMap;
use serde_json::Value;

use super::{Rules, parse_json, plain_text};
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
            let id = path.find(&row).into_iter().find_map(plain_text).filter(|id| !id.is_empty());
            // A row without an id is known by its content, so that sending it again adds nothing.
            let key = id.map(str::to_owned).ok_or_else(|| to_json(&row));
            let is_older = |kept| modified(&row).is_some_and(|own| Some(own) < modified(kept));
            if !distinct.get(&key).is_some_and(is_older) {
                distinct.insert(key, row);
            }
        }
        distinct.into_values().collect()
    }

    /// The rows of a record that has been assembled. The paths of `omit`, `lists`, `types` and
    /// `ignore` apply to each of them too.
    pub(super) fn rows_of<'a>(&self, record: &'a mut Value) -> &'a mut [Value] {
        let rows = self.config.group.as_ref().and_then(|group| record.get_mut(&group.into));
        rows.and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }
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
    fn types_reach_every_row() {
        let rules = rules("types.price = 'number'\ngroup.into = 'rows'");
        let record = rules.assemble(br#"[{"price":"1"},{"price":"2"}]"#, None).unwrap();
        let (_, record) = rules.sort_out(record).unwrap();
        assert_eq!(*record, json!({"price": 1, "rows": [{"price": 1}, {"price": 2}]}));
    }
}
