//! The blob store on a local file system: each key is a file under the root folder.
//!
//! `put` writes in place, which is safe because a key only ever gets the same bytes. `replace` is a
//! compare-and-swap: it locks the parent folder, compares the content's hash with the tag, and
//! renames a new file over the old one. Both flush to disk before they return.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write as _};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use feedflip_core::error::StoreError;
use feedflip_store::ports::{Blobs, KEYS_PER_PAGE, KeyPage, StoreResult, Tagged, Write};
use tokio::sync::Semaphore;
use walkdir::WalkDir;

use crate::blocking;

/// The number of files from which one `syncfs` is much faster than an `fsync` for each.
const MANY_FILES: usize = 16;

/// The limit on concurrent reads. Each takes a blocking thread, and each thread takes memory.
const READS_AT_ONCE: usize = 6;

/// The most that is allocated for a range before the file's length is known.
const MAX_BUFFER: u64 = 2 << 20;

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    reads: Arc<Semaphore>,
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), reads: Arc::new(Semaphore::new(READS_AT_ONCE)) }
    }

    /// The path of `key`, which must stay under the root. Keys come from stored files, which may
    /// have been tampered with.
    fn path(&self, key: &str) -> StoreResult<PathBuf> {
        if !Path::new(key).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(StoreError::new(
                format!("use the key {key:?}"),
                "it leads out of the state folder",
            ));
        }
        Ok(self.root.join(key))
    }

    /// The folders that `path` lies in, from the nearest up to the root.
    fn folders_of<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root))
    }

    /// Runs `read` within the limit on concurrent reads. The permit is held by a spawned task, so a
    /// caller that stops polling, such as a reply to a stalled client, blocks no other read.
    async fn read_in_turn(
        &self,
        key: &str,
        read: impl FnOnce(&Path) -> io::Result<Option<Bytes>> + Send + 'static,
    ) -> StoreResult<Option<Bytes>> {
        let (path, reads) = (self.path(key)?, Arc::clone(&self.reads));
        let task = tokio::spawn(async move {
            let _permit = reads.acquire().await;
            blocking(move || read(&path).map_err(failed("read", &path))).await
        });
        task.await.map_err(|error| StoreError::new("finish a storage task", error))?
    }

    fn write_all(&self, files: &[(String, Bytes)]) -> StoreResult<()> {
        let syncs_each = files.len() < MANY_FILES || !cfg!(target_os = "linux");
        let mut folders = BTreeSet::new();
        for (key, bytes) in files {
            let path = self.path(key)?;
            let file = write_in_place(&path, bytes).map_err(failed("write", &path))?;
            if syncs_each {
                file.sync_all().map_err(failed("write", &path))?;
                folders.extend(self.folders_of(&path).map(Path::to_owned));
            }
        }
        #[cfg(target_os = "linux")]
        if !syncs_each {
            let sync = || Ok(rustix::fs::syncfs(File::open(&self.root)?)?);
            return sync().map_err(failed("write to", &self.root));
        }
        folders
            .iter()
            .try_for_each(|folder| sync_folder(folder).map_err(failed("write to", folder)))
    }

    fn swap(&self, path: &Path, tag: Option<&str>, bytes: &[u8]) -> io::Result<Write> {
        let folder = path.parent().unwrap_or(&self.root);
        fs::create_dir_all(folder)?;
        let turn = File::open(folder)?;
        turn.lock()?;
        if read(path)?.map(|bytes| tag_of(&bytes)).as_deref() != tag {
            return Ok(Write::Refused);
        }
        let next = path.with_added_extension("next");
        let mut file = File::create(&next)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(next, path)?;
        self.folders_of(path).try_for_each(sync_folder)?;
        Ok(Write::Applied)
    }

    /// Adds the keys under `folder` that sort after `after`, until there is more than a page of them.
    fn gather_keys(&self, folder: &Path, after: &str, keys: &mut Vec<String>) -> io::Result<()> {
        for name in self.names_in(folder)? {
            if keys.len() > KEYS_PER_PAGE {
                break;
            }
            let is_later = name.as_str() > after;
            if !name.ends_with('/') {
                keys.extend(is_later.then_some(name));
            } else if is_later || after.starts_with(&name) {
                self.gather_keys(&self.root.join(name), after, keys)?;
            }
        }
        Ok(())
    }

    /// The keys of the files in `folder`, and of its folders. The latter end in `/`, so that each
    /// sorts where the keys inside it do.
    fn names_in(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in WalkDir::new(folder).min_depth(1).max_depth(1) {
            let entry = match entry {
                // Another process has just deleted it.
                Err(error) if error.io_error().is_some_and(is_absent) => continue,
                other => other?,
            };
            let Some(key) = entry.path().strip_prefix(&self.root).ok().and_then(Path::to_str)
            else {
                continue;
            };
            if entry.file_type().is_dir() {
                names.push(format!("{key}/"));
            } else if entry.file_type().is_file() {
                names.push(key.to_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    fn remove_all(&self, keys: &[String]) -> StoreResult<()> {
        let mut folders = BTreeSet::new();
        for key in keys {
            let path = self.path(key)?;
            match fs::remove_file(&path) {
                Err(error) if !is_absent(&error) => return Err(failed("remove", &path)(error)),
                _ => folders.extend(self.folders_of(&path).map(Path::to_owned)),
            }
        }
        // Deepest first. `remove_dir` fails on a folder that is not empty, which is intended.
        for folder in folders.iter().rev().filter(|folder| **folder != self.root) {
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// Writes a file without a rename, which is safe because a key only ever gets the same bytes. It
/// must not truncate: a second writer would then empty a file that is being read.
fn write_in_place(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    let mut file = match (open(), path.parent()) {
        (Err(error), Some(folder)) if is_absent(&error) => {
            fs::create_dir_all(folder).and_then(|()| open())?
        }
        (opened, _) => opened?,
    };
    file.write_all(bytes)?;
    Ok(file)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn read(path: &Path) -> io::Result<Option<Bytes>> {
    match fs::read(path) {
        Err(error) if is_absent(&error) => Ok(None),
        other => other.map(|bytes| Some(bytes.into())),
    }
}

fn read_range(path: &Path, range: Range<u64>, mut bytes: Vec<u8>) -> io::Result<Option<Bytes>> {
    let mut file = match File::open(path) {
        Err(error) if is_absent(&error) => return Ok(None),
        other => other?,
    };
    bytes.resize(file.metadata()?.len().min(range.end).saturating_sub(range.start) as usize, 0);
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes)?;
    Ok(Some(bytes.into()))
}

fn tag_of(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| StoreError::new(format!("{verb} {}", path.display()), error)
}

#[async_trait]
impl Blobs for Folder {
    async fn get(&self, key: &str) -> StoreResult<Option<Bytes>> {
        self.read_in_turn(key, read).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> StoreResult<Option<Bytes>> {
        // Allocated here, where it is freed. The allocator would keep memory back for each thread.
        let buffer =
            Vec::with_capacity(range.end.saturating_sub(range.start).min(MAX_BUFFER) as usize);
        self.read_in_turn(key, move |path| read_range(path, range, buffer)).await
    }

    async fn put(&self, files: Vec<(String, Bytes)>) -> StoreResult<()> {
        let folder = self.clone();
        blocking(move || folder.write_all(&files)).await
    }

    async fn get_tagged(&self, key: &str) -> StoreResult<Option<Tagged>> {
        Ok(self.get(key).await?.map(|bytes| Tagged { tag: tag_of(&bytes), bytes }))
    }

    async fn replace(&self, key: &str, tag: Option<&str>, bytes: Bytes) -> StoreResult<Write> {
        let (folder, path, tag) = (self.clone(), self.path(key)?, tag.map(str::to_owned));
        blocking(move || {
            folder.swap(&path, tag.as_deref(), &bytes).map_err(failed("replace", &path))
        })
        .await
    }

    async fn list_page(&self, prefix: &str, after: &str) -> StoreResult<KeyPage> {
        let (folder, path, after) = (self.clone(), self.path(prefix)?, after.to_owned());
        blocking(move || {
            let mut keys = Vec::new();
            folder.gather_keys(&path, &after, &mut keys).map_err(failed("list", &path))?;
            Ok(KeyPage::first_of(keys))
        })
        .await
    }

    async fn delete(&self, keys: Vec<String>) -> StoreResult<()> {
        let folder = self.clone();
        blocking(move || folder.remove_all(&keys)).await
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn reads_that_nobody_polls_keep_no_other_waiting() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path());
        let mut abandoned = Vec::from_iter((0..4 * READS_AT_ONCE).map(|_| folder.get("a")));
        for read in &mut abandoned {
            assert!(read.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        let read = tokio::time::timeout(Duration::from_secs(60), folder.get("a")).await;
        assert_eq!(read.expect("it hangs").unwrap(), None);
    }
}
