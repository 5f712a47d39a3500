//! Takes the source's photos out of an object, and leaves those in it whose files are there.
//!
//! A sync gives an object only the files that its own last version had. All others come by way of a
//! fetcher, which is what lets a collection of photos ignore the syncs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::{Result, unless_damaged};
use feedflip_core::format;
use feedflip_core::photos::{Look, MemberNames, PhotoList, PhotoSummary};
use feedflip_store::feed::{BlobRange, Entry, EntryPhotos};
use jiff::Timestamp;
use serde_json::Value;

use super::Task;
use super::old_objects::OldObjects;
use crate::run::RunContext;

pub(super) struct PhotoLists<'a> {
    context: &'a RunContext,
    old_objects: &'a OldObjects<'a>,
    look: Option<Look>,
    archives: HashMap<Arc<str>, MemberNames>,
}

impl<'a> PhotoLists<'a> {
    pub async fn new(
        context: &'a RunContext,
        old_objects: &'a OldObjects<'a>,
        tasks: &[Task],
    ) -> Result<Self> {
        let keys = BTreeSet::from_iter(tasks.iter().filter_map(|task| match task {
            Task::Process { occurrence, .. } => occurrence.archive.clone(),
            _ => None,
        }));
        let mut archives = HashMap::new();
        for key in keys {
            let archive = context.files.read_document(&key).await?;
            archives.insert(key, MemberNames::new(archive));
        }
        let look = context.rules.config.media.as_ref().map(Look::of);
        Ok(Self { context, old_objects, look, archives })
    }

    /// The list of `entry`, unless it has none or that is damaged.
    pub async fn read(&self, entry: Option<&Entry>) -> Result<Option<PhotoList>> {
        let Some(place) = entry.and_then(Entry::photo_list) else { return Ok(None) };
        let text = self.old_objects.read(place).await;
        unless_damaged(text.and_then(|text| format::decode(&place.key, &text)))
    }

    /// Puts the source's own list back into the published `object` of `entry`.
    pub async fn restore(&self, entry: Option<&Entry>, object: &mut Value) -> Result<()> {
        self.read(entry).await?.inspect(|list| list.restore_in(object));
        Ok(())
    }

    /// Replaces the source's list in `object`, and has `after` name the private one. Returns the
    /// text of that, if it is new.
    pub async fn take_from(
        &self,
        object: &mut Value,
        (before, after): (Option<&Entry>, &mut Entry),
        archive: Option<&str>,
    ) -> Result<Option<Bytes>> {
        after.photos = None;
        let Some((media, look)) = self.context.rules.config.media.as_ref().zip(self.look.as_ref())
        else {
            return Ok(None);
        };
        let (old, no_zip) = (self.read(before).await?, MemberNames::default());
        let zip = archive.and_then(|key| self.archives.get(key)).unwrap_or(&no_zip);
        let list = PhotoList::of(&after.id, object, media, old.as_ref(), zip);
        list.publish_in(object);
        if old.is_some_and(|old| list.is_as_good_as(&old, look)) {
            after.photos = before.and_then(|entry| entry.photos.clone());
            return Ok(None);
        }
        Ok((!list.is_empty()).then(|| attach(&list, look, self.context.started, after)))
    }

    /// Applies `outcomes` to the list of `entry`, and to its published `object`. Returns the list's
    /// new text, or `None` if the old one is damaged.
    pub async fn add(
        &self,
        entry: &mut Entry,
        object: &mut Value,
        outcomes: &[Bytes],
    ) -> Result<Option<Bytes>> {
        let Some(mut list) = self.read(Some(entry)).await? else { return Ok(None) };
        for text in outcomes {
            list.apply(&format::parse("the results for some photos", text)?);
        }
        list.publish_in(object);
        let listed = entry.photos.as_ref().map(|photos| photos.summary.listed).unwrap_or_default();
        // `media` may have been taken out since they were fetched.
        Ok(Some(attach(&list, &self.look.clone().unwrap_or_default(), listed, entry)))
    }
}

fn attach(list: &PhotoList, look: &Look, listed: Timestamp, entry: &mut Entry) -> Bytes {
    let (text, summary) = (Bytes::from(format::encode(list)), PhotoSummary::of(list, look, listed));
    entry.photos = Some(Box::new(EntryPhotos { list: BlobRange::unplaced(&text), summary }));
    text
}
