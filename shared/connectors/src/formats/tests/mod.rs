//! Tests of the readers on sample documents, and the helpers that the other test modules share.

mod growth;
mod pages;
mod paths;
mod text;

use serde_json::{Value, json};

use super::*;

const JSONL: &str = "\u{feff}{\"id\":1}\r\n\n  \n{\"id\":\"é\"\n{\"id\":3}";
const JSON: &str = r#"{"skip": {"list": [0], "s": "]\"\\"}, "a": {"list": [{"id": "}"}, 7, {"id": [{}]},]}, "z": 1}"#;
const CSV: &str = "Title\r\n\r\nid;;note;note\r\n1;a;\"x;\"\"y\"\"\nz\";\r\n;;;\n2;\"open;b;c\n3;\"d\";e;f\n4;5\n5;\"6\" pipe;;\n";
const XML: &str = "<?xml version='1.0'?><!DOCTYPE r [<!ENTITY x '<h>'>]><r><!-- <h> --><meta><h/></meta>\
    <h a='>'><id> 1 </id><g:p>a</g:p><g:p k='v'>b &amp; &#233;</g:p><t><![CDATA[</h>]]></t><e/></h>\
    <h><id>2</id><b></h><h><t>&x;</t><id>3</id></h><h><id>4</id><h>in</h></h></r>\n";

const BLM: &str = "#HEADER#\r\nEOF : '^'\r\nEOR : '~'\r\n#DEFINITION#\r\nid^t^~\r\n#DATA#\r\n\
    1^~5 km\r\nfar^~\r\n2~\r\n3^c^~4^d^~\r\n#END#\r\n";

const SAMPLES: [(&str, &str, &str); 5] = [
    ("f.jsonl", "", JSONL),
    ("f.json", "a.list", JSON),
    ("f.csv", "", CSV),
    ("f.xml", "r.h", XML),
    ("f.blm", "", BLM),
];

fn config(name: &str, records: &str, mut more: Value) -> FeedConfig {
    (more["source"], more["id"]) = (name.into(), "id".into());
    more["records"] = Some(records).filter(|path| !path.is_empty()).into();
    serde_json::from_value(more).unwrap()
}

fn read_by(config: &FeedConfig, text: impl AsRef<[u8]>) -> Result<Records> {
    let (mut all, (chunks, ending)) =
        (Records::default(), alike::chunks(text.as_ref(), config, 0, None));
    chunks.into_iter().for_each(|(records, _)| all.append(records));
    ending.map(|()| all.converted())
}

fn records_of(name: &str, records: &str, text: impl AsRef<[u8]>) -> Result<Vec<Record>> {
    read_by(&config(name, records, json!({})), text).map(|all| all.records)
}

