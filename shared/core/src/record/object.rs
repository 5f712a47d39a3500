//! A record in its published form.

use bytes::Bytes;
use jiff::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    pub id: String,
    /// One line of JSON.
    pub json: Bytes,
    /// When it got its content, or later.
    pub changed_at: Timestamp,
}
