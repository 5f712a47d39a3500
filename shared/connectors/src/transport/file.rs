//! The transport for local files.
//!
//! A file's edition is its length and modification time. A destination is written to a temporary
//! file beside it and then renamed, so that no reader sees a part of it.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use feedflip_core::error::SourceError;
use jiff::Timestamp;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::{Access, Download, Fill, Transport, Want};
use crate::cloud::Listed;
use crate::source::pattern;

pub(super) struct FileTransport {
    /// The folder that relative paths start from.
    pub base: PathBuf,
}

#[async_trait]
impl Transport for FileTransport {
    async fn open(
        &self,
        path: &str,
        want: Want<'_>,
        _: &Access,
    ) -> Result<Option<Download>, SourceError> {
        open(&self.base.join(path), want.offset()).map(Some).map_err(SourceError::Failed)
    }

    async fn list(&self, folder: &str, pattern: &str) -> Result<Vec<Listed>, SourceError> {
        let folder = Path::new(".").join(&self.base).join(folder);
        in_folder(&folder, pattern).map_err(SourceError::Failed)
    }

    async fn write(&self, path: &str, fill: Fill<'_>) -> io::Result<()> {
        let target = self.base.join(path);
        let next = file_beside(&target)?;
        fill(next.as_file().try_clone()?).await?;
        spawn_blocking(move || replace(&target, next)).await?
    }

    fn is_missing(&self, path: &str) -> bool {
        matches!(self.base.join(path).try_exists(), Ok(false))
    }
}

fn open(path: &Path, offset: u64) -> Result<Download, String> {
    try_open(path, offset).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            "there is no such file. File names are relative to the configuration".to_owned()
        }
        io::ErrorKind::IsADirectory => {
            "it is a folder: end its name with / to read the files in it".to_owned()
        }
        _ => error.to_string(),
    })
}

fn try_open(path: &Path, offset: u64) -> io::Result<Download> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if !metadata.is_file() {
        // A pipe can be read, but only once.
        return Ok(Download {
            bytes: Box::new(file),
            pump: None,
            offset: 0,
            length: None,
            edition: None,
            can_seek: false,
            headers: Default::default(),
        });
    }
    file.seek(SeekFrom::Start(offset))?;
    let edition = edition_of(&metadata);
    let bytes = Box::new(Unchanging { file, edition: edition.clone() });
    Ok(Download {
        bytes,
        pump: None,
        offset,
        length: Some(metadata.len()),
        edition: Some(edition),
        can_seek: true,
        headers: Default::default(),
    })
}

fn edition_of(metadata: &Metadata) -> String {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{}-{}", metadata.len(), modified.unwrap_or_default().as_nanos())
}

/// A reader that fails at the end of the file if it was modified meanwhile. What was read may then
/// be incomplete.
struct Unchanging {
    file: File,
    edition: String,
}

impl Read for Unchanging {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        if length == 0 && edition_of(&self.file.metadata()?) != self.edition {
            return Err(io::Error::other(
                "the file changed while it was read. Have it written under another name, and then renamed",
            ));
        }
        Ok(length)
    }
}

fn in_folder(folder: &Path, rest: &str) -> Result<Vec<Listed>, String> {
    let (wanted, mut files) = (pattern::compile(rest)?, Vec::new());
    let depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
    for entry in walkdir::WalkDir::new(folder).max_depth(depth).follow_links(true) {
        let entry = match entry {
            // The entry was renamed or removed during the listing.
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

/// Creates a temporary file beside `target`, and removes earlier ones. That also keeps a stalled
/// writer from renaming its outdated file into place.
fn file_beside(target: &Path) -> io::Result<NamedTempFile> {
    let target = std::path::absolute(target)?;
    let (folder, name) =
        target.parent().zip(target.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let prefix = format!(".{}.feedflip-", name.display());
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            let _ = fs::remove_file(entry.path());
        }
    }
    // With the usual permissions rather than a temporary file's, so that a web server can read it.
    tempfile::Builder::new().prefix(&prefix).make_in(folder, |path| File::create_new(path))
}

fn replace(target: &Path, next: NamedTempFile) -> io::Result<()> {
    if let Ok(old) = fs::metadata(target) {
        next.as_file().set_permissions(old.permissions())?;
    }
    next.as_file().sync_all()?;
    let folder = next.path().parent().map(File::open).transpose()?;
    next.persist(target)?;
    folder.map_or(Ok(()), |folder| folder.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_overwritten_while_it_is_read_has_no_proper_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one\ntwo\n").unwrap();
        let mut download = open(file.path(), 0).unwrap();
        std::fs::write(&file, "one\n").unwrap();
        let error = download.bytes.read_to_end(&mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("changed while it was read"));
    }
}
