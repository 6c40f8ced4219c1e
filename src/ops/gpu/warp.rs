//! The warp, with a unit for each head of each cell. Going back, a cell looks for the cells that read it, so that
//! nothing is scattered.

use burn::backend::Cube;
use burn_cubecl::ops::numeric::add;
use cubecl::prelude::*;

use super::memory::{CubeTensor, buffer, cubes_for, element, empty, empty_like, units};
use crate::grid::{Boundary, three_axes};
use crate::ops::autodiff::{InputGradient, Operation};
use crate::ops::warp::{HEAD, Heads, REACH};

#[derive(Debug)]
pub struct Warp(pub Heads);

/// A plane has a first axis of one cell, along which nothing moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Geometry {
    extent: [usize; 3],
    periodic: [bool; 3],
    dims: usize,
    heads: usize,
}

impl Geometry {
    fn cells(self) -> usize {
        self.extent.iter().product()
    }

    fn stride(self, axis: usize) -> usize {
        self.extent[axis + 1..].iter().product()
    }

    fn width(self) -> usize {
        self.heads * (HEAD + self.dims)
    }

    /// How many cells along an axis could read a given one.
    fn window(self, axis: usize) -> usize {
        self.extent[axis].min(2 * REACH + 1)
    }
}

impl Warp {
    /// With the number of units.
    fn geometry(&self) -> (Geometry, usize) {
        let (Heads { shape: [batch, nx, ny, nz, _], boundary }, heads) = (&self.0, self.0.count());
        let periodic = three_axes(boundary, Boundary::Wall).map(|boundary| boundary == Boundary::Periodic);
        (Geometry { extent: [*nx, *ny, *nz], periodic, dims: boundary.len(), heads }, batch * nx * ny * nz * heads)
    }
}

impl Operation<Cube> for Warp {
    type Saved = ();

    fn learns(&self) -> bool {
        false
    }

    fn forward(&self, input: &CubeTensor, _: Option<&CubeTensor>) -> (CubeTensor, ()) {
        let (output, (geometry, count), client) =
            (empty(input, self.0.output_shape(), input.dtype), self.geometry(), &input.client);
        // SAFETY: the geometry is that of both buffers, and `cell_at` stays on its axis.
        unsafe {
            warp::launch_unchecked(
                client,
                cubes_for(client, count),
                units(),
                buffer(input),
                buffer(&output),
                count,
                geometry,
                element(input),
            );
        }
        (output, ())
    }

    fn backward(
        &self,
        input: &CubeTensor,
        (): &(),
        grad: &CubeTensor,
        wanted: InputGradient<CubeTensor>,
    ) -> Option<CubeTensor> {
        let InputGradient::AddedTo(earlier) = wanted else { return None };
        let (result, (geometry, count), client) = (empty_like(input), self.geometry(), &input.client);
        // SAFETY: as above.
        unsafe {
            warp_back::launch_unchecked(
                client,
                cubes_for(client, count),
                units(),
                buffer(input),
                buffer(grad),
                buffer(&result),
                count,
                geometry,
                element(input),
            );
        }
        Some(earlier.into_iter().fold(result, add))
    }
}

/// The cell that is read at a place, which is counted from `REACH` before the axis.
#[cube]
fn cell_at(place: usize, #[comptime] geometry: Geometry, #[comptime] axis: usize) -> usize {
    let len = comptime!(geometry.extent[axis]);
    if comptime!(geometry.periodic[axis]) {
        (place + comptime!(len * REACH - REACH)) % len
    } else {
        (place.max(REACH) - REACH).min(comptime!(len - 1))
    }
}

/// Where a head's displacement along an axis lies. `cell` counts through the batch.
#[cube]
fn displacement_at(cell: usize, head: usize, #[comptime] geometry: Geometry, #[comptime] axis: usize) -> usize {
    cell * comptime!(geometry.width())
        + head * comptime!(geometry.dims)
        + comptime!(HEAD * geometry.heads + axis + geometry.dims - 3)
}

/// The two cells along an axis between which a head of `cell` reads, and how far it is towards the second.
#[cube]
fn between<E: Float>(
    input: &[E],
    cell: usize,
    head: usize,
    #[comptime] geometry: Geometry,
    #[comptime] axis: usize,
) -> (usize, usize, f32) {
    let reach = comptime!(REACH as f32);
    let moved = f32::cast_from(input[displacement_at(cell, head, geometry, axis)]).clamp(-reach, reach);
    let whole = moved.floor();
    let position = cell / comptime!(geometry.stride(axis)) % comptime!(geometry.extent[axis]);
    let place = position + usize::cast_from(whole + reach);
    (cell_at(place, geometry, axis), cell_at(place + 1, geometry, axis), moved - whole)
}

