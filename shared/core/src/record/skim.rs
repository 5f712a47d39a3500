//! Takes a record's fingerprint straight from its text, and builds only the fields that are wanted.
//!
//! A scan needs little more of a record than its id. Building every value only to hash it would
//! take most of the scan's time, and even a `serde` visitor takes twice as long as this. Unusual
//! spellings are left to the parser, as is all that is not valid.
//!
//! It also tells whether the text is *compact*: exactly what publishing the record would write.

use std::ops::Range;

use serde_json::{Map, Value};

use super::content::PARSER_LEVELS;
use super::fingerprint::{END_OF_TEXT, write_canonical, write_text};
use super::json::Verbatim;
use crate::hash::Hash;

pub(super) struct Skimmed {
    /// An object with only the wanted top-level fields.
    pub fields: Value,
    pub fingerprint: Hash,
    pub is_compact: bool,
}

/// `None` unless `text` is a JSON object within the parser's depth limit.
pub(super) fn skim(text: &[u8], seed: Hash, is_wanted: &dyn Fn(&str) -> bool) -> Option<Skimmed> {
    let mut skimmer = Skimmer {
        text: simdutf8::basic::from_utf8(text).ok()?,
        at: 0,
        has_control_characters: has_control_characters(text),
        canonical: Vec::with_capacity(text.len()),
        unsorted: Vec::with_capacity(text.len()),
        open_fields: Vec::with_capacity(32),
        is_compact: true,
        is_wanted,
        wanted: Map::with_capacity(7),
    };
    skimmer.take(b'{')?;
    skimmer.object(1)?;
    if skimmer.peek().is_some() {
        return None;
    }
    let Skimmer { canonical, is_compact, wanted, .. } = skimmer;
    Some(Skimmed { fields: wanted.into(), fingerprint: seed.and(&canonical), is_compact })
}

/// Each of its methods reads one piece of the text, and writes its canonical encoding.
struct Skimmer<'a> {
    text: &'a str,
    /// The offset of what comes next.
    at: usize,
    /// Whether there is any in the text. If not, no string has to be checked for them.
    has_control_characters: bool,
    canonical: Vec<u8>,
    /// A copy of the fields that are being sorted.
    unsorted: Vec<u8>,
    /// The fields so far of every object that has not ended, outermost first.
    open_fields: Vec<Field>,
    is_compact: bool,
    is_wanted: &'a dyn Fn(&str) -> bool,
    wanted: Map<String, Value>,
}

/// The place of a field in the canonical encoding.
struct Field {
    name: Range<usize>,
    whole: Range<usize>,
}

