//! Makes one candidate of the rows that share an id, in a feed with `group`.

use feedflip_core::hash::{Hash, Hasher};
use feedflip_core::record::Problem;
use itertools::Itertools;

use crate::run::RunContext;
use crate::run::candidate::{Candidate, Kind, Readable, Stage};

/// What a row adds to its group's size.
pub(crate) fn size_of_row(row: &Candidate) -> u64 {
    row.text.len() as u64 + 1
}

/// How many `rows` are the same as an earlier one.
pub(crate) fn count_repeats(rows: &[Candidate]) -> u64 {
    let prints = Vec::from_iter(rows.iter().filter_map(|row| Some(row.readable()?.fingerprint)));
    (prints.len() - prints.iter().sorted_unstable().dedup().count()) as u64
}

/// `rows` are in the order of the source, and not empty. The result's text is a JSON list of them.
///
/// One unreadable row rejects the group. Without it, its variant would seem to have been removed.
pub(crate) fn merge_rows(context: &RunContext, rows: &[Candidate], has_object: bool) -> Candidate {
    let (config, mut records) = (&context.rules.config, Vec::new());
    for row in rows {
        let Some(record) = row.readable() else { return row.clone() };
        records.push(record);
    }
    let most = config.limits.record_size;
    if rows.iter().map(size_of_row).sum::<u64>() > most.0 {
        let reason = format!("its rows together are larger than {most}, the `limits.record_size`");
        return Candidate {
            kind: Kind::Broken(Box::new(Problem::new(None, reason))),
            ..rows[0].clone()
        };
    }
    let is_merged = config.merges_groups() && records.iter().any(|record| record.may_be_stale);
    let (mut fingerprint, mut text) = (Hasher::default(), Vec::new());
    fingerprint.update(&[is_merged.into()]);
    for (row, record) in rows.iter().zip(&records) {
        fingerprint.update(&u128::from(record.fingerprint).to_le_bytes());
        text.push(if text.is_empty() { b'[' } else { b',' });
        text.extend_from_slice(&row.text);
    }
    text.push(b']');
    let group = Readable {
        raw: Hash::default(),
        fingerprint: fingerprint.finish(),
        modified: records.iter().filter_map(|record| record.modified).max(),
        // Each row is compared with the one that it replaces, unless the group has been removed.
        may_be_stale: is_merged && !has_object,
        is_merged,
        is_retry: false,
        is_compact: false,
        stage: Stage::Unjudged,
    };
    Candidate { kind: Kind::Readable(group), text: text.into(), ..rows[0].clone() }
}
