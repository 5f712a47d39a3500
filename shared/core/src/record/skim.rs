//! Takes a record's fingerprint straight from its text, and builds only the fields that are wanted.
//!
//! A scan needs little more of a record than its id. Building every value only to hash it would
//! take most of the scan's time.
//!
//! It also works out how long the record would be if it were written anew. No other spelling is as
//! short, so a text of that length is *compact*: it has the published form already.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

use super::content::to_text;
use super::fingerprint::{write_canonical, write_text};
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
    let text = simdutf8::basic::from_utf8(text).ok()?;
    if !text.trim_ascii_start().starts_with('{') {
        return None;
    }
    let mut skimmer = Skimmer {
        canonical: Vec::with_capacity(text.len()),
        open_fields: Vec::with_capacity(32),
        depth: 0,
        growth: Some(0),
        text,
        is_wanted,
        wanted: Map::new(),
    };
    let mut parser = serde_json::Deserializer::from_str(text);
    (&mut skimmer).deserialize(&mut parser).ok()?;
    parser.end().ok()?;
    let Skimmer { canonical, growth, wanted, .. } = skimmer;
    let length = growth.and_then(|growth| canonical.len().checked_add_signed(growth));
    let is_compact = length == Some(text.len());
    Some(Skimmed { fields: wanted.into(), fingerprint: seed.and(&canonical), is_compact })
}

struct Skimmer<'a> {
    text: &'a str,
    canonical: Vec<u8>,
    /// How much longer the published form is than the canonical one. `None` if that is not known.
    growth: Option<isize>,
    /// The fields so far of every object that has not ended, outermost first.
    open_fields: Vec<Field>,
    /// The number of those objects.
    depth: usize,
    is_wanted: &'a dyn Fn(&str) -> bool,
    wanted: Map<String, Value>,
}

/// The place of a field in the canonical encoding.
struct Field {
    name: Range<usize>,
    whole: Range<usize>,
}

impl Skimmer<'_> {
    /// `length` is that of its published form.
    fn write_value(&mut self, value: &Value, length: Option<usize>) {
        let start = self.canonical.len();
        write_canonical(value, |number| number.into(), &mut self.canonical);
        self.grow(length.map(|length| length as isize - (self.canonical.len() - start) as isize));
    }

    fn write_number(&mut self, digits: &str) {
        write_text(b'n', digits, &mut self.canonical);
        // Writing an exponent may lengthen it.
        self.grow((!digits.contains(['e', 'E'])).then_some(-2));
    }

    fn write_wanted(&mut self, name: String, value: Value) {
        let published = to_text(&value, 0);
        let is_in_text = memchr::memmem::find(self.text.as_bytes(), &published).is_some();
        self.write_value(&value, is_in_text.then_some(published.len()));
        self.wanted.insert(name, value);
    }

    fn grow(&mut self, bytes: Option<isize>) {
        self.growth = self.growth.zip(bytes).map(|(sum, bytes)| sum + bytes);
    }

    fn wanted_name(&self, name: Range<usize>) -> Option<String> {
        if self.depth > 1 {
            return None;
        }
        let name = str::from_utf8(&self.canonical[name]).ok()?;
        (self.is_wanted)(name).then(|| name.to_owned())
    }

    /// Sorts the fields from `first` on by name, and encloses them. They begin at `start`. Of those
    /// with the same name the last one counts, as it does in a parsed record.
    fn end_object(&mut self, start: usize, first: usize) {
        let unsorted = self.canonical.split_off(start);
        let name = |field: &Field| &unsorted[field.name.start - start..field.name.end - start];
        let fields = &mut self.open_fields[first..];
        fields.sort_by(|a, b| name(a).cmp(name(b)));
        self.canonical.push(b'{');
        for namesakes in fields.chunk_by(|a, b| name(a) == name(b)) {
            let whole = &namesakes[namesakes.len() - 1].whole;
            self.canonical.extend_from_slice(&unsorted[whole.start - start..whole.end - start]);
        }
        self.canonical.push(b'}');
        self.open_fields.truncate(first);
    }
}

