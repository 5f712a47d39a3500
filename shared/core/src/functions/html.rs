//! The plain text of a piece of HTML.

use html5gum::{DefaultEmitter, Emitter, ForwardingEmitter, Token, Tokenizer};

/// The elements that begin and end a line.
const BLOCKS: [&str; 16] = [
    "blockquote",
    "br",
    "dd",
    "div",
    "dt",
    "h1",
    "h2",
    "h3",
    "h4",
    "h5",
    "h6",
    "hr",
    "li",
    "p",
    "section",
    "tr",
];

/// Spares the tokenizer a look at each byte for errors that nobody reads.
struct WithoutErrors(DefaultEmitter);

impl ForwardingEmitter for WithoutErrors {
    type Token = Token;

    fn inner(&mut self) -> &mut impl Emitter<Token = Token> {
        &mut self.0
    }

    fn should_emit_errors(&mut self) -> bool {
        false
    }
}

/// Resolves entities, drops scripts and styles, and leaves one line for each block.
pub(super) fn strip_html(html: &str) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let (mut text, mut is_hidden) = (Vec::with_capacity(html.len()), false);
    for token in Tokenizer::new_with_emitter(html, WithoutErrors(emitter)).flatten() {
        let (name, is_start) = match &token {
            Token::StartTag(tag) => (&tag.name, true),
            Token::EndTag(tag) => (&tag.name, false),
            Token::String(part) if !is_hidden => {
                text.extend_from_slice(part);
                continue;
            }
            _ => continue,
        };
        match str::from_utf8(name).unwrap_or_default() {
            "script" | "style" => is_hidden = is_start,
            "td" | "th" => text.push(b' '),
            name if BLOCKS.contains(&name) => text.push(b'\n'),
            _ => {}
        }
    }
    collapse_white_space(&String::from_utf8_lossy(&text))
}

/// Leaves one line break or space of each run of white space, and none at the ends.
fn collapse_white_space(text: &str) -> String {
    let (mut plain, mut gap) = (String::with_capacity(text.len()), None);
    for character in text.trim().chars() {
        if character == '\n' {
            gap = Some('\n');
        } else if character.is_whitespace() {
            gap = gap.or(Some(' '));
        } else {
            if let Some(gap) = gap.take() {
                plain.push(gap);
            }
            plain.push(character);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_reader_sees_is_left() {
        for (html, expected) in [
            ("<p>Big &amp; <b>br</b>ight&nbsp; </p><p>&euro; 5</p>", "Big & bright\n€ 5"),
            ("<style>p {}</style><script>if (a<b) {}</script>a<br>b<!-- c -->", "a\nb"),
            ("rent < 500 & up\n\nnext", "rent < 500 & up\nnext"),
        ] {
            assert_eq!(strip_html(html), expected);
        }
    }
}
