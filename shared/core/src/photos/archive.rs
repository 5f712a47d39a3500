//! The files that a source's zip has beside the feed.
//!
//! The zip may be the only copy of its photos, and be gone when they are resized. So a scan copies
//! them into the store.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::format::Versioned;
use crate::hash::Hash;

pub const MAX_MEMBERS: usize = 200_000;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    /// By their names in the zip, which are only ever compared.
    pub members: BTreeMap<String, Member>,
}

impl Versioned for Archive {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// A hash of its name, length and checksum, which the zip gives without being unpacked.
    pub identity: Hash,
    /// The key of its copy, or why there is none.
    pub copy: Result<String, String>,
}

/// Finds members by the names that records give, which often differ from the zip's own in case,
/// slashes or folders.
#[derive(Default)]
pub struct MemberNames {
    archive: Archive,
    /// The exact name for each plain one, unless that is ambiguous.
    by_path: HashMap<String, Option<String>>,
    by_file_name: HashMap<String, Option<String>>,
}

impl MemberNames {
    pub fn new(archive: Archive) -> Self {
        let (mut by_path, mut by_file_name) = (HashMap::new(), HashMap::new());
        for name in archive.members.keys() {
            let path = plain(name);
            for (names, key) in [(&mut by_file_name, file_name(&path)), (&mut by_path, &path)] {
                let only = (!names.contains_key(key)).then(|| name.clone());
                names.insert(key.to_owned(), only);
            }
        }
        Self { archive, by_path, by_file_name }
    }

    pub fn find(&self, name: &str) -> Option<&Member> {
        self.archive.members.get(name).or_else(|| {
            let path = plain(name);
            let exact = self.by_path.get(&path).or_else(|| self.only_in_another_folder(&path));
            self.archive.members.get(exact?.as_ref()?)
        })
    }

    /// One path has to end in the other: `17/1.jpg` is not the photo `18/1.jpg`.
    fn only_in_another_folder(&self, path: &str) -> Option<&Option<String>> {
        let ends_in = |long: &str, short: &str| long.ends_with(&format!("/{short}"));
        self.by_file_name.get(file_name(path)).filter(|exact| {
            exact
                .as_deref()
                .map(plain)
                .is_some_and(|own| ends_in(&own, path) || ends_in(path, &own))
        })
    }
}

fn plain(name: &str) -> String {
    name.replace('\\', "/").trim_start_matches("./").trim_start_matches('/').to_lowercase()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