impl<'de> DeserializeSeed<'de> for &mut Skimmer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Skimmer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.write_value(&Value::Null, Some("null".len()));
        Ok(())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.write_value(&flag.into(), Some(if flag { "true" } else { "false" }.len()));
        Ok(())
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.write_number(Number::from(number).as_str());
        Ok(())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.write_number(Number::from(number).as_str());
        Ok(())
    }

    /// For a text without escapes.
    fn visit_borrowed_str<E>(self, text: &str) -> Result<(), E> {
        write_text(b's', text, &mut self.canonical);
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        write_text(b's', text, &mut self.canonical);
        self.grow(escapes(text.as_bytes()));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.canonical.push(b'[');
        let mut items = 0;
        while list.next_element_seed(&mut *self)?.is_some() {
            items += 1;
        }
        self.grow(Some(0.max(items - 1)));
        self.canonical.push(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (start, first) = (self.canonical.len(), self.open_fields.len());
        let mut field_start = start;
        while let Some(key) = map.next_key_seed(KeyWriter(&mut self.canonical))? {
            let Some(name) = key else {
                let digits: String = map.next_value()?;
                self.write_number(digits.parse::<Number>().map_err(Error::custom)?.as_str());
                return Ok(());
            };
            // Its colon, and the comma before it. A key with escapes only makes the text too long.
            self.grow(Some(1 + isize::from(field_start > start)));
            self.depth += 1;
            match self.wanted_name(name.clone()) {
                Some(name) => self.write_wanted(name, map.next_value::<Verbatim>()?.0),
                None => map.next_value_seed(&mut *self)?,
            }
            self.depth -= 1;
            self.open_fields.push(Field { name, whole: field_start..self.canonical.len() });
            field_start = self.canonical.len();
        }
        self.end_object(start, first);
        Ok(())
    }
}

/// How many backslashes `text` takes in the published form. `None` if it has a rare control
/// character.
fn escapes(text: &[u8]) -> Option<isize> {
    // A `fold` rather than `any`: without an early exit the loop is vectorised.
    let is_rare = |byte: u8| (byte < b' ') & (byte != b'\n');
    let has_rare = text.iter().fold(false, |has_rare, &byte| has_rare | is_rare(byte));
    (!has_rare).then(|| memchr::memchr3_iter(b'"', b'\\', b'\n', text).count() as isize)
}

/// Writes a key, and gives the place of its name. It gives `None` for the key that `serde_json`
/// makes up for a number, which it tells apart as the `json` module does.
struct KeyWriter<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for KeyWriter<'_> {
    type Value = Option<Range<usize>>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for KeyWriter<'_> {
    type Value = Option<Range<usize>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_some<D: Deserializer<'de>>(self, key: D) -> Result<Self::Value, D::Error> {
        let Name(name) = Name::deserialize(key)?;
        let start = self.0.len() + 1;
        write_text(b'k', &name, self.0);
        Ok(Some(start..start + name.len()))
    }

    fn visit_str<E>(self, _: &str) -> Result<Self::Value, E> {
        Ok(None)
    }
}

/// A key, which is borrowed from the text unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::fingerprint::fingerprint;
    use crate::record::parse;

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

    #[test]
    fn it_agrees_with_parsing_the_whole_record() {
        let (seed, is_wanted) = (Hash::of("rules"), |name: &str| matches!(name, "id" | "a.b"));
        let (mut random, mut readable) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let text = random_json(&mut random, 0);
            let parsed = parse(text.as_bytes()).ok().map(|mut record| {
                let fingerprint = fingerprint(seed, &record);
                record.as_object_mut().unwrap().retain(|name, _| is_wanted(name));
                (record.to_string(), fingerprint)
            });
            let skimmed = skim(text.as_bytes(), seed, &is_wanted);
            let skimmed = skimmed.map(|one| (one.fields.to_string(), one.fingerprint));
            assert_eq!(skimmed, parsed, "{text}");
            readable += usize::from(parsed.is_some());
        }
        assert!((2000..4900).contains(&readable), "{readable}");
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
