//! A convolution, or its transpose, as products that skip no work and repeat none.
//!
//! Where an axis grows, by upsampling or by undoing a stride, the cells written fall into phases, each of which
//! reads fewer cells than the kernel has taps. Taps that read the same cell are summed beforehand.

use super::product::{Layout, Reach, product};
use crate::grid::{Boundary, unravel};
use crate::ops::ConvAxis;

pub struct Phases {
    read: [Reach; 3],
    write: [Reach; 3],
    /// For each axis, `[phase, tap, tap of the kernel]`.
    mixes: [Vec<f32>; 3],
    kernel: [usize; 3],
}

/// A tap of the kernel joins a phase to the cell at this offset.
struct Link {
    phase: usize,
    offset: isize,
    tap: usize,
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The reading, the writing and the mix of one axis, whose input has `len` cells.
fn axis_phases(axis: ConvAxis, len: usize, transposed: bool) -> (Reach, Reach, Vec<f32>) {
    let ConvAxis { kernel, stride, dilation, upsample, boundary } = axis;
    let periodic = boundary == Boundary::Periodic;
    assert!(stride <= 2 && upsample <= 2 && (!periodic || (len * upsample).is_multiple_of(stride)));
    let (phases, step, from, to, direction) = match transposed {
        false => (upsample, stride, len, axis.output_len(len), 1),
        true => (stride, upsample, axis.output_len(len), len, -1),
    };
    let mut links = Vec::new();
    for (phase, tap) in (0..phases).flat_map(|phase| (0..kernel).map(move |tap| (phase, tap))) {
        let (shift, divisor) = ((dilation * tap) as isize - axis.reach(), phases as isize);
        let offsets: Vec<isize> = match transposed {
            false => vec![((step * phase) as isize + shift).div_euclid(divisor)],
            true => {
                let copies = (0..step).map(|copy| (step * phase + copy) as isize - shift);
                copies.filter(|fine| fine % divisor == 0).map(|fine| fine / divisor).collect()
            }
        };
        links.extend(offsets.into_iter().map(|offset| Link { phase, offset, tap }));
    }
    // In the order of the kernel's taps, so that a plain convolution needs no mix.
    let first = [0, 1].map(|phase| {
        let offsets = links.iter().filter(|link| link.phase == phase).map(|link| link.offset);
        offsets.min_by_key(|offset| direction * offset).unwrap_or(0)
    });
    let distance = |link: &Link| (link.offset - first[link.phase]).unsigned_abs();
    let spacing = links.iter().map(distance).fold(0, greatest_common_divisor).max(1);
    let taps = links.iter().map(distance).max().unwrap_or(0) / spacing + 1;
    let mut mix = vec![0.0; phases * taps * kernel];
    for link in &links {
        mix[(link.phase * taps + distance(link) / spacing) * kernel + link.tap] += 1.0;
    }
    let read = Reach {
        len: from,
        periodic,
        first: first[0],
        positions: to.div_ceil(phases),
        step: step as isize,
        phases,
        phase_step: first[1] - first[0],
        taps,
        tap_step: direction * spacing as isize,
    };
    (read, Reach { len: to, periodic: false, first: 0, step: phases as isize, phase_step: 1, taps: 1, ..read }, mix)
}

impl Phases {
    pub fn new(axes: [ConvAxis; 3], input_extent: [usize; 3], transposed: bool) -> Self {
        let [x, y, z] = [0, 1, 2].map(|axis| axis_phases(axes[axis], input_extent[axis], transposed));
        Self {
            read: [x.0, y.0, z.0],
            write: [x.1, y.1, z.1],
            mixes: [x.2, y.2, z.2],
            kernel: axes.map(|axis| axis.kernel),
        }
    }

    pub fn count(&self) -> usize {
        product(&self.read, |axis| axis.phases)
    }

    pub fn taps(&self) -> usize {
        product(&self.read, |axis| axis.taps)
    }

    /// Cells of a sample in each phase.
    pub fn positions(&self) -> usize {
        product(&self.read, |axis| axis.positions)
    }

    pub fn read(&self, channels: usize) -> Layout {
        Layout::cells(self.read, channels)
    }

    pub fn write(&self, channels: usize) -> Layout {
        Layout::cells(self.write, channels)
    }

    /// `[phase, tap, tap of the kernel]`: what makes each phase's weights, unless they are the kernel's own.
    pub fn mix(&self) -> Option<Vec<f32>> {
        let (taps, kernel_taps) = (self.taps(), self.kernel.iter().product::<usize>());
        if self.count() == 1 && taps == kernel_taps {
            let unmixed = |(mix, kernel): (&Vec<f32>, usize)| {
                mix.iter().enumerate().all(|(at, &share)| share == f32::from(at % (kernel + 1) == 0))
            };
            if self.mixes.iter().zip(self.kernel).all(unmixed) {
                return None;
            }
        }
        let share = |index: usize| {
            let phase = unravel(index / (taps * kernel_taps), self.read.map(|axis| axis.phases));
            let tap = unravel(index / kernel_taps % taps, self.read.map(|axis| axis.taps));
            let source = unravel(index % kernel_taps, self.kernel);
            let along =
                |axis: usize| (phase[axis] * self.read[axis].taps + tap[axis]) * self.kernel[axis] + source[axis];
            (0..3).map(|axis| self.mixes[axis][along(axis)]).product::<f32>()
        };
        Some((0..self.count() * taps * kernel_taps).map(share).collect())
    }
}
