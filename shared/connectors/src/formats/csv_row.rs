//! One row of CSV: where it ends, and the values of its fields.
//!
//! A row is kept as raw bytes with the offsets of its fields, and values are unquoted only on
//! demand. A misplaced quote is recorded, so that the CSV reader can recover from it.

use super::columns::MAX_COLUMNS;
use super::{Capture, Input, Repair, Repairs, Result};

/// How far a row may reach past its first line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// As far as its quotes say.
    Any,
    /// The same, but reading stops at the first sign that a quote was left open.
    UntilStrayQuote,
    OneLine,
}

/// A row as it was written.
#[derive(Default)]
pub(super) struct Row {
    /// The raw bytes, including the line break.
    pub text: Capture,
    /// Where each field ends in `text`.
    pub ends: Vec<usize>,
    pub line_breaks_within: u64,
    /// Whether a quote is misplaced. Text after a closing quote, for example, suggests that this
    /// quote was meant to open a field.
    pub has_stray_quote: bool,
    pub has_line_break: bool,
}

impl Row {
    /// Reads the row that begins on `line`, unless the input has ended.
    pub fn read(input: &mut Input, separator: u8, line: u64, reach: Reach) -> Result<Option<Self>> {
        if input.peek_byte()?.is_none() {
            return Ok(None);
        }
        // Room for most rows, which would otherwise grow a field at a time.
        let text = Capture { bytes: Vec::with_capacity(2048), is_too_long: false };
        let mut row = Self { text, ends: Vec::with_capacity(32), ..Self::default() };
        loop {
            if input.peek_byte()? == Some(b'"') {
                row.read_quoted(input, separator, line, reach)?;
                if reach != Reach::Any && row.has_stray_quote && row.line_breaks_within > 0 {
                    return Ok(Some(row));
                }
            }
            let field_end = |bytes: &[u8]| memchr::memchr3(separator, b'\n', b'\r', bytes);
            let end = input.take_until(field_end, &mut row.text)?;
            if row.ends.len() <= MAX_COLUMNS && !row.text.is_too_long {
                row.ends.push(row.text.bytes.len());
            }
            let Some(end) = end else {
                return Ok(Some(row));
            };
            input.take(1, &mut row.text);
            if end != separator {
                if end == b'\r' && input.peek_byte()? == Some(b'\n') {
                    input.take(1, &mut row.text);
                }
                return Ok(Some(Self { has_line_break: true, ..row }));
            }
        }
    }

    /// Reads the quoted part of a field. A backslash is ordinary text, as in `"C:\"`. It escapes
    /// quotes only once the field has a `\"` that can neither end the field nor be half of a
    /// doubled quote.
    fn read_quoted(
        &mut self,
        input: &mut Input,
        separator: u8,
        line: u64,
        reach: Reach,
    ) -> Result<()> {
        let mut uses_backslashes = false;
        input.take(1, &mut self.text);
        loop {
            let quote_or_break = |bytes: &[u8]| memchr::memchr3(b'"', b'\r', b'\n', bytes);
            let found = input.take_until(quote_or_break, &mut self.text)?;
            let found = found.ok_or_else(|| unclosed(line))?;
            let follows_backslash = !self.text.is_too_long && ends_in_escape(&self.text.bytes);
            input.take(1, &mut self.text);
            let next = input.peek_byte()?;
            let is_field_end = next.is_none_or(|byte| [separator, b'\n', b'\r'].contains(&byte));
            match found {
                b'\r' if next == Some(b'\n') => {}
                b'\r' | b'\n' => {
                    self.line_breaks_within += 1;
                    if reach == Reach::OneLine {
                        self.has_stray_quote = true;
                        return Ok(());
                    }
                }
                _ if follows_backslash && uses_backslashes => {}
                _ if next == Some(b'"') => input.take(1, &mut self.text),
                _ if follows_backslash && !is_field_end => uses_backslashes = true,
                _ => {
                    self.has_stray_quote |= !is_field_end;
                    return Ok(());
                }
            }
        }
    }

