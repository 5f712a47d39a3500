//! Merges sorted lists into one.
//!
//! It holds a page of each list. Everything up to the lowest of those pages' last ids is complete,
//! so that much is sorted and passed on. The pages that this has emptied are then fetched together.

use std::mem;

use feedflip_core::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Keyed, Pages};
use crate::concurrent;

const FETCHES_AT_ONCE: usize = 16;

/// Merges `layers`, each of which is in order of id and has an id at most once.
///
/// Layers are given oldest first. Where several have an id, `combine` is called with the item that
/// is kept and with each newer one in order.
pub fn merge<'a, T: Keyed + Send + 'a>(
    layers: Vec<Pages<'a, T>>,
    combine: fn(&mut T, &mut T),
) -> Pages<'a, T> {
    let layers =
        Vec::from_iter(layers.into_iter().map(|pages| Layer { pages, unread: Vec::new() }));
    let next = move |mut layers| async move {
        refill(&mut layers).await?;
        Ok(take_complete(&mut layers, combine).map(|page| (page, layers)))
    };
    stream::try_unfold(layers, next).boxed()
}

/// For [`merge`], where a newer item replaces an older one.
pub fn keep_newer<T>(kept: &mut T, newer: &mut T) {
    mem::swap(kept, newer);
}

struct Layer<'a, T> {
    pages: Pages<'a, T>,
    unread: Vec<T>,
}

impl<T> Layer<'_, T> {
    async fn refill(&mut self) -> Result<()> {
        while self.unread.is_empty()
            && let Some(page) = self.pages.try_next().await?
        {
            self.unread = page;
        }
        Ok(())
    }
}

/// Gives every layer something to read, and drops those that have ended.
async fn refill<T: Send>(layers: &mut Vec<Layer<'_, T>>) -> Result<()> {
    let mut fetches = Vec::new();
    for layer in layers.iter_mut() {
        if layer.unread.is_empty() {
            fetches.push(layer.refill());
        }
    }
    concurrent::collect(fetches.into_iter(), FETCHES_AT_ONCE).await?;
    layers.retain(|layer| !layer.unread.is_empty());
    Ok(())
}

/// Takes out the items whose ids no later page can have. `None` if all layers have ended.
fn take_complete<T: Keyed>(
    layers: &mut [Layer<'_, T>],
    combine: fn(&mut T, &mut T),
) -> Option<Vec<T>> {
    if let [only] = layers {
        return Some(mem::take(&mut only.unread));
    }
    let last_ids = layers.iter().filter_map(|layer| layer.unread.last()).map(T::id);
    let bound = last_ids.min()?.to_vec();
    let mut page = Vec::new();
    for layer in layers {
        let complete = layer.unread.partition_point(|item| item.id() <= &bound[..]);
        page.extend(layer.unread.drain(..complete));
    }
    // The sort is stable, and is fast on input that consists of sorted runs.
    page.sort_by(|a, b| a.id().cmp(b.id()));
    page.dedup_by(|newer, kept| {
        let is_same = newer.id() == kept.id();
        if is_same {
            combine(kept, newer);
        }
        is_same
    });
    Some(page)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use futures::StreamExt;

    use super::*;

    /// An id, and the layers that have it.
    #[derive(Debug, Clone, PartialEq)]
    struct Item([u8; 1], Vec<usize>);

    impl Keyed for Item {
        fn id(&self) -> &[u8] {
            &self.0
        }
    }

    #[tokio::test]
    async fn any_layers_in_any_pages_give_each_id_once_with_its_layers_in_order() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut layers, mut expected) = (Vec::new(), BTreeMap::<u8, Vec<usize>>::new());
            for layer in 0..random.usize(0..6) {
                let (density, mut pages) = (random.u8(..), vec![Vec::new()]);
                for id in 0..40 {
                    if random.u8(..) < density {
                        pages.last_mut().unwrap().push(Item([id], vec![layer]));
                        expected.entry(id).or_default().push(layer);
                    }
                    pages.extend((random.u8(..5) == 0).then(Vec::new));
                }
                layers.push(stream::iter(pages).map(Ok).boxed());
            }
            let merged = merge(layers, |kept, newer| kept.1.append(&mut newer.1));
            let expected = Vec::from_iter(expected.into_iter().map(|(id, had)| Item([id], had)));
            assert_eq!(merged.try_concat().await.unwrap(), expected, "seed {seed}");
        }
    }
}
