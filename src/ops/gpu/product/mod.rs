//! Batched matrix products of operands in any layout, with f32 sums.

mod emit;
mod fetch;
mod fragments;
mod kernel;
mod layout;
mod scalar;
mod tiling;
mod warpgroups;

use burn::tensor::DType;

pub use emit::Partner;
pub use layout::{Layout, Reach, Steps, product};
pub use tiling::matrix_unit;

use self::emit::Finish;
use self::kernel::{Access, Plan};
use self::tiling::{Engine, Tiling};
use super::memory::{CubeTensor, buffer, cubes, element, empty, processors};
use crate::ops::Activation;

/// A batch of matrices in a buffer.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    tensor: &'a CubeTensor,
    start: usize,
    layout: Layout,
    transposed: bool,
    padded: bool,
}

impl<'a> Matrix<'a> {
    pub fn new(tensor: &'a CubeTensor, start: usize, layout: Layout) -> Self {
        Self { tensor, start, layout, transposed: false, padded: false }
    }

    pub fn dense(tensor: &'a CubeTensor, rows: usize, cols: usize) -> Self {
        Self::new(tensor, 0, Layout::dense(rows, cols))
    }

    /// For an operand only.
    pub fn transposed(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// Promises zeros after each row, up to a whole vector.
    pub fn padded(self) -> Self {
        Self { padded: true, ..self }
    }

    /// As a matrix of `[rows, cols]`, by vectors of `widest` if its layout allows.
    fn access(&self, [rows, cols]: [usize; 2], widest: usize) -> Access {
        let whole = self.padded || if self.transposed { rows } else { cols }.is_multiple_of(widest);
        let vectors = self.layout.in_vectors(widest).filter(|_| whole && self.start.is_multiple_of(widest));
        Access {
            layout: vectors.unwrap_or(self.layout),
            transposed: self.transposed,
            vector: vectors.map_or(1, |_| widest),
        }
    }
}

/// What is folded into a product. Its buffers have the result's type and layout, but for the bias.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// f32 values, one for each column, and where they start.
    pub bias: Option<(&'a CubeTensor, usize)>,
    pub partner: Option<(Partner, &'a CubeTensor)>,
    /// Where the result's activation goes.
    pub activated: Option<(Activation, &'a CubeTensor)>,
}

impl<'a> Extras<'a> {
    pub fn adding(addend: Option<&'a CubeTensor>) -> Self {
        Self { partner: addend.map(|addend| (Partner::Addend, addend)), ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub left: Matrix<'a>,
    pub right: Matrix<'a>,
    /// The result is `m` by `n`, and each of its entries is a sum of `k` terms.
    pub size: [usize; 3],
    pub batches: usize,
}

/// Steps that a part of a split sum has at least, which pays for storing it.
const SHORTEST_PART: usize = 4;

impl Product<'_> {
    pub fn write(&self, result: Matrix, extras: Extras) {
        let tiling = Tiling::choose(self.left.tensor, self.size, self.batches, false);
        self.launch(tiling, result, extras, 1, false);
    }

    pub fn add_to(&self, result: Matrix) {
        self.write(result, Extras { partner: Some((Partner::Earlier, self.left.tensor)), ..Extras::default() });
    }

    /// For a long sum into a small result: f32 `[part, batch, row, n]`, whose parts add up to the product.
    /// With `ones`, a left operand that is transposed gets a last row of ones, which sums the right one's columns.
    pub fn in_parts(&self, ones: bool) -> CubeTensor {
        let ([m, n, k], client) = (self.size, &self.left.tensor.client);
        let rows = m + usize::from(ones);
        let tiling = Tiling::choose(self.left.tensor, [rows, n, k], self.batches, true);
        let (tiles, steps) = (rows.div_ceil(tiling.height) * n.div_ceil(tiling.width), k.div_ceil(tiling.depth));
        let resident =
            (client.properties().hardware.max_shared_memory_size / tiling.shared_bytes(self.left.tensor)).clamp(1, 3);
        let parts = (resident * processors(client) / (tiles * self.batches)).min(steps / SHORTEST_PART).max(1);
        let parts = steps.div_ceil(steps.div_ceil(parts));
        let result = empty(self.left.tensor, [parts, self.batches, rows, n], DType::F32);
        self.launch(tiling, Matrix::dense(&result, rows, n), Extras::default(), parts, ones);
        result
    }

    fn launch(&self, tiling: Tiling, result: Matrix, extras: Extras, parts: usize, ones: bool) {
        let (Self { left, right, size: [m, n, k], batches }, client) = (*self, &self.left.tensor.client);
        let steps = k.div_ceil(tiling.depth).div_ceil(parts);
        let plan = Plan {
            tiling,
            left: left.access([m, k], tiling.chunk),
            right: right.access([k, n], tiling.chunk),
            result: result.access([m, n], kernel::RUN),
            slots: tiling.stages.min(steps),
            ones,
            finish: Finish {
                biased: extras.bias.is_some(),
                partner: extras.partner.map_or(Partner::None, |(partner, _)| partner),
                activation: extras.activated.map(|(activation, _)| activation),
            },
        };
        let tiles = (m + usize::from(ones)).div_ceil(tiling.height) * n.div_ceil(tiling.width);
        let (bias, bias_start) = extras.bias.unwrap_or((left.tensor, 0));
        let launch = match tiling.engine {
            Engine::Scalar => kernel::product::launch_unchecked::<scalar::Scalar>,
            Engine::Fragments(..) => kernel::product::launch_unchecked::<fragments::Fragments>,
            Engine::Warpgroups(_) => kernel::product::launch_unchecked::<warpgroups::Warpgroups>,
        };
        // SAFETY: the kernel keeps within `size`, and the callers' layouts map that into their buffers.
        unsafe {
            launch(
                client,
                cubes(client, tiles * batches * parts),
                cubecl::CubeDim::new_1d(tiling.units as u32),
                tiling.chunk,
                plan.left.vector,
                plan.right.vector,
                plan.result.vector,
                buffer(left.tensor),
                buffer(right.tensor),
                buffer(bias),
                buffer(extras.partner.map_or(left.tensor, |(_, other)| other)),
                buffer(result.tensor),
                buffer(extras.activated.map_or(result.tensor, |(_, activated)| activated)),
                kernel::SizesLaunch::new(
                    m,
                    n,
                    k,
                    batches,
                    parts,
                    steps,
                    left.start / plan.left.vector,
                    right.start / plan.right.vector,
                    bias_start,
                    result.start / plan.result.vector,
                ),
                plan,
                [element(left.tensor), element(result.tensor)],
            );
        }
    }
}
