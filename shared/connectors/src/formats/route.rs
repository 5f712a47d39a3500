//! Follows a path through a document that is not held in memory.
//!
//! [`Path::find`](feedflip_core::record::Path::find) needs a whole value. A reader sees one key or
//! item at a time, and asks here whether to enter it or to skip it. A test checks that the two
//! agree.

/// One level down in a document.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    /// A key of an object, or the name of an element.
    Name(&'a str),
    /// An item of a list, counted from 0.
    Item(usize),
}

/// What is left of `path` after `step`, if the path leads through it.
pub(super) fn follow<'a>(path: &'a str, step: Step) -> Option<&'a str> {
    if path.is_empty() {
        return None;
    }
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match step {
        _ if first == "*" => Some(rest),
        Step::Name(name) => match path.strip_prefix(name)? {
            "" => Some(""),
            rest => rest.strip_prefix('.'),
        },
        Step::Item(item) => match first.parse::<usize>() {
            Ok(index) => (index == item).then_some(rest),
            Err(_) => Some(path),
        },
    }
}

pub(super) fn starts_with_index(path: &str) -> bool {
    path.split('.').next().is_some_and(|first| first.parse::<usize>().is_ok())
}

/// Whether `path` begins with an index or a `*`.
pub(super) fn starts_with_position(path: &str) -> bool {
    path.starts_with('*') || starts_with_index(path)
}
