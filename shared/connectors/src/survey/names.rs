//! What a field's name says about its role.
//!
//! Names are compared with lists of words that are common in feeds, mostly in lower case and
//! without punctuation.

use crate::http::links::bare;

/// Whole names, in lower case and without punctuation, from the surest sign of an id down.
const ID_NAMES: [&str; 9] = [
    "id",
    "gid",
    "objectsystemid",
    "listingkey",
    "agentref",
    "openimmoobid",
    "uniqueid",
    "guid",
    "uuid",
];
const KEY_NAMES: [&str; 10] = [
    "sku",
    "ref",
    "reference",
    "referentie",
    "key",
    "ean",
    "gtin",
    "isbn",
    "objectcode",
    "objektnr",
];
const ID_ENDINGS: [&str; 9] =
    ["id", "sku", "ref", "reference", "key", "code", "nummer", "nr", "number"];
const ADDRESS_NAMES: [&str; 6] = ["handle", "slug", "url", "link", "loc", "permalink"];

/// Words in the names of fields that are not ids, although they may end like one and differ in each
/// record.
const LOOK_ALIKES: [&str; 12] = [
    "post", "zip", "phone", "telef", "mobi", "fax", "house", "huis", "haus", "paid", "valid",
    "country",
];
const VERSION_WORDS: [&str; 11] = [
    "hash", "etag", "checksum", "md5", "sha1", "sha256", "digest", "revision", "version", "modif",
    "updat",
];
const CONTENT_WORDS: [&str; 21] = [
    "price", "prijs", "preis", "prix", "precio", "amount", "cost", "total", "stock", "size",
    "area", "title", "titel", "name", "naam", "desc", "image", "photo", "foto", "date", "time",
];
const RELATION_WORDS: [&str; 15] = [
    "agent", "office", "branch", "owner", "author", "seller", "vendor", "supplier", "brand",
    "category", "parent", "group", "image", "photo", "media",
];
const CHANGE_WORDS: [&str; 7] =
    ["modif", "updat", "wijzig", "chang", "lastmod", "standvom", "gendert"];
const MEDIA_WORDS: [&str; 7] = ["image", "img", "photo", "foto", "picture", "media", "anhang"];

/// How strongly a name suggests that its field is the id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sign {
    None,
    Ending,
    Key,
    Id,
}

pub(super) fn sign(path: &str) -> Sign {
    let name = last_name(path);
    let ends_in_id = ["_id", "-id", " id", "Id", "ID"].iter().any(|end| path.ends_with(end));
    if ID_NAMES.contains(&&*name) {
        Sign::Id
    } else if has_any(&name, &VERSION_WORDS) {
        Sign::None
    } else if KEY_NAMES.contains(&&*name) || ends_in_id {
        Sign::Key
    } else if ID_ENDINGS.iter().any(|end| name.ends_with(end)) && !has_any(&name, &LOOK_ALIKES) {
        Sign::Ending
    } else {
        Sign::None
    }
}

/// Whether the field describes its object, and so changes when that does.
pub(super) fn is_content(path: &str) -> bool {
    let name = bare(path);
    [&CONTENT_WORDS[..], &VERSION_WORDS, &LOOK_ALIKES].iter().any(|words| has_any(&name, words))
}

/// Whether the field is where its object is found on the web.
pub(super) fn is_address(path: &str) -> bool {
    ADDRESS_NAMES.contains(&&*last_name(path))
}

/// Whether the field names another object, as `agent.id` and `category_id` do.
pub(super) fn is_relation(path: &str) -> bool {
    let name = bare(path);
    has_any(&name, &RELATION_WORDS) && !ID_NAMES.contains(&&*name)
}

pub(super) fn is_about_change(path: &str) -> bool {
    has_any(&last_name(path), &CHANGE_WORDS)
}

pub(super) fn is_media(path: &str) -> bool {
    has_any(&bare(path), &MEDIA_WORDS)
}

fn last_name(path: &str) -> String {
    bare(path.trim_end_matches('.').rsplit('.').next().unwrap_or_default())
}

fn has_any(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.contains(word))
}
