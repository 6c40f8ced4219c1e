//! Trajectories on disk, read a frame at a time. A frame in memory is `[x, y(, z), channel]`.

mod description;
mod layout;
mod normalisation;
mod npy;
mod split;
mod symmetry;
mod writer;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

pub use description::Description;
pub use layout::Layout;
pub use normalisation::{Moments, Normalisation};
pub use npy::Npy;
pub use split::{Clip, Split};
pub use symmetry::{SMOKE_FIELDS, Symmetry, SymmetryGroup};
pub use writer::Writer;

use self::layout::Selection;
use crate::config;

/// The fingerprint reads about this many values, spread evenly, so that it stays quick on any source.
const FINGERPRINT_VALUES: usize = 1 << 28;

pub struct Dataset {
    pub path: PathBuf,
    pub layout: Layout,
    selection: Selection,
    array: Npy,
}

impl Dataset {
    pub fn open(settings: &config::Data) -> Result<Self> {
        let path = &settings.path;
        let array = Npy::open(path)?;
        let (layout, selection) = Layout::of(&array.shape, Description::read(path)?.as_ref(), settings)
            .with_context(|| format!("{} has the shape {:?}", path.display(), array.shape))?;
        Ok(Self { path: path.clone(), layout, selection, array })
    }

    /// Reads the spatial axes in this order, if they are the ones that the source has.
    pub fn order_axes(&mut self, names: &[char]) {
        let Layout { grid, axis_names, .. } = &mut self.layout;
        let order: Vec<usize> =
            names.iter().filter_map(|name| axis_names.iter().position(|known| known == name)).collect();
        if order.len() == names.len() && order.len() == grid.dims() {
            fn permute<T: Copy>(values: &mut [T], order: &[usize]) {
                let old = values.to_vec();
                values.iter_mut().zip(order).for_each(|(value, &from)| *value = old[from]);
            }
            permute(&mut self.selection.space_axes[3 - order.len()..], &order);
            permute(&mut grid.shape, &order);
            permute(&mut grid.boundary, &order);
            permute(axis_names, &order);
        }
    }

    /// Whether the source names its own axes.
    pub fn is_described(path: &Path) -> bool {
        Description::path(path).exists()
    }

    /// Reads one frame in physical units.
    pub fn read(&self, trajectory: usize, time: usize, frame: &mut [f32]) -> Result<()> {
        let Selection { trajectory_axis, time_axis, channel_axis, space_axes, channels, time_stride } = &self.selection;
        let stride = |axis: &Option<usize>| axis.map_or(0, |axis| self.array.strides[axis]);
        let start = trajectory * stride(trajectory_axis) + time * time_stride * stride(time_axis);
        let ([_, ny, nz], [sx, sy, sz]) = (self.layout.grid.extent(), space_axes.each_ref().map(stride));
        for (line, values) in frame.chunks_exact_mut(nz * channels.len()).enumerate() {
            for (slot, channel) in channels.iter().enumerate() {
                let first = start + line / ny * sx + line % ny * sy + channel * stride(channel_axis);
                self.array.read(first, sz, values[slot..].iter_mut().step_by(channels.len()));
            }
        }
        self.array.done_with(frame.len());
        if !frame.iter().fold(true, |finite, value| finite & value.is_finite()) {
            bail!(
                "{} has NaN or an infinite value in trajectory {trajectory}, frame {}; fill in or remove such values",
                self.path.display(),
                time * time_stride
            );
        }
        Ok(())
    }

    /// The `step`-th frame of each clip, one after another.
    pub fn read_step(&self, clips: &[Clip], step: usize) -> Result<Vec<f32>> {
        let mut frames = vec![0.0; clips.len() * self.layout.frame_len()];
        let slots = frames.par_chunks_mut(self.layout.frame_len()).zip(clips);
        slots.try_for_each(|(frame, clip)| self.read(clip.trajectory, clip.start + step, frame))?;
        Ok(frames)
    }

    /// `summarise` of each frame, in order. Of several bad frames, the first is the one reported.
    fn map_frames<T: Send>(&self, frames: &[(usize, usize)], summarise: impl Fn(&[f32]) -> T + Sync) -> Result<Vec<T>> {
        let results = frames.par_iter().map_init(
            || vec![0.0; self.layout.frame_len()],
            |frame, &(trajectory, time)| self.read(trajectory, time, frame).map(|()| summarise(frame)),
        );
        results.collect::<Vec<_>>().into_iter().collect()
    }

    /// A hash of the values as they are read.
    pub fn fingerprint(&self) -> Result<String> {
        let Layout { trajectories, frames, .. } = self.layout;
        let skip = (trajectories * frames * self.layout.frame_len()).div_ceil(FINGERPRINT_VALUES);
        let sampled: Vec<_> =
            (0..trajectories * frames).step_by(skip).map(|index| (index / frames, index % frames)).collect();
        self.fingerprint_of(&sampled)
    }

    /// A hash of these `(trajectory, time)` frames.
    pub fn fingerprint_of(&self, frames: &[(usize, usize)]) -> Result<String> {
        let hashes = self.map_frames(frames, |frame| xxh3_64(bytemuck::cast_slice(frame)))?;
        Ok(format!("{:016x}", xxh3_64(bytemuck::cast_slice(&hashes))))
    }
}
