//! Opens each file of a source, and finds what it holds.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::conventions::{Piece, recognise};
use super::formats::{Container, LONE_ARRAY};
use super::{Part, parameter_file, sources};
use crate::config::{self, Files};

/// A piece, and where it is from.
pub struct Found {
    pub path: PathBuf,
    pub piece: Piece,
    /// Of its frames, in the units of the source's first piece. Empty if it does not say.
    pub times: Vec<f64>,
}

/// There is at least one.
pub fn find(settings: &config::Data) -> Result<Vec<Found>> {
    // HDF5 files stay open, and a series may have one for each day.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let parameter_files =
        settings.parameters.iter().flatten().filter_map(|entry| parameter_file(entry)?.canonicalize().ok());
    let (parameter_files, mut files): (Vec<PathBuf>, _) = (parameter_files.collect(), sources::list(&settings.path)?);
    files.retain(|(path, _)| !path.canonicalize().is_ok_and(|path| parameter_files.contains(&path)));
    let opened: Vec<_> = files.par_iter().map(|(path, part)| open(path, *part, settings)).collect();
    let mut pieces: Vec<Found> = opened.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    ensure!(!pieces.is_empty(), "{} has no data files", settings.path.display());

    // Predictions and copies that were written into the data's folder are not more data.
    let is_derived = |found: &Found| {
        (found.piece.description.as_ref()).is_some_and(|made| made.is_made_by("rollout") || made.is_made_by("convert"))
    };
    if !pieces.iter().all(is_derived) {
        pieces.retain(|found| !is_derived(found));
    }
    name_lone_arrays(&mut pieces, settings.files)?;
    let first = pieces.iter().find_map(|found| found.piece.time.clone()).unwrap_or_default();
    for found in &mut pieces {
        found.times = found.piece.time.iter().flat_map(|time| time.values_like(&first)).collect();
    }
    Ok(pieces)
}

fn open(path: &Path, part: Option<Part>, settings: &config::Data) -> Result<Vec<Found>> {
    let container = Container::open(path)?;
    let pieces =
        recognise(&container, settings).with_context(|| format!("{} has {}", path.display(), container.outline()))?;
    let found = |piece: Piece| Found {
        path: path.into(),
        piece: Piece { part: piece.part.or(part), ..piece },
        times: Vec::new(),
    };
    Ok(pieces.into_iter().map(found).collect())
}

/// An array without a name may be another variable or more of the same. Only numbered files are surely the same.
fn name_lone_arrays(pieces: &mut [Found], files: Option<Files>) -> Result<()> {
    let stem = |found: &Found| found.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let words = |found: &Found| {
        stem(found)
            .split(|letter: char| !letter.is_alphabetic())
            .filter(|word| !word.is_empty() && Part::named(word).is_none())
            .collect::<Vec<_>>()
            .join("_")
    };
    let mut lone: Vec<_> = pieces
        .iter_mut()
        .filter(|found| found.piece.description.is_none() && found.piece.tracks[0].name == LONE_ARRAY)
        .collect();
    let other = lone.iter().find(|found| words(found) != words(lone[0])).map(|found| found.path.clone());
    match (files, &other) {
        (None, Some(other)) => bail!(
            "{} and {} may be trajectories or variables; say which with --set data.files=trajectories, variables or time",
            lone[0].path.display(),
            other.display()
        ),
        (Some(Files::Variables), _) => {
            for found in &mut lone {
                let name = if other.is_some() { words(found) } else { stem(found) };
                let track = &mut found.piece.tracks[0];
                let count = track.channels.len();
                track.channels =
                    (0..count).map(|index| if count > 1 { format!("{name}_{index}") } else { name.clone() }).collect();
                track.name = name;
            }
        }
        _ => {}
    }
    Ok(())
}