impl<'a> Skimmer<'a> {
    /// The next byte after any white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => (self.at, self.is_compact) = (self.at + 1, false),
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// `depth` is the number of objects and lists around it.
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string(b's'),
            b'{' if depth < PARSER_LEVELS => self.take(b'{').and_then(|()| self.object(depth + 1)),
            b'[' if depth < PARSER_LEVELS => self.take(b'[').and_then(|()| self.list(depth + 1)),
            b'n' => self.word("null", &Value::Null),
            b't' => self.word("true", &Value::Bool(true)),
            b'f' => self.word("false", &Value::Bool(false)),
            _ => self.number(),
        }
    }

    fn word(&mut self, word: &str, value: &Value) -> Option<()> {
        self.rest().starts_with(word.as_bytes()).then(|| self.at += word.len())?;
        write_canonical(value, |number| number.into(), &mut self.canonical);
        Some(())
    }

    fn number(&mut self) -> Option<()> {
        let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        let start = self.at;
        self.at += self.rest().iter().take_while(is_part).count();
        let number = &self.text[start..self.at];
        if is_plain_number(number) {
            write_text(b'n', number, &mut self.canonical);
            return Some(());
        }
        self.is_compact = false;
        write_canonical(&self.parsed_from(start)?, |number| number.into(), &mut self.canonical);
        Some(())
    }

    /// `kind` tells a key from a value in the canonical encoding.
    fn string(&mut self, kind: u8) -> Option<()> {
        self.take(b'"')?;
        let (start, written, mut is_plain) = (self.at - 1, self.canonical.len(), true);
        self.canonical.push(kind);
        loop {
            let rest = self.rest();
            let (run, rest) = rest.split_at(memchr::memchr2(b'"', b'\\', rest)?);
            self.canonical.extend_from_slice(run);
            self.at += run.len() + 1;
            match *rest {
                [b'"', ..] => break,
                [_, byte @ (b'"' | b'\\'), ..] => self.canonical.push(byte),
                [_, b'n', ..] => self.canonical.push(b'\n'),
                [_, _, ..] => is_plain = false,
                _ => return None,
            }
            self.at += 1;
        }
        self.canonical.push(END_OF_TEXT);
        let spelling = &self.text.as_bytes()[start..self.at];
        if !is_plain || (self.has_control_characters && has_control_characters(spelling)) {
            self.canonical.truncate(written);
            write_text(kind, self.parsed_from(start)?.as_str()?, &mut self.canonical);
            self.is_compact = false;
        }
        Some(())
    }

    /// The value that has just been read, from `start` on.
    fn parsed_from(&self, start: usize) -> Option<Value> {
        serde_json::from_str(&self.text[start..self.at]).ok().map(|Verbatim(value)| value)
    }

    /// Reads on after the opening bracket.
    fn list(&mut self, depth: usize) -> Option<()> {
        self.canonical.push(b'[');
        let mut has_more = self.peek()? != b']';
        while has_more {
            self.value(depth)?;
            has_more = self.take(b',').is_some();
        }
        self.canonical.push(b']');
        self.take(b']')
    }

    /// Reads on after the opening brace.
    fn object(&mut self, depth: usize) -> Option<()> {
        let (start, first) = (self.canonical.len(), self.open_fields.len());
        let mut has_more = self.peek()? != b'}';
        while has_more {
            self.field(depth)?;
            has_more = self.take(b',').is_some();
        }
        self.end_object(start, first);
        self.take(b'}')
    }

    fn field(&mut self, depth: usize) -> Option<()> {
        let start = self.canonical.len();
        self.string(b'k')?;
        let name = start + 1..self.canonical.len() - 1;
        self.take(b':')?;
        let value_start = self.at;
        self.value(depth)?;
        if depth == 1
            && let Ok(name) = str::from_utf8(&self.canonical[name.clone()])
            && (self.is_wanted)(name)
        {
            self.wanted.insert(name.to_owned(), self.parsed_from(value_start)?);
        }
        self.open_fields.push(Field { name, whole: start..self.canonical.len() });
        Some(())
    }

    /// Sorts the fields from `first` on by name, and encloses them. They begin at `start`. Of those
    /// with the same name the last one counts, as it does in a parsed record.
    fn end_object(&mut self, start: usize, first: usize) {
        self.unsorted.clear();
        self.unsorted.extend_from_slice(&self.canonical[start..]);
        self.canonical.truncate(start);
        let part = |place: &Range<usize>| &self.unsorted[place.start - start..place.end - start];
        let fields = &mut self.open_fields[first..];
        // Names are short and mostly differ at once, so this is faster than calls to `memcmp`.
        fields.sort_by(|a, b| part(&a.name).iter().cmp(part(&b.name)));
        self.canonical.push(b'{');
        for namesakes in fields.chunk_by(|a, b| part(&a.name) == part(&b.name)) {
            self.canonical.extend_from_slice(part(&namesakes[namesakes.len() - 1].whole));
            self.is_compact &= namesakes.len() == 1;
        }
        self.canonical.push(b'}');
        self.open_fields.truncate(first);
    }
}

/// Whether it is a valid number that the parser keeps as it is spelt.
fn is_plain_number(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let (whole, rest) = digits.split_at(digits.iter().take_while(|b| b.is_ascii_digit()).count());
    let has_valid_end = match rest {
        [] => text != "-0",
        [b'.', fraction @ ..] => !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit),
        _ => false,
    };
    has_valid_end && matches!(whole, [_] | [b'1'..=b'9', ..])
}

