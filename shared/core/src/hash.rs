//! The one hash of the stored form: XXH3-128, written as 32 hex digits.
//!
//! It detects change and damage. It is no defence against someone who crafts collisions.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::{Xxh3, xxh3_128, xxh3_128_with_seed};

/// A 128-bit hash. It is two halves because the alignment of `u128` would pad every index entry.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(u64, u64);

impl Hash {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        xxh3_128(bytes.as_ref()).into()
    }

    /// A hash of `bytes` that also changes whenever `self` does.
    pub fn and(self, bytes: &[u8]) -> Self {
        xxh3_128_with_seed(bytes, self.short()).into()
    }

    pub fn short(self) -> u64 {
        self.1
    }

    fn digits(self) -> const_hex::Buffer<16> {
        let mut digits = const_hex::Buffer::new();
        digits.format(&u128::from(self).to_be_bytes());
        digits
    }
}

impl From<u128> for Hash {
    fn from(bits: u128) -> Self {
        Self((bits >> 64) as u64, bits as u64)
    }
}

impl From<Hash> for u128 {
    fn from(hash: Hash) -> Self {
        u128::from(hash.0) << 64 | u128::from(hash.1)
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.digits().as_str())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Hash {
    type Err = const_hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const_hex::decode_to_array(text).map(u128::from_be_bytes).map(Self::from)
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(self.digits().as_str()),
            false => serializer.serialize_bytes(&u128::from(*self).to_be_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return <&str>::deserialize(deserializer)?.parse().map_err(D::Error::custom);
        }
        let bytes = <&[u8]>::deserialize(deserializer)?.try_into().map_err(D::Error::custom)?;
        Ok(u128::from_be_bytes(bytes).into())
    }
}

/// Hashes bytes that come in parts, with the same result as [`Hash::of`].
#[derive(Default)]
pub struct Hasher(Xxh3);

impl Hasher {
    pub fn update(&mut self, part: &[u8]) {
        self.0.update(part);
    }

    pub fn finish(&self) -> Hash {
        self.0.digest128().into()
    }
}
