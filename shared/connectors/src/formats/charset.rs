//! The `charset` of a reply's `Content-Type`.
//!
//! Many servers put one charset on all that they send. So, like an XML declaration, it is followed
//! only if the text is not UTF-8, which text in a legacy encoding hardly ever is.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::mem;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use feedflip_core::config::Charset;
use reqwest::header::{CONTENT_TYPE, HeaderMap};

use super::detect::HEAD_BYTES;
use super::xml_text::declared_encoding;
use crate::source::unpack::Stream;

/// The legacy encoding that the `Content-Type` names. Unicode is known by its bytes.
pub(crate) fn charset_of(headers: &HeaderMap) -> Option<Charset> {
    let parameters = headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';');
    let (_, label) = parameters
        .filter_map(|parameter| parameter.split_once('='))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    let encoding = Encoding::for_label(label.trim().trim_matches('"').as_bytes())?;
    (encoding != UTF_8 && encoding.is_ascii_compatible()).then_some(Charset(encoding))
}

/// Transcodes a whole, uncompressed reply to UTF-8.
pub(crate) fn decode_body(body: Bytes, headers: &HeaderMap) -> Bytes {
    match charset_of(headers) {
        Some(charset) if !is_utf8(&body) => charset.0.decode(&body).0.into_owned().into(),
        _ => body,
    }
}

/// Whether the text that begins with `head` needs a [`Decoder`]. The readers themselves follow an
/// XML declaration, and otherwise fall back on Windows-1252.
pub(crate) fn needs_decoder(head: &[u8], charset: Charset) -> bool {
    charset.0 != WINDOWS_1252 && declared_encoding(head).is_none()
}

/// A transcoder that passes ASCII through. At the first other byte, it takes a sample to decide
/// between UTF-8 and the charset.
pub(crate) struct Decoder {
    bytes: BufReader<Stream>,
    /// The server's charset, or `None` once the decision is made.
    charset: Option<Charset>,
}

impl Decoder {
    pub fn new(bytes: Stream, charset: Charset) -> Self {
        Self { bytes: BufReader::with_capacity(HEAD_BYTES, bytes), charset: Some(charset) }
    }

    fn settle(&mut self, charset: Charset) -> io::Result<()> {
        let mut sample = Vec::new();
        self.bytes.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut sample)?;
        let is_utf8 = is_utf8(&sample);
        let rest = mem::replace(&mut self.bytes, BufReader::new(Box::new(io::empty())));
        let mut bytes: Stream = Box::new(Cursor::new(sample).chain(rest));
        if !is_utf8 {
            bytes =
                Box::new(DecodeReaderBytesBuilder::new().encoding(Some(charset.0)).build(bytes));
        }
        (self.bytes, self.charset) = (BufReader::new(bytes), None);
        Ok(())
    }
}

impl Read for Decoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(charset) = self.charset {
            let ascii = Encoding::ascii_valid_up_to(self.bytes.fill_buf()?);
            if ascii > 0 {
                let length = ascii.min(buffer.len());
                return self.bytes.read(&mut buffer[..length]);
            }
            self.settle(charset)?;
        }
        self.bytes.read(buffer)
    }
}

/// Whether most of what is not ASCII is valid UTF-8. That allows for a few stray bytes, and for a
/// sample that ends inside a character.
fn is_utf8(bytes: &[u8]) -> bool {
    let (mut valid, mut invalid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk.valid().chars().filter(|character| !character.is_ascii()).count();
        invalid += chunk.invalid().len();
    }
    valid >= 4 * invalid
}
