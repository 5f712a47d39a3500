//! What a reply says about paging in its headers and around its records, under the usual names.
//!
//! No configuration names these values, so they are evidence and not rules. `init` proposes
//! `paging` from them, and a scan consults them once, when it ends.

use feedflip_core::config::FeedConfig;
use feedflip_core::record::Path;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value};

use super::links::{bare, link};
use super::retry::Reply;
use crate::formats;

const MAX_HINTS: usize = 500;

/// Words in the names of objects that describe the list itself, unlike `facets` or `included`.
const WRAPPER_WORDS: [&str; 9] =
    ["pag", "meta", "link", "cursor", "next", "last", "info", "summary", "nav"];
const NEXT_WORDS: [&str; 7] =
    ["next", "volgende", "weiter", "naechste", "suivant", "siguiente", "proxim"];
const TOTAL_NAMES: [&str; 15] = [
    "odatacount",
    "totalcount",
    "totalresults",
    "totalitems",
    "totalelements",
    "totalentries",
    "totalrecords",
    "totalrows",
    "totalhits",
    "totaalaantal",
    "numfound",
    "opensearchtotalresults",
    "xtotalcount",
    "xtotal",
    "xwptotal",
];
const PAGE_COUNT_NAMES: [&str; 8] = [
    "totalpages",
    "pagecount",
    "pages",
    "lastpage",
    "numpages",
    "nbpages",
    "xtotalpages",
    "xwptotalpages",
];
const LAST_LINK_ENDINGS: [&str; 4] = ["last", "lasthref", "lastpage", "lastpageurl"];
const HAS_MORE_NAMES: [&str; 4] = ["hasmore", "hasnext", "hasnextpage", "moreresults"];

/// One value of a reply that belongs to no record.
pub(crate) struct Hint {
    /// Its key, its header's name or its link's `rel`, as the reply spells it.
    pub key: String,
    /// The value's path. It is `None` in a header or a list of links, where no path finds it on
    /// every page.
    pub path: Option<String>,
    /// The value as text, which is empty for `null`.
    pub text: String,
}

impl Hint {
    pub fn label(&self) -> &str {
        self.path.as_ref().unwrap_or(&self.key)
    }

    pub fn has_word(&self, words: &[&str]) -> bool {
        let label = bare(self.label());
        words.iter().any(|word| label.contains(word))
    }

    pub fn is_about_next(&self) -> bool {
        self.has_word(&NEXT_WORDS)
    }

    pub fn is_link(&self) -> bool {
        let has_query = self.text.split_once('?').is_some_and(|(_, query)| query.contains('='));
        has_query || ["http://", "https://", "/"].iter().any(|start| self.text.starts_with(start))
    }
}

/// A number, and the hint that states it.
#[derive(Clone, Copy)]
pub(crate) struct Count<'a> {
    pub hint: &'a Hint,
    pub value: u64,
}

#[derive(Default)]
pub(crate) struct Hints {
    all: Vec<Hint>,
    /// Whether a `Link` header names a next page.
    pub has_link_header: bool,
}

impl Hints {
    /// Collects the hints in a reply. `outline` is its body, in which the records are at the path
    /// `records`.
    pub fn new(headers: &HeaderMap, outline: Option<&Value>, records: Option<&Path>) -> Self {
        let mut hints = Self::default();
        if let (Some(Value::Object(fields)), Some(records)) = (outline, records) {
            hints.add_fields("", fields, records.as_str());
        }
        for (name, value) in headers.iter().filter(|(name, _)| name.as_str().starts_with("x-")) {
            hints.add(name.as_str(), None, value.to_str().unwrap_or_default());
        }
        if let Some(target) = link(headers, "next") {
            hints.has_link_header = true;
            hints.add("Link: next", None, &target);
        }
        hints
    }

