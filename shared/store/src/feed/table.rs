//! The binary form of an index shard, which is searched in place without parsing.
//!
//! A [`Table`] file has four parts:
//!
//! - A header line of JSON.
//! - Fixed-size rows, in order of id.
//! - The end offset of each variable-length *value*.
//! - The bytes of the values.
//!
//! Value N is the id of row N. The values after the ids, such as file keys and scopes, are shared
//! between rows, which refer to them by number. If any row has photos, a value for each row follows.

use std::ops::Range;

use bytes::Bytes;
use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{I32, I64, U32, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{BlobRange, Entry, EntryPhotos, EntryState};
use crate::sorted::IdRange;

/// The value number that stands for `None`.
const ABSENT: U32 = U32::MAX_VALUE;

/// The states, indexed by their stored number. The order is part of the file format.
const STATES: [EntryState; 7] = [
    EntryState::Published,
    EntryState::Rejected,
    EntryState::Filtered,
    EntryState::Withdrawn,
    EntryState::Missing,
    EntryState::Gone,
    EntryState::Lingering,
];

#[derive(Serialize, Deserialize)]
struct Header {
    rows: usize,
    values: usize,
    /// The number of the value with the first row's photos.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    photos: Option<usize>,
}

impl Versioned for Header {
    const FORMAT: u32 = 1;
}

/// The stored form of a row. The fields that a scan reads of every row come first, for cache
/// locality.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Cells {
    raw: U128,
    state: u8,
    modified: Time,
    scope: U32,
    group: U32,
    added: U32,
    since: U32,
    fingerprint: U128,
    key: U32,
    offset: U32,
    length: U32,
    hash: U128,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Time {
    seconds: I64,
    nanoseconds: I32,
}

impl Time {
    /// An absent time is stored as one that is out of range.
    fn of(time: Option<Timestamp>) -> Self {
        let (seconds, nanoseconds) =
            time.map_or((i64::MIN, 0), |time| (time.as_second(), time.subsec_nanosecond()));
        Self { seconds: seconds.into(), nanoseconds: nanoseconds.into() }
    }

    fn get(&self) -> Option<Timestamp> {
        let seconds = Some(self.seconds.get()).filter(|seconds| *seconds != i64::MIN)?;
        Timestamp::new(seconds, self.nanoseconds.get()).ok()
    }
}

#[derive(Clone, Default)]
pub struct Table {
    rows: Bytes,
    ends: Bytes,
    values: Bytes,
    photos: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    number: usize,
    cells: &'a Cells,
}

impl Table {
    /// Encodes `entries`, which must be in order of id.
    pub fn encode(entries: &[Entry]) -> Result<Vec<u8>> {
        let mut shared = IndexSet::new();
        let mut share = |value: Option<&[u8]>| {
            let Some(value) = value else { return Ok(ABSENT) };
            let known = shared.get_index_of(value);
            narrow(entries.len() + known.unwrap_or_else(|| shared.insert_full(value.to_vec()).0))
        };
        let mut rows = Vec::with_capacity(entries.len());
        for entry in entries {
            let object = entry.object.as_ref();
            let added = entry.added.map(|added| Time::of(Some(added)));
            rows.push(Cells {
                raw: u128::from(entry.raw).into(),
                state: STATES.iter().take_while(|state| **state != entry.state).count() as u8,
                modified: Time::of(entry.modified),
                scope: share(entry.scope.as_deref().map(str::as_bytes))?,
                group: share(entry.group.as_deref().map(str::as_bytes))?,
                added: share(added.as_ref().map(Time::as_bytes))?,
                since: share(Some(Time::of(Some(entry.since)).as_bytes()))?,
                fingerprint: u128::from(entry.fingerprint).into(),
                key: share(object.map(|place| place.key.as_bytes()))?,
                offset: narrow(object.map_or(0, |place| place.offset))?,
                length: narrow(object.map_or(0, |place| place.length))?,
                hash: object.map_or(0, |place| place.hash.into()).into(),
            });
        }
        let (mut ends, mut values) = (Vec::new(), Vec::new());
        let ids = entries.iter().map(|entry| entry.id.as_bytes());
        for value in ids.chain(shared.iter().map(Vec::as_slice)) {
            values.extend_from_slice(value);
            ends.push(narrow(values.len())?);
        }
        let photos = entries.iter().any(|entry| entry.photos.is_some()).then_some(ends.len());
        for entry in entries.iter().filter(|_| photos.is_some()) {
            postcard::to_io(&entry.photos, &mut values).expect("every list has a known length");
            ends.push(narrow(values.len())?);
        }
        let header = format::encode(&Header { rows: rows.len(), values: ends.len(), photos });
        Ok([header.as_bytes(), b"\n", rows.as_bytes(), ends.as_bytes(), &values].concat())
    }

    pub fn decode(key: &str, mut file: Bytes) -> Result<Self> {
        let header: Header = format::decode(key, &format::take_line(&mut file))?;
        let mut take = |count: usize, size: usize| {
            let length = count.checked_mul(size).filter(|length| *length <= file.len());
            length
                .map(|length| file.split_to(length))
                .ok_or_else(|| Error::damaged(key, "it is cut off"))
        };
        let rows = take(header.rows, size_of::<Cells>())?;
        let ends = take(header.values, size_of::<U32>())?;
        Ok(Self { rows, ends, values: file, photos: header.photos })
    }

    pub fn row(&self, number: usize) -> Option<Row<'_>> {
        let rest = self.rows.get(number * size_of::<Cells>()..)?;
        Some(Row { table: self, number, cells: Cells::ref_from_prefix(rest).ok()?.0 })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (0..).map_while(|number| self.row(number))
    }

    /// The entries in `ids`, decoded as they are read.
    pub(super) fn into_entries(self, ids: &IdRange) -> impl Iterator<Item = Entry> + use<> {
        self.numbers_in(ids).map_while(move |number| self.row(number).map(Row::entry))
    }

    pub fn find(&self, id: &str) -> Option<Row<'_>> {
        self.row(self.count_before(id.as_bytes())).filter(|row| row.id() == id.as_bytes())
    }

    /// The numbers of the rows in `ids`.
    pub(super) fn numbers_in(&self, ids: &IdRange) -> Range<usize> {
        let through = |id: &str| self.partition_point(|other| other <= id.as_bytes());
        through(&ids.after)..ids.through.as_deref().map_or(self.len(), through)
    }

    /// The number of rows whose ids sort before `id`.
    pub(super) fn count_before(&self, id: &[u8]) -> usize {
        self.partition_point(|other| other < id)
    }

    pub(super) fn id(&self, number: usize) -> &[u8] {
        self.value(number).unwrap_or_default()
    }

    fn len(&self) -> usize {
        self.rows.len() / size_of::<Cells>()
    }

    fn partition_point(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match is_before(self.id(middle)) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    fn value(&self, number: usize) -> Option<&[u8]> {
        let ends = <[U32]>::ref_from_bytes(&self.ends).ok()?;
        let end = ends.get(number)?.get();
        let start = number.checked_sub(1).map_or(0, |before| ends[before].get());
        self.values.get(start as usize..end as usize)
    }
}

