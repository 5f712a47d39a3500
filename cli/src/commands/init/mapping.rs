//! The mappings that `--site` adds, with which every property preset gives the same fields.
//!
//! A mapping is TOML that goes on from the preset's last key, and replaces any one-line key that it
//! repeats. Or it is a second feed, which takes the name and follows the preset's feed.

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
        if !key(line).is_some_and(|key| own_keys.contains(&key)) {
            lines.push(line);
            continue;
        }
        // The mapping replaces this key, so its comment goes too.
        while lines.last().is_some_and(|line| line.starts_with('#')) {
            lines.pop();
        }
    }
    lines
}

fn key(line: &str) -> Option<&str> {
    line.split_once(" = ").map(|(key, _)| key)
}
