//! Glob patterns for file names, in a location or among a zip's members. Matching ignores case.

use glob::{MatchOptions, Pattern};

/// The rules of matching: a `*` stays within one folder, and skips hidden files.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: false,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub(crate) fn compile(text: &str) -> Result<Pattern, String> {
    Pattern::new(text)
        .map_err(|error| format!("{text:?} is no pattern for file names: {}", error.msg))
}

pub(crate) fn matches(pattern: &Pattern, name: &str) -> bool {
    pattern.matches_with(name, OPTIONS)
}

pub(crate) fn is_pattern(location: &str) -> bool {
    location.contains(['*', '?']) || location.ends_with('/')
}

/// The folder that all matches lie in, with its closing `/`, and the pattern for the rest.
pub(crate) fn split(location: &str) -> (&str, &str) {
    let fixed = &location[..location.find(['*', '?']).unwrap_or(location.len())];
    let (folder, rest) = location.split_at(fixed.rfind('/').map_or(0, |at| at + 1));
    (folder, if rest.is_empty() { "*" } else { rest })
}

/// The last part of a path or URL.
pub(crate) fn file_name(path: &str) -> &str {
    path.split('?').next().and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or_default()
}
