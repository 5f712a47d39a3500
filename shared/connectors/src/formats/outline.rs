//! The start of a JSON or XML document as one value, for finding out how it is laid out.
//!
//! The document may be truncated or malformed. The outline then has what came before that point.

use feedflip_core::config::{Format, Limits};
use serde_json::Value;

use super::xml_value::{self, Options};
use super::{Repairs, without_mark};

const MAX_BYTES: usize = 4 << 20;

pub(crate) fn outline(document: &[u8], format: Format) -> Option<Value> {
    let head = without_mark(&document[..document.len().min(MAX_BYTES)]);
    let text = Repairs::default().text(head).into_owned();
    match format {
        Format::Json => json_before_flaw(text.as_bytes()),
        Format::Xml => {
            let options = Options { keeps_name: true, ..Options::default() };
            let mut root = xml_value::read(&text, options, &mut Repairs::default()).0;
            let name = root.as_object_mut()?.shift_remove("#name")?;
            Some(Value::Object([(name.as_str()?.to_owned(), root)].into_iter().collect()))
        }
        _ => None,
    }
}

/// Parses `json` up to its first syntax error, so that one broken record does not hide where the
/// records are.
fn json_before_flaw(json: &[u8]) -> Option<Value> {
    let error = match serde_json::from_slice(&closed(json)) {
        Ok(whole) => return Some(whole),
        Err(error) => error,
    };
    let lines = json.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    let flaw = lines.map(<[u8]>::len).sum::<usize>() + error.column().saturating_sub(1);
    serde_json::from_slice(&closed(json.get(..flaw)?)).ok()
}

/// JSON up to its last comma or closing bracket, with all that is open there closed.
fn closed(json: &[u8]) -> Vec<u8> {
    let (mut open, mut cut) = (Vec::new(), (0, Vec::new()));
    let (mut is_in_string, mut is_escaped) = (false, false);
    for (at, &byte) in json.iter().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if is_in_string => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'{' | b'[' if open.len() > Limits::default().depth => break,
            b'{' => open.push(b'}'),
            b'[' => open.push(b']'),
            b',' => {
                cut.0 = at;
                cut.1.clone_from(&open);
            }
            b'}' | b']' => {
                open.pop();
                cut.0 = at + 1;
                cut.1.clone_from(&open);
            }
            _ => {}
        }
    }
    json[..cut.0].iter().chain(cut.1.iter().rev()).copied().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_outlined_as_far_as_it_is_sound() {
        for rest in [",\n\"price\": NaN}, {\"id\": 2}]}", ",}]}", "},]}", ", \"cut"] {
            let text = format!("{{\"homes\": [\n{{\"id\": 1{rest}");
            let expected = json!({"homes": [{"id": 1}]});
            assert_eq!(outline(text.as_bytes(), Format::Json), Some(expected), "{text}");
        }
    }
}
