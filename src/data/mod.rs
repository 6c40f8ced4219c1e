//! Trajectories on disk, read a frame at a time. A frame in memory is `[x, y(, z), channel]`, with NaN in missing cells.

mod assembly;
mod context;
mod conventions;
mod coordinate;
mod description;
mod envelope;
mod formats;
mod labels;
mod layout;
mod normalisation;
mod origins;
mod output;
mod parameters;
mod periodicity;
mod pieces;
mod reader;
mod selection;
mod series;
mod sources;
mod split;
mod survey;
mod symmetry;
mod track;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

pub use context::{Channels, Context, Scaling};
pub use coordinate::{Coordinate, bearing};
pub use description::Description;
pub use envelope::{Envelope, Look, has_blown_up};
pub use formats::Container;
pub use labels::Labels;
pub use layout::Layout;
pub use normalisation::{Moments, Normalisation};
pub use output::{Header, Writer};
pub use parameters::parameter_file;
pub use reader::FrameId;
pub use sources::is_part_of;
pub use split::{Clip, Part, Split};
pub use survey::Survey;
pub use symmetry::{SMOKE_FIELDS, Symmetry, SymmetryGroup};

use self::reader::Reader;
use crate::files;
use crate::progress::Progress;

/// The fingerprint reads about this many values, spread evenly, so that it stays quick on any source.
const FINGERPRINT_VALUES: usize = 1 << 28;

pub struct Dataset {
    pub path: PathBuf,
    pub layout: Layout,
    /// How its layout was known.
    pub convention: &'static str,
    /// The axes whose boundaries are judged from the values, since nothing states them.
    pub unknown_boundaries: Vec<char>,
    /// The source's other fields.
    pub unused: Vec<String>,
    /// `[trajectory][parameter]`.
    pub parameters: Vec<Vec<f64>>,
    /// Of each trajectory's frames, where the source has them.
    pub times: Vec<Vec<f64>>,
    pub labels: Labels,
    /// If latentpde wrote it.
    pub description: Option<Description>,
    reader: Reader,
}

/// From `[rows, cols]` to `[cols, rows]`: between frames and planes.
pub fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    let cols = values.len() / rows;
    if rows == 1 || cols == 1 {
        return values.into();
    }
    let mut result = vec![0.0; values.len()];
    transpose::transpose(values, &mut result, cols, rows);
    result
}

impl Dataset {
    /// Reads the spatial axes in the order of `like`, if they are the same by their names or else by their letters.
    pub fn order_axes(&mut self, like: &Layout) {
        fn order<T: PartialEq>(wanted: &[T], own: &[T]) -> Option<Vec<usize>> {
            let places = wanted.iter().map(|name| own.iter().position(|known| known == name));
            places.collect::<Option<_>>().filter(|_| wanted.len() == own.len() && !own.is_empty())
        }
        fn permute<T: Clone>(values: &mut [T], order: &[usize]) {
            let old = values.to_vec();
            values.iter_mut().zip(order).for_each(|(value, &from)| *value = old[from].clone());
        }
        let Layout { grid, axis_names, dimensions, .. } = &mut self.layout;
        let Some(order) = order(&like.dimensions, dimensions).or(order(&like.axis_names, axis_names)) else { return };
        permute(&mut self.reader.sampling.axes, &order);
        permute(&mut self.labels.space, &order);
        permute(&mut grid.shape, &order);
        permute(&mut grid.boundary, &order);
        permute(dimensions, &order);
        axis_names.clone_from(&like.axis_names);
    }

    /// Whether its frames are this far apart, as far as it says and as closely as its own steps agree.
    pub fn steps_by(&self, step: f64) -> bool {
        let slack = coordinate::jitter(&self.times[0]).filter(|_| self.description.is_none()).unwrap_or(1e-6);
        self.layout.time_step.is_none_or(|own| (own - step).abs() <= slack * step.abs())
    }

