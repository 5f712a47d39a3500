//! What every other crate of feedflip builds on: the configuration, the rules for records,
//! templates, errors, and the envelope of stored files.
//!
//! Everything here is a pure function of its arguments. The crate does no I/O and reads no clock.
//!
//! This crate is internal to feedflip, whose interface is its commands, routes and files.

pub mod backoff;
pub mod config;
pub mod error;
pub mod format;
mod functions;
pub mod hash;
pub mod photos;
pub mod record;
pub mod template;
pub mod text;
pub mod time;
