//! What an index entry says of its object's photos.

use std::ops::{AddAssign, SubAssign};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Due, Look, PhotoList};
use crate::hash::Hash;
use crate::time::earliest;

/// Numbers of list items. A photo that two objects have counts twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PhotoCounts {
    pub stored: u64,
    /// Their last attempt has failed.
    pub failed: u64,
    /// They have not been tried yet, or not in the present sizes.
    pub waiting: u64,
}

impl PhotoCounts {
    pub fn total(self) -> u64 {
        self.stored + self.failed + self.waiting
    }
}

impl AddAssign for PhotoCounts {
    fn add_assign(&mut self, other: Self) {
        self.stored += other.stored;
        self.failed += other.failed;
        self.waiting += other.waiting;
    }
}

impl SubAssign for PhotoCounts {
    fn sub_assign(&mut self, other: Self) {
        self.stored = self.stored.saturating_sub(other.stored);
        self.failed = self.failed.saturating_sub(other.failed);
        self.waiting = self.waiting.saturating_sub(other.waiting);
    }
}

/// The index stores it in a binary form without names, so its fields must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PhotoSummary {
    /// The hash of the [`Look`] that it goes by.
    pub look: Hash,
    /// The [`short_identity`] of each photo that is settled, and of each other one.
    pub settled: Vec<u32>,
    pub owed: Vec<u32>,
    failed: u32,
    /// When the source last gave the addresses.
    pub listed: Timestamp,
    /// The earliest of the failed photos' `retry_at`, and each of their `settings`.
    retry_at: Option<Timestamp>,
    failed_under: Vec<Hash>,
    /// The earliest time at which the host of a settled photo was last asked.
    checked: Option<Timestamp>,
    pub has_members: bool,
}

/// Enough of an identity to tell which few lists may have it.
pub fn short_identity(identity: Hash) -> u32 {
    identity.short() as u32
}

impl PhotoSummary {
    pub fn of(list: &PhotoList, look: &Look, listed: Timestamp) -> Self {
        let mut summary = Self {
            look: look.hash(),
            settled: Vec::new(),
            owed: Vec::new(),
            failed: 0,
            listed,
            retry_at: None,
            failed_under: Vec::new(),
            checked: None,
            has_members: list.photos().any(|photo| photo.member.is_some()),
        };
        for photo in list.photos() {
            if photo.is_settled(look) {
                summary.settled.push(short_identity(photo.identity));
                summary.checked = earliest(summary.checked, photo.checked());
                continue;
            }
            summary.owed.push(short_identity(photo.identity));
            let Some(failure) = &photo.failure else { continue };
            summary.failed += 1;
            summary.retry_at = earliest(summary.retry_at, failure.retry_at);
            if !summary.failed_under.contains(&failure.settings) {
                summary.failed_under.push(failure.settings);
            }
        }
        summary
    }

    pub fn counts(&self) -> PhotoCounts {
        let (owed, failed) = (self.owed.len() as u64, u64::from(self.failed));
        PhotoCounts {
            stored: self.settled.len() as u64,
            failed,
            waiting: owed.saturating_sub(failed),
        }
    }

    /// When the first of its photos is due, if ever. `look` is the hash of `due.look`.
    pub fn due_at(&self, due: &Due, look: Hash) -> Option<Timestamp> {
        let has_new_settings = self.failed_under.iter().any(|settings| *settings != due.settings);
        if self.look != look || self.counts().waiting > 0 || has_new_settings {
            return Some(Timestamp::MIN);
        }
        earliest(self.retry_at, due.recheck_at(self.checked))
    }
}
