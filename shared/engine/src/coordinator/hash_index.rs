//! A map from hashes to row numbers, in 20 bytes a row whatever their number.
//!
//! A general hash table doubles as it grows, and would take up to 40. This one has a fixed size,
//! probes linearly, and keeps 96 bits of each hash: among 40 million rows, a chance match takes some
//! 10²¹ lookups.

use feedflip_core::hash::Hash;

/// Three words of the hash, and the row. An empty slot is all zeros.
type Slot = [u32; 4];

pub(super) struct HashIndex(Vec<Slot>);

impl HashIndex {
    /// No more than `rows` may be inserted.
    pub fn with_capacity(rows: usize) -> Self {
        Self(vec![[0; 4]; rows + rows / 4 + 1])
    }

    /// The default hash stands for none, and is never found.
    pub fn insert(&mut self, hash: Hash, row: u32) {
        let ([a, b, c], place) = (key_of(hash), self.place_of(hash));
        self.0[place] = [a, b, c, row];
    }

    pub fn get(&self, hash: Hash) -> Option<u32> {
        let [key @ .., row] = self.0[self.place_of(hash)];
        (key != [0; 3]).then_some(row)
    }

    /// The slot that has `hash`, or else the empty one where it belongs.
    fn place_of(&self, hash: Hash) -> usize {
        let wanted = key_of(hash);
        let mut place = ((u128::from(hash.short()) * self.0.len() as u128) >> 64) as usize;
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
            (0..rows).for_each(|row| index.insert(hash(row), row));
            for number in 0..2000 {
                assert_eq!(index.get(hash(number)), (number < rows).then_some(number));
            }
            index.insert(Hash::default(), 7);
            assert_eq!(index.get(Hash::default()), None);
        }
    }
}
