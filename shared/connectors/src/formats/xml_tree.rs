//! Parses one XML element into a tree, which [`xml_value`](super::xml_value) turns into JSON.
//!
//! A syntax error ends parsing but keeps the tree so far, so that a rejected record can still be
//! identified.

use quick_xml::events::{BytesStart, Event};
use serde_json::{Map, Value};

use super::xml_text::{push_escaped, push_literal};
use super::{Repairs, Result};

#[derive(Default)]
pub(super) struct Element {
    pub name: String,
    /// Its place among all elements, in the order in which they begin.
    pub number: u64,
    /// The attributes, keyed by `@name`.
    pub attributes: Map<String, Value>,
    /// The element's own text, without that of its children.
    pub text: String,
    pub children: Vec<Element>,
    /// The offset in its parent's `text` at which it occurs.
    pub offset: usize,
}

/// Parses an element, and returns it with its error, if any. After an error, the element has the
/// part that could be parsed, which may include the id.
pub(super) fn parse(xml: &str, depth: usize, repairs: &mut Repairs) -> (Element, Option<String>) {
    let mut parser = Parser { open: Vec::new(), opened: 0, end_tag: String::new(), depth, repairs };
    let problem = parser.read(xml).err();
    if let Some(unfinished) = parser.open.last_mut().filter(|_| problem.is_some()) {
        // It may have only a part of its text.
        unfinished.text.clear();
        unfinished.children.iter_mut().for_each(|child| child.offset = 0);
    }
    while parser.open.len() > 1 {
        parser.close();
    }
    (parser.open.pop().unwrap_or_default(), problem)
}

struct Parser<'a> {
    open: Vec<Element>,
    opened: u64,
    /// The end tag of the outermost element.
    end_tag: String,
    depth: usize,
    repairs: &'a mut Repairs,
}

impl Parser<'_> {
    /// Reads up to the outermost element's end tag, and leaves that element open.
    fn read(&mut self, xml: &str) -> Result<()> {
        let mut reader = quick_xml::Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        reader.config_mut().allow_dangling_amp = true;
        loop {
            match reader.read_event().map_err(malformed)? {
                Event::Start(start) => self.open(&start)?,
                Event::End(_) if self.open.len() == 1 => return Ok(()),
                Event::End(_) => self.close(),
                Event::Text(text) => self.push(push_escaped, &text.xml10_content()),
                Event::CData(text) if self.runs_on(&text.xml10_content(), "<![CDATA[") => {
                    return Err(malformed("a CDATA section is not closed"));
                }
                Event::Comment(text) if self.runs_on(&text.xml10_content(), "<!--") => {
                    return Err(malformed("a comment is not closed"));
                }
                Event::CData(text) => self.push(push_literal, &text.xml10_content()),
                Event::GeneralRef(name) => {
                    self.push(push_escaped, &format!("&{};", name.xml10_content()))
                }
                Event::Eof => return Err(malformed("an element is not closed")),
                _ => {}
            }
        }
    }

    /// Whether a CDATA section or a comment was left unclosed, so that it ran past the record's end
    /// and was closed by a later one.
    fn runs_on(&self, text: &str, opening: &str) -> bool {
        !self.open.is_empty() && text.contains(opening) && text.contains(&self.end_tag)
    }

    fn open(&mut self, start: &BytesStart) -> Result<()> {
        if self.open.len() > self.depth {
            return Err(format!("it is nested more than {} levels deep", self.depth));
        }
        let mut element = Element {
            name: start.name().0.to_owned(),
            number: self.opened,
            offset: self.open.last().map_or(0, |parent| parent.text.len()),
            ..Element::default()
        };
        // The parser's own check for repeats takes quadratic time.
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute.map_err(malformed)?;
            // These would turn an element that has only text into an object.
            if attribute.key.as_namespace_binding().is_some() {
                continue;
            }
            let (mut value, written) = (String::new(), attribute.value.replace("\r\n", " "));
            push_escaped(&mut value, &written.replace(['\r', '\n', '\t'], " "), self.repairs);
            element.attributes.insert(format!("@{}", attribute.key.0), value.into());
        }
        if self.open.is_empty() {
            self.end_tag = format!("</{}>", element.name);
        }
        self.opened += 1;
        self.open.push(element);
        Ok(())
    }

    fn close(&mut self) {
        if let (Some(element), Some(parent)) = (self.open.pop(), self.open.last_mut()) {
            parent.children.push(element);
        }
    }

    fn push(&mut self, push: fn(&mut String, &str, &mut Repairs), text: &str) {
        if let Some(element) = self.open.last_mut() {
            push(&mut element.text, text, self.repairs);
        }
    }
}

fn malformed(error: impl ToString) -> String {
    format!("it is not well-formed XML: {}", error.to_string())
}
