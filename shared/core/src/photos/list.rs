//! An object's photos as the source has them, and the list that is published in their place.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::photo::{address_in, is_web_address};
use super::{Look, Member, MemberNames, Outcome, Photo, Stored};
use crate::config::Media;
use crate::format::{Versioned, to_json};
use crate::hash::Hash;
use crate::record::{Path, Problem, plain_text};

const MAX_PHOTOS: usize = 1000;

/// By a photo's identity, what came of fetching it.
pub type Outcomes = BTreeMap<Hash, Outcome>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PhotoList {
    /// The keys of `media` that it was made with. They may have changed since.
    path: Path,
    pub url: Option<Path>,
    /// One for each place that `path` leads to, as in `variants.photos`.
    lists: Vec<Vec<Photo>>,
}

impl Versioned for PhotoList {
    const FORMAT: u32 = 1;
}

/// The items of a list. XML gives a single element in place of a list of one.
pub fn items_of(list: &Value) -> impl Iterator<Item = &Value> {
    let items = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
    items
        .iter()
        .filter(|item| !item.is_null() && item.as_str().is_none_or(|text| !text.trim().is_empty()))
}

/// The parts of an item's `media.id`, if it has them all.
pub fn id_of<'a>(item: &'a Value, media: &Media) -> Option<Vec<&'a str>> {
    let part = |path: &Path| plain_text(path.find(item).first()?).filter(|text| !text.is_empty());
    media.id.as_ref()?.paths().iter().map(part).collect()
}

pub(crate) fn check_count(object: &Value, path: &Path) -> Result<(), Problem> {
    let count = path.find(object).into_iter().flat_map(items_of).count();
    if count <= MAX_PHOTOS {
        return Ok(());
    }
    let reason =
        format!("it has {count} photos, and the limit is {MAX_PHOTOS}: filter them in `fields`");
    Err(Problem::at(path, reason))
}

impl PhotoList {
    /// The photos of the object `id`, which still has the source's list. They keep what the `old`
    /// list knows of them. `zip` is the one that its record came in.
    pub fn of(
        id: &str,
        object: &Value,
        media: &Media,
        old: Option<&Self>,
        zip: &MemberNames,
    ) -> Self {
        let reader = ItemReader::new(id, media, old, zip);
        let lists = media.path.find(object).into_iter().filter(|list| !list.is_null());
        let lists = lists.map(|list| items_of(list).map(|item| reader.photo(item)).collect());
        Self { path: media.path.clone(), url: media.url.clone(), lists: lists.collect() }
    }

    pub fn photos(&self) -> impl Iterator<Item = &Photo> {
        self.lists.iter().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.photos().next().is_none()
    }

    pub fn apply(&mut self, outcomes: &Outcomes) {
        for photo in self.lists.iter_mut().flatten() {
            outcomes.get(&photo.identity).inspect(|outcome| photo.apply(outcome));
        }
    }

    /// Puts the photos whose files are there into `object`.
    pub fn publish_in(&self, object: &mut Value) {
        self.write(object, |photo| photo.published(self.url.as_ref()));
    }

    /// Puts the source's own list back into a published `object`, for the rules to work on.
    pub fn restore_in(&self, object: &mut Value) {
        self.write(object, |photo| Some(photo.item.clone()));
    }

    fn write(&self, object: &mut Value, form: impl Fn(&Photo) -> Option<Value>) {
        let mut lists = self.lists.iter();
        self.path.change(object, &mut |list| {
            if !list.is_null() {
                *list = lists.next().into_iter().flatten().filter_map(&form).collect();
            }
        });
    }

    /// Whether `old` can stay in its place. A new signature matters only to a photo that has yet to
    /// be fetched, and would otherwise have every list written again in every run.
    pub fn is_as_good_as(&self, old: &Self, look: &Look) -> bool {
        let url = self.url.as_ref();
        let is_alike = |(new, old): (&Photo, &Photo)| {
            let is_same_photo = (new.identity, &new.member) == (old.identity, &old.member);
            new == old
                || (is_same_photo
                    && old.is_settled(look)
                    && new.other_fields(url) == old.other_fields(url))
        };
        (&self.path, &self.url) == (&old.path, &old.url)
            && self.lists.iter().map(Vec::len).eq(old.lists.iter().map(Vec::len))
            && self.photos().zip(old.photos()).all(is_alike)
    }
}

/// Makes photos of one object's items.
struct ItemReader<'a> {
    id: &'a str,
    media: &'a Media,
    zip: &'a MemberNames,
    old_by_identity: HashMap<Hash, &'a Photo>,
    old_by_address: HashMap<&'a str, &'a Photo>,
}

impl<'a> ItemReader<'a> {
    fn new(
        id: &'a str,
        media: &'a Media,
        old: Option<&'a PhotoList>,
        zip: &'a MemberNames,
    ) -> Self {
        let (mut old_by_identity, mut old_by_address) = (HashMap::new(), HashMap::new());
        for photo in old.into_iter().flat_map(PhotoList::photos) {
            old_by_identity.insert(photo.identity, photo);
            let address = address_in(&photo.item, old.and_then(|old| old.url.as_ref()));
            old_by_address.extend(address.map(|address| (address, photo)));
        }
        Self { id, media, zip, old_by_identity, old_by_address }
    }

    fn photo(&self, item: &Value) -> Photo {
        let address = address_in(item, self.media.url.as_ref());
        let at_same_address = address.and_then(|address| self.old_by_address.get(address)).copied();
        let member = address.and_then(|name| self.member(name, at_same_address));
        let identity = match (&member, address) {
            (Some(member), _) => member.identity,
            (None, Some(address)) => self.identity_by_id(item).unwrap_or_else(|| Hash::of(address)),
            (None, None) => Hash::of(to_json(item)),
        };
        let mut photo = Photo { identity, item: item.clone(), member, stored: None, failure: None };
        match (self.old_by_identity.get(&identity), at_same_address) {
            (Some(old), _) => {
                (photo.stored, photo.failure) = (old.stored.clone(), old.failure.clone());
                let is_moved = at_same_address.is_none() || photo.member != old.member;
                photo
                    .failure
                    .iter_mut()
                    .filter(|_| is_moved)
                    .for_each(|failure| failure.note_new_address());
            }
            // Other content under the same name. The old files are shown until it is there.
            (None, Some(old)) => photo.stored = old.stored.clone().map(Stored::outdated),
            (None, None) => {}
        }
        photo
    }

    /// A delta need not send an unchanged photo again.
    fn member(&self, name: &str, old: Option<&Photo>) -> Option<Member> {
        if is_web_address(name) {
            return None;
        }
        self.zip.find(name).or_else(|| old?.member.as_ref()).cloned()
    }

    /// It holds only within the object, since many sources just number each object's photos.
    fn identity_by_id(&self, item: &Value) -> Option<Hash> {
        Some(Hash::of(to_json(&(self.id, id_of(item, self.media)?))))
    }
}
