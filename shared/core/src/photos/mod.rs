//! What a feed with `media` knows of its photos.
//!
//! A published object shows only the photos whose files are there. Beside it the store keeps its
//! [`PhotoList`] private: each [`Photo`] as the source has it, with what came of fetching it. The
//! object's index entry has a [`PhotoSummary`] of that, from which the work that is [`Due`] is found
//! without reading any list.

mod archive;
mod list;
mod photo;
mod summary;
#[cfg(test)]
mod tests;

pub use self::archive::{Archive, MAX_MEMBERS, Member, MemberNames};
pub(crate) use self::list::check_count;
pub use self::list::{Outcomes, PhotoList, id_of, items_of};
pub use self::photo::{Due, Failure, Look, MAX_PHOTO_SIZE, Origin, Outcome, Photo, Stored};
pub use self::summary::{PhotoCounts, PhotoSummary, short_identity};