fn has_control_characters(text: &[u8]) -> bool {
    // A `fold` rather than `any`: without an early exit the loop is vectorised.
    text.iter().fold(false, |has_any, &byte| has_any | (byte < b' '))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::fingerprint::fingerprint;
    use crate::record::{parse, to_text};

    const KEYS: [&str; 8] =
        ["id", r"\u0069d", "a", "ab", "a.b", "", "é", "$serde_json::private::Number"];
    const SCALARS: [&str; 14] = [
        "null",
        "true",
        "false",
        "0",
        "-0",
        "-7",
        "1.50",
        "1E3",
        "18446744073709551616",
        r#""""#,
        r#""12""#,
        r#""a\n\"é\u00e9""#,
        // Neither of these is JSON.
        r#""\ud800""#,
        "01",
    ];

    fn random_json(random: &mut fastrand::Rng, depth: usize) -> String {
        let kind = if depth == 0 { 0 } else { random.usize(0..2 + 2 * depth) };
        let length = if kind < 2 { random.usize(0..5) } else { 0 };
        let mut items = Vec::new();
        for _ in 0..length {
            let (key, value) = (KEYS[random.usize(..KEYS.len())], random_json(random, depth + 1));
            items.push(if kind == 0 { format!(r#""{key}": {value}"#) } else { value });
        }
        match kind {
            0 => format!(" {{{}}}", items.join(",")),
            1 => format!("[{}] ", items.join(", ")),
            _ => SCALARS[random.usize(..SCALARS.len())].to_owned(),
        }
    }

    /// Now and then inserts or removes a byte, which mostly makes the text invalid.
    fn spoil(random: &mut fastrand::Rng, mut text: Vec<u8>) -> Vec<u8> {
        let at = random.usize(..text.len());
        match random.u8(..6) {
            0 => text.insert(at, random.choice(*b"\"\\,:{}[]-+.0eu/t\t\n\0\x0c\xc3").unwrap()),
            1 => drop(text.remove(at)),
            _ => {}
        }
        text
    }

    #[test]
    fn it_agrees_with_parsing_the_whole_record() {
        let (seed, is_wanted) = (Hash::of("rules"), |name: &str| matches!(name, "id" | "a.b"));
        let (mut random, mut readable) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let text = random_json(&mut random, 0);
            let text = spoil(&mut random, text.into());
            let parsed = parse(&text).ok().map(|mut record| {
                let fingerprint = fingerprint(seed, &record);
                record.as_object_mut().unwrap().retain(|name, _| is_wanted(name));
                (record.to_string(), fingerprint)
            });
            let skimmed = skim(&text, seed, &is_wanted);
            let skimmed = skimmed.map(|one| (one.fields.to_string(), one.fingerprint));
            assert_eq!(skimmed, parsed, "{}", text.escape_ascii());
            readable += usize::from(parsed.is_some());
        }
        assert!((6000..18_000).contains(&readable), "{readable}");
    }

    #[test]
    fn a_compact_text_is_exactly_what_would_be_published() {
        let (mut random, mut compact) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..5000 {
            let text = random_json(&mut random, 0)
                .replace(' ', if random.u8(..8) == 0 { "\n" } else { "" });
            let Some(skimmed) = skim(text.as_bytes(), Hash::default(), &|name| name == "id") else {
                continue;
            };
            if skimmed.is_compact {
                assert_eq!(to_text(&parse(text.as_bytes()).unwrap(), 0), text.as_bytes(), "{text}");
                compact += 1;
            }
        }
        assert!(compact > 1000, "{compact}");
        let usual = r#"{"id":[1],"a":[-7,1.50,null,true,false,[],{}],"b":"\"é\\\n"}"#;
        assert!(skim(usual.as_bytes(), Hash::default(), &|name| name == "id").unwrap().is_compact);
    }

    #[test]
    fn anything_but_one_object_is_left_to_the_parser() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(128), "}".repeat(128));
        for text in [&b"[{}]"[..], b"1.5", b"{} {}", b"{", b"", b"{\"\xff\":1}", deep.as_bytes()] {
            assert!(skim(text, Hash::default(), &|_| false).is_none());
        }
    }
}
