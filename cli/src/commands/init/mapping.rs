//! The mappings that `--site` adds, with which every property preset gives the same fields.
//!
//! A mapping is TOML that goes on from the preset's last key, and replaces any one-line key that it
//! repeats. Or it is a second feed, which takes the name and follows the preset's feed.

/// The line of an `omit` that a mapping does without: `media` needs these addresses, and publishes none.
const OMITTED_PHOTOS: &str = "\"Media.MediaURL\",";

/// The name of the preset's feed, which has the source.
pub(super) fn source_name(name: &str, mapping: Option<&str>) -> String {
    if mapping.is_some_and(is_second_feed) { format!("{name}-source") } else { name.to_owned() }
}

fn is_second_feed(mapping: &str) -> bool {
    mapping.lines().any(|line| key(line) == Some("from"))
}

/// The preset's lines without the keys that `mapping` replaces.
pub(super) fn kept_lines<'a>(feed: &'a str, mapping: Option<&str>) -> Vec<&'a str> {
    let mapping = mapping.unwrap_or_default();
    let own_lines = mapping.lines().take_while(|line| !line.starts_with('['));
    let own_keys = Vec::from_iter(own_lines.filter_map(key));
    let mut lines: Vec<&str> = Vec::new();
    for line in feed.lines() {
        let is_replaced = key(line).is_some_and(|key| own_keys.contains(&key));
        if !is_replaced && (mapping.is_empty() || line.trim() != OMITTED_PHOTOS) {
            lines.push(line);
            continue;
        }
        // Its comment goes too.
        while lines.last().is_some_and(|line| line.trim_start().starts_with('#')) {
            lines.pop();
        }
    }
    lines
}

fn key(line: &str) -> Option<&str> {
    line.split_once(" = ").map(|(key, _)| key)
}
