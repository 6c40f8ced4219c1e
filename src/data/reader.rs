//! Reads frames as planes, `[channel, x, y(, z)]`, taking together those that lie together in the source.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::series::{Segment, Series};
use super::track::{Block, Sampling};
use crate::spool::Spool;

/// Values that one thread reads at a time, unless a frame has more.
const GROUP_VALUES: usize = 1 << 24;
/// Reading a frame may bring this many values that are not its own before a cache pays.
const TOLERATED_WASTE: usize = 1 << 14;

/// A trajectory and a time.
pub type FrameId = (usize, usize);

pub struct Reader {
    /// `[track][trajectory]`.
    pub columns: Vec<Vec<Series>>,
    /// Each one's column, and its place there.
    pub channels: Vec<(usize, usize)>,
    /// If the last channel is a mask: how many of the first it applies to.
    pub masked: Option<usize>,
    /// Of each piece.
    pub files: Vec<PathBuf>,
    pub sampling: Sampling,
    pub time_stride: usize,
    pub origins: Vec<f64>,
    pub cache: Option<Cache>,
}

pub struct Cache {
    file: Spool,
    slots: HashMap<FrameId, usize>,
}

impl Reader {
    fn cells(&self) -> usize {
        self.sampling.axes.iter().map(|axis| axis.2).product()
    }

    fn frame_len(&self) -> usize {
        self.cells() * (self.channels.len() - usize::from(self.masked.is_some()))
    }

    /// The segment that has a frame, and the frame's trajectory and time there.
    fn locate(&self, column: usize, (trajectory, time): FrameId) -> (&Segment, [usize; 2]) {
        let (series, time) = (&self.columns[column][trajectory], time * self.time_stride);
        let segment = &series[series.partition_point(|segment| segment.start <= time) - 1];
        (segment, [segment.trajectory, time - segment.start])
    }

