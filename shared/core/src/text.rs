//! Small helpers for the text of reports and alerts.

/// Truncates `text` to about `limit` bytes, so that a feed's content cannot bloat a report or a
/// state record.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)])
}

/// How many ids [`sample`] needs: one more than it shows, to tell that there are others.
pub const SAMPLE_IDS: usize = 6;

/// The first few ids, quoted.
pub fn sample<'a>(ids: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = SAMPLE_IDS - 1;
    let mut ids = ids.into_iter();
    let mut shown: Vec<_> = ids.by_ref().take(SHOWN).map(quote).collect();
    if ids.next().is_some() {
        shown.push("…".to_owned());
    }
    shown.join(", ")
}

/// Quotes and truncates a value from a feed, escaping line breaks and control characters.
pub fn quote(value: &str) -> String {
    format!("{:?}", clip(value, 60))
}

/// "1 object", "2 objects".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * share(part, whole))
}

pub fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// The candidate that `word` is most likely a misspelling of, if any is close enough.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let edits_if_near = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::osa_distance(&word, &candidate);
        let is_cut_short = word.len() >= 3 && candidate.starts_with(&word);
        (edits <= (word.len() / 4).max(1) || is_cut_short).then_some(edits)
    };
    let near = candidates.into_iter().filter_map(|own| Some((edits_if_near(own)?, own)));
    near.min().map(|(_, candidate)| candidate)
}
