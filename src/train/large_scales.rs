//! A filter that keeps a field's longest waves. Their errors carry everything else to the wrong place, yet are a
//! small part of the plain loss.

use burn::tensor::Device;

use crate::grid::{three_axes, unravel};
use crate::model::Network;
use crate::ops::{self, Field, Store, Weight, kept_modes};

/// Along each axis.
const MODES: usize = 6;

/// Divides the wave with the number `k` by `|k|`, as the H⁻¹ norm does. It keeps the mean whole.
pub struct LargeScales {
    weight: Weight<3>,
    modes: [usize; 3],
}

impl LargeScales {
    /// From the channels that a network predicts, to those of them that are fields.
    pub fn new(network: &Network, device: &Device) -> Self {
        let (grid, inputs, outputs) =
            (&network.input.grid, network.input.channels - network.input.context, network.fields);
        let modes = three_axes(&grid.resized(|len| (len / 2).clamp(1, MODES)).shape, 1);
        let kept = kept_modes(grid.extent(), modes);
        let shape = [kept.iter().product(), inputs, 2 * outputs];
        let mut values = vec![0.0; shape.iter().product()];
        for (mode, matrix) in values.chunks_exact_mut(inputs * 2 * outputs).enumerate() {
            let [i, j, k] = unravel(mode, kept);
            let squared = i.min(kept[0] - i).pow(2) + j.min(kept[1] - j).pow(2) + k.pow(2);
            (0..outputs).for_each(|field| matrix[field * 2 * outputs + field] = (squared.max(1) as f32).sqrt().recip());
        }
        Self { weight: Store::new(vec![values], device).weight(0, shape), modes }
    }

    pub fn of(&self, field: Field) -> Field {
        ops::spectral_conv(field, self.weight.clone(), self.modes, None)
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use crate::config::{Config, Stage};
    use crate::data::Layout;
    use crate::grid::{Boundary, Grid};
    use crate::testing::assert_close;

    #[test]
    fn a_wave_is_divided_by_its_number() {
        let grid = Grid { shape: vec![20, 30], boundary: vec![Boundary::Periodic; 2] };
        let layout = Layout { fields: vec!["u".into(), "v".into()], grid: grid.clone(), ..Layout::default() };
        let network = Network::new(Stage::Fno, &Config::derived("", &grid, 2, 9), &layout, false).unwrap();
        let field = |[mean, long, oblique, short]: [f32; 4]| {
            let wave = |cell: usize, i: f32, j: f32| {
                (TAU * (i * (cell / 30) as f32 / 20.0 + j * (cell % 30) as f32 / 30.0) + 1.0).sin()
            };
            let cell = |cell| {
                [mean + long * wave(cell, 2.0, 0.0), oblique * wave(cell, -3.0, 4.0) + short * wave(cell, 1.0, 9.0)]
            };
            (0..600).flat_map(cell).collect::<Vec<_>>()
        };
        let filtered =
            LargeScales::new(&network, &Device::flex()).of(network.input.field(field([1.0; 4]), &Device::flex()));
        assert_close(&ops::values(filtered), &field([1.0, 0.5, 0.2, 0.0]), 1e-5, "waves");
    }
}
