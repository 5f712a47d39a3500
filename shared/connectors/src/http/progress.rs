//! The counts of a paged scan, and the totals that its source has stated.
//!
//! The total may change during a scan, so its extremes are kept. A scan fails if it ends below the
//! lowest, and stops early only on reaching the highest.

use feedflip_core::error::SourceError;
use serde::{Deserialize, Serialize};

/// The counts of a scan so far. They are stored in its bookmark.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    /// The number of replies that were read.
    pub pages: u64,
    /// The number of replies that are pages of the list: not a second copy of the first, nor an
    /// empty end.
    pub list_pages: u64,
    pub records: u64,
    pub largest_page: usize,
    /// The latest number at `total_path`. It moves as records come and go during the scan.
    total: Option<u64>,
    lowest_total: Option<u64>,
    highest_total: Option<u64>,
}

impl Progress {
    pub fn note_total(&mut self, total: u64, is_page_empty: bool) {
        // An outage often looks like an empty list, which must not lower the total.
        if total == 0 && is_page_empty && self.total.is_some() {
            return;
        }
        self.lowest_total = Some(self.lowest_total().map_or(total, |lowest| lowest.min(total)));
        self.highest_total = self.highest_total().max(Some(total));
        self.total = Some(total);
    }

    /// The lowest total that the source has stated during the scan.
    pub fn lowest_total(&self) -> Option<u64> {
        self.lowest_total.or(self.total)
    }

    fn highest_total(&self) -> Option<u64> {
        self.highest_total.or(self.total)
    }

    pub fn has_total_fallen(&self) -> bool {
        self.total < self.highest_total()
    }

    pub fn is_below_latest_total(&self) -> bool {
        self.total.is_some_and(|total| self.records < total)
    }

    /// Whether no further page need be asked for after one of `size` records.
    ///
    /// A total that falls may count only what remains, and one that a full page has passed is out
    /// of date or capped. Neither shows where the list ends.
    pub fn has_reached_total(&self, size: usize) -> bool {
        self.highest_total().is_some_and(|total| {
            self.records == total || (self.records > total && size < self.largest_page)
        })
    }

    /// Whether the total says that more records are to come, or `None` if it is absent or
    /// inconclusive.
    pub fn expects_more(&self) -> Option<bool> {
        if self.records < self.lowest_total()? {
            return Some(true);
        }
        let records = Some(self.records);
        (records == self.total || records >= self.highest_total()).then_some(false)
    }

    /// Fails if the scan, which has ended, is short of the total.
    pub fn check_total(&self) -> Result<(), SourceError> {
        match self.lowest_total() {
            Some(total) if self.records < total => Err(SourceError::Failed(format!(
                "it ended after {} of the {total} records that it promised",
                self.records
            ))),
            _ => Ok(()),
        }
    }

    pub fn percent(&self) -> Option<u8> {
        self.total.map(|total| (100 * self.records / total.max(1)).min(100) as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The progress after pages of these sizes, each with the total that it states.
    fn after(pages: &[(usize, u64)]) -> Progress {
        let mut progress = Progress::default();
        for &(size, total) in pages {
            progress.records += size as u64;
            progress.largest_page = progress.largest_page.max(size);
            progress.note_total(total, size == 0);
        }
        progress
    }

    #[test]
    fn a_list_may_grow_or_shrink_during_a_scan_but_not_vanish() {
        assert!(after(&[(10, 20), (10, 21)]).check_total().is_ok());
        assert!(after(&[(10, 21), (10, 21), (0, 20)]).check_total().is_ok());
        assert!(after(&[(10, 21), (10, 21), (0, 0)]).check_total().is_err());
        assert!(after(&[(0, 0)]).check_total().is_ok());
    }

    #[test]
    fn only_a_total_that_holds_ends_the_scan() {
        assert!(after(&[(10, 20), (10, 20)]).has_reached_total(10));
        assert!(after(&[(10, 14), (5, 14)]).has_reached_total(5));
        assert!(!after(&[(10, 15), (10, 15)]).has_reached_total(10));
        assert!(!after(&[(10, 30), (10, 20)]).has_reached_total(10));
    }

    #[test]
    fn a_bookmark_with_only_the_latest_total_is_held_to_it() {
        let stored = r#"{"pages": 1, "records": 10, "largest_page": 0, "total": 25}"#;
        let progress: Progress = serde_json::from_str(stored).unwrap();
        assert_eq!((progress.lowest_total(), progress.expects_more()), (Some(25), Some(true)));
    }
}
