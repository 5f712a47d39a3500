//! A range of ids, which is the share of a sorted list that one task works on.

/// The ids that sort after `after`, up to and including `through`. The default has all ids.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IdRange {
    pub after: String,
    pub through: Option<String>,
}

impl IdRange {
    pub fn after(id: &str) -> Self {
        Self { after: id.to_owned(), through: None }
    }

    /// One of the ranges that `bounds` cut all ids into. Each bound is the last id of a range, so
    /// there is one range more than there are bounds.
    pub fn between(bounds: &[String], number: usize) -> Self {
        let after = number.checked_sub(1).and_then(|before| bounds.get(before));
        Self { after: after.cloned().unwrap_or_default(), through: bounds.get(number).cloned() }
    }

    pub fn contains(&self, id: &str) -> bool {
        self.begins_before(id) && !self.ends_before(id)
    }

    pub fn begins_before(&self, id: &str) -> bool {
        self.after.as_str() < id
    }

    pub fn ends_before(&self, id: &str) -> bool {
        self.through.as_deref().is_some_and(|through| through < id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_id_is_in_one_range() {
        let bounds = ["b", "d"].map(str::to_owned);
        let ranges_with =
            |id| Vec::from_iter((0..3).filter(|&n| IdRange::between(&bounds, n).contains(id)));
        assert_eq!(["a", "b", "bb", "d", "e"].map(ranges_with), [[0], [0], [1], [1], [2]]);
    }
}
