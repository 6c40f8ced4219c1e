//! Writes trajectories frame by frame, in the format that the name asks for, and under another name until they are whole.

mod hdf5;
mod npy;
mod vtk;
mod zarr;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::formats::{Container, is_store};
use super::{Coordinate, Description, Labels};
use crate::config::changes;
use crate::files;

/// Everything about what is written but its values.
pub struct Header {
    /// `[trajectory, time, channel, x, y(, z)]`.
    pub shape: Vec<usize>,
    pub description: Description,
    pub labels: Labels,
}

impl Header {
    fn channel_names(&self) -> impl Iterator<Item = &String> {
        self.description.fields.iter().chain(&self.description.statics)
    }

    /// Of the array that one channel makes.
    fn field_shape(&self) -> Vec<usize> {
        [&self.shape[..2], &self.shape[3..]].concat()
    }

    /// Of that array's axes. Where the source has none, they count from 0.
    fn coordinates(&self) -> Vec<Coordinate> {
        let trajectory = Coordinate { name: self.labels.trajectory.clone(), ..Coordinate::default() };
        let axes = [&trajectory, &self.labels.time].into_iter().chain(&self.labels.space).zip(self.field_shape());
        let complete = |(axis, len): (&Coordinate, usize)| match Description::variable_name(&axis.name) {
            name if axis.values.len() == len => Coordinate { name, ..axis.clone() },
            name => Coordinate { name, values: (0..len).map(|index| index as f64).collect(), ..Coordinate::default() },
        };
        axes.map(complete).collect()
    }
}

trait Sink: Sync {
    /// `planes` is `[channel, x, y(, z)]`. Frames come in any order, from any thread.
    fn write(&self, trajectory: usize, time: usize, planes: &[f32]) -> Result<()>;

    /// Leaves everything that belongs at `path` there, or at its partial name.
    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub struct Writer {
    path: PathBuf,
    sink: Box<dyn Sink>,
    /// Trajectories that an earlier process finished.
    pub done: usize,
    _lock: File,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What is made for an output, and what its writer locks.
fn partial_and_lock(path: &Path) -> [PathBuf; 2] {
    match extension(path).as_str() {
        "zarr" | "pvd" => [files::partial(path), files::suffixed(&files::partial(path), ".lock")],
        _ => [files::partial(path), files::partial(path)],
    }
}

impl Writer {
    /// Whether `path` already holds what `description` describes. Anything else there is an error.
    pub fn is_written(path: &Path, description: &Description) -> Result<bool> {
        if !path.exists() {
            return Ok(false);
        }
        let name = path.display();
        let Some(old) = Description::read(path)? else {
            bail!("{name} exists; choose another path, or add --overwrite to replace it")
        };
        if let Some(changes) = changes(&old.origin, &description.origin) {
            bail!(
                "{name} was made with other settings:\n{changes}\nChoose another path, or add --overwrite to replace it"
            );
        }
        if extension(path) == "pvd" { Ok(true) } else { Container::open(path).map(|_| true) }
    }

    /// Carries on with an unfinished `.npy` of the same description, if `resume`.
    pub fn create(path: &Path, header: &Header, resume: bool) -> Result<Self> {
        let (kind, name) = (extension(path), path.display());
        ensure!(
            ["npy", "h5", "hdf5", "nc", "zarr", "pvd"].contains(&kind.as_str()),
            "{name} must end in .npy, .h5, .nc, .zarr or, for VTK, .pvd"
        );
        ensure!(
            !path.is_dir() || (kind == "zarr" && is_store(path)),
            "{name} is a folder, which is not replaced; choose another path"
        );
        let [partial, lock] = partial_and_lock(path);
        let lock = files::open_locked(&lock, path)?;
        // By its settings' values, so that one which is unset and one which is absent are the same.
        let same = |old: Description| changes(&json!(old), &json!(header.description)).is_none();
        let resumed = resume && kind == "npy" && Description::read(&partial).ok().flatten().is_some_and(same);
        let create = || {
            if !resumed {
                lock.set_len(0)?;
            }
            if partial.is_dir() {
                fs::remove_dir_all(&partial)?;
            }
            let total = header.shape.iter().fold(4, |bytes: u64, &len| bytes.saturating_mul(len as u64));
            files::check_free_space(path, total.saturating_sub(lock.metadata()?.len()))?;
            header.description.write(&partial)?;
            anyhow::Ok(match kind.as_str() {
                "npy" => npy::create(lock.try_clone()?, header)?,
                "zarr" => (zarr::create(&partial, header)?, 0),
                "pvd" => (vtk::create(path, header)?, 0),
                _ => (hdf5::create(&partial, header)?, 0),
            })
        };
        match create() {
            Ok((sink, done)) => Ok(Self { path: path.into(), sink, done, _lock: lock }),
            Err(error) if resumed => Err(error),
            Err(error) => {
                remove_unfinished(path);
                Err(error)
            }
        }
    }

    pub fn write(&self, trajectory: usize, time: usize, planes: &[f32]) -> Result<()> {
        self.sink.write(trajectory, time, planes).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Waits for a single file to reach the disk, if `durable`.
    pub fn finish(self, durable: bool) -> Result<()> {
        let ([partial, lock], path) = (partial_and_lock(&self.path), &self.path);
        let finish = || {
            // The old description goes first, so that a crash cannot leave it beside the new array.
            files::remove_if_present(&Description::path(path))?;
            self.sink.close()?;
            if durable && partial.is_file() {
                File::options().write(true).open(&partial)?.sync_all()?;
            }
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            }
            fs::rename(&partial, path)?;
            fs::rename(Description::path(&partial), Description::path(path))?;
            if lock == partial { Ok(()) } else { files::remove_if_present(&lock) }
        };
        finish().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes what is unfinished, on the way to reporting why.
    pub fn discard(self) {
        drop(self.sink);
        remove_unfinished(&self.path);
    }

    /// Finishes if `outcome` is a success.
    pub fn conclude<T>(self, outcome: Result<T>, durable: bool) -> Result<()> {
        match outcome {
            Ok(_) => self.finish(durable),
            Err(error) => {
                self.discard();
                Err(error)
            }
        }
    }
}

fn remove_unfinished(path: &Path) {
    let [partial, lock] = partial_and_lock(path);
    let _ = (
        fs::remove_file(Description::path(&partial)),
        fs::remove_dir_all(&partial),
        fs::remove_file(&partial),
        fs::remove_file(lock),
    );
}