    pub fn fields(&self, repairs: &mut Repairs) -> impl Iterator<Item = Vec<u8>> {
        let starts = [0].into_iter().chain(self.ends.iter().map(|end| end + 1));
        starts
            .zip(&self.ends)
            .map_while(|(start, &end)| self.text.bytes.get(start..end))
            .map(|field| unquote(field, repairs))
    }
}

/// The outline of a row whose quotes are all in their places.
#[derive(Clone, Copy)]
pub(super) struct PlainRow {
    /// With its line break.
    pub length: usize,
    pub fields: usize,
    pub line_breaks_within: u64,
}

impl PlainRow {
    /// The row that `bytes` begin with. `None` leaves it to [`Row::read`]: it may be blank, cut off,
    /// or quoted in an unusual way.
    pub fn at_start_of(bytes: &[u8], separator: u8) -> Option<Self> {
        let first = *bytes.strip_prefix(b"\"").unwrap_or(bytes).first()?;
        if !first.is_ascii_alphanumeric() || first == separator {
            return None;
        }
        let mut row = Self { length: 0, fields: 1, line_breaks_within: 0 };
        loop {
            let rest = &bytes[row.length..];
            let (unquoted, rest) = rest.split_at(memchr::memchr3(b'"', b'\n', b'\r', rest)?);
            row.fields += memchr::memchr_iter(separator, unquoted).count();
            row.length += unquoted.len();
            let begins_field = row.length == 0 || unquoted.last() == Some(&separator);
            match rest {
                [b'\n', ..] => return Some(Self { length: row.length + 1, ..row }),
                [b'\r', b'\n', ..] => return Some(Self { length: row.length + 2, ..row }),
                [b'"', ..] if begins_field => row.pass_quoted(bytes, separator)?,
                _ => return None,
            }
        }
    }

    /// Goes from an opening quote to just after the closing one.
    fn pass_quoted(&mut self, bytes: &[u8], separator: u8) -> Option<()> {
        self.length += 1;
        loop {
            self.length += memchr::memchr3(b'"', b'\n', b'\r', &bytes[self.length..])? + 1;
            match *bytes.get(self.length - 2..=self.length)? {
                [_, b'\r', b'\n'] => {}
                [_, b'\r' | b'\n', _] => self.line_breaks_within += 1,
                [b'\\', ..] => return None,
                [.., b'"'] => self.length += 1,
                [.., next] => return [separator, b'\n', b'\r'].contains(&next).then_some(()),
                [] => return None,
            }
        }
    }
}

/// A field's value. One whose quotes are not at its two ends is taken as it is written.
pub(super) fn unquote(field: &[u8], repairs: &mut Repairs) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = field else {
        return field.to_vec();
    };
    let mut value = Vec::with_capacity(inner.len());
    let mut rest = inner;
    while let Some(at) = memchr::memchr(b'"', rest) {
        let is_doubled = rest.get(at + 1) == Some(&b'"');
        if !is_doubled && ends_in_escape(&rest[..at]) {
            repairs.note(Repair::BackslashQuote);
            return unescape(inner);
        }
        value.extend_from_slice(&rest[..=at]);
        rest = &rest[at + 1 + usize::from(is_doubled)..];
    }
    value.extend_from_slice(rest);
    value
}

/// Whether `text` ends in a backslash that is not itself escaped.
fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let mut value = Vec::with_capacity(rest.len());
    while let [b'\\', byte @ (b'"' | b'\\'), after @ ..]
    | [b'"', byte @ b'"', after @ ..]
    | [byte, after @ ..] = rest
    {
        value.push(*byte);
        rest = after;
    }
    value
}

pub(super) fn unclosed(line: u64) -> String {
    format!("a quote in the row on line {line} is never closed, or the file has been cut off")
}
