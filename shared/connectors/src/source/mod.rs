//! From a location to records. `dispatch` picks the way, `opening` finds the bytes, and `reading`
//! has a format cut them up.

pub(crate) mod dispatch;
pub(crate) mod download_cache;
pub(crate) mod drops;
mod files;
pub(crate) mod opening;
pub(crate) mod pattern;
pub(crate) mod pipe;
pub(crate) mod reading;
pub(crate) mod relay;
pub(crate) mod spool;
pub(crate) mod unpack;