/// The offset of the values at one corner round the displaced point, and their weight, or its slope along `sloped`.
#[cube]
fn corner<E: Float>(
    input: &[E],
    cell: usize,
    head: usize,
    #[comptime] geometry: Geometry,
    #[comptime] bits: usize,
    #[comptime] sloped: usize,
) -> (usize, f32) {
    let mut source = cell - cell % comptime!(geometry.cells());
    let mut weight = 1.0f32;
    #[unroll]
    for axis in comptime!(3 - geometry.dims)..3usize {
        let (low, high, share) = between(input, cell, head, geometry, axis);
        if comptime!(bits >> (2 - axis) & 1 == 1) {
            source += high * comptime!(geometry.stride(axis));
            if comptime!(axis != sloped) {
                weight *= share;
            }
        } else {
            source += low * comptime!(geometry.stride(axis));
            weight *= if comptime!(axis == sloped) { f32::new(-1.0f32) } else { 1.0f32 - share };
        }
    }
    (source * comptime!(geometry.width()) + head * HEAD, weight)
}

#[cube(launch_unchecked)]
fn warp<E: Float>(
    input: &[E],
    output: &mut [E],
    count: usize,
    #[comptime] geometry: Geometry,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS >= count {
        terminate!();
    }
    let (cell, head) = (ABSOLUTE_POS / comptime!(geometry.heads), ABSOLUTE_POS % comptime!(geometry.heads));
    #[unroll]
    for channel in 0..HEAD {
        let mut sum = 0.0f32;
        #[unroll]
        for bits in 0..comptime!(1usize << geometry.dims) {
            let (source, weight) = corner(input, cell, head, geometry, bits, 3usize);
            sum += weight * f32::cast_from(input[source + channel]);
        }
        output[ABSOLUTE_POS * HEAD + channel] = E::cast_from(sum);
    }
}

#[cube(launch_unchecked)]
fn warp_back<E: Float>(
    input: &[E],
    grad: &[E],
    result: &mut [E],
    count: usize,
    #[comptime] geometry: Geometry,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS >= count {
        terminate!();
    }
    let (cell, head) = (ABSOLUTE_POS / comptime!(geometry.heads), ABSOLUTE_POS % comptime!(geometry.heads));
    #[unroll]
    for axis in comptime!(3 - geometry.dims)..3usize {
        let mut slope = 0.0f32;
        #[unroll]
        for bits in 0..comptime!(1usize << geometry.dims) {
            let (source, weight) = corner(input, cell, head, geometry, bits, axis);
            #[unroll]
            for channel in 0..HEAD {
                slope += weight
                    * f32::cast_from(input[source + channel])
                    * f32::cast_from(grad[ABSOLUTE_POS * HEAD + channel]);
            }
        }
        let at = displacement_at(cell, head, geometry, axis);
        result[at] = E::cast_from(select(f32::cast_from(input[at]).abs() < comptime!(REACH as f32), slope, 0.0f32));
    }

    let mut sums = Array::<f32>::new(HEAD);
    #[unroll]
    for channel in 0..HEAD {
        sums[channel] = 0.0f32;
    }
    for candidate in 0..comptime!((0..3).map(|axis| geometry.window(axis)).product::<usize>()) {
        let mut reader = cell - cell % comptime!(geometry.cells());
        let mut rest = candidate;
        #[unroll]
        for axis in comptime!(3 - geometry.dims)..3usize {
            let (len, window, stride) =
                (comptime!(geometry.extent[axis]), comptime!(geometry.window(axis)), comptime!(geometry.stride(axis)));
            // At a wall the window wraps to cells that are out of reach, whose weight is zero.
            reader += (cell / stride % len + comptime!(len - window / 2) + rest % window) % len * stride;
            rest /= window;
        }
        let mut weight = 1.0f32;
        #[unroll]
        for axis in comptime!(3 - geometry.dims)..3usize {
            let (low, high, share) = between(input, reader, head, geometry, axis);
            let own = cell / comptime!(geometry.stride(axis)) % comptime!(geometry.extent[axis]);
            weight *= select(low == own, 1.0f32 - share, 0.0f32) + select(high == own, share, 0.0f32);
        }
        if weight != 0.0f32 {
            #[unroll]
            for channel in 0..HEAD {
                sums[channel] +=
                    weight * f32::cast_from(grad[(reader * comptime!(geometry.heads) + head) * HEAD + channel]);
            }
        }
    }
    #[unroll]
    for channel in 0..HEAD {
        result[cell * comptime!(geometry.width()) + head * HEAD + channel] = E::cast_from(sums[channel]);
    }
}
