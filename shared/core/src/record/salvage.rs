//! A tolerant scanner for JSON text that may be malformed, truncated or too deep to parse.
//!
//! It recovers the id of a broken record, and measures nesting without recursion.

use super::Path;
use super::path::first_step;
use crate::config::Limits;

enum Token<'a> {
    OpenObject,
    OpenList,
    Close,
    Colon,
    Comma,
    /// A string with its quotes.
    Text(&'a [u8]),
    /// A number, `true`, or rubbish.
    Word(&'a [u8]),
}

/// Tokenizes the text. A final string or word that may be truncated is left out.
fn tokens(mut rest: &[u8]) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let (token, length) = match rest.first()? {
            b'{' => (Token::OpenObject, 1),
            b'[' => (Token::OpenList, 1),
            b'}' | b']' => (Token::Close, 1),
            b':' => (Token::Colon, 1),
            b',' => (Token::Comma, 1),
            b'"' => {
                let length = string_length(rest)?;
                (Token::Text(&rest[..length]), length)
            }
            _ => {
                let ends_word = |b: &u8| b"{}[]:,\"".contains(b) || b.is_ascii_whitespace();
                let length = rest.iter().position(ends_word)?;
                (Token::Word(&rest[..length]), length)
            }
        };
        rest = &rest[length..];
        Some(token)
    })
}

fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The deepest nesting in `text`.
pub(super) fn depth(text: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    for token in tokens(text) {
        match token {
            Token::OpenObject | Token::OpenList => depth += 1,
            Token::Close => depth = depth.saturating_sub(1),
            _ => continue,
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Where the scanner is in an open object or list.
enum Place<'a> {
    /// At this key, or between fields.
    Field(Option<&'a [u8]>),
    Item(usize),
}

/// The first string or number at `path`, a number exactly as it is written.
pub(super) fn scalar_at(text: &[u8], path: &Path) -> Option<String> {
    let mut places = Vec::new();
    let mut last_text = None;
    let mut follows_colon = false;
    for token in tokens(text) {
        let is_value = follows_colon || matches!(places.last(), Some(Place::Item(_)));
        follows_colon = matches!(token, Token::Colon);
        match token {
            Token::OpenObject => places.push(Place::Field(None)),
            Token::OpenList => places.push(Place::Item(0)),
            Token::Close => drop(places.pop()),
            Token::Colon => {
                if let Some(place) = places.last_mut() {
                    *place = Place::Field(last_text.take());
                }
            }
            Token::Comma => match places.last_mut() {
                Some(Place::Field(key)) => *key = None,
                Some(Place::Item(index)) => *index += 1,
                None => {}
            },
            Token::Text(text) if is_value && leads_to(&places, path) => {
                return serde_json::from_slice(text).ok();
            }
            Token::Word(word) if is_value && leads_to(&places, path) => {
                serde_json::from_slice::<serde_json::Number>(word).ok()?;
                return String::from_utf8(word.to_vec()).ok();
            }
            Token::Text(text) => last_text = Some(text),
            Token::Word(_) => {}
        }
    }
    None
}

fn leads_to(places: &[Place], path: &Path) -> bool {
    if places.len() > Limits::MAX_DEPTH {
        return false;
    }
    let mut rest = Some(path.as_str());
    for place in places {
        let Some(left) = rest else {
            return false;
        };
        let (step, after_step) = first_step(left);
        rest = match place {
            Place::Field(None) => continue,
            _ if step == "*" => after_step,
            Place::Item(index) => match step.parse::<usize>() {
                Ok(wanted) if wanted == *index => after_step,
                Ok(_) => return false,
                Err(_) => continue,
            },
            Place::Field(Some(key)) => match after_key(left, key) {
                Some("") => None,
                Some(after) if after.starts_with('.') => Some(&after[1..]),
                _ => return false,
            },
        };
    }
    rest.is_none()
}

/// The rest of `path` after `key`, if it begins with that. `key` is a quoted JSON string.
fn after_key<'p>(path: &'p str, key: &[u8]) -> Option<&'p str> {
    // The bound keeps one huge key from being decoded for every value under it.
    if key.len() > 6 * path.len() + 2 {
        return None;
    }
    path.strip_prefix(&serde_json::from_slice::<String>(key).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_only_where_the_text_shows_it_whole() {
        for (text, path, expected) in [
            (r#"{"id": "a\"b", "price": "#, "id", Some("a\"b")),
            (r#"{"agent": {"id": 5}, "id": 1E3, oops"#, "id", Some("1E3")),
            (r#"{"a": {"b.c": "x"}"#, "a.b.c", Some("x")),
            (r#"{"a": [{"id": 1}, {"id": 2}], "#, "a.id", Some("1")),
            (r#"{"a": [{"id": 1}, {"id": 2}], "#, "a.1.id", Some("2")),
            (r#"{"a": [{}, {"b": {"id": 1E3}}], "#, "a.*.*.id", Some("1E3")),
            (r#"{"a": ["x", "y"], "#, "a.1", Some("y")),
            (r#"{"a": ["x", "y"], "#, "a", None),
            (r#"{"note": "\"id\": 7", "x"#, "id", None),
            (r#"{"id": 12"#, "id", None),
            (r#"{"id": "ab"#, "id", None),
            (r#"{"id": null,"#, "id", None),
            ("}{ garbage", "id", None),
        ] {
            let path = Path::try_from(path.to_owned()).unwrap();
            assert_eq!(scalar_at(text.as_bytes(), &path).as_deref(), expected, "{text}");
        }
    }
}