    /// Whether `path` is one of the files that are read, or holds or is in one.
    pub fn is_at(&self, path: &Path) -> bool {
        self.files().into_iter().any(|file| is_part_of(file, path))
    }

    /// Each once.
    pub fn files(&self) -> Vec<&Path> {
        let mut files: Vec<&Path> = self.reader.files.iter().map(PathBuf::as_path).collect();
        files.dedup();
        files
    }

    /// When each file was last changed.
    pub fn stamps(&self) -> Vec<Option<SystemTime>> {
        self.files().into_iter().map(|file| files::last_change(file).ok()).collect()
    }

    /// What `visit` makes of each frame, given its index and its fields and static fields as `[channel, cell]`.
    pub fn map_planes<T: Send>(
        &self,
        frames: &[FrameId],
        visit: impl Fn(usize, &[f32]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.reader.map(frames, visit)
    }

    /// The same with each as `[cell, channel]`.
    pub fn map_frames<T: Send>(
        &self,
        frames: &[FrameId],
        visit: impl Fn(usize, Vec<f32>) -> T + Sync,
    ) -> Result<Vec<T>> {
        self.reader.map(frames, |index, planes| Ok(visit(index, transposed(planes, self.layout.stored_channels()))))
    }

    /// The fields alone, in physical units, one frame after another.
    pub fn read_fields(&self, frames: &[FrameId]) -> Result<Vec<f32>> {
        let read = |_, planes: &[f32]| Ok(transposed(&planes[..self.layout.frame_len()], self.layout.channels()));
        Ok(self.reader.map(frames, read)?.concat())
    }

    /// What a cache of all frames takes, if the source needs one.
    pub fn cache_bytes(&self) -> u64 {
        let frames = Clip::total_frames(&self.layout.clips());
        let frame_bytes = 4 * self.layout.grid.cells() * self.layout.stored_channels();
        if self.reader.needs_cache() { frames as u64 * frame_bytes as u64 } else { 0 }
    }

    /// Makes these clips quick to read in any order, through a file in `folder` if the source's own order is in the way.
    pub fn prepare(&mut self, clips: &[Clip], folder: &Path, progress: &dyn Progress) -> Result<()> {
        if !self.reader.needs_cache() {
            return Ok(());
        }
        let frames: Vec<FrameId> = clips.iter().flat_map(Clip::ids).collect();
        self.reader.fill_cache(&frames, folder, counter("caching frames", frames.len(), progress))
    }

    /// A hash of the values as they are read.
    pub fn fingerprint(&self) -> Result<String> {
        self.fingerprint_of(&self.fingerprinted())
    }

    fn fingerprinted(&self) -> Vec<FrameId> {
        let clips = self.layout.clips();
        let values = Clip::total_frames(&clips) * self.layout.frame_len();
        clips.iter().flat_map(Clip::ids).step_by(values.div_ceil(FINGERPRINT_VALUES)).collect()
    }

    /// A hash of these frames.
    pub fn fingerprint_of(&self, frames: &[FrameId]) -> Result<String> {
        Ok(self.digest(self.map_frames(frames, |_, frame| xxh3_64(bytemuck::cast_slice(&frame)))?))
    }

    fn digest(&self, mut hashes: Vec<u64>) -> String {
        hashes.extend(self.parameters.iter().flatten().map(|value| value.to_bits()));
        format!("{:016x}", xxh3_64(bytemuck::cast_slice(&hashes)))
    }
}

/// Begins a job, and returns what to call after each of its `total` items.
pub fn counter(job: &str, total: usize, progress: &dyn Progress) -> impl Fn() -> Result<()> + Sync {
    progress.begin(job, 0.0);
    let done = AtomicUsize::new(0);
    move || {
        let done = done.fetch_add(1, Ordering::Relaxed) + 1;
        if done.is_multiple_of(total.div_ceil(1000)) {
            progress.advance(done as f64 / total as f64, &format!("frame {done} of {total}"));
        }
        Ok(progress.check_stop()?)
    }
}
