//! The defaults, with every size derived from the data's shape.

use super::{
    Advection, Attention, Autoencoder, Block, Config, Data, DeviceChoice, Drawn, Fno, Generate, Levels, Loss,
    OneOrEach, Optimizer, Precision, Problem, Propagator, Resnet, Schedule, Strategy, Style, Train,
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
        let latent: Vec<usize> = grid.shape.iter().zip(&factors).map(|(len, &factor)| len.div_ceil(factor)).collect();
        // A 3D convolution costs three times as much per cell, so narrower networks get further in the same time.
        let (flat, thrift) = (grid.dims() == 2, grid.dims() - 1);
        let values = channels * factors.iter().product::<usize>();
        let latent_channels = (values / (4 * thrift))
            .max(channels * 12 / thrift)
            .min(values)
            .next_multiple_of(4)
            .clamp(8, 64)
            .max(channels + 4);
        // Widths are whole vectors, and leave room beside the values that pass through them.
        let width = |values: usize, least: usize| (2 * values).next_multiple_of(16).clamp(least, 128);
        let (finest, coarsest) =
            (width(channels * patch.iter().product::<usize>() / thrift, 32), width(latent_channels, 32));
        let widths = (0..levels).rev().map(|above| (coarsest >> above).next_multiple_of(16).max(finest)).collect();
        let decoder = Levels { widths, blocks: OneOrEach::All(1), modes: Vec::new() };
        let modes =
            |shape: &[usize], most: usize| OneOrEach::Each(shape.iter().map(|len| (len / 2).clamp(1, most)).collect());
        let batch = |cells: usize, budget: usize| (budget / cells).clamp(4, 16);

        Self {
            run: format!("runs/{name}").into(),
            seed: 0,
            device: DeviceChoice::Auto,
            precision: Precision::Auto,
            threads: 0,
            strategy: Strategy::TwoStage,
            data: Data {
                path: format!("data/{name}.npy").into(),
                axes: None,
                fields: None,
                statics: None,
                mask: None,
                parameters: None,
                files: None,
                time_stride: 1,
                space_stride: OneOrEach::All(1),
                boundary: None,
                symmetries: None,
                validation_fraction: 0.1,
                test_fraction: 0.1,
            },
            generate: None,
            autoencoder: Autoencoder {
                style: Style::Compact,
                patch: OneOrEach::Each(patch),
                latent_channels: latent_channels - channels,
                means: true,
                groups: 8,
                bottleneck_blocks: 0,
                attention: Attention::None,
                variant: None,
                // A linear encoder leaves the dynamics as smooth as they are in the fields.
                encoder: Levels { blocks: OneOrEach::All(0), ..decoder.clone() },
                decoder,
                train: Train { minutes: Some(1.0), batch: 4, learning_rate: 4e-3, ..Train::default() },
            },
            propagator: Propagator {
                block: Block::Transport,
                width: width(latent_channels, 48),
                blocks: 4,
                dilations: vec![1],
                modes: modes(&latent, if flat { 3 } else { 2 }),
                increment: true,
                cell_bias: true,
                copies: 8,
                train: Train {
                    minutes: Some(7.0),
                    batch: batch(latent.iter().product(), 1 << 10),
                    unroll: frames.saturating_sub(1).clamp(1, 2),
                    large_scales: 0.5,
                    muon_learning_rate: 8e-3,
                    weight_decay: 0.01,
                    ..Train::default()
                },
            },
            fno: Fno {
                width: if flat { 32 } else { 16 },
                modes: modes(&grid.shape, if flat { 8 } else { 6 }),
                layers: 4,
                projection: 32,
                increment: true,
                cell_bias: true,
                train: Train { batch: batch(grid.cells(), 1 << 15), ..Train::default() },
            },
            resnet: Resnet::default(),
        }
    }
}

/// The patch on each axis and the number of levels, for a latent of about 16 cells a side in 2D and 8 in 3D.
///
/// On a small budget, that trains to a lower error than a coarser and wider latent of the same size.
fn compression(grid: &Grid) -> (Vec<usize>, usize) {
    let (shortest, longest) = (grid.shape.iter().min().unwrap_or(&1), grid.shape.iter().max().unwrap_or(&1));
    let (largest_patch, fewest_cells) = if grid.dims() == 2 { (4, 12) } else { (2, 6) };
    let mut levels = 1;
    while longest / (largest_patch << (levels - 1)) > 2 * fewest_cells && shortest >> levels >= 4 {
        levels += 1;
    }
    let halving = 1 << (levels - 1);
    let patch = |&len: &usize| {
        let least = if len / halving >= 8 { 2 } else { 1 };
        let ideal = 1 << (len / halving / fewest_cells).clamp(least, largest_patch).ilog2();
        // One that divides the axis spares the padding, which a periodic axis would feel as a seam.
        [ideal, ideal - 1, ideal + 1, ideal / 2]
            .into_iter()
            .find(|&patch| patch >= least && len.is_multiple_of(patch * halving))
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
            micro_batch: None,
            unroll: 1,
            pushforward: false,
            noise: 0.0,
            loss: Loss::RelativeL2,
            large_scales: 0.0,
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

impl Default for Resnet {
    fn default() -> Self {
        Self {
            width: 48,
            blocks: 4,
            dilations: vec![1, 2, 4, 8, 4, 2, 1],
            train: Train { batch: 4, ..Train::default() },
        }
    }
}

impl Generate {
    /// The paper's data.
    pub fn of(problem: Problem) -> Self {
        let (trajectories, frames, grid, viscosity) = match problem {
            Problem::Ns2d => (1000, 31, vec![64; 2], 1e-4),
            Problem::Smoke3d => (2200, 17, vec![64; 3], 3e-3),
        };
        let smoke = problem == Problem::Smoke3d;
        Self {
            problem,
            trajectories,
            frames,
            grid,
            late: None,
            solver_grid: None,
            initial: None,
            viscosity: Drawn::Fixed(viscosity),
            buoyancy: None,
            cfl: 2.0,
            cell: smoke.then_some(0.125),
            advection: smoke.then_some(Advection::Maccormack),
        }
    }
}
