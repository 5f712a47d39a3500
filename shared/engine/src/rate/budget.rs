//! A sliding-window record of the requests that count against a rate limit.
//!
//! A [`Budget`] hands out *turns*: times at which a request may be made. It is stored, so that the
//! limit holds across processes and restarts, and it groups requests to stay small.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use feedflip_core::config::Rate;
use feedflip_core::format::Versioned;
use feedflip_core::time::{DAY, age, later};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A group holds at most `1 / GROUPS` of a window's limit, or else a single request.
pub(crate) const GROUPS: u32 = 32;

/// The recent requests of each window, keyed by its length in milliseconds.
///
/// A group is a count and the time of its last request. The whole group counts until that request
/// has left the window, which errs on the safe side.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Budget {
    pub windows: BTreeMap<u64, VecDeque<(u32, Timestamp)>>,
}

impl Versioned for Budget {
    const FORMAT: u32 = 1;
}

impl Budget {
    /// Takes the earliest turn that every rate allows, with each window longer by its `margin`.
    pub fn take(
        &mut self,
        rates: &[Rate],
        margin: fn(Duration) -> Duration,
        now: Timestamp,
    ) -> Timestamp {
        let mut limits = BTreeMap::new();
        for rate in rates {
            let limit = limits.entry(rate.window.as_millis() as u64).or_insert(rate.requests);
            *limit = rate.requests.min(*limit);
        }
        self.windows.retain(|window, _| limits.contains_key(window));
        let mut turn = now;
        for (&window, &limit) in &limits {
            let groups = self.windows.entry(window).or_default();
            let window = Duration::from_millis(window);
            let window = window + margin(window);
            // Drop expired groups, and those over a day beyond the next window, which a wrong clock
            // wrote.
            groups.retain(|(_, last)| age(*last, now) < window && age(now, *last) < window + DAY);
            turn = groups.back().map_or(turn, |(_, last)| turn.max(*last));
            let mut used: u32 = groups.iter().map(|(count, _)| count).sum();
            while used >= limit
                && let Some((count, last)) = groups.pop_front()
            {
                turn = turn.max(later(last, window));
                used -= count;
            }
        }
        for (window, groups) in &mut self.windows {
            // Joining a group delays its end, so only close requests are joined.
            let is_close = |last| age(last, turn) < Duration::from_millis(*window) / GROUPS;
            match groups.back_mut() {
                Some((count, last)) if *count < limits[window] / GROUPS && is_close(*last) => {
                    (*count, *last) = (*count + 1, turn)
                }
                _ => groups.push_back((1, turn)),
            }
        }
        turn
    }
}
