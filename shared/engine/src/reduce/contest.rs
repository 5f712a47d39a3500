//! Picks the record that counts among those with one id: the last, unless its `modified` is older.

use feedflip_core::hash::Hash;
use jiff::Timestamp;

use crate::run::is_older;

/// A readable record.
#[derive(Clone, Copy)]
pub(super) struct Contender {
    /// Its place among the id's candidates, or `None` for a hit.
    pub place: Option<usize>,
    pub modified: Option<Timestamp>,
    pub fingerprint: Hash,
    /// Whether it needs no judging.
    pub is_settled: bool,
}

#[derive(Default)]
pub(super) struct Contest {
    pub winner: Option<Contender>,
    pub duplicates: u64,
    /// How often a record has won over one with the same time and other content.
    pub conflicts: u64,
    /// The highest time of any record that has led.
    pub newest: Option<Timestamp>,
    /// Whether the winner has taken the place of a record that would have been judged.
    pub has_hidden_a_change: bool,
}

impl Contest {
    /// Records have to enter in the order of the source.
    pub fn enter(&mut self, contender: Contender) {
        if let Some(rival) = self.winner {
            self.duplicates += 1;
            if is_older(contender.modified, rival.modified) {
                return;
            }
            let is_tie = contender.modified == rival.modified;
            self.conflicts += u64::from(is_tie && contender.fingerprint != rival.fingerprint);
            self.has_hidden_a_change = !rival.is_settled;
        }
        self.newest = self.newest.max(contender.modified);
        self.winner = Some(contender);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The winner's place and the number of conflicts, among records with these times.
    fn contest(times: &[Option<i64>]) -> (Option<usize>, u64) {
        let mut contest = Contest::default();
        for (place, time) in times.iter().enumerate() {
            contest.enter(Contender {
                place: Some(place),
                modified: time.map(|second| Timestamp::from_second(second).unwrap()),
                fingerprint: Hash::of([place as u8]),
                is_settled: false,
            });
        }
        assert_eq!(contest.duplicates as usize, times.len() - 1);
        (contest.winner.unwrap().place, contest.conflicts)
    }

    #[test]
    fn the_last_record_wins_unless_it_is_older() {
        assert_eq!(contest(&[Some(1), Some(3), Some(2)]), (Some(1), 0));
        assert_eq!(contest(&[Some(2), Some(2)]), (Some(1), 1));
        assert_eq!(contest(&[None, None, None]), (Some(2), 2));
        assert_eq!(contest(&[Some(3), None, Some(1)]), (Some(2), 0));
    }
}
