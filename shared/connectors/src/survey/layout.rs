//! Finds the records in the outline of a JSON or XML document.
//!
//! It descends from the root, always into the name that holds the most text, and stops where the
//! objects look like records rather than containers of them.

use std::collections::BTreeSet;

use feedflip_core::config::Format;
use feedflip_core::record::Path;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::names::{Sign, is_media, sign};

/// A list inside what looks like a record has to have this many items to be the records instead.
const SHORTEST_INNER_LIST: usize = 5;
/// The same, where that record is itself one of a list.
const SHORTEST_NESTED_LIST: usize = 20;

type Fields = Map<String, Value>;

/// The objects under one name, in all the objects of a level.
#[derive(Default)]
struct Branch<'a> {
    items: Vec<&'a Fields>,
    is_list: bool,
    /// The number of the level's objects that have this name.
    parents: usize,
    bytes: usize,
}

impl Branch<'_> {
    fn names(&self) -> BTreeSet<&String> {
        self.items
            .iter()
            .flat_map(|item| item.keys())
            .filter(|name| !name.starts_with('@'))
            .collect()
    }
}

/// The value for `records`, which is empty for a JSON list. An XML outline has its root's name.
pub(super) fn records_in(outline: &Value, format: Format) -> Result<String, String> {
    let Value::Object(top) = outline else {
        return Ok(String::new());
    };
    let (mut level, mut path, mut has_passed_list) = (vec![top], Vec::new(), false);
    loop {
        let (branches, bytes) = branches_of(&level);
        let Some((name, largest)) = branches.iter().max_by_key(|(_, branch)| branch.bytes) else {
            break;
        };
        let (share, names) = (largest.bytes as f64 / bytes.max(1) as f64, largest.names());
        // Records of several kinds, or records under their ids, are all that their parent has.
        let is_alike = |branch: &Branch| {
            2 * branch.names().intersection(&names).count() >= branch.names().len().max(3)
        };
        let inner_list = main_list(&level, bytes);
        // Sections of a document can be alike too, but only one of them holds the list.
        let is_section = !largest.is_list && inner_list >= SHORTEST_INNER_LIST;
        let all: usize = branches.values().map(|branch| branch.bytes).sum();
        if !has_passed_list
            && !is_section
            && branches.len() > 1
            && branches.values().all(is_alike)
            && all * 10 >= bytes * 9
        {
            path.push("*");
            return Ok(path.join("."));
        }
        // A list inside a list, such as each office's homes, has to be unmistakable.
        let has_id =
            level.iter().flat_map(|fields| fields.keys()).any(|name| sign(name) >= Sign::Key);
        let is_inside = match has_passed_list {
            true if inner_list >= SHORTEST_NESTED_LIST => true,
            true => share >= 0.8 && largest.is_list && names.len() >= 8,
            false if inner_list >= SHORTEST_INNER_LIST => true,
            false if matches!(*name, "item" | "entry") => true,
            // A document with one record, which may have lists of its own.
            false if has_id && format == Format::Xml && names.len() < 8 => false,
            false => share >= 0.6 || (largest.is_list && (path.len() < 2 || share >= 0.5)),
        };
        if !is_inside && (format != Format::Xml || path.len() >= 2) {
            break;
        }
        path.push(name);
        has_passed_list |= largest.is_list;
        level = largest.items.clone();
    }
    match (format, path.len()) {
        (Format::Xml, 2..) => Ok(path.join(".")),
        (Format::Json, 1..) if has_passed_list => Ok(path.join(".")),
        _ => Err("it has no list of records: name its path with --records".to_owned()),
    }
}

/// The length of the list that has most of a level's `bytes`, at any depth below one of its objects.
/// It is 0 if there is no such list, or if its items are too plain to be records.
fn main_list(level: &[&Fields], bytes: usize) -> usize {
    let (branches, _) = branches_of(level);
    let Some((name, largest)) = branches.iter().max_by_key(|(_, branch)| branch.bytes) else {
        return 0;
    };
    if largest.parents > 1 || largest.bytes * 10 < bytes * 6 || is_media(name) {
        return 0;
    }
    if !largest.is_list {
        return main_list(&largest.items, bytes);
    }
    let fields = BTreeSet::from_iter(largest.items.iter().flat_map(|item| item.keys()));
    if fields.len() < 2 { 0 } else { largest.items.len() }
}

