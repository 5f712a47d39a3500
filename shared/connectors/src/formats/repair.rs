//! The defects that readers repair instead of rejecting the record.
//!
//! Each kind of repair becomes a warning in the run's report.

use std::borrow::Cow;
use std::fmt;

use encoding_rs::WINDOWS_1252;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Repair {
    StrayBytes,
    WrongDeclaration,
    BareAmpersand,
    HtmlEntity,
    UnknownEntity,
    IllegalCharacter,
    BackslashQuote,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StrayBytes => "bytes that are not UTF-8 were read as Windows-1252 (set `encoding` if that is wrong)",
            Self::WrongDeclaration => "it declares another encoding, but is UTF-8 and was read as that",
            Self::BareAmpersand => "a bare & was read as text",
            Self::HtmlEntity => "entities that only HTML defines were read as in HTML",
            Self::UnknownEntity => "entities that XML does not define were kept as they are written",
            Self::IllegalCharacter => "characters that XML does not allow were left out",
            Self::BackslashQuote => "a quote after a backslash was read as part of the text",
        })
    }
}

/// A set of the kinds of repair that were made.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Repairs(Vec<Repair>);

impl Repairs {
    /// Adds `repair`, and returns whether it is the first of its kind.
    pub fn note(&mut self, repair: Repair) -> bool {
        let is_new = !self.0.contains(&repair);
        self.0.extend(is_new.then_some(repair));
        is_new
    }

    pub fn take(&mut self) -> Vec<Repair> {
        std::mem::take(&mut self.0)
    }

    /// `bytes` as text. Any bytes that are not valid UTF-8 are read as Windows-1252.
    pub fn text<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, str> {
        if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
            return text.into();
        }
        self.note(Repair::StrayBytes);
        let mut text = String::with_capacity(bytes.len() + 16);
        for chunk in bytes.utf8_chunks() {
            text.extend([
                chunk.valid(),
                &WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0,
            ]);
        }
        text.into()
    }
}
