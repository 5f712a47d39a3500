//! The differences between two configurations, by their settings rather than their text.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Bundle, ConfigError};

#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Change {
    #[serde(rename = "change")]
    pub kind: ChangeKind,
    /// A key with its tables, such as `feeds.homes.every`, or `files.` and a schema's or template's name.
    pub key: String,
    /// The values are null for a whole table or file.
    pub from: Value,
    pub to: Value,
    /// What it takes away, such as "the feed homes", if that is a feed, a stream or a destination.
    #[serde(skip)]
    pub dropped: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Add,
    Remove,
    Update,
}

impl Bundle {
    pub fn changes_from(&self, old: Option<&Self>) -> Result<Vec<Change>, ConfigError> {
        let (old, mut changes) = (old.map(Self::settings).transpose()?, Vec::new());
        compare(&[], &old.unwrap_or_default(), &self.settings()?, &mut changes);
        Ok(changes)
    }

    fn settings(&self) -> Result<Value, ConfigError> {
        let mut settings = json!(self.config()?);
        settings["files"] = json!(self.files);
        Ok(settings)
    }
}

fn compare(path: &[&str], old: &Value, new: &Value, changes: &mut Vec<Change>) {
    let dropped = match path {
        _ if !new.is_null() => None,
        ["feeds", feed] => Some(format!("the feed {feed}")),
        ["events", stream] => Some(format!("the stream {stream}")),
        ["feeds", feed, "destinations", to] => Some(format!("the destination {to} of {feed}")),
        _ => None,
    };
    let is_named =
        matches!(path, ["feeds" | "events" | "files", _] | ["feeds", _, "destinations", _]);
    let is_table = old.is_object() || new.is_object();
    if is_table && !(is_named && (old.is_null() || new.is_null())) {
        let keys =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|table| table.keys());
        for key in BTreeSet::from_iter(keys) {
            compare(&[path, &[key]].concat(), &old[key], &new[key], changes);
        }
        return;
    }
    let kind = match (old, new) {
        _ if old == new => return,
        (Value::Null, _) => ChangeKind::Add,
        (_, Value::Null) => ChangeKind::Remove,
        _ => ChangeKind::Update,
    };
    let [from, to] = [old, new].map(|value| if is_named { Value::Null } else { value.clone() });
    changes.push(Change { kind, key: path.join("."), from, to, dropped });
}

#[cfg(test)]
mod tests {
    use super::*;

    const FEED: &str = "[feeds.homes]\nsource = 'a.csv'\nid = 'id'\nschema = 's.json'\n";

    fn stream(name: &str) -> String {
        format!("[events.{name}]\nid = 'id'\ntime = 'at'\nwindow = '2h'\nlateness = '1h'\n")
    }

    fn bundle(text: &str, schema: &str) -> Bundle {
        Bundle::gather("test", text, |_| Ok(schema.to_owned())).unwrap()
    }

    #[test]
    fn settings_are_compared_however_they_are_written() {
        let to = "destinations.site = { kind = 'file', path = 'a.json' }";
        let old = bundle(&format!("{FEED}every = '1h'\n{to}\n{}", stream("views")), "{}");
        let same = bundle(
            &format!("{}{FEED}{to}\nevery = '60m' # hourly\nmode = 'full'", stream("views")),
            "{}",
        );
        assert_eq!(same.changes_from(Some(&old)).unwrap(), []);

        let new = bundle(
            &format!("{FEED}guard.max_drop = 0.5\n{}", stream("clicks")),
            "{\"type\": \"object\"}",
        );
        let changes = new.changes_from(Some(&old)).unwrap();
        let rows =
            changes.iter().map(|one| json!([one.kind, one.key, one.from, one.to, one.dropped]));
        let expected = json!([
            ["add", "events.clicks", null, null, null],
            ["remove", "events.views", null, null, "the stream views"],
            [
                "remove",
                "feeds.homes.destinations.site",
                null,
                null,
                "the destination site of homes"
            ],
            ["remove", "feeds.homes.every", "1h", null, null],
            ["update", "feeds.homes.guard.max_drop", 0.2, 0.5, null],
            ["update", "files.s.json", null, null, null],
        ]);
        assert_eq!(Value::from_iter(rows), expected);
    }

    #[test]
    fn the_first_stream_stays_the_default_for_as_long_as_it_is_there() {
        let mut config = bundle(&stream("b"), "").config().unwrap();
        for (names, expected) in
            [("ab", Some("b")), ("abc", Some("b")), ("ac", None), ("c", Some("c"))]
        {
            let mut next =
                bundle(&String::from_iter(names.chars().map(|name| stream(&name.to_string()))), "");
            next.succeed(&config);
            config = next.config().unwrap();
            assert_eq!(config.default_stream.as_deref(), expected, "{names}");
        }
    }
}
