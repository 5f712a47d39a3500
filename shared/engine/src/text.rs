//! Small helpers for the text of reports and alerts.

/// `text`, cut to about `limit` bytes, so that a feed cannot bloat a report or the feed's item.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)])
}

/// The first few ids, quoted.
pub(crate) fn sample<'a>(ids: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 5;
    let mut ids = ids.into_iter();
    let mut shown: Vec<_> = ids.by_ref().take(SHOWN).map(quote).collect();
    if ids.next().is_some() {
        shown.push("…".to_owned());
    }
    shown.join(", ")
}

/// A value from a feed, on one line and free of control characters.
pub(crate) fn quote(value: &str) -> String {
    format!("{:?}", clip(value, 60))
}

/// "1 object", "2 objects".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * share(part, whole))
}

pub(crate) fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let likeness = |candidate: &str| strsim::jaro_winkler(word, candidate);
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
