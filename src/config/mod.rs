//! The settings: their names and types here, their defaults in `derive`, and what users wrote in `load`.

mod changes;
mod derive;
mod limits;
mod load;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use changes::changes;
pub use load::{Assignment, Overrides};

use crate::grid::Boundary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub run: PathBuf,
    pub seed: u64,
    pub device: DeviceChoice,
    pub precision: Precision,
    /// 0 for one per core.
    pub threads: usize,
    pub data: Data,
    pub generate: Option<Generate>,
    pub autoencoder: Autoencoder,
    pub propagator: Propagator,
    pub fno: Fno,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda(usize),
    Wgpu,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Auto,
    F32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Data {
    pub path: PathBuf,
    pub axes: Option<String>,
    pub fields: Option<Vec<String>>,
    pub time_stride: usize,
    pub boundary: Option<OneOrEach<Boundary>>,
    pub symmetries: Option<Symmetries>,
    pub validation_fraction: f64,
    pub test_fraction: f64,
}

/// The transformations that turn one solution of the equations into another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Symmetries {
    #[default]
    None,
    /// Any shift along the periodic axes.
    Shifts,
    /// Those that keep the forcing of `ns2d` in place.
    Ns2d,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generate {
    pub problem: Problem,
    pub trajectories: usize,
    pub frames: usize,
    pub grid: Vec<usize>,
    pub solver_grid: Option<Vec<usize>>,
    pub initial: Option<PathBuf>,
    pub viscosity: f64,
    pub cfl: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Problem {
    Ns2d,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Autoencoder {
    pub style: Style,
    /// Cells folded into channels before the first level.
    pub patch: OneOrEach<usize>,
    pub latent_channels: usize,
    pub groups: usize,
    pub bottleneck_blocks: usize,
    pub attention: bool,
    pub encoder: Levels,
    pub decoder: Levels,
    pub train: Train,
}

/// How an autoencoder starts, ends and changes level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    Paper,
    Compact,
}

/// One entry per level, finest first. Each level halves the grid.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Levels {
    pub widths: Vec<usize>,
    pub blocks: OneOrEach<usize>,
    /// Of the spectral block that ends a level. A level with 0, or past the end, has none.
    pub modes: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Propagator {
    pub width: usize,
    pub blocks: usize,
    /// Of the convolutions in a block.
    pub dilations: Vec<usize>,
    /// Of a spectral layer in each block; 0 for none.
    pub modes: OneOrEach<usize>,
    pub increment: bool,
    pub cell_bias: bool,
    /// Symmetric copies of each trajectory in the latent cache.
    pub copies: usize,
    pub train: Train,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fno {
    pub width: usize,
    pub modes: OneOrEach<usize>,
    pub layers: usize,
    pub projection: usize,
    pub increment: bool,
    pub cell_bias: bool,
    pub train: Train,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Train {
    pub steps: Option<usize>,
    pub minutes: Option<f64>,
    pub batch: usize,
    pub unroll: usize,
    pub loss: Loss,
    pub optimizer: Optimizer,
    pub learning_rate: f64,
    pub muon_learning_rate: f64,
    pub betas: [f64; 2],
    pub weight_decay: f64,
    pub clip: f64,
    pub schedule: Schedule,
    pub warmup: usize,
    pub augment: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    RelativeL2,
    Mse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    AdamW,
    /// Muon on the inner convolutions and AdamW on the rest.
    Muon,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Constant,
    Cosine,
    /// Level for a fifth of the budget, then straight down to zero.
    Linear,
}

/// One value for all axes or levels, or one for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expected one value, or a list with one for each axis or level (a boundary is \"periodic\" or \"wall\", a size is a whole number)"
)]
pub enum OneOrEach<T> {
    All(T),
    Each(Vec<T>),
}

impl<T: Clone> OneOrEach<T> {
    pub fn per_axis(&self, dims: usize, key: &str) -> Result<Vec<T>> {
        self.expand(dims, key, "axes")
    }

    pub fn expand(&self, count: usize, key: &str, things: &str) -> Result<Vec<T>> {
        let values = match self {
            Self::All(value) => vec![value.clone(); count],
            Self::Each(values) => values.clone(),
        };
        ensure!(values.len() == count, "{key} has {} entries, but there are {count} {things}", values.len());
        Ok(values)
    }
}

/// A network that is trained on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    Autoencoder,
    Propagator,
    Fno,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Autoencoder, Self::Propagator, Self::Fno];

    /// Its section of the config, and its folder in a run.
    pub fn key(self) -> &'static str {
        match self {
            Self::Autoencoder => "autoencoder",
            Self::Propagator => "propagator",
            Self::Fno => "fno",
        }
    }

    pub fn command(self) -> &'static str {
        match self {
            Self::Autoencoder => "train-ae",
            Self::Propagator => "train-prop",
            Self::Fno => "bench-fno",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.key())
    }
}

impl Config {
    pub fn train(&self, stage: Stage) -> &Train {
        match stage {
            Stage::Autoencoder => &self.autoencoder.train,
            Stage::Propagator => &self.propagator.train,
            Stage::Fno => &self.fno.train,
        }
    }

    /// Takes over one stage's section from `other`.
    pub fn adopt(&mut self, stage: Stage, other: &Self) {
        match stage {
            Stage::Autoencoder => self.autoencoder = other.autoencoder.clone(),
            Stage::Propagator => self.propagator = other.propagator.clone(),
            Stage::Fno => self.fno = other.fno.clone(),
        }
    }
}

impl TryFrom<String> for DeviceChoice {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "wgpu" => Ok(Self::Wgpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => (other.strip_prefix("cuda:").and_then(|index| usize::from_str(index).ok()).map(Self::Cuda))
                .ok_or_else(|| format!("{name:?} is not a device; use auto, cpu, cuda, cuda:N or wgpu")),
        }
    }
}

impl From<DeviceChoice> for String {
    fn from(choice: DeviceChoice) -> Self {
        match choice {
            DeviceChoice::Auto => "auto".into(),
            DeviceChoice::Cpu => "cpu".into(),
            DeviceChoice::Cuda(index) => format!("cuda:{index}"),
            DeviceChoice::Wgpu => "wgpu".into(),
        }
    }
}
