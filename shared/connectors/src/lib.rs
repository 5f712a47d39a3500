//! Where feedflip meets the outside: feed formats, the places feeds come from, and webhooks.

mod cloud;
mod formats;
mod gzip;
mod http;
mod origin;
mod pipe;
mod reading;
mod secrets;
mod shelf;
mod sources;
mod spool;
mod system;
mod webhook;

pub use self::cloud::{Cloud, StoredObject};
pub use self::origin::Body;
pub use self::sources::{Connectors, is_local};
pub use self::system::{SystemClock, SystemRandom};
pub use self::webhook::Webhook;
