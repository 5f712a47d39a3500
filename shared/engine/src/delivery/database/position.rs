//! The position of a database: what its tables show, and the load that is under way.
//!
//! It is stored in the database, and changes in the same transaction as the rows. So it stays true
//! when the database is restored from a backup, which the destination's state record would not.

use std::collections::BTreeMap;

use feedflip_core::format::{Versioned, to_json};
use feedflip_core::hash::Hash;
use feedflip_store::feed::{Manifest, Snapshot};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub feed: String,
    /// Every table that a load of this feed has ended in, and whether the last load left any row in it.
    pub tables: BTreeMap<String, bool>,
    /// The load that the tables show.
    pub shown: Option<Load>,
    /// How many objects that load has parked.
    pub parked: u64,
    /// The load whose changes are in the stage.
    pub staging: Option<Load>,
}

impl Versioned for Position {
    const FORMAT: u32 = 1;
}

/// One attempt to take the tables to a version.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Random, so that no two positions are equal.
    pub token: u64,
    pub version: u64,
    /// Tells this version from another with its number, after feedflip's own state was restored.
    pub identity: Hash,
    pub mapping: Hash,
    /// Whether it stages every object, rather than those that changed since the shown version.
    pub is_full: bool,
    /// The counters of `--all` and `--retry-parked` when it began.
    pub resends: u64,
    pub retries: u64,
}

impl Load {
    /// The same for all manifests of one version.
    pub fn identity_of(snapshot: &Snapshot) -> Hash {
        let Manifest { version, run, published, .. } = snapshot.manifest();
        Hash::of(to_json(&(version, run, published)))
    }
}
