//! The range of each number, so that no later arithmetic overflows or divides by zero.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::{Config, Drawn, Generate, Levels, OneOrEach, Problem, Stage, Train};

const WIDTH: RangeInclusive<usize> = 1..=16_384;
const BLOCKS: RangeInclusive<usize> = 0..=256;
const MODES: RangeInclusive<usize> = 0..=4096;
const AXIS: RangeInclusive<usize> = 4..=8192;

fn within<T: PartialOrd + Display>(
    key: &str,
    values: impl IntoIterator<Item = T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    for value in values {
        ensure!(range.contains(&value), "{key} is {value}, but must be from {} to {}", range.start(), range.end());
    }
    Ok(())
}

fn each(values: &OneOrEach<usize>) -> Vec<usize> {
    match values {
        OneOrEach::All(value) => vec![*value],
        OneOrEach::Each(values) => values.clone(),
    }
}

impl Config {
    pub fn check_limits(&self) -> Result<()> {
        let Self { data, autoencoder, propagator, fno, resnet, .. } = self;
        ensure!(!self.run.as_os_str().is_empty(), "run is empty; name a folder");
        within("threads", [self.threads], 0..=4096)?;
        within("data.time_stride", [data.time_stride], 1..=1_000_000)?;
        within("data.space_stride", each(&data.space_stride), 1..=1_000_000)?;
        within("data.validation_fraction", [data.validation_fraction], 0.0..=0.45)?;
        within("data.test_fraction", [data.test_fraction], 0.0..=0.45)?;
        self.generate.iter().try_for_each(Generate::check_limits)?;

        within("autoencoder.patch", each(&autoencoder.patch), 1..=32)?;
        within("autoencoder.latent_channels", [autoencoder.latent_channels], WIDTH)?;
        within("autoencoder.groups", [autoencoder.groups], WIDTH)?;
        within("autoencoder.bottleneck_blocks", [autoencoder.bottleneck_blocks], BLOCKS)?;
        autoencoder.encoder.check_limits("autoencoder.encoder")?;
        autoencoder.decoder.check_limits("autoencoder.decoder")?;
        let levels = [&autoencoder.encoder, &autoencoder.decoder].map(|side| side.widths.len());
        ensure!(
            levels[0] == levels[1],
            "autoencoder.encoder.widths has {} levels and autoencoder.decoder.widths has {}; give both the same number",
            levels[0],
            levels[1]
        );
        ensure!(
            autoencoder.train.unroll == 1,
            "autoencoder.train.unroll must be 1, since an autoencoder takes no time step"
        );

        within("propagator.width", [propagator.width], WIDTH)?;
        within("propagator.blocks", [propagator.blocks], BLOCKS)?;
        within("the length of propagator.dilations", [propagator.dilations.len()], 1..=64)?;
        within("propagator.dilations", propagator.dilations.iter().copied(), 1..=1024)?;
        within("propagator.modes", each(&propagator.modes), MODES)?;
        within("propagator.copies", [propagator.copies], 1..=4096)?;

        within("fno.width", [fno.width], WIDTH)?;
        within("fno.projection", [fno.projection], WIDTH)?;
        within("fno.layers", [fno.layers], 1..=256)?;
        within("fno.modes", each(&fno.modes), 1..=4096)?;

        within("resnet.width", [resnet.width], WIDTH)?;
        within("resnet.blocks", [resnet.blocks], BLOCKS)?;
        within("the length of resnet.dilations", [resnet.dilations.len()], 1..=64)?;
        within("resnet.dilations", resnet.dilations.iter().copied(), 1..=1024)?;
        Stage::ALL.into_iter().try_for_each(|stage| self.train(stage).check_limits(stage))
    }
}

impl Generate {
    pub fn check_limits(&self) -> Result<()> {
        within("generate.trajectories", [self.trajectories], 1..=10_000_000)?;
        within("generate.frames", [self.frames], 1..=1_000_000)?;
        within("generate.late.runs", self.late.map(|late| late.runs), 0..=1000)?;
        within("generate.late.pieces", self.late.map(|late| late.pieces), 0..=1000)?;
        let (name, example) = match self.problem {
            Problem::Ns2d => ("ns2d", &[64; 2][..]),
            Problem::Smoke3d => ("smoke3d", &[64; 3][..]),
        };
        ensure!(
            self.problem == Problem::Smoke3d
                || (self.cell.is_none() && self.advection.is_none() && self.buoyancy.is_none()),
            "generate.cell, generate.advection and generate.buoyancy are for smoke3d, but generate.problem is {name}"
        );
        within("generate.cell", self.cell, 1e-3..=1e6)?;
        for (key, grid) in [("generate.grid", Some(&self.grid)), ("generate.solver_grid", self.solver_grid.as_ref())] {
            let Some(grid) = grid else { continue };
            let (axes, needed) = (grid.len(), example.len());
            ensure!(axes == needed, "{key} has {axes} axes, but {name} needs {needed}, such as {example:?}");
            within(key, grid.iter().copied(), AXIS)?;
        }
        let ([low, high], buoyancy) = (self.viscosity.ends(), self.buoyancy.map(Drawn::ends));
        within("generate.viscosity", [low, high], 0.0..=1e3)?;
        ensure!(
            low == high || low.min(high) > 0.0,
            "generate.viscosity is drawn evenly in its logarithm, so a range cannot reach 0"
        );
        within("generate.buoyancy", buoyancy.into_iter().flatten(), -1e3..=1e3)?;
        within("generate.cfl", [self.cfl], 1e-3..=1e3)
    }
}

impl Levels {
    fn check_limits(&self, key: &str) -> Result<()> {
        let levels = self.widths.len();
        within(&format!("the length of {key}.widths"), [levels], 1..=12)?;
        let blocks = self.blocks.expand(levels, &format!("{key}.blocks"), "levels")?;
        ensure!(
            self.modes.len() <= levels,
            "{key}.modes has {} entries, but there are only {levels} levels",
            self.modes.len()
        );
        within(&format!("{key}.widths"), self.widths.iter().copied(), WIDTH)?;
        within(&format!("{key}.blocks"), blocks, BLOCKS)?;
        within(&format!("{key}.modes"), self.modes.iter().copied(), MODES)
    }
}

impl Train {
    fn check_limits(&self, stage: Stage) -> Result<()> {
        let key = |name: &str| format!("{stage}.train.{name}");
        within(&key("steps"), self.steps, 1..=1_000_000_000)?;
        within(&key("minutes"), self.minutes, 1e-4..=1e6)?;
        within(&key("batch"), [self.batch], 1..=65_536)?;
        within(&key("micro_batch"), self.micro_batch, 1..=65_536)?;
        within(&key("unroll"), [self.unroll], 1..=1024)?;
        within(&key("betas"), self.betas, 0.0..=0.999_99)?;
        for (name, value) in [
            ("learning_rate", self.learning_rate),
            ("muon_learning_rate", self.muon_learning_rate),
            ("weight_decay", self.weight_decay),
            ("clip", self.clip),
            ("noise", self.noise),
            ("large_scales", self.large_scales),
        ] {
            ensure!(value >= 0.0, "{} is {value}, but cannot be negative", key(name));
        }
        Ok(())
    }
}
