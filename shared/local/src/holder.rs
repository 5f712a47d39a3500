//! Detects whether the process that holds a lease is still alive.
//!
//! Each writing process keeps a file of its own locked, whose name identifies it as a holder. If
//! the file is unlocked or missing, the process has ended, and its leases need not be waited out.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(crate) struct Holder {
    pub name: String,
    path: PathBuf,
    /// The operating system releases its lock when this process ends, however it ends.
    _file: File,
}

impl Holder {
    pub fn register(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && is_gone(folder, &name) {
                let _ = fs::remove_file(folder.join(name));
            }
        }
        // The file is renamed only once it is locked, or another process might delete it as stale.
        let file = tempfile::NamedTempFile::new_in(folder)?;
        file.as_file().lock()?;
        let name = format!("{}-{:016x}", std::process::id(), fastrand::u64(..));
        let path = folder.join(&name);
        Ok(Self { name, _file: file.persist(&path)?, path })
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether the holder `name` has ended. If in doubt it counts as alive, so its lease has to expire.
pub(crate) fn is_gone(folder: &Path, name: &str) -> bool {
    match File::open(folder.join(name)) {
        Ok(file) => file.try_lock_shared().is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_is_gone_once_its_lock_is() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("killed"), "").unwrap();
        assert!(is_gone(folder.path(), "killed"));
        let holder = Holder::register(folder.path()).unwrap();
        let _other = Holder::register(folder.path()).unwrap();
        let name = holder.name.clone();
        assert!(!is_gone(folder.path(), &name) && !folder.path().join("killed").exists());
        drop(holder);
        assert!(is_gone(folder.path(), &name));
    }
}