/// Names another list that may be the records, since it has more items than the one at `records`.
pub(super) fn doubt(outline: &Value, records: &Path) -> Option<String> {
    let count = |value: &Value| value.as_array().map_or(1, Vec::len);
    let chosen: usize = records.find(outline).into_iter().map(count).sum();
    let mut lists = Vec::new();
    add_lists(outline, "", &mut lists);
    let inside = format!("{}.", records.as_str().trim_end_matches(".*"));
    // Records have lists of their own, which are rivals only where there are hardly any records.
    let is_rival = |path: &str, length: usize| {
        let is_own = path.starts_with(&inside) || records.as_str() == "*";
        length > chosen
            && (!is_own || (chosen <= 2 && length >= SHORTEST_INNER_LIST && !is_media(path)))
    };
    let rivals = lists.into_iter().filter(|(path, length)| is_rival(path, *length));
    let (path, length) = rivals.max_by_key(|(_, length)| *length)?;
    Some(format!(
        "`{path}` is a longer list, of {length}. If those are the records, name it with --records"
    ))
}

/// Adds the path and the length of each list of objects that is in no other list.
fn add_lists(value: &Value, prefix: &str, lists: &mut Vec<(String, usize)>) {
    for (name, value) in value.as_object().into_iter().flatten() {
        match value.as_array() {
            Some(items) if items.iter().any(Value::is_object) => {
                lists.push((format!("{prefix}{name}"), items.len()))
            }
            _ => add_lists(value, &format!("{prefix}{name}."), lists),
        }
    }
}

/// The branches of a level by name, and the length of all the level's text.
fn branches_of<'a>(level: &[&'a Fields]) -> (IndexMap<&'a str, Branch<'a>>, usize) {
    let (mut branches, mut bytes) = (IndexMap::<_, Branch>::new(), 0);
    for (name, value) in level.iter().copied().flatten() {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let length = value.to_string().len();
        bytes += length;
        // JSON:API puts the objects that its records refer to under `included`.
        if name != "included" && items.iter().any(Value::is_object) {
            let branch = branches.entry(name.as_str()).or_default();
            branch.items.extend(items.iter().filter_map(Value::as_object));
            branch.is_list |= value.is_array();
            branch.parents += 1;
            branch.bytes += length;
        }
    }
    (branches, bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn goods(count: usize) -> Value {
        (0..count)
            .map(|n| json!({"Id": format!("g{n}"), "Name": format!("The good {n}")}))
            .collect()
    }

    fn section(more: Value) -> Value {
        let mut section = json!({"Id": "c", "Name": "x", "Owner": "y"});
        section.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        section
    }

    #[test]
    fn the_list_is_found_in_one_of_several_like_sections() {
        let (plain, full) = (section(json!({})), section(json!({"Goods": {"Good": goods(30)}})));
        for (outline, records) in [
            (json!({"r": {"A": plain, "B": full}}), "r.B.Goods.Good"),
            (json!({"r": {"S": [plain, plain, full]}}), "r.S.Goods.Good"),
            (json!({"r": {"A": plain, "B": plain}}), "r.*"),
            (json!({"r": {"S": [full, full]}}), "r.S"),
            (json!({"r": {"S": section(json!({"photos": {"photo": goods(30)}}))}}), "r.S"),
        ] {
            assert_eq!(records_in(&outline, Format::Xml).unwrap(), records);
        }
    }

    #[test]
    fn objects_that_are_only_included_are_no_records() {
        let outline = json!({"data": [section(json!({}))], "included": [section(json!({"a": 1}))]});
        assert_eq!(records_in(&outline, Format::Json).unwrap(), "data");
    }

    #[test]
    fn a_longer_list_is_a_doubt() {
        let records = Path::try_from("a".to_owned()).unwrap();
        let doubt = |others| doubt(&json!({"a": goods(3), "b": {"c": goods(others)}}), &records);
        assert_eq!(doubt(3), None);
        assert!(doubt(4).unwrap().starts_with("`b.c` is a longer list, of 4"));
    }
}