    /// The trajectories and the times that are read together with a frame.
    fn grain(&self, frame: FrameId) -> [usize; 2] {
        let tracks = || (0..self.columns.len()).map(|column| &self.locate(column, frame).0.track);
        let [n, t] = tracks().map(|track| track.grain()).fold([1, 1], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
        let values: usize = tracks().map(|track| track.channels.len() * track.shape().iter().product::<usize>()).sum();
        let room = (GROUP_VALUES / values).max(1);
        let n = n.min(room);
        [n, t.min(room / n)]
    }

    /// Whether frames in random order would cost much more than the same frames in the source's order.
    pub fn needs_cache(&self) -> bool {
        self.columns.iter().any(|column| {
            let [n, t] = column[0][0].track.grain();
            n * t > 1 && (n * t - 1).saturating_mul(self.cells()) > TOLERATED_WASTE
        })
    }

    /// The indices of `frames`, in groups that are read at once.
    fn groups(&self, frames: &[FrameId]) -> Vec<Vec<usize>> {
        let (mut groups, mut places, mut grains) = (Vec::<Vec<usize>>::new(), HashMap::new(), HashMap::new());
        for (index, &frame) in frames.iter().enumerate() {
            let (segment, [trajectory, time]) = self.locate(0, frame);
            let [n, t] = *grains.entry(segment.piece).or_insert_with(|| self.grain(frame));
            let place = *places.entry((segment.piece, trajectory / n, time / t)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(index);
        }
        groups
    }

    /// For each column, the box around these frames in each piece that has some.
    fn read_blocks(&self, frames: impl Iterator<Item = FrameId> + Clone) -> Result<Vec<HashMap<usize, Block<'_>>>> {
        let of_column = |column: usize| {
            let mut boxes = HashMap::new();
            for (segment, place) in frames.clone().map(|frame| self.locate(column, frame)) {
                let (_, low, high) = boxes.entry(segment.piece).or_insert((&segment.track, place, place));
                (*low, *high) =
                    ([0, 1].map(|axis| low[axis].min(place[axis])), [0, 1].map(|axis| high[axis].max(place[axis])));
            }
            let blocks = boxes.into_iter().map(|(piece, (track, low, high))| {
                let failure = || format!("cannot read {} in {}", track.name, self.files[piece].display());
                Ok((piece, track.read(low[0]..high[0] + 1, low[1]..high[1] + 1).with_context(failure)?))
            });
            blocks.collect()
        };
        (0..self.columns.len()).map(of_column).collect()
    }

    fn assemble(&self, blocks: &[HashMap<usize, Block>], frame: FrameId, planes: &mut [f32]) -> Result<()> {
        let cells = self.cells();
        for (index, (&(column, channel), plane)) in self.channels.iter().zip(planes.chunks_exact_mut(cells)).enumerate()
        {
            let origin = self.origins.get(index).copied().unwrap_or(0.0);
            let (segment, place) = self.locate(column, frame);
            blocks[column][&segment.piece].read_plane(place, channel, origin, &self.sampling, plane);
            if plane.iter().fold(false, |found, value| found | value.is_infinite()) {
                bail!(
                    "{} has an infinite value, or one beyond float32, in trajectory {}, frame {}; mend it, or mark it as missing with NaN",
                    self.files[segment.piece].display(),
                    place[0],
                    place[1]
                );
            }
        }
        let (stored, mask) = planes.split_at_mut(self.frame_len());
        for plane in stored.chunks_exact_mut(cells).take(self.masked.unwrap_or(0)) {
            plane.iter_mut().zip(&*mask).filter(|(_, mask)| **mask != 0.0).for_each(|(value, _)| *value = f32::NAN);
        }
        Ok(())
    }

    /// What `visit` makes of each frame, given its index and its planes. Of several errors, the first is returned.
    pub fn map<T: Send>(
        &self,
        frames: &[FrameId],
        visit: impl Fn(usize, &[f32]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let len = self.frame_len();
        if let Some(Cache { file, slots }) =
            self.cache.as_ref().filter(|cache| frames.iter().all(|frame| cache.slots.contains_key(frame)))
        {
            let visits = frames.par_iter().enumerate().map_init(
                || vec![0.0; len],
                |planes, (index, frame)| file.read(slots[frame], planes).and_then(|()| visit(index, planes)),
            );
            return visits.collect::<Vec<_>>().into_iter().collect();
        }
        // After an error, later groups are skipped: they could only fail later.
        let (spare, failed) = (Mutex::new(Vec::new()), AtomicUsize::new(usize::MAX));
        let spare = || spare.lock().unwrap_or_else(PoisonError::into_inner);
        let groups = self.groups(frames).into_par_iter().map(|group| {
            if group[0] > failed.load(Relaxed) {
                return Ok(Vec::new());
            }
            let read = || {
                let (blocks, mut planes) =
                    (self.read_blocks(group.iter().map(|&index| frames[index]))?, spare().pop().unwrap_or(Vec::new()));
                planes.resize(self.cells() * self.channels.len(), 0.0);
                let mut one = |index: usize| {
                    self.assemble(&blocks, frames[index], &mut planes)
                        .and_then(|()| Ok((index, visit(index, &planes[..len])?)))
                };
                let results = group.iter().map(|&index| one(index)).collect::<Result<Vec<_>>>();
                spare().push(planes);
                results
            };
            read().inspect_err(|_| _ = failed.fetch_min(group[0], Relaxed))
        });
        let mut results: Vec<_> =
            groups.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        results.sort_unstable_by_key(|result| result.0);
        Ok(results.into_iter().map(|result| result.1).collect())
    }

    /// Copies these frames to a file in `folder`. `tick` is called for each.
    pub fn fill_cache(
        &mut self,
        frames: &[FrameId],
        folder: &Path,
        tick: impl Fn() -> Result<()> + Sync,
    ) -> Result<()> {
        let failure = "cannot cache the frames, which this source cannot give one at a time";
        let file = Spool::new(folder, frames.len(), self.frame_len(), failure)?;
        self.map(frames, |slot, planes| file.write(slot, planes).and_then(|()| tick()))?;
        self.cache = Some(Cache { file, slots: frames.iter().copied().zip(0..).collect() });
        Ok(())
    }
}
