//! A map from hashes to row numbers, in 20 bytes a row whatever their number.
//!
//! A general hash table doubles as it grows, and would take up to 40. This one has a fixed size,
//! probes linearly, and keeps 96 bits of each hash: among 40 million rows, a chance match takes some
//! 10²¹ lookups.

use std::hint::black_box;

use feedflip_core::hash::Hash;

/// Three words of the hash, and the row. An empty slot is all zeros.
type Slot = [u32; 4];

pub(super) struct HashIndex(Vec<Slot>);

impl HashIndex {
    /// No more than `rows` may be inserted.
    pub fn with_capacity(rows: usize) -> Self {
        Self(vec![[0; 4]; rows + rows / 4 + 1])
    }

    /// Adds hashes with their rows. The default hash stands for none, and is never found.
    pub fn insert_all(&mut self, rows: &[(Hash, u32)]) {
        self.prefetch(rows.iter().map(|(hash, _)| *hash));
        for &(hash, row) in rows {
            let ([a, b, c], place) = (key_of(hash), self.place_of(hash));
            self.0[place] = [a, b, c, row];
        }
    }

    pub fn get(&self, hash: Hash) -> Option<u32> {
        let [key @ .., row] = self.0[self.place_of(hash)];
        (key != [0; 3]).then_some(row)
    }

    /// Brings the slots for `hashes` into the cache. This loop has no branch that depends on them,
    /// so the processor waits for many at once.
    pub fn prefetch(&self, hashes: impl Iterator<Item = Hash>) {
        black_box(hashes.fold(0, |sum, hash| sum ^ self.0[self.home_of(hash)][0]));
    }

    fn home_of(&self, hash: Hash) -> usize {
        ((u128::from(hash.short()) * self.0.len() as u128) >> 64) as usize
    }

    /// The slot that has `hash`, or else the empty one where it belongs.
    fn place_of(&self, hash: Hash) -> usize {
        let (wanted, mut place) = (key_of(hash), self.home_of(hash));
        loop {
            let [key @ .., _] = self.0[place];
            if key == wanted || key == [0; 3] {
                return place;
            }
            place = if place + 1 == self.0.len() { 0 } else { place + 1 };
        }
    }
}

fn key_of(hash: Hash) -> [u32; 3] {
    let bits = u128::from(hash);
    [bits as u32, (bits >> 32) as u32, (bits >> 64) as u32]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_index_finds_what_it_has_and_nothing_else() {
        let hash = |number: u32| Hash::of(number.to_le_bytes());
        for rows in [0, 1, 3, 1000] {
            let mut index = HashIndex::with_capacity(rows as usize);
            index.insert_all(&Vec::from_iter((0..rows).map(|row| (hash(row), row))));
            for number in 0..2000 {
                assert_eq!(index.get(hash(number)), (number < rows).then_some(number));
            }
            index.insert_all(&[(Hash::default(), 7)]);
            assert_eq!(index.get(Hash::default()), None);
        }
    }
}
