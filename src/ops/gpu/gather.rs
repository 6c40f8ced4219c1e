//! Makes a batch from frames that are on the device.

use burn::Tensor;
use cubecl::prelude::*;

use super::memory::{buffer, cubes_for, indices, len, storage, units};
use crate::ops::{Field, Gather};

/// Each field is taken this many frames after the samples' own.
pub fn gather<'a>(table: &Tensor<1>, samples: &[Gather], fields: impl Iterator<Item = (usize, &'a Field)>) {
    let entries = samples.iter().flat_map(|Gather { frame, offsets, channels }| {
        let channels = channels
            .iter()
            .flat_map(|&(from, scale, shift)| [from, scale.to_bits() as usize, shift.to_bits() as usize]);
        [*frame].into_iter().chain(offsets.iter().flatten().copied()).chain(channels)
    });
    let (plans, table) = (indices(entries, &table.device()), storage(table));
    for (ahead, field) in fields {
        let ([_, nx, ny, nz, channels], field) = (field.dims(), storage(field));
        let (client, count) = (&field.client, len(&field));
        // SAFETY: the plans are those of the field's samples, and their frames are in the table.
        unsafe {
            let [table, plans, field] = [&table, &plans, &field].map(buffer);
            copy_samples::launch_unchecked(
                client,
                cubes_for(client, count),
                units(),
                table,
                plans,
                field,
                count,
                ahead,
                nx,
                ny,
                nz,
                channels,
            );
        }
    }
}

#[cube(launch_unchecked)]
fn copy_samples(
    table: &[f32],
    plans: &[u32],
    field: &mut [f32],
    count: usize,
    ahead: usize,
    #[comptime] nx: usize,
    #[comptime] ny: usize,
    #[comptime] nz: usize,
    #[comptime] channels: usize,
) {
    if ABSOLUTE_POS < count {
        let (cell, frame_len) = (ABSOLUTE_POS / channels, comptime!(nx * ny * nz * channels));
        let plan = ABSOLUTE_POS / frame_len * (1 + nx + ny + nz + 3 * channels);
        let channel = plan + 1 + nx + ny + nz + 3 * (ABSOLUTE_POS % channels);
        let within = plans[plan + 1 + cell / (ny * nz) % nx]
            + plans[plan + 1 + nx + cell / nz % ny]
            + plans[plan + 1 + nx + ny + cell % nz];
        let value = table[(plans[plan] as usize + ahead) * frame_len + (within + plans[channel]) as usize];
        field[ABSOLUTE_POS] = f32::reinterpret(plans[channel + 1]) * value + f32::reinterpret(plans[channel + 2]);
    }
}
