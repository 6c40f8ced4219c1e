//! The defaults, with every size derived from the data's shape.

use super::{
    Autoencoder, Config, Data, DeviceChoice, Fno, Generate, Levels, Loss, Optimizer, PerAxis, Precision, Problem,
    Propagator, Schedule, Style, Train,
};
use crate::grid::{Boundary, Grid};

impl Config {
    /// The defaults before the data's shape is known. The networks' sections are not to be relied on.
    pub fn placeholder(name: &str) -> Self {
        Self::derived(name, &Grid { shape: vec![64; 2], boundary: vec![Boundary::Wall; 2] }, 1, usize::MAX)
    }

    /// The defaults for fields with `channels` on `grid`, in training trajectories of `frames`.
    pub fn derived(name: &str, grid: &Grid, channels: usize, frames: usize) -> Self {
        let (patch, levels) = compression(grid);
        let factors: Vec<usize> = patch.iter().map(|patch| patch << (levels - 1)).collect();
        let latent_cells: usize = grid.shape.iter().zip(&factors).map(|(len, &factor)| len.div_ceil(factor)).product();
        // A level narrower than its patch would lose detail before learning anything.
        let narrowest = (channels * patch.iter().product::<usize>()).next_multiple_of(16).clamp(32, 128);
        let widths = (0..levels).rev().map(|above| (128 >> above).max(narrowest)).collect();
        let side = Levels { widths, blocks: vec![1; levels], modes: Vec::new() };
        let batch = |cells: usize, budget: usize| (budget / cells).clamp(2, 16);
        let unroll = frames.saturating_sub(1).clamp(1, 2);
        let flat = grid.dims() == 2;
        Self {
            run: format!("runs/{name}").into(),
            seed: 0,
            device: DeviceChoice::Auto,
            precision: Precision::Auto,
            threads: 0,
            data: Data {
                path: format!("data/{name}.npy").into(),
                axes: None,
                fields: None,
                time_stride: 1,
                boundary: None,
                symmetries: None,
                validation_fraction: 0.1,
                test_fraction: 0.1,
            },
            generate: None,
            autoencoder: Autoencoder {
                style: Style::Compact,
                patch: PerAxis::Each(patch),
                latent_channels: (channels * factors.iter().product::<usize>() / 4).next_multiple_of(8).clamp(16, 64),
                groups: 8,
                bottleneck_blocks: 0,
                attention: false,
                encoder: side.clone(),
                decoder: side,
                train: Train { minutes: Some(2.0), batch: batch(grid.cells(), 1 << 17), ..Train::default() },
            },
            propagator: Propagator {
                width: if latent_cells <= 128 { 128 } else { 64 },
                blocks: 3,
                dilations: vec![1, 2, 1],
                modes: PerAxis::All(0),
                increment: true,
                cell_bias: true,
                copies: 8,
                train: Train { minutes: Some(6.0), batch: batch(latent_cells, 1 << 12), unroll, ..Train::default() },
            },
            fno: Fno {
                width: if flat { 32 } else { 16 },
                modes: PerAxis::Each(grid.shape.iter().map(|len| (len / 2).min(if flat { 12 } else { 8 })).collect()),
                layers: 4,
                projection: 64,
                increment: true,
                cell_bias: true,
                train: Train {
                    batch: batch(grid.cells(), 1 << 15),
                    unroll,
                    optimizer: Optimizer::AdamW,
                    learning_rate: 3e-3,
                    ..Train::default()
                },
            },
        }
    }
}

/// The patch on each axis and the number of levels, for a latent of 8 to 20 cells along the longest axis.
fn compression(grid: &Grid) -> (Vec<usize>, usize) {
    let (shortest, longest) = (grid.shape.iter().min().unwrap_or(&1), grid.shape.iter().max().unwrap_or(&1));
    let largest_patch = if grid.dims() == 2 { 4 } else { 2 };
    let mut levels = if *shortest < 4 { 1 } else { 2 };
    while longest / (largest_patch << (levels - 1)) > 20 && shortest >> levels >= 4 {
        levels += 1;
    }
    let halving = 1 << (levels - 1);
    let patch = |&len: &usize| {
        let ideal = 1 << (len / halving / 6).clamp(1, largest_patch).ilog2();
        // One that divides the axis spares the padding, which a periodic axis would feel as a seam.
        [ideal, ideal - 1, ideal + 1, ideal / 2]
            .into_iter()
            .find(|patch| len.is_multiple_of(patch * halving))
            .unwrap_or(ideal)
    };
    (grid.shape.iter().map(patch).collect(), levels)
}

impl Default for Train {
    fn default() -> Self {
        Self {
            steps: None,
            minutes: None,
            batch: 16,
            unroll: 1,
            loss: Loss::RelativeL2,
            optimizer: Optimizer::Muon,
            learning_rate: 2e-3,
            muon_learning_rate: 0.01,
            betas: [0.9, 0.99],
            weight_decay: 0.0,
            clip: 1.0,
            schedule: Schedule::Linear,
            warmup: 30,
            augment: true,
        }
    }
}

impl Default for Generate {
    fn default() -> Self {
        Self {
            problem: Problem::Ns2d,
            trajectories: 1000,
            frames: 31,
            grid: vec![64, 64],
            solver_grid: None,
            initial: None,
            viscosity: 1e-4,
            cfl: 2.0,
        }
    }
}
