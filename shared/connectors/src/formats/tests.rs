use std::cell::RefCell;
use std::io::{self, Read};

use serde_json::{Value, json};

use super::*;

const JSONL: &str = "\u{feff}{\"id\":1}\r\n\n  \n{\"id\":\"é\"\n{\"id\":3}";
const JSON: &str = r#"{"skip": {"list": [0], "s": "]\"\\"}, "a": {"list": [{"id": "}"}, 7, {"id": [{}]},]}, "z": 1}"#;
const CSV: &str = "Title\r\n\r\nid;;note;note\r\n1;a;\"x;\"\"y\"\"\nz\";\r\n;;;\n2;\"open;b;c\n3;\"d\";e;f\n4;5\n5;\"6\" pipe;;\n";
const XML: &str = "<?xml version='1.0'?><!DOCTYPE r [<!ENTITY x '<h>'>]><r><!-- <h> --><meta><h/></meta>\
    <h a='>'><id> 1 </id><g:p>a</g:p><g:p k='v'>b &amp; &#233;</g:p><t><![CDATA[</h>]]></t><e/></h>\
    <h><id>2</id><b></h><h><t>&x;</t><id>3</id></h><h><id>4</id><h>in</h></h></r>\n";

const SAMPLES: [(&str, &str, &str); 4] =
    [("f.jsonl", "", JSONL), ("f.json", "a.list", JSON), ("f.csv", "", CSV), ("f.xml", "r.h", XML)];

/// Gives its bytes in pieces of random sizes.
struct Trickle<'a>(&'a [u8], fastrand::Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.1.usize(1..=1 + self.0.len() / 8).min(buffer.len());
        self.0.read(&mut buffer[..length])
    }
}

fn chunks(
    name: &str,
    records: &str,
    bytes: &[u8],
    seed: u64,
    from: Option<Mark>,
) -> Result<Vec<Records>> {
    let mut config = json!({"source": name, "id": "id"});
    if !records.is_empty() {
        config["records"] = records.into();
    }
    let found = RefCell::new(Vec::new());
    let deliver = |records| (found.borrow_mut().push(records), true).1;
    let offset = from.as_ref().map_or(0, |mark| mark.offset);
    let source = Trickle(&bytes[offset as usize..], fastrand::Rng::with_seed(seed));
    // Through JSON, as a bookmark goes.
    let progress = from.map(|mark| serde_json::from_value(json!(mark.progress)).unwrap());
    read(
        Input::new(Box::new(source), offset, &deliver),
        &serde_json::from_value(config).unwrap(),
        name,
        progress,
    )?;
    Ok(found.take())
}

fn flatten(chunks: &[Records]) -> Vec<Record> {
    chunks.iter().flat_map(|chunk| chunk.records.clone()).collect()
}

/// Each record's position and content; for a flawed one, the reason and the id that it shows.
fn describe(name: &str, records: &str, text: impl AsRef<[u8]>) -> Result<Value> {
    let parse = |text: &[u8]| serde_json::from_slice(text).unwrap_or_else(|_| json!("not JSON"));
    let describe = |record: Record| match record.flaw {
        Some(flaw) => {
            json!([record.position.to_string(), flaw.reason, parse(&flaw.readable).get("id")])
        }
        None => json!([record.position.to_string(), parse(&record.text)]),
    };
    Ok(flatten(&chunks(name, records, text.as_ref(), 0, None)?).into_iter().map(describe).collect())
}

#[test]
fn json_lines() {
    let expected = json!([["line 1", {"id": 1}], ["line 4", "not JSON"], ["line 5", {"id": 3}]]);
    assert_eq!(describe("f.jsonl", "", JSONL), Ok(expected));
}

