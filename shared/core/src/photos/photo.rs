//! One photo: where it comes from, its files, and when it has to be fetched.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Member;
use crate::backoff::Backoff;
use crate::config::{Dimensions, Media, Path, SIDES, Size};
use crate::format::to_json;
use crate::hash::Hash;
use crate::text::{clip, quote};
use crate::time::{HOUR, MINUTE, earliest, later};

pub const MAX_PHOTO_SIZE: Size = Size(50 << 20);

/// Its longest delay is about 17 hours.
const BACKOFF: Backoff = Backoff { base: MINUTE, max_doublings: 10, jitter_percent: 25 };

/// The recipe of files whose source has changed.
const OUTDATED: u64 = 0;

/// After this many failures, a new address is tried no more than once an hour.
const FEW_FAILURES: u32 = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Photo {
    /// Photos with the same identity are fetched once.
    pub identity: Hash,
    /// As the source has it: an address, or an object with one.
    pub item: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Member>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored: Option<Stored>,
    /// The last attempt, if that has failed. Any files from before it stay published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

/// The files of a photo.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub look: Look,
    /// By the name of each size, and `original`: the file's path below `to`.
    pub files: IndexMap<String, String>,
    /// Those of the upright source. A PDF has none.
    pub dimensions: Option<Dimensions>,
    /// The host's `ETag` or `Last-Modified`, and when it was last asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validator: Option<String>,
    pub checked: Timestamp,
}

/// The settings that a photo's files and addresses were made with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Look {
    /// A hash of the keys that decide the files' content, and one of `to`.
    pub recipe: u64,
    pub place: u64,
    pub base_url: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// How many attempts in a row have failed, and when the last did.
    pub count: u32,
    pub at: Timestamp,
    /// `None` if trying again would not help.
    pub retry_at: Option<Timestamp>,
    /// The [`Due::settings`] of the attempt.
    pub settings: Hash,
}

/// What came of an attempt at a photo.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Stored(Stored),
    Failed(Failure),
    /// One of its files has turned out to be missing.
    Lost,
}

/// Where a photo's bytes are.
#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    Address(String),
    /// The key of the copy of a zip's member.
    Copy(String),
    /// Holds the reason.
    Nowhere(String),
}

/// What decides whether a photo has to be fetched.
#[derive(Debug, Clone)]
pub struct Due {
    pub look: Look,
    /// A hash of all that may let a failed photo pass. When it changes, each is tried again.
    pub settings: Hash,
    pub recheck: Option<Duration>,
}

impl Due {
    /// `retries` is how often an operator has asked for the failed photos to be tried again.
    pub fn new(media: &Media, retries: u64) -> Self {
        let look = Look::of(media);
        let settings = Hash::of(to_json(&(&look, &media.hosts, media.http(), retries)));
        Self { look, settings, recheck: media.recheck.map(|recheck| recheck.0) }
    }

    pub(super) fn recheck_at(&self, checked: Option<Timestamp>) -> Option<Timestamp> {
        Some(later(checked?, self.recheck?))
    }
}

impl Look {
    pub fn of(media: &Media) -> Self {
        let mut sizes = Vec::from_iter(&media.sizes);
        sizes.sort_by_key(|(name, _)| *name);
        let format = Some(media.format).filter(|_| !sizes.is_empty());
        Self {
            recipe: Hash::of(to_json(&(sizes, format, media.keeps_original()))).short(),
            place: Hash::of(media.to.trim_end_matches('/')).short(),
            base_url: media.base_url.trim_end_matches('/').to_owned(),
        }
    }

    pub fn hash(&self) -> Hash {
        Hash::of(to_json(self))
    }
}

impl Stored {
    /// The same files, marked as made of other bytes than the photo has now.
    pub(super) fn outdated(mut self) -> Self {
        self.look.recipe = OUTDATED;
        self
    }

    /// Whether they are made of the photo's present bytes, as far as is known.
    pub fn is_of_same_source(&self) -> bool {
        self.look.recipe != OUTDATED
    }
}

impl Failure {
    /// The failure after `earlier` ones. `jitter` is any random number, if it may pass.
    pub fn new(reason: &str, earlier: u32, due: &Due, at: Timestamp, jitter: Option<u64>) -> Self {
        Self {
            reason: clip(reason, 300),
            count: earlier.saturating_add(1),
            at,
            retry_at: jitter.map(|jitter| later(at, BACKOFF.delay(earlier, jitter))),
            settings: due.settings,
        }
    }

