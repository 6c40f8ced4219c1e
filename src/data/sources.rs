//! The files of a source: one, those of a folder, or those that match a pattern.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Part;
use super::formats::{EXTENSIONS, is_store};

const MOST_FILES: usize = 50_000;
const DEEPEST_FOLDER: usize = 8;

pub fn is_pattern(path: &Path) -> bool {
    !path.exists() && path.to_string_lossy().contains(['*', '?', '['])
}

/// In the order of the numbers in their names, each with the split that a folder above it names.
pub fn list(source: &Path) -> Result<Vec<(PathBuf, Option<Part>)>> {
    let (name, mut files) = (source.display(), Vec::new());
    if is_pattern(source) {
        for path in glob::glob(&source.to_string_lossy()).with_context(|| format!("{name} is not a valid pattern"))? {
            collect(path?, 1, &mut files)?;
        }
    } else {
        collect(source.into(), 0, &mut files)?;
    }
    ensure!(!files.is_empty(), "{name} has no data files, which end in .zarr, .{}", EXTENSIONS.join(", ."));
    alphanumeric_sort::sort_path_slice(&mut files);
    let fixed = source
        .iter()
        .take_while(|part| !is_pattern(source) || !part.to_string_lossy().contains(['*', '?', '[']))
        .count();
    let part =
        |path: &Path| path.with_extension("").iter().skip(fixed).find_map(|folder| Part::named(folder.to_str()?));
    Ok(files.into_iter().map(|path| (path.clone(), part(&path))).collect())
}

/// Whether writing `path` would replace any of `source`.
pub fn is_part_of(source: &Path, path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let mut files = list(source).into_iter().flatten().filter_map(|(file, _)| file.canonicalize().ok());
    files.any(|file| file.starts_with(&path) || path.starts_with(&file))
}

/// What was named is taken whatever it is called, and what is found only if it looks like data.
fn collect(path: PathBuf, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    if depth > 0 && (hidden || extension == "partial" || depth > DEEPEST_FOLDER) {
        return Ok(());
    }
    if path.is_dir() && !is_store(&path) {
        let mut entries = path.read_dir().with_context(|| format!("cannot read {}", path.display()))?;
        return entries.try_for_each(|entry| collect(entry?.path(), depth + 1, files));
    }
    if depth == 0 || path.is_dir() || EXTENSIONS.contains(&extension.as_str()) {
        ensure!(files.len() < MOST_FILES, "a source may have up to {MOST_FILES} files; join some, or name fewer");
        files.push(path);
    }
    Ok(())
}
