//! Turns a configuration error into a message that names its key and line.
//!
//! Serde describes errors in terms of Rust types, so its messages are reworded in terms of TOML.

use itertools::Itertools;
use toml::de::{DeTable, DeValue};

use crate::text::nearest;

/// The name and text of the configuration file, from which an error's line is found.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl<'a> Source<'a> {
    pub fn new(name: &'a str, text: &'a str) -> Self {
        Self { name, text: text.trim_start_matches('\u{feff}') }
    }

    pub fn explain(self, offset: Option<usize>, problem: &str) -> String {
        let Some(before) = offset.and_then(|offset| self.text.get(..offset)) else {
            return format!("{}: {problem}", self.name);
        };
        format!("{}, line {}: {problem}", self.name, before.matches('\n').count() + 1)
    }

    /// Formats "FILE, line N: `key` problem". Both `table` and `key` are dotted paths.
    pub fn explain_key(self, table: &str, key: &str, problem: &str) -> String {
        self.explain(self.offset_of(&format!("{table}.{key}")), &format!("`{key}` {problem}"))
    }

    /// For a `key` that `table` must have.
    pub fn explain_lack(self, table: &str, key: &str) -> String {
        self.explain(self.offset_of(table), &lacks(key))
    }

    pub fn explain_toml(self, error: toml::de::Error) -> String {
        let offset = error.span().map(|span| span.start);
        self.explain(offset, &reword(error.message(), key_of(error.clone()).as_deref()))
    }

    /// The byte offset of the dotted `key`, or of the nearest enclosing table if the key is absent.
    fn offset_of(self, key: &str) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(self.text).ok()?.into_inner());
        let (mut value, mut rest, mut offset) = (&root, key, None);
        while !rest.is_empty() {
            // The last name may be a path, with dots of its own.
            let (first, after) = match rest.split_once('.') {
                Some(parts) if value.get(rest).is_none() => parts,
                _ => (rest, ""),
            };
            let item = || value.get(first.parse::<usize>().ok()?);
            let Some(found) = value.get(first).or_else(item) else { break };
            (value, rest, offset) = (found.get_ref(), after, Some(found.span().start));
        }
        offset
    }
}

/// The dotted key that an error is about, relative to its feed's or stream's table.
fn key_of(mut error: toml::de::Error) -> Option<String> {
    // `toml` prints the key only when it has no input from which to quote the line.
    error.set_input(None);
    let shown = error.to_string();
    let key =
        shown.strip_prefix(error.message())?.trim().strip_prefix("in `")?.strip_suffix('`')?;
    Some(key.splitn(3, '.').nth(2).unwrap_or(key).to_owned())
}

/// Rewords serde's messages. They quote the culprit first, then the choices.
fn reword(message: &str, key: Option<&str>) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let culprit = quoted.next().unwrap_or_default();
    if message.starts_with("missing field") {
        return lacks(culprit);
    }
    if message.starts_with("unknown field") {
        let advice = match nearest(culprit, quoted.clone()) {
            Some(key) => format!("the nearest valid key is `{key}`"),
            None => format!("the valid keys here are {}", quoted.sorted().join(", ")),
        };
        return format!("unknown key `{culprit}`; {advice}");
    }
    let Some(key) = key else {
        return message.to_owned();
    };
    if message.starts_with("unknown variant") {
        let choices = quoted.map(|choice| format!("{choice:?}")).join(", ");
        // In `types`, TOML reads an unquoted `a.b` as a table, and serde takes `b` for the variant.
        let hint = if key.starts_with("types.") { QUOTE_PATHS } else { "" };
        return format!("`{key}` cannot be `{culprit}`; choose from {choices}{hint}");
    }
    match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid ")) {
        Some((found, expected)) => {
            let is_path = key.starts_with("set.") || key.starts_with("context.");
            let hint = match found {
                "invalid type: map" if is_path => QUOTE_PATHS,
                "invalid type: map" if key.starts_with("fields.") => NEST_FIELDS,
                _ => "",
            };
            format!("`{key}` must be {}{hint}", in_words(expected))
        }
        None => format!("`{key}`: {message}"),
    }
}

fn lacks(key: &str) -> String {
    format!("this table needs the key `{key}`")
}

const NEST_FIELDS: &str = ". For a nested object, write an expression like \"{'town': Town}\"";
const QUOTE_PATHS: &str = ". A key with dots in it needs quotes, as in \"address.city\"";

/// Translates serde's name for an expected type into a user's words.
fn in_words(expected: &str) -> &str {
    match expected {
        "a string" => "a text in quotes",
        "a sequence" => "a list, in [ ]",
        "u64" | "usize" => "a whole number from 0 up",
        "f64" => "a number",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table of keys",
        _ => expected,
    }
}