    /// Brings the next attempt forward, since the old address may have expired.
    pub(super) fn note_new_address(&mut self) {
        let pause = if self.count <= FEW_FAILURES { Duration::ZERO } else { HOUR };
        self.retry_at = earliest(self.retry_at, Some(later(self.at, pause)));
    }
}

/// The address in an `item`, or the name of a member. `url` is the key of that name.
pub(super) fn address_in<'a>(item: &'a Value, url: Option<&Path>) -> Option<&'a str> {
    let address = match url.filter(|_| item.is_object()) {
        Some(url) => url.find(item).first()?.as_str(),
        None => item.as_str(),
    };
    address.map(str::trim).filter(|address| !address.is_empty())
}

pub(super) fn is_web_address(address: &str) -> bool {
    let starts_with = |start: &&str| {
        address.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
    };
    ["https://", "http://", "//"].iter().any(starts_with)
}

impl Photo {
    pub fn origin(&self, url: Option<&Path>) -> Origin {
        if let Some(member) = &self.member {
            return member.copy.clone().map_or_else(Origin::Nowhere, Origin::Copy);
        }
        Origin::Nowhere(match (address_in(&self.item, url), url) {
            (Some(address), _) if is_web_address(address) => {
                return Origin::Address(address.to_owned());
            }
            (Some(_), _) => {
                "it is neither an http(s) address nor a file in the source's zip".to_owned()
            }
            (None, Some(url)) => format!("it has no address at {}", quote(url.as_str())),
            (None, None) => {
                "it is no address: name the field that has one with `media.url`".to_owned()
            }
        })
    }

    /// Whether its files are there, as the settings want them.
    pub fn is_settled(&self, look: &Look) -> bool {
        self.failure.is_none() && self.stored.as_ref().is_some_and(|stored| stored.look == *look)
    }

    /// When its host was last asked. A zip says by itself when a member has changed.
    pub(super) fn checked(&self) -> Option<Timestamp> {
        self.stored.as_ref().filter(|_| self.member.is_none()).map(|stored| stored.checked)
    }

    pub fn is_due(&self, due: &Due, now: Timestamp) -> bool {
        let at = match &self.failure {
            Some(failure) if failure.settings == due.settings => failure.retry_at,
            None if self.is_settled(&due.look) => due.recheck_at(self.checked()),
            _ => return true,
        };
        at.is_some_and(|at| at <= now)
    }

    pub(super) fn apply(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Stored(stored) => (self.stored, self.failure) = (Some(stored.clone()), None),
            Outcome::Failed(failure) => self.failure = Some(failure.clone()),
            Outcome::Lost => (self.stored, self.failure) = (None, None),
        }
    }

    /// The item without its address.
    pub(super) fn other_fields(&self, url: Option<&Path>) -> Map<String, Value> {
        let mut item = self.item.clone();
        url.inspect(|url| url.remove(&mut item));
        match item {
            Value::Object(fields) => fields,
            _ => Map::new(),
        }
    }

    /// Its form in the published object, once its files are there.
    pub(super) fn published(&self, url: Option<&Path>) -> Option<Value> {
        let Stored { look, files, dimensions, .. } = self.stored.as_ref()?;
        let mut fields = self.other_fields(url);
        for (name, path) in files {
            fields.insert(name.clone(), format!("{}/{path}", look.base_url).into());
        }
        let sides = [dimensions.map(|size| size.width), dimensions.map(|size| size.height)];
        fields.extend(SIDES.map(str::to_owned).into_iter().zip(sides.map(Value::from)));
        Some(fields.into())
    }

    /// What to call it in a message: the host and the file's name. The rest may hold a signature.
    pub fn shown(&self, url: Option<&Path>) -> String {
        let address = address_in(&self.item, url).unwrap_or_default();
        let address = address.split(['?', '#']).next().unwrap_or_default();
        // Not parsed, since a message is most needed for what is no valid address.
        let Some((_, rest)) = address.split_once("//") else { return clip(address, 100) };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let host = authority.rsplit('@').next().unwrap_or_default();
        clip(&format!("{host}/…/{}", path.rsplit('/').next().unwrap_or_default()), 100)
    }
}
