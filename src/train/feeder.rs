//! Draws batches: on the host, or on a GPU that has room for all the samples.

use anyhow::Result;
use rand::RngExt;

use super::samples::{Pick, Samples};
use crate::config::Train;
use crate::device::Chosen;
use crate::model::FieldShape;
use crate::ops::{Gather, Inputs, Table};
use crate::progress::Progress;
use crate::random::{Random, generator, noise};
use crate::ranks;

/// Values that are read at a time for the GPU's copy.
const UPLOAD_LEN: usize = 1 << 24;

pub struct Feeder<'a> {
    samples: &'a dyn Samples,
    shape: FieldShape,
    settings: &'a Train,
    /// Of a window's fields, in frames from its first.
    offsets: Vec<usize>,
    passes: usize,
    table: Option<Table>,
}

impl<'a> Feeder<'a> {
    /// Windows are a frame and the `ahead` after it. With none, the frame is also its own target.
    pub fn new(samples: &'a dyn Samples, shape: &FieldShape, settings: &'a Train, ahead: usize, passes: usize) -> Self {
        let offsets = if ahead == 0 { vec![0, 0] } else { (0..=ahead).collect() };
        Self { samples, shape: shape.clone(), settings, offsets, passes, table: None }
    }

    /// Copies the samples to a GPU that has room for them. Noise is drawn on the host, so with it they stay there.
    pub fn move_to(&mut self, device: &Chosen, progress: &dyn Progress) -> Result<()> {
        let (frames, len) = (self.samples.frames(), self.shape.values());
        if self.settings.noise > 0.0 || !device.can_keep(frames * len) {
            return Ok(());
        }
        let table = Table::new(frames, len, &device.device);
        for picks in (0..frames).map(Pick::plain).collect::<Vec<_>>().chunks(UPLOAD_LEN.div_ceil(len)) {
            progress.check_stop()?;
            table.write(picks[0].frame, self.samples.read(picks)?);
        }
        self.table = Some(table);
        Ok(())
    }

    /// For each pass of a step: normalised inputs, then targets for each unrolled step.
    pub fn draw(&self, random: &mut Random) -> Result<Vec<Inputs>> {
        let ahead = self.offsets[self.offsets.len() - 1];
        let picks: Vec<Pick> = (0..self.settings.batch).map(|_| self.samples.pick(ahead, random)).collect();
        let (seed, own) = (random.random(), ranks::share_of(picks.len()));
        let size = own.len() / self.passes;
        let pass = |first: usize| match &self.table {
            Some(table) => {
                Ok(table.select(picks[first..][..size].iter().map(|pick| self.gather(pick)).collect(), &self.offsets))
            }
            None => self.read(&picks[first..][..size], seed, first).map(Inputs::Values),
        };
        own.step_by(size).map(pass).collect()
    }

    /// Each sample's noise follows from `seed` and its place in the batch, however that is cut up.
    fn read(&self, picks: &[Pick], seed: u64, first: usize) -> Result<Vec<Vec<f32>>> {
        let mut window: Vec<Vec<f32>> = Vec::new();
        for &offset in &self.offsets {
            let later: Vec<_> = picks.iter().map(|&pick| Pick { frame: pick.frame + offset, ..pick }).collect();
            window.push(if offset < window.len() { window[offset].clone() } else { self.samples.read(&later)? });
        }
        if self.settings.noise > 0.0 {
            let noise = (first..).flat_map(|sample| noise(&mut generator(seed, "noise", sample), self.shape.values()));
            let FieldShape { channels, context, .. } = self.shape;
            let own =
                window[0].iter_mut().zip(noise).enumerate().filter(|(index, _)| index % channels < channels - context);
            own.for_each(|(_, (value, noise))| *value += self.settings.noise as f32 * noise);
        }
        Ok(window)
    }

    /// The table is normalised already, so a channel that a symmetry moves or negates is normalised anew.
    fn gather(&self, pick: &Pick) -> Gather {
        let (offsets, sources) = pick.symmetry.sources(&self.shape.grid, self.shape.channels);
        let normalisation = self.samples.normalisation().widened(self.shape.channels);
        let gains = normalisation.gain();
        let channel = |(to, (from, sign)): (usize, (usize, f32))| {
            let (sign, mean) = (f64::from(sign), &normalisation.mean);
            (
                from,
                (sign * normalisation.deviation[from] * gains[to]) as f32,
                ((sign * mean[from] - mean[to]) * gains[to]) as f32,
            )
        };
        Gather { frame: pick.frame, offsets, channels: sources.into_iter().enumerate().map(channel).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Symmetries;
    use crate::data::{Layout, Normalisation, SMOKE_FIELDS, SymmetryGroup};
    use crate::grid::{Boundary, Grid};
    use crate::ops::{self, Replay};

    use crate::testing::{Quiet, assert_close, gpu};

    struct Noise(Layout, Normalisation);

    impl Samples for Noise {
        fn frames(&self) -> usize {
            9
        }

        fn pick(&self, ahead: usize, random: &mut Random) -> Pick {
            Pick {
                frame: random.random_range(0..9 - ahead),
                symmetry: SymmetryGroup::of(&self.0).unwrap().draw(random),
            }
        }

        fn read(&self, picks: &[Pick]) -> Result<Vec<f32>> {
            let frame = |pick: &Pick| {
                let mut frame = pick
                    .symmetry
                    .applied(&self.0.grid, noise(&mut generator(0, "frame", pick.frame), self.0.frame_len()));
                self.1.apply(&mut frame);
                frame
            };
            Ok(picks.iter().flat_map(frame).collect())
        }

        fn normalisation(&self) -> Normalisation {
            self.1.clone()
        }
    }

    #[test]
    #[ignore = "needs a GPU; .ci/run provides lavapipe"]
    fn a_gpu_draws_the_same_batches_as_the_host() {
        let grid = Grid { shape: vec![5, 5, 7], boundary: vec![Boundary::Wall; 3] };
        let (fields, axis_names) = (SMOKE_FIELDS.map(String::from).to_vec(), vec!['x', 'y', 'z']);
        let layout = Layout {
            trajectories: 1,
            frames: 9,
            fields,
            grid: grid.clone(),
            axis_names,
            time_step: None,
            symmetries: Symmetries::Smoke3d,
            ..Layout::default()
        };
        let samples =
            Noise(layout, Normalisation { mean: vec![0.3, -1.0, 2.0, 0.5], deviation: vec![1.0, 0.5, 3.0, 2.0] });
        let (shape, settings) = (FieldShape { grid, channels: 4, context: 0 }, Train { batch: 24, ..Train::default() });
        let [host, mut resident] = [(); 2].map(|()| Feeder::new(&samples, &shape, &settings, 2, 2));
        resident.move_to(gpu(), &Quiet).unwrap();
        assert!(resident.table.is_some());
        let [expected, actual] = [host, resident].map(|feeder| {
            let (mut replay, values) =
                (Replay::new(shape.batch(12), &gpu().device), std::cell::RefCell::new(Vec::new()));
            for inputs in feeder.draw(&mut generator(0, "batch", 0)).unwrap() {
                replay.feed(inputs);
                replay.run(|fields| values.borrow_mut().extend(fields.iter().cloned().flat_map(ops::values)));
            }
            values.into_inner()
        });
        assert_eq!(actual.len(), 24 * 3 * shape.values());
        assert_close(&actual, &expected, 1e-6, "batches");
    }
}
