//! Lists that are sorted by id, and too long to hold in memory.
//!
//! An index, a version's changes and a destination's backlog are all such lists. They are stored in
//! [`Piece`]s, read as streams of [`Pages`], and combined by one [`merge`].

mod editor;
mod lines;
mod merge;
mod piece;
mod range;
#[cfg(test)]
mod tests;

use feedflip_core::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::editor::PieceEditor;
pub use self::lines::read_lines;
pub use self::merge::{keep_newer, merge};
pub use self::piece::{Piece, PieceWriter, READ_BUDGET, find_line, read_pieces};
pub use self::range::IdRange;

/// A long list, a few hundred items at a time. Any page may be empty.
pub type Pages<'a, T> = BoxStream<'a, Result<Vec<T>>>;

/// How many items a page has, where that is free to choose.
pub const PAGE_ITEMS: usize = 512;

/// An item of a list that is sorted by id.
pub trait Keyed {
    fn id(&self) -> &[u8];
}

/// The pages of a list that is in memory, or is made as it is read.
pub fn pages_of<'a, T: Send + 'a>(
    items: impl IntoIterator<Item = T, IntoIter: Send + 'a>,
) -> Pages<'a, T> {
    let mut items = items.into_iter();
    let next_page = move || {
        let page = Vec::from_iter(items.by_ref().take(PAGE_ITEMS));
        (!page.is_empty()).then_some(Ok(page))
    };
    stream::iter(std::iter::from_fn(next_page)).boxed()
}

/// Converts each item, and leaves out those for which `convert` gives `None`.
pub fn filter_map<'a, T: Send + 'a, U: Send + 'a>(
    pages: Pages<'a, T>,
    mut convert: impl FnMut(T) -> Option<U> + Send + 'a,
) -> Pages<'a, U> {
    pages.map_ok(move |page| page.into_iter().filter_map(&mut convert).collect()).boxed()
}

/// The items one by one.
pub fn flatten<'a, T: Send + 'a>(pages: Pages<'a, T>) -> BoxStream<'a, Result<T>> {
    pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed()
}
