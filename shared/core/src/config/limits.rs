//! Size limits on a feed's input and on events.

use std::fmt;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The size limit of an event. A longer one is invalid, so a reader may truncate it past this
/// limit.
pub const MAX_EVENT_BYTES: usize = 256 << 10;

/// How large the input may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// A larger record is rejected.
    pub record_size: Size,
    /// A record with more levels is rejected.
    pub depth: usize,
    /// A record with more bytes in its id is rejected.
    pub id_length: usize,
    /// A source that unpacks to more fails the run.
    pub unpacked_size: Size,
}

impl Limits {
    /// The ceiling for `depth`. Parsing and evaluating a record recurse, so the stack bounds it.
    pub const MAX_DEPTH: usize = 256;
    /// The ceiling for `record_size`. A worker holds several copies of a record in memory.
    pub const MAX_RECORD_SIZE: Size = Size(256 << 20);
    pub const MAX_ID_LENGTH: usize = 16_384;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            record_size: Size(16 << 20),
            depth: 128,
            id_length: 1024,
            unpacked_size: Size(32 << 30),
        }
    }
}

/// A number of bytes, such as `16MiB` or `2GB`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let size = text.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
        size.map(|size| Self(size.0))
            .ok_or_else(|| format!("{text:?} is no size: write it like \"16MiB\""))
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

/// Prints the size without rounding, so that it parses back to the same value.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units =
            [(1 << 30, "GiB"), (1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB"), (1000, "kB")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.0.is_multiple_of(*size)).unwrap_or((1, "B"));
        write!(f, "{} {unit}", self.0 / size)
    }
}
