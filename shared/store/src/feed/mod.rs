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
mod run_id;
mod source_state;
mod table;

pub use self::changes::Op;
pub use self::changes::{Changed, Edit};
pub use self::entry::{Entry, EntryState};
pub use self::files::holds_objects;
pub use self::files::{FeedFiles, Upload, hash_in, read_checked};
pub use self::index::{Index, Shard};
pub use self::manifest::{Census, Head, Manifest};
pub use self::objects::{BlobRange, Pack, READ_AHEAD};
pub use self::portions::in_portions;
pub use self::publish::Draft;
pub use self::rejects::{MAX_LISTED_REJECTS, Reject, RejectsFile};
pub use self::source_state::{Applied, AppliedFile, SourceState, SourceVersion};
pub use self::table::{Row, Table};

pub use self::run_id::RunId;