fn values(all: &Records) -> Value {
    all.records
        .iter()
        .map(|record| serde_json::from_slice::<Value>(&record.text).unwrap())
        .collect()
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
    Ok(records_of(name, records, text)?.into_iter().map(describe).collect())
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
    assert_eq!(found[2], json!(["record 3", {"t": "&x;", "id": "3"}]));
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
        let found = records_of("f.xml", "r.h", text).unwrap();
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
fn json_xml_and_blm_cut_anywhere_fail() {
    for (name, path, text) in [SAMPLES[1], SAMPLES[3], SAMPLES[4]] {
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
    let huge = "x".repeat(16 << 20);
    for (name, path, text) in [
        ("f.jsonl", "", format!("{{\"id\":\"1\",\"a\":\"{huge}\"}}\n{{\"id\":\"2\"}}")),
        ("f.json", "", format!("[{{\"id\":\"1\",\"a\":\"{huge}\"}},{{\"id\":\"2\"}}]")),
        ("f.csv", "", format!("id,a\n1,\"{huge}\"\n2,\n")),
        ("f.blm", "", format!("#HEADER#\n#DEFINITION#\nid^a^~\n#DATA#\n1^{huge}^~\n2^^~\n#END#")),
        ("f.xml", "r.h", format!("<r><h><id>1</id><a>{huge}</a></h><h><id>2</id></h></r>")),
    ] {
        let records = records_of(name, path, text).unwrap();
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
fn long_samples() -> [(&'static str, &'static str, String); 5] {
    let repeat = |text: &str, from: &str, to: &str| {
        let (start, end) = (text.find(from).unwrap(), text.rfind(to).unwrap());
        [&text[..start], &text[start..end].repeat(80_000 / (end - start)), &text[end..]].concat()
    };
    [
        ("f.jsonl", "", repeat(JSONL, "{", "{")),
        ("f.json", "a.list", repeat(JSON, r#"{"id": "}""#, r#"{"id": ["#)),
        ("f.csv", "", repeat(CSV, "1;a", "5;\"")),
        ("f.xml", "r.h", repeat(XML, "<h a", "</r>")),
        ("f.blm", "", repeat(BLM, "1^", "#END#")),
    ]
}

#[test]
fn records_are_the_same_however_they_arrive_and_wherever_a_scan_resumes() {
    for (name, path, text) in long_samples() {
        let checkpoints = check_alike(text.as_bytes(), &config(name, path, json!({})), 1);
        assert!(checkpoints > 5, "{name} came in {checkpoints} chunks");
    }
}

#[test]
fn mangled_input_is_read_alike_however_it_arrives() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..500 {
        let (name, path, text) = SAMPLES[round % SAMPLES.len()];
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.choice(*b"\"'<>/[]{},;\\\n\r&!\xff\0").unwrap();
        }
        check_alike(&bytes, &config(name, path, json!({})), round as u64);
    }
}

#[test]
fn blm_rows_end_only_where_they_can() {
    let expected = json!([
        ["record 1", {"id": "1", "t": "~5 km\r\nfar"}],
        ["record 2", "the header has 2 fields, but it has 1", "2"],
        ["record 3", {"id": "3", "t": "c"}],
        ["record 4", {"id": "4", "t": "d"}],
    ]);
    assert_eq!(describe("f.blm", "", BLM), Ok(expected));
}

#[test]
fn columns_are_spelt_as_the_configuration_spells_them() {
    let keys = json!({"omit": ["owner_name"], "where": "field('Is Sold') == '' && price != ''"});
    let all = read_by(
        &config("f.csv", "", keys),
        "sep=:\n ID :OWNER NAME:issold:Price:Other:\n1:a:b:c:d:\n2:a:b:c:d\n\x1a",
    );
    let row = |id| json!({"id": id, "owner_name": "a", "Is Sold": "b", "price": "c", "Other": "d"});
    assert_eq!(values(&all.unwrap()), json!([row("1"), row("2")]));
}

#[test]
fn a_number_that_may_be_a_thousand_times_larger_needs_decimal() {
    let reasons = |text: &str, decimal: Value| {
        let config = config("f.csv", "", json!({"types": {"p": "number"}, "decimal": decimal}));
        Vec::from_iter(
            read_by(&config, text)
                .unwrap()
                .records
                .into_iter()
                .filter_map(|record| Some(record.flaw?.reason)),
        )
    };
    let text = "id;p\n1;1.250\n2;0.250\n3;1250.125\n4;1.25\n";
    assert_eq!(
        reasons(text, Value::Null),
        [r#""1.250" in `p` can be read in two ways: set `decimal` to "," or ".""#]
    );
    assert_eq!(
        [reasons(text, ".".into()), reasons(&text.replace(';', ","), Value::Null)],
        [[""; 0]; 2]
    );
}

#[test]
fn dirty_text_is_mended_with_one_warning_for_each_kind() {
    let xml = |head: &str, text: &[u8]| {
        let record = [b"<h xmlns='n' a='", text, b"'><t>", text, b"</t></h>"].concat();
        [head.as_bytes(), b"<r>", &record, &record, b"</r>"].concat()
    };
    let (latin, cyrillic) = ("<?xml encoding='ISO-8859-1'?>", "<?xml encoding=\"windows-1251\"?>");
    for (document, text, warning) in [
        (xml("", b"\xc3\xa9 \xed\x80"), "é í€", Some("Windows-1252")),
        (xml(latin, b"\xe9"), "é", None),
        (xml(cyrillic, b"\xe4\xee\xec"), "дом", None),
        (xml(latin, "é".as_bytes()), "é", Some("declares another encoding")),
        (xml("", b"B&B & co; ?a=1&b=2"), "B&B & co; ?a=1&b=2", Some("bare &")),
        (xml("", b"&euro;&nbsp;&amp;&#x41;"), "€\u{a0}&A", Some("as in HTML")),
        (xml("", b"&own;"), "&own;", Some("kept as they are written")),
        (xml("", b"a\x0b&#x10;&#0;&#xD83D;b"), "ab", Some("left out")),
    ] {
        let all = read_by(&config("f.xml", "r.h", json!({})), document).unwrap();
        assert_eq!(values(&all)[1], json!({"@a": text, "t": text}));
        let is_expected = |given: &String| {
            warning.is_some_and(|words| given.contains(words) && given.ends_with("record 1"))
        };
        assert!(
            all.warnings.len() == warning.iter().len() && all.warnings.iter().all(is_expected),
            "{:?}",
            all.warnings
        );
    }
}

#[test]
fn context_joins_the_records_that_follow_it_in_its_own_part() {
    let xml =
        "<r kind='all'><o><n>1</n><h><id>a</id></h></o><o><h><id>b</id></h></o><o><n>3</n></o></r>";
    let json = r#"{"r": {"@kind": "all", "o": [{"n": "1", "h": [{"id": "a"}]}, {"h": [{"id": "b"}]}, {"n": "3", "h": []}]}}"#;
    for (name, text) in [("f.xml", xml), ("f.json", json)] {
        let config = config(
            name,
            "r.o.h",
            json!({"context": {"kind": "r.@kind", "office": "r.o.n"}, "scope": "office"}),
        );
        let all = read_by(&config, text).unwrap();
        let expected = json!([{"kind": "all", "office": "1", "id": "a"}, {"kind": "all", "office": null, "id": "b"}]);
        assert_eq!(values(&all), expected, "{name}");
        let offices: Value = all.sections.iter().map(|section| section["office"].clone()).collect();
        assert_eq!(offices, json!(["1", "1", null, "3"]), "{name}");
    }
}

#[test]
fn text_around_markup_stays_in_order() {
    let found = describe(
        "f.xml",
        "r.h",
        "<r><h><t>A <b>big</b> <i>old</i> house</t><p>5<c>EUR</c> </p></h></r>",
    );
    let fields = json!({"t": {"b": "big", "i": "old", "#text": "A big old house"}, "p": {"c": "EUR", "#text": "5"}});
    assert_eq!(found, Ok(json!([["record 1", fields]])));
}

#[test]
fn a_failure_quotes_no_login_and_nothing_that_may_be_omitted() {
    let error =
        describe("f.xml", "r.h", "<r user = 'PRIVATE' password=\"PRIVATE\"><h><x").unwrap_err();
    assert!(error.contains("<r user = '' password=") && !error.contains("PRIVATE"), "{error}");
    for (name, text) in [
        ("f.csv", "key,owner\n1,PRIVATE"),
        ("f.json", r#"[{"id": 1} "PRIVATE"]"#),
        ("f.json", r#"{"owner": "PRIVATE"}"#),
    ] {
        let error = read_by(&config(name, "", json!({"omit": ["owner"]})), text).unwrap_err();
        assert!(!error.contains("PRIVATE"), "{error}");
    }
}
