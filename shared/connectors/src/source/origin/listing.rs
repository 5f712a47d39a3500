//! The files that a pattern matches, in a folder or under an S3 prefix.

use std::path::Path;

use feedflip_core::error::SourceError::{self, Failed};
use jiff::Timestamp;

use super::file::edition_of;
use crate::cloud::{Cloud, Listed, NO_CLOUD};
use crate::source::pattern;

const MAX_FILES: usize = 100_000;

/// What uploaders call a file until it is whole, and what Windows leaves in a folder.
const PASSED_OVER: [&str; 6] =
    [".part", ".filepart", ".tmp", ".crdownload", "Thumbs.db", "desktop.ini"];

/// In order of name. Each name is relative to the folder that [`pattern::split`] gives.
pub(crate) async fn list(
    location: &str,
    base: &Path,
    cloud: Option<&dyn Cloud>,
) -> Result<Vec<Listed>, SourceError> {
    let (folder, rest) = pattern::split(location);
    let mut files = match folder.split_once("://") {
        Some((_, place)) => in_bucket(cloud, place, rest).await?,
        None => in_folder(&Path::new(".").join(base).join(folder), rest).map_err(Failed)?,
    };
    check_count(&files).map_err(Failed)?;
    files.retain(|file| !PASSED_OVER.iter().any(|ending| file.name.ends_with(ending)));
    files.sort_by_cached_key(|file| (with_numbers_padded(&file.name), file.name.clone()));
    Ok(files)
}

async fn in_bucket(
    cloud: Option<&dyn Cloud>,
    place: &str,
    pattern: &str,
) -> Result<Vec<Listed>, SourceError> {
    let (bucket, prefix) =
        place.split_once('/').ok_or(Failed("write it as s3://BUCKET/PREFIX".to_owned()))?;
    let wanted = pattern::compile(pattern).map_err(Failed)?;
    let cloud = cloud.ok_or(Failed(NO_CLOUD.to_owned()))?;
    let mut files = cloud.list(bucket, prefix, MAX_FILES + 1).await?;
    check_count(&files).map_err(Failed)?;
    files.retain(|file| !file.name.is_empty() && pattern::matches(&wanted, &file.name));
    Ok(files)
}

fn check_count(files: &[Listed]) -> Result<(), String> {
    match files.len() {
        ..=MAX_FILES => Ok(()),
        _ => Err(format!("it has over {MAX_FILES} files: clear the old ones away")),
    }
}

fn in_folder(folder: &Path, rest: &str) -> Result<Vec<Listed>, String> {
    let (wanted, mut files) = (pattern::compile(rest)?, Vec::new());
    let depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
    for entry in walkdir::WalkDir::new(folder).max_depth(depth).follow_links(true) {
        let entry = match entry {
            // It has been renamed or removed just now.
            Err(error)
                if error.depth() > 0
                    && error
                        .io_error()
                        .is_some_and(|cause| cause.kind() == std::io::ErrorKind::NotFound) =>
            {
                continue;
            }
            other => other.map_err(|error| error.to_string())?,
        };
        let name = entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_string_lossy();
        if entry.file_type().is_file() && pattern::matches(&wanted, &name) {
            let metadata = entry.metadata().map_err(|error| error.to_string())?;
            let modified = metadata.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
            files.push(Listed {
                name: name.into_owned(),
                edition: edition_of(&metadata),
                modified: modified.unwrap_or_default(),
            });
        }
    }
    Ok(files)
}

/// So that `drop-9` comes before `drop-10`.
fn with_numbers_padded(name: &str) -> String {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let pad = |run: &[u8]| {
        let width = if run[0].is_ascii_digit() { 24 } else { 0 };
        format!("{:0>width$}", String::from_utf8_lossy(run))
    };
    runs.map(pad).collect()
}
