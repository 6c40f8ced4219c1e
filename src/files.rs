//! Writes that leave either the old file or the whole new one.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;

/// `path` with `suffix` added to its whole name.
pub fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Where a file grows until it is whole.
pub fn partial(path: &Path) -> PathBuf {
    suffixed(path, ".partial")
}

/// Creates the folder that `path` is in, and returns it.
pub fn create_parent(path: &Path) -> Result<&Path> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent).with_context(|| format!("cannot create the folder {}", parent.display()))?;
    Ok(parent)
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, None)
}

/// Once the new file is whole, the old one moves to `backup` or is gone.
pub fn replace(path: &Path, bytes: &[u8], backup: Option<&Path>) -> Result<()> {
    let folder = create_parent(path)?;
    let write = || {
        let mut file = File::create(partial(path))?;
        file.write_all(bytes)?;
        file.sync_all()?;
        backup.filter(|_| path.exists()).map(|backup| fs::rename(path, backup)).transpose()?;
        fs::rename(partial(path), path)?;
        // Makes the new name last, where a folder can be opened.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        std::io::Result::Ok(())
    };
    write().with_context(|| {
        let _ = fs::remove_file(partial(path));
        format!("cannot write {}", path.display())
    })
}

/// Of a file, or of anything in a folder.
pub fn last_change(path: &Path) -> std::io::Result<SystemTime> {
    let own = path.metadata()?.modified()?;
    if !path.is_dir() {
        return Ok(own);
    }
    path.read_dir()?.try_fold(own, |latest, entry| Ok(latest.max(last_change(&entry?.path())?)))
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// Opens `path` for writing, as it is, and keeps other processes off `subject` until the file is dropped.
pub fn open_locked(path: &Path, subject: &Path) -> Result<File> {
    create_parent(path)?;
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    // Some cluster file systems have no locks, which is no reason to refuse to work there.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("another latentpde process is writing {}; wait for it, or choose another path", subject.display());
    }
    Ok(file)
}

pub fn check_free_space(path: &Path, bytes: u64) -> Result<()> {
    let free = fs4::available_space(create_parent(path)?)?;
    ensure!(
        bytes <= free,
        "{} needs {}, but its disk has {} free; ask for less, or write elsewhere",
        path.display(),
        DecimalBytes(bytes),
        DecimalBytes(free)
    );
    Ok(())
}
