//! Turns a feed's source into a scan: a sequence of chunks of records, each with a bookmark from
//! which the scan can resume.
//!
//! `dispatch` decides between a paged API, one file, and several `files`. For each file, `opening`
//! gets the bytes from the transport, `unpack` decompresses them, and `reading` runs the format's
//! reader on them. `spool` and `download_cache` keep copies in the blob store, and
//! so does `members` of the photos in a zip.

pub(crate) mod dispatch;
pub(crate) mod download_cache;
pub(crate) mod drops;
mod files;
mod members;
pub(crate) mod opening;
pub(crate) mod pattern;
pub(crate) mod pipe;
pub(crate) mod reading;
pub(crate) mod relay;
pub(crate) mod spool;
pub(crate) mod unpack;
