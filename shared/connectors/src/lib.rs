//! Where feedflip meets the outside: feed formats, the places feeds come from, and webhooks.

mod formats;
mod http;
mod origin;
mod pipe;
mod reading;
mod secrets;
mod sources;
mod spool;
mod system;
mod webhook;

pub use self::origin::{Body, ObjectStore, StoredObject};
pub use self::sources::{Connectors, is_local};
pub use self::system::{SystemClock, SystemRandom};
pub use self::webhook::Webhook;
