//! A path means the same to a reader as it does in a record.

use feedflip_core::record::Path;

use super::*;

fn path(text: &str) -> Path {
    Path::try_from(text.to_owned()).unwrap()
}

fn random_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let mut children = Vec::new();
    for key in ["a", "b", "a.b", "0"] {
        if depth > 0 && rng.bool() {
            children.push((key.to_owned(), random_value(rng, depth - 1)));
        }
    }
    match rng.bool() {
        _ if children.is_empty() => rng.u32(..).to_string().into(),
        true => children.into_iter().map(|(_, child)| child).collect(),
        false => Value::Object(children.into_iter().collect()),
    }
}

#[test]
fn skimming_finds_all_that_the_whole_document_has_at_a_path() {
    let (mut rng, mut matches) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let whole = random_value(&mut rng, 4);
        let steps = (0..rng.usize(1..4)).map(|_| rng.choice(["a", "b", "*", "0", "1"]).unwrap());
        let path = path(&Vec::from_iter(steps).join("."));
        let skimmed = json::skim(whole.to_string().as_bytes(), path.as_str());
        assert_eq!(path.find(&skimmed[0]), path.find(&whole), "{path} in {whole}");
        matches += path.find(&whole).len();
    }
    assert!(matches > 1000, "{matches}");
}

#[test]
fn a_value_is_found_beside_broken_records() {
    let json = r#"{"h": [{"id": oops}], "n": 12, "links": [{"href": null}, {"href": "a"}, {"href": "b"},]}"#;
    let xml = "<r n='12'><h><b></h><links/><links><href k='v'>a</href></links><links><href>b</href></links></r>";
    for (page, text, expected) in [
        (json, "n", Some("12")),
        (json, "links.*.href", Some("a")),
        (json, "links.href", Some("a")),
        (json, "links.2.href", Some("b")),
        (json, "links.3.href", None),
        (r#"{"links": {"href": "a"}}"#, "links.0.href", Some("a")),
        (r#"{"links": {"href": "a"}}"#, "links.*.href", Some("a")),
        (xml, "r.@n", Some("12")),
        (xml, "r.links.*.href", Some("a")),
        (xml, "r.links.href.@k", Some("v")),
        (xml, "r.links.2.href", Some("b")),
        ("{\"id\": 1}\n{\"next\": \"a\"}\n", "next", Some("a")),
    ] {
        assert_eq!(value_in(page.as_bytes(), &path(text)).as_deref(), expected, "{text}");
    }
}

#[test]
fn records_and_context_need_not_spell_the_way_alike() {
    let json = r#"{"o": [{"n": "x", "h": [{"id": "1"}]}, {"n": "y", "h": [{"id": "2"}]}]}"#;
    let xml = "<r><a><n>x</n><h><id>1</id></h></a><b><n>y</n><h><id>2</id></h></b></r>";
    let object = |id: &str, n: Option<&str>| json!({"id": id, "n": n});
    for (text, records, context, expected) in [
        (json, "o.*.h", "o.n", json!([object("1", Some("x")), object("2", Some("y"))])),
        (json, "o.h", "o.*.n", json!([object("1", Some("x")), object("2", Some("y"))])),
        (json, "o.h", "o.0.n", json!([object("1", Some("x")), object("2", None)])),
        (json, "o.1.h", "o.n", json!([object("2", Some("y"))])),
        (xml, "r.*.h", "r.b.n", json!([object("1", None), object("2", Some("y"))])),
    ] {
        let config = config("f", records, json!({"context": {"n": context}}));
        assert_eq!(values(&read_by(&config, text).unwrap()), expected, "{records}, {context}");
    }
}

#[test]
fn xml_refuses_an_index_on_the_way_to_the_records() {
    for (records, context, key) in [("r.h.0", "r.n", "`records`"), ("r.h", "r.n.0", "`context`")] {
        let config = config("f", records, json!({"context": {"n": context}}));
        let error = read_by(&config, "<r><n>x</n><h/></r>").unwrap_err();
        assert!(error.starts_with(key) && error.contains("by its number"), "{error}");
    }
}

#[test]
fn a_bookmark_without_keys_still_leads_to_the_context() {
    let config = config("f.json", "r.o.h", json!({"context": {"n": "r.o.n"}}));
    let read = r#"{"r": {"o": [{"h": [{"id": 1}"#;
    let open = [(false, 5), (false, 3), (true, 1), (false, 1), (true, 0)]
        .map(|(is_list, left)| json!({"is_list": is_list, "has_items": true, "path_left": left}));
    let reader = json!({"open": open, "has_begun": true, "has_found_list": true, "records": 1});
    let progress =
        json!({"reader": {"Json": reader}, "context": [], "repairs": [], "has_records": true});
    let mark =
        Mark { offset: read.len() as u64, progress: serde_json::from_value(progress).unwrap() };
    let text = [read, r#"]}, {"n": "x", "h": [{"id": 2}]}]}}"#].concat();
    let (chunks, ending) = alike::chunks(text.as_bytes(), &config, 0, Some(&mark));
    let mut all = Records::default();
    chunks.into_iter().for_each(|(chunk, _)| all.append(chunk));
    assert_eq!((values(&all), ending), (json!([{"n": "x", "id": 2}]), Ok(())));
}

#[test]
fn a_table_is_stored_in_bookmarks_and_salts_as_a_list_of_columns() {
    let columns = columns::Columns::new(vec!["id".to_owned()], &config("f", "", json!({})));
    assert_eq!(json!(columns), json!([{"name": "id", "is_nameless": false}]));
}
