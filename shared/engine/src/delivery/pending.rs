//! One request that a destination is still owed.

use feedflip_core::format::Versioned;
use feedflip_core::time::{HOUR, age};
use feedflip_store::feed::BlobRange;
use feedflip_store::sorted::Keyed;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A line of a backlog: one request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct PendingDelivery {
    pub id: String,
    /// `None` for a removal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<BlobRange>,
    /// The object that is removed, if a template needs it. Its file may be collected meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<String>,
    pub version: u64,
    pub changed_at: Timestamp,
    /// The backlog that it first stood in, which its idempotency key is made from.
    pub serial: u64,
    /// Whether that key also covers the request. It does not in the oldest backlogs, whose
    /// requests may have been sent already.
    #[serde(default)]
    pub keys_content: bool,
    pub since: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    /// Whether the destination may have the object, in any state.
    pub may_be_there: bool,
}

impl Versioned for PendingDelivery {
    const FORMAT: u32 = 1;
}

impl Keyed for PendingDelivery {
    fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}

impl PendingDelivery {
    /// Removals go first, since a portal may have room for only so many objects. One that has been
    /// failing for an hour no longer keeps the rest waiting.
    pub fn goes_first(&self, failing_since: Option<Timestamp>, now: Timestamp) -> bool {
        let failing_since = self.failing_since.or(failing_since);
        self.object.is_none() && failing_since.is_none_or(|since| age(since, now) < HOUR)
    }
}
