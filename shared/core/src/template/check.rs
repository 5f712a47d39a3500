//! Finds the filters, tests and methods in a template that do not exist.
//!
//! MiniJinja resolves a name only when rendering reaches it, and does not expose the syntax tree.
//! So this module tokenizes the tags itself. It assumes that the template compiles.

use minijinja::State;
use minijinja::tests::{is_filter, is_test};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Token<'a> {
    /// The start of a `{% … %}` tag.
    Block,
    Name(&'a str),
    /// A string without its quotes.
    Text(&'a str),
    Sign(char),
}

/// Fails at the first unknown name. The error continues a sentence that starts with the key's name.
pub(super) fn check(source: &str, state: &State) -> Result<(), String> {
    use Token::{Block, Name, Sign, Text};
    let tokens = tokens(source);
    // A macro can be kept in a map, and then be called like a method.
    let has_macros = tokens.windows(2).any(|pair| pair == [Block, Name("macro")]);
    let filter = |name| match is_filter(state, name) {
        true => Ok(()),
        false => Err(format!("uses the unknown filter `{name}`")),
    };
    let test = |name| match is_test(state, name) {
        true => Ok(()),
        false => Err(format!("uses the unknown test `{name}`")),
    };
    for start in 0..tokens.len() {
        let previous = tokens[..start].last();
        match tokens[start..] {
            [Sign('|'), Name("map"), Sign('('), Text(name), Sign(',' | ')'), ..]
            | [Sign('|'), Name(name), ..]
            | [Block, Name("filter"), Name(name), ..] => filter(name)?,
            [Name("is"), ..] if previous == Some(&Sign('.')) => {}
            [Name("is"), Name("not"), Name(name), ..] | [Name("is"), Name(name), ..] => test(name)?,
            [Name("select" | "reject"), Sign('('), Text(name), Sign(',' | ')'), ..]
            | [
                Name("selectattr" | "rejectattr"),
                Sign('('),
                Text(_),
                Sign(','),
                Text(name),
                Sign(',' | ')'),
                ..,
            ] if previous == Some(&Sign('|')) => {
                test(name)?;
            }
            [Block, Name(tag @ ("include" | "import" | "from" | "extends")), ..] => {
                return Err(format!("uses `{tag}`, but a template cannot read another"));
            }
            [Sign('.'), Name("cycle" | "changed"), ..] => {}
            [Sign('.'), Name(name), Sign('('), ..]
                if !has_macros && previous != Some(&Name("self")) =>
            {
                return Err(format!(
                    "calls `.{name}()`, but values have no methods: use a filter, as in `| upper`"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The tokens of all tags, without comments and what is between `raw` and `endraw`.
fn tokens(mut source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    while let Some((_, rest)) = source.split_once('{') {
        source = match rest.split_at_checked(1) {
            Some(("#", comment)) => after(comment, "#}"),
            Some(("{", tag)) => read_tag(tag, "}}", &mut tokens),
            Some(("%", tag)) => {
                tokens.push(Token::Block);
                read_tag(tag.trim_start_matches(['-', '+']), "%}", &mut tokens)
            }
            _ => rest,
        };
        if let [.., Token::Block, Token::Name("raw"), Token::Sign(';')]
        | [.., Token::Block, Token::Name("raw"), Token::Sign('-' | '+'), Token::Sign(';')] =
            tokens[..]
        {
            source = after(source, "endraw");
            tokens.push(Token::Sign(';'));
        }
    }
    tokens
}

/// Adds a tag's tokens up to the delimiter `end`, then a `;` in its place. Returns the remaining
/// text.
fn read_tag<'a>(mut rest: &'a str, end: &str, tokens: &mut Vec<Token<'a>>) -> &'a str {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    // The `}}` that closes two maps does not end a tag.
    let mut open_maps = 0_usize;
    while let Some(first) = rest.chars().next() {
        if open_maps == 0 && rest.starts_with(end) {
            break;
        }
        let length = match first {
            '\'' | '"' => {
                let text = quoted(&rest[1..], first);
                tokens.push(Token::Text(text));
                rest.len().min(text.len() + 2)
            }
            _ if is_in_name(first) => {
                let length = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len());
                tokens.push(Token::Name(&rest[..length]));
                length
            }
            _ => {
                open_maps += usize::from(first == '{');
                open_maps = open_maps.saturating_sub(usize::from(first == '}'));
                tokens.extend((!first.is_whitespace()).then_some(Token::Sign(first)));
                first.len_utf8()
            }
        };
        rest = &rest[length..];
    }
    tokens.push(Token::Sign(';'));
    after(rest, end)
}

/// The start of `text`, up to the first `quote` that is not escaped.
fn quoted(text: &str, quote: char) -> &str {
    let mut is_escaped = false;
    for (at, character) in text.char_indices() {
        if character == quote && !is_escaped {
            return &text[..at];
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    text
}

fn after<'a>(text: &'a str, mark: &str) -> &'a str {
    text.split_once(mark).map_or("", |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use crate::template::{Markup, Template};

    fn check(text: &str) -> Result<(), String> {
        Template::new(text, Markup::Plain).unwrap().check()
    }

    #[test]
    fn what_does_not_exist_is_found_in_any_branch() {
        for (text, expected) in [
            ("{% if false %}{{ id | upper | shout(1) }}{% endif %}", "filter `shout`"),
            ("{%- filter shout %}a{% endfilter %}", "filter `shout`"),
            ("{{ {'a': {'b': '}}'}} | map('shout') }}", "filter `shout`"),
            ("{% raw %}{{ a{% endraw %} é {{ id is not loud }}", "test `loud`"),
            ("{{ id | selectattr('a', 'loud') }}", "test `loud`"),
            ("{% for k, v in object.items() %}{% endfor %}", "calls `.items()`"),
            ("{% include 'head.j2' %}", "cannot read another"),
        ] {
            let error = check(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }

    #[test]
    fn what_only_looks_like_it_passes() {
        for text in [
            "a | b is c.d() { é } {# {{ a | b }} #} {%- raw -%} {{ a | b }} {% endraw %} {",
            r#"{{ 'it\'s | no' ~ "a is b" }} {{ object.is or 1 }} {{ id is not none }}"#,
            "{{ id | map(attribute='a') | select('odd') | selectattr('a', '==', 1) | tojson }}",
            "{% for a in id %}{{ loop.cycle(1, 2) }}{% endfor %}",
            "{% macro m() %}{% endmacro %}{% set own = {'m': m} %}{{ own.m() }}",
        ] {
            assert_eq!(check(text), Ok(()), "{text}");
        }
    }
}
