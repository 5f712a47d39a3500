//! The stored form of a feed, as `docs/format.md` describes it.

mod changes;
mod entry;
mod files;
mod index;
mod manifest;
mod objects;
mod portions;
mod publish;
mod rejects;
mod source_state;
mod table;

pub use self::changes::Op;
pub(crate) use self::changes::{Changed, Edit};
pub(crate) use self::entry::{Entry, EntryState};
pub use self::files::holds_objects;
pub(crate) use self::files::{Files, Upload, hash_in, read_checked};
pub(crate) use self::index::{Index, Shard};
pub(crate) use self::manifest::{Census, Head, Manifest};
pub(crate) use self::objects::{BlobRange, Pack, READ_AHEAD};
pub(crate) use self::portions::in_portions;
pub(crate) use self::publish::Draft;
pub(crate) use self::rejects::{MAX_LISTED_REJECTS, Reject, RejectsFile};
pub(crate) use self::source_state::{SourceState, SourceVersion};
pub(crate) use self::table::{Row, Table};
