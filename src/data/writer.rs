//! Writes `[trajectory, time, channel, x, y(, z)]` frame by frame, under another name until it is whole.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ndarray_npy::npy::header::{Header, Layout};
use serde_json::json;

use super::{Description, Npy};
use crate::config::changes;
use crate::files;

pub struct Writer {
    path: PathBuf,
    description: Description,
    shape: Vec<usize>,
    header_len: u64,
    file: File,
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
        Npy::open(path).map(|_| true)
    }

    /// Carries on with an unfinished file of the same description, if `resume`.
    pub fn create(path: &Path, shape: Vec<usize>, description: Description, resume: bool) -> Result<Self> {
        ensure!(
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")),
            "{} must end in .npy",
            path.display()
        );
        let partial = files::partial(path);
        let header =
            Header { type_descriptor: py_literal::Value::String("<f4".into()), layout: Layout::Standard, shape };
        let bytes = header.to_bytes()?;
        let file = files::open_locked(&partial, path)?;
        // By its settings' values, so that one which is unset and one which is absent are the same.
        let same = |old: Description| changes(&json!(old), &json!(description)).is_none();
        if !resume || !Description::read(&partial).ok().flatten().is_some_and(same) {
            file.set_len(0)?;
        }
        let mut writer =
            Self { path: path.into(), description, shape: header.shape, header_len: bytes.len() as u64, file };
        let total = writer.shape.iter().fold(4, |bytes: u64, &len| bytes.saturating_mul(len as u64));
        if let Err(error) = files::check_free_space(path, total.saturating_sub(writer.file.metadata()?.len())) {
            if writer.whole_trajectories()? == 0 {
                writer.discard();
            }
            return Err(error);
        }
        writer.description.write(&partial)?;
        writer.write_at(0, &bytes)?;
        Ok(writer)
    }

    fn frame_bytes(&self) -> u64 {
        4 * self.shape[2..].iter().product::<usize>() as u64
    }

    /// How many trajectories the file holds, if they were written in order.
    pub fn whole_trajectories(&self) -> Result<usize> {
        Ok((self.file.metadata()?.len().saturating_sub(self.header_len) / self.frame_bytes()) as usize / self.shape[1])
    }

    pub fn write(&mut self, trajectory: usize, time: usize, frame: &[f32]) -> Result<()> {
        let channels = self.shape[2];
        let planes = (0..channels).flat_map(|channel| frame[channel..].iter().step_by(channels));
        let bytes: Vec<[u8; 4]> = planes.map(|value| value.to_le_bytes()).collect();
        self.write_at(
            self.header_len + (trajectory * self.shape[1] + time) as u64 * self.frame_bytes(),
            bytes.as_flattened(),
        )
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.write_all(bytes));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(self) -> Result<()> {
        let partial = files::partial(&self.path);
        // The old description goes first, so that a crash cannot leave it beside the new array.
        files::remove_if_present(&Description::path(&self.path))?;
        let rename = || {
            self.file.sync_all()?;
            fs::rename(&partial, &self.path)?;
            fs::rename(Description::path(&partial), Description::path(&self.path))
        };
        rename().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Removes the unfinished file, on the way to reporting why.
    pub fn discard(self) {
        let partial = files::partial(&self.path);
        let _ = (fs::remove_file(Description::path(&partial)), fs::remove_file(partial));
    }
}