impl<'a> Row<'a> {
    /// The row's position in its table.
    pub fn number(self) -> usize {
        self.number
    }

    pub fn id(self) -> &'a [u8] {
        self.table.id(self.number)
    }

    pub fn state(self) -> EntryState {
        STATES.get(usize::from(self.cells.state)).copied().unwrap_or(EntryState::Rejected)
    }

    pub fn raw(self) -> Hash {
        self.cells.raw.get().into()
    }

    pub fn fingerprint(self) -> Hash {
        self.cells.fingerprint.get().into()
    }

    pub fn modified(self) -> Option<Timestamp> {
        self.cells.modified.get()
    }

    pub fn scope(self) -> Option<&'a str> {
        self.text(self.cells.scope)
    }

    /// In a feed with joins, the ids that it is joined by. Such a feed has no scopes.
    pub fn links(self) -> Option<&'a str> {
        self.scope()
    }

    pub fn object(self) -> Option<BlobRange> {
        Some(BlobRange {
            key: self.text(self.cells.key)?.into(),
            offset: self.cells.offset.get().into(),
            length: self.cells.length.get().into(),
            hash: self.cells.hash.get().into(),
        })
    }

    pub fn photos(self) -> Option<Box<EntryPhotos>> {
        postcard::from_bytes(self.table.value(self.table.photos?.checked_add(self.number)?)?)
            .ok()?
    }

    pub fn entry(self) -> Entry {
        Entry {
            id: String::from_utf8_lossy(self.id()).into_owned(),
            state: self.state(),
            object: self.object(),
            raw: self.raw(),
            fingerprint: self.fingerprint(),
            modified: self.modified(),
            group: self.text(self.cells.group).map(str::to_owned),
            scope: self.scope().map(str::to_owned),
            added: self.time(self.cells.added),
            since: self.time(self.cells.since).unwrap_or_default(),
            photos: self.photos(),
        }
    }

    fn text(self, number: U32) -> Option<&'a str> {
        str::from_utf8(self.table.value(number.get() as usize)?).ok()
    }

    fn time(self, number: U32) -> Option<Timestamp> {
        Time::ref_from_bytes(self.table.value(number.get() as usize)?).ok()?.get()
    }
}

