//! A record in its published form.

use bytes::Bytes;
use jiff::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    pub id: String,
    /// One line of JSON.
    pub json: Bytes,
    /// The time at which its content last changed, or an upper bound on that time.
    pub changed_at: Timestamp,
}
