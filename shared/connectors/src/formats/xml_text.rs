//! Decodes XML text as exporters really write it: in any encoding, and with HTML's entities and
//! bare ampersands.
//!
//! Nothing here fails. Invalid text is repaired, and the kind of repair is noted for a warning.

use std::borrow::Cow;

use encoding_rs::Encoding;
use quick_xml::escape::{resolve_html5_entity, resolve_xml_entity};

use super::{Repair, Repairs};

/// A limit above the length of any entity's name.
const MAX_NAME_BYTES: usize = 40;

/// The encoding that the declaration at the start of `head` names, unless that is Unicode.
pub(super) fn declared_encoding(head: &[u8]) -> Option<&'static Encoding> {
    let declaration =
        head.trim_ascii_start().strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
    let rest = &declaration[memchr::memmem::find(declaration, b"encoding")?..];
    let encoding = Encoding::for_label(rest.split(|byte| b"\"'".contains(byte)).nth(1)?)?;
    (encoding.output_encoding() != encoding_rs::UTF_8).then_some(encoding)
}

/// Decodes `bytes` by the declared encoding, unless they are valid UTF-8. Text in a legacy encoding
/// hardly ever is, so the declaration is then wrong.
pub(super) fn decode<'a>(
    bytes: &'a [u8],
    declared: Option<&'static Encoding>,
    repairs: &mut Repairs,
) -> Cow<'a, str> {
    let Some(encoding) = declared else { return repairs.text(bytes) };
    match simdutf8::basic::from_utf8(bytes) {
        Err(_) => encoding.decode_without_bom_handling(bytes).0,
        Ok(text) => {
            if !text.is_ascii() {
                repairs.note(Repair::WrongDeclaration);
            }
            text.into()
        }
    }
}

fn is_legal(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// Appends text in which nothing is escaped.
pub(super) fn push_literal(out: &mut String, text: &str, repairs: &mut Repairs) {
    // Every illegal character has such a byte. Without an early exit this loop is vectorised.
    let is_suspect = |byte: u8| (byte < b' ') | (byte == 0xef);
    let has_suspect = text.bytes().fold(false, |has_suspect, byte| has_suspect | is_suspect(byte));
    if !has_suspect || text.chars().all(is_legal) {
        return out.push_str(text);
    }
    repairs.note(Repair::IllegalCharacter);
    out.extend(text.chars().filter(|character| is_legal(*character)));
}

/// Appends text with its references resolved. Entities that a DOCTYPE declares are never expanded.
pub(super) fn push_escaped(out: &mut String, text: &str, repairs: &mut Repairs) {
    let mut parts = text.split('&');
    push_literal(out, parts.next().unwrap_or_default(), repairs);
    for part in parts {
        let is_name = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"#_-.".contains(&byte))
        };
        let Some((name, rest)) = part.split_once(';').filter(|(name, _)| is_name(name)) else {
            repairs.note(Repair::BareAmpersand);
            out.push('&');
            push_literal(out, part, repairs);
            continue;
        };
        push_reference(out, name, repairs);
        push_literal(out, rest, repairs);
    }
}

fn push_reference(out: &mut String, name: &str, repairs: &mut Repairs) {
    let number = match name.strip_prefix("#x").or(name.strip_prefix("#X")) {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => name.strip_prefix('#').and_then(|digits| digits.parse().ok()),
    };
    if let Some(number) = number {
        return push_literal(
            out,
            char::from_u32(number).unwrap_or('\0').encode_utf8(&mut [0; 4]),
            repairs,
        );
    }
    if let Some(text) = resolve_xml_entity(name) {
        return out.push_str(text);
    }
    let known = resolve_html5_entity(name);
    repairs.note(if known.is_some() { Repair::HtmlEntity } else { Repair::UnknownEntity });
    match known {
        Some(text) => out.push_str(text),
        None => out.extend(["&", name, ";"]),
    }
}
