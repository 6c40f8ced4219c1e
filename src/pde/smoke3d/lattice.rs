//! Fields on a box with a layer of ghost cells, so that no stencil or lookup needs to know where the walls are.

use rayon::prelude::*;

pub struct Lattice {
    /// Without the ghosts.
    pub shape: [usize; 3],
    pub strides: [usize; 3],
}

/// The eight values around a point, and where between them it is.
pub struct Around {
    corners: [f32; 8],
    fractions: [f32; 3],
}

impl Around {
    #[inline(always)]
    pub fn value(&self) -> f32 {
        let between = |low: f32, high: f32, axis: usize| low + self.fractions[axis] * (high - low);
        let [a, b, c, d] = [0, 1, 2, 3].map(|corner| between(self.corners[corner], self.corners[corner + 4], 0));
        between(between(a, c, 1), between(b, d, 1), 2)
    }

    #[inline(always)]
    pub fn limit(&self, value: f32) -> f32 {
        let (low, high) =
            self.corners.iter().fold((f32::MAX, f32::MIN), |(low, high), &corner| (low.min(corner), high.max(corner)));
        value.max(low).min(high)
    }
}

impl Lattice {
    pub fn new(shape @ [_, ny, nz]: [usize; 3]) -> Self {
        Self { shape, strides: [(ny + 2) * (nz + 2), nz + 2, 1] }
    }

    pub fn len(&self) -> usize {
        (self.shape[0] + 2) * self.strides[0]
    }

    /// The indices of the real cells, in C order.
    pub fn cells(&self) -> impl Iterator<Item = usize> {
        let ([nx, ny, nz], [sx, sy, _]) = (self.shape, self.strides);
        (1..nx + 1).flat_map(move |x| (1..ny + 1).flat_map(move |y| (1..nz + 1).map(move |z| x * sx + y * sy + z)))
    }

    /// Which of those a place is.
    pub fn unpadded(&self, [x, y, z]: [usize; 3]) -> usize {
        ((x - 1) * self.shape[1] + y - 1) * self.shape[2] + z - 1
    }

    /// `value(index, place)` from place 1 up to `last` on each axis, and zero elsewhere.
    #[inline(always)]
    fn fill(&self, last: [usize; 3], value: impl Fn(usize, [usize; 3]) -> f32 + Sync) -> Vec<f32> {
        let (mut field, [sx, sy, _]) = (vec![0.0; self.len()], self.strides);
        field.par_chunks_mut(sx).enumerate().skip(1).take(last[0]).for_each(|(x, slab)| {
            for (y, line) in slab.chunks_mut(sy).enumerate().skip(1).take(last[1]) {
                for (z, entry) in line[..=last[2]].iter_mut().enumerate().skip(1) {
                    *entry = value(x * sx + y * sy + z, [x, y, z]);
                }
            }
        });
        field
    }

    /// A velocity component, from its values on the faces between cells.
    pub fn component(&self, axis: usize, value: impl Fn(usize, [usize; 3]) -> f32 + Sync) -> Vec<f32> {
        self.fill([0, 1, 2].map(|other| self.shape[other] - usize::from(other == axis)), value)
    }

    /// A field at the centres, whose ghosts repeat the cell next to them.
    pub fn scalar(&self, value: impl Fn(usize, [usize; 3]) -> f32 + Sync) -> Vec<f32> {
        let mut field = self.fill(self.shape, value);
        for (len, stride) in self.shape.into_iter().zip(self.strides).rev() {
            for block in field.chunks_mut((len + 2) * stride) {
                block.copy_within(stride..2 * stride, 0);
                block.copy_within(len * stride..(len + 1) * stride, (len + 1) * stride);
            }
        }
        field
    }

    /// At `place + travel · velocity`. Beyond the ghosts a field stays as it is in them.
    #[inline(always)]
    pub fn around(&self, field: &[f32], place: [usize; 3], velocity: [f32; 3], travel: f32) -> Around {
        let (mut first, mut fractions) = (0, [0.0; 3]);
        for axis in 0..3 {
            let (place, len) = (place[axis] as i32, self.shape[axis] as i32);
            let position = (place as f32 + travel * velocity[axis]).clamp(0.0, (len + 1) as f32);
            let cell = (position as i32).min(len);
            (first, fractions[axis]) = (first + cell as usize * self.strides[axis], position - cell as f32);
        }
        let [sx, sy, _] = self.strides;
        let block = &field[first..first + sx + sy + 2];
        Around { corners: [0, 1, sy, sy + 1, sx, sx + 1, sx + sy, sx + sy + 1].map(|offset| block[offset]), fractions }
    }
}