fn narrow(number: impl TryInto<u32>) -> Result<U32> {
    let too_large = |_| Error::Invalid("a stored file would have over 4 GiB".to_owned());
    number.try_into().map(U32::new).map_err(too_large)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries() -> Vec<Entry> {
        let times = [Timestamp::MIN, Timestamp::new(-1, -5).unwrap(), Timestamp::MAX];
        let entry = |(number, state): (usize, EntryState)| Entry {
            object: (number < 3).then(|| BlobRange::of("a/pack".into(), number as u64, b"{}")),
            raw: Hash::of([number as u8]),
            fingerprint: Hash::of([number as u8, 1]),
            modified: times.get(number).copied(),
            group: ["", "é"].get(number).map(|group| (*group).to_owned()),
            scope: (number == 4).then(|| "a/pack".to_owned()),
            added: times.get(6 - number).copied(),
            ..Entry::bare(&format!("é{}", 2 * number), state, times[number % 3])
        };
        STATES.into_iter().enumerate().map(entry).collect()
    }

    fn sorted() -> (Vec<Entry>, Bytes) {
        let mut entries = entries();
        entries.sort_by(|a, b| a.id.cmp(&b.id));
        let file = Table::encode(&entries).unwrap();
        (entries, file.into())
    }

    #[test]
    fn every_entry_reads_back_and_is_found() {
        let (entries, file) = sorted();
        let table = Table::decode("t", file).unwrap();
        assert_eq!(Vec::from_iter(table.rows().map(Row::entry)), entries);
        for (number, entry) in entries.iter().enumerate() {
            assert_eq!(table.find(&entry.id).map(Row::number), Some(number));
            let next = table.clone().into_entries(&IdRange::after(&entry.id)).next();
            assert_eq!(next.as_ref(), entries.get(number + 1));
        }
        assert!(["", "é3", "ü"].iter().all(|id| table.find(id).is_none()));
    }

    #[test]
    fn a_cut_or_spoilt_file_is_refused_or_read_without_a_panic() {
        let (entries, file) = sorted();
        let mut refused = 0;
        for at in 0..file.len() {
            let spoilt = [&file[..at], &[0xff], &file[at + 1..]].concat();
            for file in [file.slice(..at), spoilt.into()] {
                match Table::decode("t", file) {
                    Ok(table) => {
                        assert_eq!(table.rows().map(Row::entry).collect::<Vec<_>>().len(), 7)
                    }
                    Err(_) => refused += 1,
                }
            }
        }
        assert!(refused > entries.len() * size_of::<Cells>());
    }
}