    pub(super) fn of(reply: &Reply, config: &FeedConfig) -> Self {
        let format = formats::likely_format(&reply.body, config, "").ok();
        let outline = format.and_then(|format| formats::outline(&reply.body, format));
        Self::new(&reply.headers, outline.as_ref(), config.records.as_ref())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hint> {
        self.all.iter()
    }

    /// The first number under one of these names, which are [`bare`].
    pub fn count(&self, names: &[&str]) -> Option<Count<'_>> {
        self.named(names).find_map(|hint| Some(Count { hint, value: hint.text.parse().ok()? }))
    }

    pub fn total(&self) -> Option<Count<'_>> {
        self.count(&TOTAL_NAMES)
    }

    pub fn page_count(&self) -> Option<Count<'_>> {
        self.count(&PAGE_COUNT_NAMES)
    }

    pub fn has_more(&self) -> Option<bool> {
        self.named(&HAS_MORE_NAMES).find_map(|hint| hint.text.parse().ok())
    }

    pub fn next_link(&self) -> Option<&Hint> {
        self.iter().find(|hint| hint.is_about_next() && hint.is_link())
    }

    pub fn last_link(&self) -> Option<&Hint> {
        let is_named = |label: &str| LAST_LINK_ENDINGS.iter().any(|end| label.ends_with(end));
        self.iter().find(|hint| hint.is_link() && is_named(&bare(hint.label())))
    }

    fn named(&self, names: &[&str]) -> impl Iterator<Item = &Hint> {
        self.iter().filter(|hint| names.contains(&bare(&hint.key).as_str()))
    }

    fn add(&mut self, key: &str, path: Option<String>, text: &str) {
        if self.all.len() < MAX_HINTS {
            self.all.push(Hint { key: key.to_owned(), path, text: text.trim().to_owned() });
        }
    }

    /// Adds the hints in `fields`. `prefix` is their path with a closing dot, or empty at the top.
    fn add_fields(&mut self, prefix: &str, fields: &Map<String, Value>, records: &str) {
        for (key, value) in fields {
            let path = format!("{prefix}{key}");
            if path == records || self.add_related_links(value) {
                continue;
            }
            match value {
                Value::Null => self.add(key, Some(path), ""),
                Value::String(text) => self.add(key, Some(path), text),
                Value::Bool(_) | Value::Number(_) => self.add(key, Some(path), &value.to_string()),
                Value::Object(inner) => {
                    let prefix = path + ".";
                    let is_wrapper = WRAPPER_WORDS.iter().any(|word| bare(key).contains(word));
                    if is_wrapper || records.starts_with(&prefix) {
                        self.add_fields(&prefix, inner, records);
                    }
                }
                Value::Array(_) => {}
            }
        }
    }

    /// Adds links that are written as `{"rel", "href"}`, and returns whether `value` has any.
    fn add_related_links(&mut self, value: &Value) -> bool {
        let before = self.all.len();
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let text = |name: &str| item.get(name).or(item.get(format!("@{name}")))?.as_str();
            if let (Some(rel), Some(href)) = (text("rel"), text("href")) {
                self.add(rel, None, href);
            }
        }
        self.all.len() > before
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hints(reply: Value, records: &str) -> Hints {
        let records = Path::try_from(records.to_owned()).unwrap();
        Hints::new(&HeaderMap::new(), Some(&reply), Some(&records))
    }

    #[test]
    fn hints_are_found_beside_the_records_and_in_wrappers() {
        let reply = json!({
            "data": {"items": [], "totalCount": "25", "pageInfo": {"hasNextPage": true}},
            "links": [{"rel": "self", "href": "/1"}, {"rel": "next", "href": "/2"}],
        });
        let hints = hints(reply, "data.items");
        let total = hints.total().unwrap();
        assert_eq!((total.hint.label(), total.value), ("data.totalCount", 25));
        assert_eq!(hints.has_more(), Some(true));
        let next = hints.next_link().unwrap();
        assert_eq!((next.text.as_str(), &next.path), ("/2", &None));
    }

    #[test]
    fn a_record_or_another_list_gives_no_hint() {
        let other = json!({"has_more": true, "total_count": 9, "next": "/2"});
        assert_eq!(hints(json!({"pages": other, "facets": other}), "pages").iter().count(), 0);
    }
}
