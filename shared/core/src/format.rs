//! The envelope of everything that is stored or queued, except objects: JSON with a format number.
//!
//! A document is one JSON object whose first field is `format`. A file of lines has that field on
//! a line of its own, followed by JSON Lines.
//!
//! Each kind of file has its own number, given by [`Versioned`]. A private file can therefore change
//! while the files that websites read stay at format 1.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A type that is stored as a document, or as the lines of a file.
pub trait Versioned {
    /// The format that this release writes, and the newest that it reads. Raise it when an older
    /// release would misread the file.
    const FORMAT: u32;
}

impl<T: Versioned> Versioned for &T {
    const FORMAT: u32 = T::FORMAT;
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
}

#[derive(Serialize)]
struct Document<'a, T> {
    format: u32,
    #[serde(flatten)]
    body: &'a T,
}

/// One JSON object: the format number, then the fields of `body`.
pub fn encode<T: Serialize + Versioned>(body: &T) -> String {
    to_json(&Document { format: T::FORMAT, body })
}

/// Reads what [`encode`] wrote. `name` says in an error what was being read.
pub fn decode<T: DeserializeOwned + Versioned>(name: &str, text: &[u8]) -> Result<T> {
    check::<T>(name, text)?;
    parse(name, text)
}

/// The first line of a file of lines.
pub fn header_line<T: Versioned>() -> Vec<u8> {
    let mut file = Vec::new();
    push_line(&mut file, &Header { format: T::FORMAT });
    file
}

pub fn push_line(file: &mut Vec<u8>, item: &impl Serialize) {
    serde_json::to_writer(&mut *file, item).expect("the engine's types have only string keys");
    file.push(b'\n');
}

/// JSON Lines, under a line with the format number.
pub fn encode_lines<T: Serialize + Versioned>(items: impl IntoIterator<Item = T>) -> Bytes {
    let (mut file, mut items) = (header_line::<T>(), items.into_iter());
    items.next().iter().for_each(|first| push_line(&mut file, first));
    // The others will be much like it.
    file.reserve(items.size_hint().1.unwrap_or_default() * file.len().min(1024));
    items.for_each(|item| push_line(&mut file, &item));
    file.into()
}

pub fn decode_lines<T: DeserializeOwned + Versioned>(
    name: &str,
    mut file: Bytes,
) -> Result<Vec<T>> {
    check::<T>(name, &take_line(&mut file))?;
    let mut items = Vec::with_capacity(memchr::memchr_iter(b'\n', &file).count());
    while !file.is_empty() {
        items.push(parse(name, &take_line(&mut file))?);
    }
    Ok(items)
}

/// Splits off the first line, with its line break.
pub fn take_line(file: &mut Bytes) -> Bytes {
    let length = memchr::memchr(b'\n', file).map_or(file.len(), |at| at + 1);
    file.split_to(length)
}

/// Refuses a newer format before its contents can be misread.
pub fn check<T: Versioned>(name: &str, text: &[u8]) -> Result<()> {
    let Header { format } = parse(name, text)?;
    if format > T::FORMAT {
        return Err(Error::NewerFormat { name: name.to_owned(), found: format, newest: T::FORMAT });
    }
    Ok(())
}

pub fn parse<T: DeserializeOwned>(name: &str, text: &[u8]) -> Result<T> {
    from_json(text).map_err(|error| Error::damaged(name, error))
}

/// Checking all the UTF-8 in one go is much faster than the parser's check of each string.
pub fn from_json<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    match simdutf8::basic::from_utf8(text) {
        Ok(text) => serde_json::from_str(text),
        Err(_) => serde_json::from_slice(text),
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the engine's types have only string keys")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Third {}

    impl Versioned for Third {
        const FORMAT: u32 = 3;
    }

    #[test]
    fn a_kind_of_file_is_written_in_its_own_format_and_read_up_to_that() {
        assert_eq!(encode(&Third {}), r#"{"format":3}"#);
        assert_eq!(encode_lines([Third {}]), "{\"format\":3}\n{}\n");
        assert_eq!(decode::<Third>("old", br#"{"format":1}"#).unwrap(), Third {});
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = decode::<Third>("manifest.json", br#"{"format":4}"#).unwrap_err();
        assert_eq!(
            error.to_string(),
            "manifest.json has format 4, and this feedflip reads up to format 3: upgrade feedflip"
        );
        let lines = decode_lines::<Third>("index", Bytes::from("{\"format\":7}\n{}\n"));
        assert!(matches!(lines, Err(Error::NewerFormat { found: 7, .. })));
    }
}