#[test]
fn json_lists_are_found_by_path() {
    let expected = json!([["record 1", {"id": "}"}], ["record 2", 7], ["record 3", {"id": [{}]}]]);
    assert_eq!(describe("f.json", "a.list", JSON), Ok(expected));
    let two = json!([["record 1", {"id": 1}], ["record 2", {"id": 2}]]);
    for (path, text) in [
        ("", r#"[{"id":1},{"id":2}]"#),
        ("@odata.value", r#"{"@odata.value":[{"id":1},{"id":2}]}"#),
        ("offices.homes", r#"{"offices":[{"homes":[{"id":1}]},{"homes":[{"id":2}]}]}"#),
        ("homes.*", r#"{"homes":{"a":{"id":1},"b":{"id":2}}}"#),
    ] {
        assert_eq!(describe("f.json", path, text), Ok(two.clone()), "{path}");
    }
}

#[test]
fn csv_loses_no_row_to_a_bad_one() {
    let expected = json!([
        ["line 4", {"id": "1", "column_2": "a", "note": "x;\"y\"\nz", "note_4": ""}],
        ["line 7", "it has a quote that is not closed", "2"],
        ["line 8", {"id": "3", "column_2": "d", "note": "e", "note_4": "f"}],
        ["line 9", "the header has 4 fields, but it has 2", "4"],
        ["line 10", {"id": "5", "column_2": "\"6\" pipe", "note": "", "note_4": ""}],
    ]);
    assert_eq!(describe("f.csv", "", CSV), Ok(expected));
}

#[test]
fn xml_loses_no_record_to_a_bad_one() {
    let found = describe("f.xml", "r.h", XML).unwrap();
    let first = json!({"@a": ">", "id": "1", "g:p": ["a", {"@k": "v", "#text": "b & é"}], "t": "</h>", "e": ""});
    assert_eq!(found[0], json!(["record 1", first]));
    assert!(
        found[1][1].as_str().unwrap().contains("not well-formed") && found[1][2] == "2",
        "{found}"
    );
    assert_eq!(found[2], json!(["record 3", "it uses &x;, which XML does not define", "3"]));
    assert_eq!(found[3], json!(["record 4", {"id": "4", "h": "in"}]));
    let named = json!([["record 1", {"#name": "sale", "@id": "1"}]]);
    assert_eq!(describe("f.xml", "r.*", "<r><sale id='1'/></r>"), Ok(named));
}

#[test]
fn an_unclosed_quote_is_noticed_with_any_line_ending() {
    for end in ["\n", "\r\n", "\r"] {
        let found = describe("f.csv", "", ["id,t", "1,\"a", "2,b", "3,\"c\"", ""].join(end));
        let first = json!(["line 2", "it has a quote that is not closed", "1"]);
        let expected =
            json!([first, ["line 3", {"id": "2", "t": "b"}], ["line 4", {"id": "3", "t": "c"}]]);
        assert_eq!(found, Ok(expected), "{end:?}");
    }
}

#[test]
fn an_xml_record_that_swallows_others_says_so() {
    for (broken, records, hides) in
        [("<![endif]>", 3, false), ("<![CDATA[a", 1, true), ("<!-- a", 1, true)]
    {
        let text =
            format!("<r><h><t>{broken}</t></h><h/><h><t><![CDATA[b]]><!-- c --></t></h></r>");
        let found = flatten(&chunks("f.xml", "r.h", text.as_bytes(), 0, None).unwrap());
        assert_eq!(
            (found.len(), found[0].flaw.as_ref().unwrap().may_hide_others),
            (records, hides),
            "{broken}"
        );
    }
}

#[test]
fn a_nameless_source_is_known_by_its_content() {
    for (name, path, text) in SAMPLES {
        assert_eq!(describe("export", path, text), describe(name, path, text), "{name}");
    }
}

#[test]
fn an_empty_list_is_a_complete_scan() {
    for (name, path, text) in
        [("f.json", "", "[]"), ("f.csv", "", "id,a\n"), ("f.xml", "r.h", "<r><t/></r>")]
    {
        assert_eq!(describe(name, path, text), Ok(json!([])), "{name}");
    }
}

#[test]
fn an_incomplete_or_foreign_source_fails_and_says_why() {
    for (name, path, text, why) in [
        ("f.jsonl", "", " \n", "it is empty"),
        ("f.jsonl", "", "{\"id\":1}\n{\"id\":", "cut off"),
        ("f.jsonl", "", "<html>Log in", "web page"),
        ("f.json", "", "{\"error\": 1}", "set `records`"),
        ("f.json", "list", "{\"list\": null}", "no list at `list`"),
        ("f.json", "", "[1] [2]", "in place of the end"),
        ("f.csv", "", "a,b\n1,2\n", "a column `id`"),
        ("f.csv", "", "id,a\n1,\"x\n2,y\n", "line 2 is never closed"),
        ("f.csv", "", "id,a,b\n1,x", "cut off"),
        ("f.xml", "r.h", "<html></html>", "root element is <html>"),
        ("f.xml", "r.list.h", "<r><error/></r>", "no list at"),
        ("f.xml", "r.h", "<r><home/><home/></r>", "several <home>"),
        ("f.xml", "", "<r/>", "set `records`"),
    ] {
        let error = describe(name, path, text).unwrap_err();
        assert!(error.contains(why), "{text}: {error}");
    }
}

#[test]
fn json_and_xml_cut_anywhere_fail() {
    for (name, path, text) in [SAMPLES[1], SAMPLES[3]] {
        for length in 0..text.trim_end().len() {
            assert!(
                describe(name, path, &text.as_bytes()[..length]).is_err(),
                "{name} cut at {length}"
            );
        }
    }
}

#[test]
fn a_record_past_the_limit_is_rejected_alone() {
    let huge = "x".repeat(MAX_RECORD_BYTES);
    for (name, path, text) in [
        ("f.jsonl", "", format!("{{\"id\":\"1\",\"a\":\"{huge}\"}}\n{{\"id\":\"2\"}}")),
        ("f.json", "", format!("[{{\"id\":\"1\",\"a\":\"{huge}\"}},{{\"id\":\"2\"}}]")),
        ("f.csv", "", format!("id,a\n1,\"{huge}\"\n2,\n")),
        ("f.xml", "r.h", format!("<r><h><id>1</id><a>{huge}</a></h><h><id>2</id></h></r>")),
    ] {
        let records = flatten(&chunks(name, path, text.as_bytes(), 0, None).unwrap());
        let [first, second] = &records[..] else { panic!("{name}: {} records", records.len()) };
        let flaw = first.flaw.as_ref().unwrap();
        assert!(
            flaw.reason.contains("16 MiB") && flaw.readable.starts_with(br#"{"id":"1""#),
            "{name}"
        );
        assert!(
            first.text.len() <= Capture::KEPT && second.text.starts_with(br#"{"id":"2""#),
            "{name}"
        );
    }
}

/// The samples with their records repeated, so that they reach past what detection reads at once.
fn long_samples() -> [(&'static str, &'static str, String); 4] {
    let repeat = |text: &str, from: &str, to: &str| {
        let (start, end) = (text.find(from).unwrap(), text.rfind(to).unwrap());
        [&text[..start], &text[start..end].repeat(300_000 / (end - start)), &text[end..]].concat()
    };
    [
        ("f.jsonl", "", repeat(JSONL, "{", "{")),
        ("f.json", "a.list", repeat(JSON, r#"{"id": "}""#, r#"{"id": ["#)),
        ("f.csv", "", repeat(CSV, "1;a", "5;\"")),
        ("f.xml", "r.h", repeat(XML, "<h a", "</r>")),
    ]
}

#[test]
fn records_are_the_same_however_they_arrive_and_wherever_a_scan_resumes() {
    for (name, path, text) in long_samples() {
        let whole = chunks(name, path, text.as_bytes(), 0, None).unwrap();
        assert!(whole.len() > 10, "{name} came in {} chunks", whole.len());
        for (seed, done) in (1..).zip((0..whole.len()).rev().step_by(5)) {
            let rest =
                chunks(name, path, text.as_bytes(), seed, Some(whole[done].mark.clone())).unwrap();
            assert!(
                flatten(&rest) == flatten(&whole[done + 1..]),
                "{name} resumed after chunk {done}"
            );
        }
    }
}

#[test]
fn mangled_input_is_read_alike_however_it_arrives() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..600 {
        let (name, path, text) = SAMPLES[round % SAMPLES.len()];
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.choice(*b"\"'<>/[]{},;\\\n\r&!\xff\0").unwrap();
        }
        let [one, other] =
            [1, 2].map(|seed| chunks(name, path, &bytes, seed, None).map(|found| flatten(&found)));
        assert!(one == other, "round {round}: {}", String::from_utf8_lossy(&bytes));
    }
}
