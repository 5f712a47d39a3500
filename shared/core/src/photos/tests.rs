use serde_json::{Value, json};

use super::*;
use crate::config::Media;
use crate::hash::Hash;
use crate::time::{DAY, HOUR, MINUTE, later};

const NOW: jiff::Timestamp = jiff::Timestamp::UNIX_EPOCH;

fn media(keys: &str) -> Media {
    toml::from_str(&format!("to = 'm'\nbase_url = '/m/'\n{keys}")).unwrap()
}

fn list_of(object: &Value, media: &Media, old: Option<&PhotoList>) -> PhotoList {
    PhotoList::of("a", object, media, old, &MemberNames::default())
}

/// Stores each photo of the list in a file that is named after its position.
fn store(list: &mut PhotoList, media: &Media) {
    let stored = |number: usize| Stored {
        look: Look::of(media),
        files: [("original".to_owned(), number.to_string())].into(),
        dimensions: None,
        validator: None,
        checked: NOW,
    };
    let outcome = |(number, photo): (_, &Photo)| (photo.identity, Outcome::Stored(stored(number)));
    list.apply(&list.photos().enumerate().map(outcome).collect());
}

fn published(list: &PhotoList, mut object: Value) -> Value {
    list.publish_in(&mut object);
    object
}

fn file(number: u32) -> Value {
    json!({"original": format!("/m/{number}"), "width": null, "height": null})
}

fn zip(members: &[(&str, u8)]) -> MemberNames {
    let member = |&(name, content): &(&str, u8)| {
        (name.to_owned(), Member { identity: Hash::of([content]), copy: Ok(content.to_string()) })
    };
    MemberNames::new(Archive { members: members.iter().map(member).collect() })
}

#[test]
fn each_form_of_a_list_is_published_as_a_list_and_can_be_restored() {
    let media = media("path = 'variants.photos'");
    let lists = json!([["http://h/1", "", null, "http://h/2"], null, "http://h/3", ""]);
    let object = |lists: Value| {
        let variants = lists.as_array().unwrap().iter().map(|list| json!({"photos": list}));
        json!({"variants": Value::from_iter(variants)})
    };
    let mut list = list_of(&object(lists.clone()), &media, None);
    assert_eq!(published(&list, object(lists.clone())), object(json!([[], null, [], []])));
    store(&mut list, &media);
    let mut shown = published(&list, object(lists));
    assert_eq!(shown, object(json!([[file(0), file(1)], null, [file(2)], []])));
    list.restore_in(&mut shown);
    assert_eq!(shown, object(json!([["http://h/1", "http://h/2"], null, ["http://h/3"], []])));
}

#[test]
fn a_new_signature_matters_only_until_the_photo_is_stored() {
    let media = media("path = 'photos'\nurl = 'link'\nid = 'key'");
    let signed = |token: &str, text: &str| json!({"photos": [{"key": 1, "link": format!("http://h/{token}"), "text": text}]});
    let (mut old, look) = (list_of(&signed("x", "Hall"), &media, None), Look::of(&media));
    assert!(!list_of(&signed("y", "Hall"), &media, Some(&old)).is_as_good_as(&old, &look));
    store(&mut old, &media);
    assert!(list_of(&signed("y", "Hall"), &media, Some(&old)).is_as_good_as(&old, &look));
    let renamed = list_of(&signed("y", "Porch"), &media, Some(&old));
    assert!(!renamed.is_as_good_as(&old, &look));
    let photo =
        json!({"key": 1, "text": "Porch", "original": "/m/0", "width": null, "height": null});
    assert_eq!(published(&renamed, signed("y", "Porch")), json!({"photos": [photo]}));

    let other = PhotoList::of("b", &signed("x", "Hall"), &media, None, &MemberNames::default());
    assert_ne!(other.photos().next().unwrap().identity, old.photos().next().unwrap().identity);
}

