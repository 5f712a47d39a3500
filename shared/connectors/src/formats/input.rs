//! A buffer over a source's bytes, which also gathers the records made from them.
//!
//! A reader peeks at bytes, consumes them, and emits each finished record. [`Input`] tracks the
//! offset, and delivers the records in chunks, each with the [`Mark`] after its last one.

use std::io::{self, ErrorKind, Read};
use std::mem;

use bytes::{Bytes, BytesMut};
use feedflip_core::config::Limits;
use feedflip_core::record::Record;
use serde_json::Value;

use super::{Capture, Mark, Progress, Repairs, Result, size_of_record};

const BUFFER_BYTES: usize = 512 << 10;

/// The least room that a read of the source is given.
const MIN_READ_BYTES: usize = BUFFER_BYTES / 8;

/// The size of pending records that forces a delivery. Records can be far larger than their input,
/// since each repeats the header or the `context`.
const MAX_PENDING_BYTES: usize = 8 * BUFFER_BYTES;

/// Consecutive records, with the warnings and sections found among them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Records {
    pub records: Vec<Record>,
    pub warnings: Vec<String>,
    pub sections: Vec<Value>,
}

impl Records {
    pub(super) fn converted(mut self) -> Self {
        self.records.iter_mut().for_each(|record| record.convert(&mut self.warnings));
        self
    }

    pub(super) fn append(&mut self, later: Self) {
        self.records.extend(later.records);
        self.warnings.extend(later.warnings);
        self.sections.extend(later.sections);
    }
}

/// The callback that receives records and the position after the last. It returns false to stop the
/// reader.
type Deliver<'a> = &'a dyn Fn(Records, Mark) -> bool;

/// A reader's buffered input, and its pending output. Records are delivered just before each read
/// of the source, so a chunk is about one buffer, and none is held back while the source stalls.
pub(crate) struct Input<'a> {
    source: Box<dyn Read + 'a>,
    /// It is never overwritten, so records can share it.
    buffer: Bytes,
    /// Where the unread part of `buffer` begins.
    start: usize,
    /// Room for the next buffers.
    spare: BytesMut,
    has_ended: bool,
    /// The offset of `buffer[start]` in the source.
    offset: u64,
    /// The offset at which the bytes that were last put back end.
    unread_until: u64,
    limits: Limits,
    pub(super) pending: Records,
    pending_bytes: usize,
    /// The repairs made in the record that is being read.
    pub(super) repairs: Repairs,
    mark: Option<Mark>,
    deliver: Deliver<'a>,
}

impl<'a> Input<'a> {
    pub fn new(
        source: Box<dyn Read + 'a>,
        offset: u64,
        limits: Limits,
        deliver: Deliver<'a>,
    ) -> Self {
        Self { source, has_ended: false, offset, deliver, ..Self::of(&[], limits) }
    }

    /// An input over bytes that are all in memory. It delivers nothing.
    pub(super) fn of(bytes: &[u8], limits: Limits) -> Self {
        Self {
            source: Box::new(io::empty()),
            buffer: Bytes::copy_from_slice(bytes),
            start: 0,
            spare: BytesMut::new(),
            has_ended: true,
            offset: 0,
            unread_until: 0,
            limits,
            pending: Records::default(),
            pending_bytes: 0,
            repairs: Repairs::default(),
            mark: None,
            deliver: &|_, _| true,
        }
    }

    /// The buffered unread bytes: at least `wanted`, unless the source ends sooner.
    pub(super) fn peek(&mut self, wanted: usize) -> Result<&[u8]> {
        if self.buffer.len() - self.start < wanted && !self.has_ended {
            self.refill(wanted)?;
        }
        Ok(&self.buffer[self.start..])
    }

    pub(super) fn peek_byte(&mut self) -> Result<Option<u8>> {
        Ok(self.peek(1)?.first().copied())
    }

    pub(super) fn skip(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }

    /// Takes `length` buffered bytes without copying them, unless they are too many for a record.
    pub(super) fn share(&mut self, length: usize) -> Option<Bytes> {
        (length as u64 <= self.limits.record_size.0).then(|| {
            self.skip(length);
            self.buffer.slice(self.start - length..self.start)
        })
    }

    /// Moves `length` buffered bytes into `capture`.
    pub(super) fn take(&mut self, length: usize, capture: &mut Capture) {
        capture.push(&self.buffer[self.start..self.start + length], self.limits.record_size.0);
        self.skip(length);
    }

    /// Moves bytes into `capture` up to the one that `find` points at, and returns that byte,
    /// unread. `None` means that the source ended first.
    pub(super) fn take_until(
        &mut self,
        find: impl Fn(&[u8]) -> Option<usize>,
        capture: &mut Capture,
    ) -> Result<Option<u8>> {
        loop {
            let bytes = self.peek(1)?;
            let (found, length) = (find(bytes), bytes.len());
            self.take(found.unwrap_or(length), capture);
            if found.is_some() || length == 0 {
                return self.peek_byte();
            }
        }
    }

    /// Skips white space, and returns the byte after it, unread.
    pub(super) fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            match self.peek_byte()? {
                Some(byte) if byte.is_ascii_whitespace() => self.skip(1),
                other => return Ok(other),
            }
        }
    }

    /// Puts back the bytes that were read last. No byte may be put back twice, or reading could
    /// take quadratic time.
    pub(super) fn unread(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let start = self.offset - bytes.len() as u64;
        debug_assert!(start >= self.unread_until, "byte {start} is put back twice");
        self.unread_until = mem::replace(&mut self.offset, start);
        if let Some(start) = self.start.checked_sub(bytes.len()) {
            debug_assert_eq!(&self.buffer[start..self.start], bytes);
            self.start = start;
            return;
        }
        (self.buffer, self.start) = ([bytes, &self.buffer[self.start..]].concat().into(), 0);
    }

    pub(super) fn too_long(&self) -> String {
        format!("it is larger than {}, the `limits.record_size`", self.limits.record_size)
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// Adds the record that ends here, if any, and marks this place.
    pub(super) fn emit(&mut self, record: Option<Record>, progress: &Progress) -> Result<()> {
        self.pending_bytes += record.as_ref().map_or(0, size_of_record);
        self.pending.records.extend(record);
        self.mark = Some(Mark { offset: self.offset, progress: progress.clone() });
        if self.pending_bytes > MAX_PENDING_BYTES {
            return self.deliver();
        }
        Ok(())
    }

    pub(super) fn deliver(&mut self) -> Result<()> {
        let Some(mark) = self.mark.take() else {
            return Ok(());
        };
        self.pending_bytes = 0;
        let is_wanted = (self.deliver)(mem::take(&mut self.pending), mark);
        is_wanted.then_some(()).ok_or_else(|| "the scan was abandoned".to_owned())
    }

    fn refill(&mut self, wanted: usize) -> Result<()> {
        self.deliver()?;
        if self.spare.len() < wanted + MIN_READ_BYTES {
            self.spare = BytesMut::zeroed(BUFFER_BYTES.max(wanted + MIN_READ_BYTES));
        }
        let mut end = self.buffer.len() - self.start;
        self.spare[..end].copy_from_slice(&self.buffer[self.start..]);
        while end < wanted && !self.has_ended {
            match self.source.read(&mut self.spare[end..]) {
                Ok(length) => (end, self.has_ended) = (end + length, length == 0),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.to_string()),
            }
        }
        (self.buffer, self.start) = (self.spare.split_to(end).freeze(), 0);
        Ok(())
    }
}
