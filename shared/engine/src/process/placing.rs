//! Puts a batch's new objects, their lists of photos, and the inputs that it has rejected, into files.
//!
//! Until then their ranges have no key, since a file is named after its content.

use bytes::Bytes;
use feedflip_core::config::Layout;
use feedflip_core::hash::Hash;
use feedflip_store::feed::{Edit, Entry, Pack, PackKind};

use super::Verdict;
use crate::run::RunContext;
use crate::run::candidate::NewObject;

/// The result of a task, and the bytes that are not assigned to a file yet.
pub(super) struct Judged {
    pub verdict: Verdict,
    pub object: Option<Bytes>,
    pub refused_input: Option<Bytes>,
    pub photo_list: Option<Bytes>,
}

impl From<Verdict> for Judged {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, object: None, refused_input: None, photo_list: None }
    }
}

/// Builds the files for all of those, and fills in their ranges.
pub(super) fn place<'j>(
    context: &RunContext,
    judged: &'j mut [Judged],
    mut objects: Vec<NewObject<'j>>,
) -> Vec<(String, Bytes)> {
    let (mut inputs, mut photo_lists) = (Pack::default(), Pack::default());
    for Judged { verdict: Verdict { edit, reject, .. }, object, refused_input, photo_list } in
        judged
    {
        if let (Some(reject), Some(input)) = (reject, refused_input.take()) {
            inputs.push(&mut reject.input, input);
        }
        let Some(Edit { after: Entry { id, object: Some(place), photos, .. }, .. }) = edit else {
            continue;
        };
        if let (Some(photos), Some(list)) = (photos, photo_list.take()) {
            photo_lists.push(&mut photos.list, list);
        }
        objects.extend(object.take().map(|bytes| NewObject { id, place, bytes }));
    }
    let mut files = place_objects(context, objects);
    files.extend(inputs.finish_as(&context.files, &context.run, "rejects/inputs.txt"));
    files.extend(photo_lists.finish(&context.files, &context.run, PackKind::PhotoLists));
    files
}

fn place_objects(context: &RunContext, mut objects: Vec<NewObject>) -> Vec<(String, Bytes)> {
    let RunContext { files, run, .. } = context;
    objects.sort_by_key(|object| object.id);
    if context.rules.config.layout == Layout::Packed {
        let mut pack = Pack::default();
        objects.into_iter().for_each(|object| pack.push(object.place, object.bytes));
        return Vec::from_iter(pack.finish(files, run, PackKind::Objects));
    }
    let batch = Hash::of(objects.first().map_or("", |object| object.id));
    let own_file = |NewObject { id, place, bytes }| {
        let key = files.object_key(run, batch, id, place.hash);
        place.key = key.as_str().into();
        (key, bytes)
    };
    objects.into_iter().map(own_file).collect()
}
