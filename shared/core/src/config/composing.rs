//! The keys by which a feed is made of several rows, or of other feeds.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::load::Mistake;
use super::values::OneOrMore;
use super::{Config, FeedConfig, Files, Mode, Name, Path};

/// The field that names the input of a record, in a feed that follows several.
pub const FEED_FIELD: &str = "#feed";

/// What `on` says for the id of the record itself.
pub const OWN_ID: &str = "#id";

const MAX_INPUTS: usize = 100;
const MAX_JOINS: usize = 16;

/// The records that share an id become one, with the first one's fields.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// The field that lists them all.
    pub into: String,
    /// The path that tells them apart. A later record replaces an earlier one with the same value.
    pub id: Option<Path>,
}

/// A feed, or a list of feeds. With a list each id begins with its feed's name.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Inputs {
    One(Name),
    Several(Vec<Name>),
}

impl Inputs {
    pub fn names(&self) -> &[Name] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }

    /// What the ids of `input` get before them.
    pub fn prefix(&self, input: &str) -> String {
        match self {
            Self::One(_) => String::new(),
            Self::Several(_) => format!("{input}:"),
        }
    }

    /// Advice for an `id` that lacks its input's name.
    pub fn advice_on(&self, id: &str) -> Option<String> {
        let first = self.names().first().filter(|_| self.origin(id).is_none())?;
        Some(format!("an id in this feed begins with the name of its input, as in {first}:{id}"))
    }

    /// The input that the object `id` comes from, and its id there.
    pub fn origin<'a>(&self, id: &'a str) -> Option<(&Name, &'a str)> {
        self.names()
            .iter()
            .find_map(|name| Some((name, id.strip_prefix(&self.prefix(name.as_str()))?)))
    }
}

impl<'de> Deserialize<'de> for Inputs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let inputs = match OneOrMore::deserialize(deserializer)? {
            OneOrMore::One(name) => name.try_into().map(Self::One),
            OneOrMore::More(names) => {
                names.into_iter().map(Name::try_from).collect::<Result<_, _>>().map(Self::Several)
            }
        };
        inputs.map_err(D::Error::custom)
    }
}

/// A field that holds an object of another feed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Join {
    pub feed: Name,
    /// The path of that object's id, or of a list of ids. `#id` is the record's own id.
    pub on: Path,
}

impl FeedConfig {
    /// The feeds that it is made from, the joined ones included.
    pub fn inputs(&self) -> BTreeSet<&str> {
        let joined = self.join.values().map(|join| &join.feed);
        self.from.iter().flat_map(Inputs::names).chain(joined).map(Name::as_str).collect()
    }
}

impl Config {
    /// The feeds that have `feed` among their inputs.
    pub fn followers_of<'a>(&'a self, feed: &str) -> impl Iterator<Item = &'a str> {
        let followers = self.feeds.iter().filter(move |(_, other)| other.inputs().contains(feed));
        followers.map(|(name, _)| name.as_str())
    }

    /// The feeds that `feed` is made from, directly or through others. Each comes after its inputs.
    pub fn upstream_of(&self, feed: &str) -> Vec<&str> {
        let names = self.feeds.keys().map(Name::as_str);
        let mut found =
            Vec::from_iter(names.filter(|name| self.downstream_of(name).contains(feed)));
        // An input has all of its follower's downstream feeds, and that follower too.
        found.sort_by_cached_key(|name| Reverse(self.downstream_of(name).len()));
        found
    }

    /// The feeds that are made from `feed`, directly or through others.
    pub fn downstream_of(&self, feed: &str) -> BTreeSet<&str> {
        let (mut found, mut waiting) = (BTreeSet::new(), Vec::from_iter(self.followers_of(feed)));
        while let Some(follower) = waiting.pop() {
            if found.insert(follower) {
                waiting.extend(self.followers_of(follower));
            }
        }
        found
    }
}

pub(super) fn check_group(feed: &FeedConfig) -> Result<(), Mistake> {
    let refuse = |key, problem: &str| Err((key, problem.to_owned()));
    let Some(group) = &feed.group else { return Ok(()) };
    if group.into.is_empty() || group.into.contains(['.', '*']) {
        return refuse("group.into", "must be a name without dots, such as \"variants\"");
    }
    if feed.merge_when.is_some() || feed.http.detail.is_some() {
        return refuse("group", "cannot be combined with `merge_when` or `http.detail`");
    }
    if feed.merges_groups() && group.id.is_none() {
        return refuse("group", "needs `id` where runs bring only changes, to merge their rows in");
    }
    Ok(())
}

/// Checks that the feed has a source or inputs, and only the keys that go with that.
pub(super) fn check_origin(feed: &FeedConfig) -> Result<(), Mistake> {
    let Some(from) = &feed.from else {
        return match feed.join.is_empty() {
            true => Ok(()),
            false => Err((
                "join",
                "needs `from`: add a feed that follows this one, and join there".to_owned(),
            )),
        };
    };
    let source_keys = [
        ("source", !feed.source.is_empty()),
        ("id", !feed.id.is_empty()),
        ("member", feed.member.is_some()),
        ("format", feed.format.is_some()),
        ("encoding", feed.encoding.is_some()),
        ("records", feed.records.is_some()),
        ("mode", feed.mode != Mode::Full),
        ("files", feed.files != Files::Together),
        ("scope", feed.scope.is_some()),
        ("merge_when", feed.merge_when.is_some()),
        ("group", feed.group.is_some()),
        ("every", feed.every.is_some()),
        ("at", feed.at.is_some()),
    ];
    if let Some((key, _)) = source_keys.into_iter().find(|(_, is_set)| *is_set) {
        return Err((
            key,
            "is for a feed with a source, and this one has `from`: remove it".to_owned(),
        ));
    }
    let names = from.names();
    if !(1..=MAX_INPUTS).contains(&names.len()) || BTreeSet::from_iter(names).len() < names.len() {
        return Err(("from", format!("must name 1 to {MAX_INPUTS} different feeds")));
    }
    match feed.join.len() > MAX_JOINS {
        true => Err(("join", format!("may have at most {MAX_JOINS} feeds"))),
        false => Ok(()),
    }
}

/// Checks that the inputs of the feed `name` exist, and do not lead back to it.
pub(super) fn check_inputs(name: &str, feed: &FeedConfig, config: &Config) -> Result<(), Mistake> {
    let downstream = config.downstream_of(name);
    let from = feed.from.iter().flat_map(Inputs::names).map(|input| ("from", input));
    for (key, input) in from.chain(feed.join.values().map(|join| ("join", &join.feed))) {
        config.feed(input.as_str()).map_err(|error| (key, format!("is wrong: {error}")))?;
        if downstream.contains(input.as_str()) {
            return Err((key, format!("makes a circle: {input} is itself made from {name}")));
        }
    }
    Ok(())
}
