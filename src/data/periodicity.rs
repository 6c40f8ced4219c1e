//! Tells from the values whether an axis joins up, where the source does not say.

use super::{Dataset, FrameId};
use crate::grid::Boundary;

/// It looks at this many frames, or as many as have these values.
const FRAMES: usize = 16;
const VALUES: usize = 1 << 22;
/// Fewer cells leave no interior to compare the seam with.
const SHORTEST: usize = 12;
/// The most that the seam may be rougher than the cells beside it, in mean square.
const ROUGHER: f64 = 3.0;
/// The most that the two ends may differ, as a share of what distant cells do.
const ALIKE: f64 = 0.5;
/// The least that the cells by the seam must vary, as a share of what those in the middle do. Ends at rest tell nothing.
const LIVELY: f64 = 0.05;

/// Sums of squares over the lines along one axis.
#[derive(Default)]
struct Seam {
    /// Fourth differences, which a kink or a repeated cell shows up in: across the seam, and beside it.
    rough: [f64; 2],
    /// Differences: across the seam, across half of the axis, beside the seam and in the middle.
    steps: [f64; 4],
}

impl Seam {
    fn add(&mut self, line: impl Fn(usize) -> f64, len: usize) {
        let at = |place: usize| line(place % len);
        let fourth =
            |first: usize| at(first) - 4.0 * at(first + 1) + 6.0 * at(first + 2) - 4.0 * at(first + 3) + at(first + 4);
        let pair = |first: f64, second: f64| first * first + second * second;
        let step = |first: usize, by: usize| at(first + by) - at(first);
        let rough = [pair(fourth(len - 3), fourth(len - 2)), pair(fourth(0), fourth(len - 5))];
        let steps = [
            2.0 * step(len - 1, 1).powi(2),
            pair(step(0, len / 2), step(len - 1, len / 2)),
            pair(step(0, 1), step(len - 2, 1)),
            pair(step(len / 2, 1), step(len / 4, 1)),
        ];
        if rough.iter().chain(&steps).all(|value| value.is_finite()) {
            self.rough
                .iter_mut()
                .chain(&mut self.steps)
                .zip(rough.into_iter().chain(steps))
                .for_each(|(sum, term)| *sum += term);
        }
    }

    /// Nothing, if the field does not vary along the axis.
    fn is_smooth(&self) -> Option<bool> {
        let Self { rough: [seam, beside], steps: [across, distant, near, middle] } = *self;
        (distant > 0.0).then_some(
            seam <= ROUGHER * beside
                && across <= ALIKE * distant
                && across <= ROUGHER * near
                && near >= LIVELY * middle,
        )
    }
}

/// Whether every field that varies along an axis runs on smoothly from its end to its start. Frames are `[channel, cell]`.
fn joins_up(frames: &[Vec<f32>], shape: &[usize], axis: usize) -> bool {
    let (cells, len, stride): (usize, _, usize) =
        (shape.iter().product(), shape[axis], shape[axis + 1..].iter().product());
    let verdicts = (0..frames.first().map_or(0, Vec::len) / cells).filter_map(|channel| {
        let mut seam = Seam::default();
        for block in frames.iter().flat_map(|frame| frame[channel * cells..][..cells].chunks(len * stride)) {
            (0..stride).for_each(|line| seam.add(|place| block[place * stride + line].into(), len));
        }
        seam.is_smooth()
    });
    len >= SHORTEST && verdicts.reduce(|all, one| all && one) == Some(true)
}

impl Dataset {
    /// Makes periodic those of the unknown axes that join up.
    pub(super) fn find_periodic_axes(&mut self) {
        let layout = &self.layout;
        if self.unknown_boundaries.is_empty() {
            return;
        }
        let count = (VALUES / layout.frame_len()).clamp(1, FRAMES);
        let frame = |index: usize| {
            let trajectory = index * layout.trajectories / count;
            (trajectory, layout.len_of(trajectory) * (2 * index + 1) / (2 * count))
        };
        let mut ids: Vec<FrameId> = (0..count).map(frame).collect();
        ids.dedup();
        // Frames that cannot be read are reported by whatever needs them.
        let frames = self.map_planes(&ids, |_, planes| Ok(planes[..layout.frame_len()].to_vec())).unwrap_or_default();
        for axis in 0..layout.grid.dims() {
            if self.unknown_boundaries.contains(&self.layout.axis_names[axis])
                && joins_up(&frames, &self.layout.grid.shape, axis)
            {
                self.layout.grid.boundary[axis] = Boundary::Periodic;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::{PI, TAU};

    use super::*;
    use crate::testing::{for_cases, noise};

    /// Whether each axis joins up, for sums of `mode(k, x, phase)` along the first and of whole waves along the second.
    fn verdicts(name: &str, mode: impl Fn(f32, f32, f32) -> f32 + Sync, expected: [bool; 2]) {
        for_cases(name, 10, |random| {
            let frame = |_| {
                let terms = noise(random, 3 * 25);
                let cell = |cell: usize| {
                    let (x, y) = (((cell / 24) as f32 + 0.5) / 40.0, (cell % 24) as f32 / 24.0);
                    let term = |(index, term): (usize, &[f32])| {
                        term[0]
                            * mode((1 + index / 5) as f32, x, 9.0 * term[1])
                            * (TAU * (index % 5) as f32 * y + 9.0 * term[2]).sin()
                    };
                    terms.chunks(3).enumerate().map(term).sum()
                };
                (0..40 * 24).map(cell).collect()
            };
            let frames: Vec<_> = (0..FRAMES).map(frame).collect();
            assert_eq!([0, 1].map(|axis| joins_up(&frames, &[40, 24], axis)), expected, "{name}");
        });
    }

    #[test]
    fn only_whole_waves_join_up() {
        verdicts("periodic", |k, x, phase| (TAU * k * x + phase).sin(), [true, true]);
        verdicts("held at zero", |k, x, _| (PI * k * x).sin(), [false, true]);
        verdicts("insulated", |k, x, _| (PI * k * x).cos(), [false, true]);
        verdicts(
            "at rest by the walls",
            |k, x, phase| (TAU * k * x + phase).sin() * (-40.0 * (x - 0.5).powi(2)).exp(),
            [false, true],
        );
        verdicts("the end repeats the start", |k, x, phase| (TAU * k * x * 40.0 / 39.0 + phase).sin(), [false, true]);
    }

    #[test]
    fn noise_does_not_join_up() {
        for_cases("noise", 10, |random| assert!(!joins_up(&[noise(random, 30 * 200)], &[30, 200], 0)));
    }
}
