//! Copies the objects, or the photo lists, of some packs into new ones, in order of id.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_store::feed::{
    BlobRange, Entry, FeedFiles, Pack, PackKind, RunId, Snapshot, in_portions,
};
use feedflip_store::sorted::{Pages, filter_map, flatten};
use futures::TryStreamExt;
use tracing::warn;

pub(super) struct Mover<'a> {
    files: &'a FeedFiles,
    run: &'a RunId,
    kind: PackKind,
    /// What is to be moved, and its entry.
    portions: Pages<'static, (BlobRange, Entry)>,
    /// For each old pack, how many objects are still in it.
    left: BTreeMap<Arc<str>, u64>,
    /// The packs that have turned out to be damaged. Their objects stay where they are.
    damaged: BTreeSet<Arc<str>>,
    pack_bytes: usize,
    pub new_packs: Vec<String>,
    pub is_cut_short: bool,
}

impl<'a> Mover<'a> {
    /// `objects` has the number of objects that `base` has in each pack that is to be emptied.
    pub fn new(
        base: &'a Snapshot,
        run: &'a RunId,
        kind: PackKind,
        objects: BTreeMap<Arc<str>, u64>,
        pack_bytes: usize,
    ) -> Self {
        let packs = BTreeSet::from_iter(objects.keys().cloned());
        let entries = filter_map(base.entries(), move |entry: Entry| {
            let range = kind.range_of(&entry).filter(|range| packs.contains(&range.key))?;
            Some((range.clone(), entry))
        });
        Self {
            files: base.files(),
            run,
            kind,
            portions: in_portions(flatten(entries), |(range, _)| Some(range)),
            left: objects,
            damaged: BTreeSet::new(),
            pack_bytes,
            new_packs: Vec::new(),
            is_cut_short: false,
        }
    }

    pub fn has_begun(&self) -> bool {
        !self.new_packs.is_empty()
    }

    /// The old packs that no object is left in.
    pub fn emptied(&self) -> Vec<String> {
        self.left.iter().filter(|(_, left)| **left == 0).map(|(key, _)| key.to_string()).collect()
    }

    /// Moves the next portion, and returns its entries with their new ranges.
    pub async fn move_some(&mut self) -> Result<Option<Vec<Entry>>> {
        let Some(mut portion) = self.portions.try_next().await? else { return Ok(None) };
        let objects = self.read_sound(&mut portion).await?;
        let (mut entries, kind) =
            (Vec::from_iter(portion.into_iter().map(|(_, entry)| entry)), self.kind);
        let (mut pack, mut packs) = (Pack::default(), Vec::new());
        for (range, json) in
            entries.iter_mut().filter_map(|entry| kind.range_of_mut(entry)).zip(objects)
        {
            self.left.entry(Arc::clone(&range.key)).and_modify(|left| *left -= 1);
            pack.push(range, json);
            if pack.size() >= self.pack_bytes {
                packs.extend(mem::take(&mut pack).finish(self.files, self.run, kind));
            }
        }
        packs.extend(pack.finish(self.files, self.run, kind));
        self.new_packs.extend(packs.iter().map(|(key, _)| key.clone()));
        self.files.put(packs).await?;
        Ok(Some(entries))
    }

    /// Drops the entries that are in damaged packs, and returns the objects of the others.
    async fn read_sound(&mut self, portion: &mut Vec<(BlobRange, Entry)>) -> Result<Vec<Bytes>> {
        loop {
            portion.retain(|(range, _)| !self.damaged.contains(&range.key));
            let ranges = portion.iter().map(|(range, _)| range.clone()).collect();
            match self.files.read_ranges(ranges).await {
                Err(Error::Damaged { name, problem })
                    if self.damaged.insert(name.as_str().into()) =>
                {
                    warn!(feed = &*self.files.feed, "{}", Error::Damaged { name, problem });
                }
                other => return other,
            }
        }
    }
}