#[test]
fn a_member_is_found_however_its_name_is_spelled_unless_that_is_ambiguous() {
    let zip = zip(&[
        ("Export/Bilder/A.JPG", 1),
        ("17/1.jpg", 2),
        ("2.jpg", 3),
        ("x/3.jpg", 4),
        ("y/3.jpg", 5),
    ]);
    let find = |name| zip.find(name).map(|member| member.copy.as_deref().unwrap());
    for name in ["Export/Bilder/A.JPG", "a.jpg", ".\\bilder\\a.jpg", "/export/bilder/a.jpg"] {
        assert_eq!(find(name), Some("1"), "{name}");
    }
    assert_eq!(["C:\\Fotos\\2.jpg", "Y/3.jpg"].map(find), [Some("3"), Some("5")]);
    assert_eq!(["18/1.jpg", "3.jpg", "../feedflip.toml"].map(find), [None; 3]);
}

#[test]
fn a_member_lasts_through_a_delta_without_it_and_stays_shown_until_its_successor_is_there() {
    let (media, object) = (media("path = 'photos'"), json!({"photos": ["a.jpg"]}));
    let (look, mut old) =
        (Look::of(&media), PhotoList::of("a", &object, &media, None, &zip(&[("a.jpg", 1)])));
    store(&mut old, &media);
    assert!(list_of(&object, &media, Some(&old)).is_as_good_as(&old, &look));
    let new = PhotoList::of("a", &object, &media, Some(&old), &zip(&[("a.jpg", 2)]));
    assert_eq!(PhotoSummary::of(&new, &look, NOW).counts().waiting, 1);
    assert_eq!(published(&new, object), json!({"photos": [file(0)]}));
}

#[test]
fn a_summary_is_due_just_when_one_of_its_photos_is() {
    let keys = "path = 'photos'\nurl = 'link'\nid = 'key'\nrecheck = '1d'";
    let (config, object) = (media(keys), |link| json!({"photos": [{"key": 1, "link": link}]}));
    let due = Due::new(&config, 0);
    let first_due = |list: &PhotoList, later_due: &Due| {
        let at = PhotoSummary::of(list, &due.look, NOW).due_at(later_due, later_due.look.hash());
        let waits = [MINUTE / 2, MINUTE, HOUR, DAY];
        let by_photo =
            waits.map(|wait| list.photos().any(|photo| photo.is_due(later_due, later(NOW, wait))));
        assert_eq!(by_photo, waits.map(|wait| at.is_some_and(|at| at <= later(NOW, wait))));
        by_photo.iter().position(|is_due| *is_due).map(|at| waits[at])
    };
    let mut list = list_of(&object("http://h/x"), &config, None);
    assert_eq!(first_due(&list, &due), Some(MINUTE / 2));
    let identity = list.photos().next().unwrap().identity;
    for (earlier, jitter, wait, with_new_address) in [
        (0, Some(0), Some(MINUTE), MINUTE / 2),
        (20, Some(0), Some(DAY), HOUR),
        (0, None, None, MINUTE / 2),
    ] {
        list.apply(
            &[(identity, Outcome::Failed(Failure::new("404", earlier, &due, NOW, jitter)))].into(),
        );
        assert_eq!(first_due(&list, &due), wait);
        assert_eq!(first_due(&list, &Due::new(&config, 1)), Some(MINUTE / 2));
        assert_eq!(
            first_due(&list_of(&object("http://h/y"), &config, Some(&list)), &due),
            Some(with_new_address)
        );
    }
    store(&mut list, &config);
    assert_eq!(first_due(&list, &due), Some(DAY));
    let resized = Due::new(&media(&format!("{keys}\nsizes.card = '9x9'")), 0);
    assert_eq!(first_due(&list, &resized), Some(MINUTE / 2));
}

#[test]
fn a_message_shows_no_signature() {
    let object = json!({"photos": ["https://me:pw@h.com/token=abc/7.jpg?sig=def", "//h.com/abc/7.jpg?sig=def", "ftp://me:pw@h.com/7.jpg", "http://me:pw@h com/abc/7.jpg", "in/7.jpg"]});
    let list = list_of(&object, &media("path = 'photos'"), None);
    assert_eq!(
        Vec::from_iter(list.photos().map(|photo| photo.shown(None))),
        ["h.com/…/7.jpg", "h.com/…/7.jpg", "h.com/…/7.jpg", "h com/…/7.jpg", "in/7.jpg"]
    );
}
