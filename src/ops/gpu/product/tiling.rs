//! How a product is cut into tiles, and what multiplies them.

use burn::tensor::DType;
use cubecl::ir::{ElemType, FloatKind};
use cubecl::prelude::*;

use super::super::memory::{CubeTensor, element, processors, widest_vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Engine {
    /// Plain f32 arithmetic.
    Scalar,
    /// Matrix units, in fragments of `[m, n, k]`, by planes of this many units.
    Fragments([usize; 3], usize),
    /// Hopper's matrix units, which read shared memory themselves, on this PTX type.
    Warpgroups(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub engine: Engine,
    /// A cube's tile of the result, and how far along the sum each step takes it.
    pub height: usize,
    pub width: usize,
    pub depth: usize,
    pub units: usize,
    /// Steps whose operands are in shared memory or on their way there.
    pub stages: usize,
    /// Values in a vector of shared memory.
    pub chunk: usize,
    /// Whether the device copies to shared memory in the background.
    pub asynchronous: bool,
    /// Not for narrow planes, as in software: each unit has many turns, and compiling them all takes seconds.
    pub unrolled: bool,
}

/// Floats by which a row of the result's tile is longer than the tile, which keeps rows on different banks.
pub const RESULT_PADDING: usize = 8;

/// The fragments in which the device multiplies this type into f32 sums.
pub fn matrix_unit(client: &Client, element: ElemType) -> Option<Engine> {
    let (hardware, sums) = (&client.properties().hardware, ElemType::Float(FloatKind::F32));
    let shapes = client.features().matmul.cmma.iter().filter(|shape| {
        (shape.a_type, shape.b_type, shape.cd_type) == (element, element, sums)
            && shape.m.max(shape.n).max(shape.k) <= 16
    });
    let shape = shapes.map(|shape| [shape.m, shape.n, shape.k].map(|len| len as usize)).max()?;
    (hardware.plane_size_min == hardware.plane_size_max)
        .then_some(Engine::Fragments(shape, hardware.plane_size_max as usize))
}

impl Tiling {
    /// For `batches` products of `[m, n, k]`. If the sum may be `split`, the cubes need not fill the device.
    pub fn choose(operand: &CubeTensor, [m, n, k]: [usize; 3], batches: usize, split: bool) -> Self {
        let (client, chunk) = (&operand.client, widest_vector(operand));
        let asynchronous = client.features().copy_async && client.name() == "cuda";
        let unrolled = client.properties().hardware.plane_size_max >= 32;
        let base = Self {
            engine: Engine::Scalar,
            height: 64,
            width: 64,
            depth: 16,
            units: 256,
            stages: 2,
            chunk,
            asynchronous,
            unrolled,
        };
        let suits = |&(height, width): &(usize, usize)| {
            let wastes = |len: usize, tile: usize| 8 * len.next_multiple_of(tile) > 9 * len.next_multiple_of(64);
            let cubes = m.div_ceil(height) * n.div_ceil(width) * batches * if split { k.div_ceil(512) } else { 1 };
            !wastes(m, height) && !wastes(n, width) && 10 * cubes >= 9 * processors(client)
        };
        let (height, width) = [(128, 128), (128, 64), (64, 128)].into_iter().find(suits).unwrap_or((64, 64));
        let candidates = match (operand.elem_size(), matrix_unit(client, element(operand))) {
            (2, _) if client.properties().identity.fingerprint == "ptx_sm90" => {
                let engine = Engine::Warpgroups(if operand.dtype == DType::F16 { "f16" } else { "bf16" });
                let stages = if height * width == 64 * 64 { 4 } else { 3 };
                vec![Self { engine, height, width, depth: 64, units: 128, stages, ..base }]
            }
            (2, Some(engine @ Engine::Fragments(_, plane))) => {
                let small = Self { engine, units: 4 * plane, ..base };
                let deep = Self { depth: 32, stages: if asynchronous { 3 } else { 2 }, ..small };
                let large = Self { height, width: width.min(64 * 128 / height), ..deep };
                if unrolled { vec![large, deep, small] } else { vec![Self { height: 32, width: 32, ..small }] }
            }
            _ => vec![base, Self { depth: 8, ..base }],
        };
        let fits = |tiling: &&Self| tiling.shared_bytes(operand) <= client.properties().hardware.max_shared_memory_size;
        *candidates.iter().find(fits).unwrap_or(&candidates[candidates.len() - 1])
    }

    /// Whether the result's tile takes the place of the operands'. That needs stores that ignore types.
    pub fn reuses_stages(&self) -> bool {
        matches!(self.engine, Engine::Warpgroups(_))
    }

    /// At most.
    pub fn shared_bytes(&self, operand: &CubeTensor) -> usize {
        let stage =
            [self.height, self.width].map(|side| self.vectors(side, self.depth).max(self.vectors(self.depth, side)));
        let operands = self.stages * (stage[0] + stage[1]) * self.chunk * operand.elem_size();
        let result = 4 * self.height * (self.width + RESULT_PADDING);
        if self.reuses_stages() { operands.max(result) } else { operands + result }
    }

    /// Vectors from one row of an operand's tile to the next. Padding or a swizzle keeps rows on different banks.
    pub fn pitch(&self, cols: usize) -> usize {
        match self.engine {
            Engine::Scalar => cols / self.chunk + 1,
            Engine::Fragments(..) => (cols + 8) / self.chunk,
            Engine::Warpgroups(_) => cols / self.chunk,
        }
    }

    pub fn vectors(&self, rows: usize, cols: usize) -> usize {
        rows * self.pitch(cols)
    }
}
