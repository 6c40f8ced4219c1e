//! The settings: their names and types here, their defaults in `derive`, and what users wrote in `load`.

mod changes;
mod derive;
mod limits;
mod load;
mod spelling;
mod stage;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use changes::changes;
pub use load::{Assignment, Overrides};
pub use stage::Stage;

use crate::grid::Boundary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub run: PathBuf,
    pub seed: u64,
    pub device: DeviceChoice,
    pub precision: Precision,
    /// 0 for one per core.
    pub threads: usize,
    #[serde(default)]
    pub strategy: Strategy,
    pub data: Data,
    pub generate: Option<Generate>,
    pub autoencoder: Autoencoder,
    pub propagator: Propagator,
    pub fno: Fno,
    #[serde(default)]
    pub resnet: Resnet,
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
    /// Or f16, on a GPU that has only that.
    Bf16,
}

/// How the autoencoder and the propagator are trained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    #[default]
    TwoStage,
    /// Together, on reconstruction and on what the stepped latent decodes to.
    Combined,
    /// Together, as one network from field to field.
    Autoregressive,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Data {
    pub path: PathBuf,
    pub axes: Option<String>,
    pub fields: Option<Vec<String>>,
    /// Fields that are given to the networks, and not predicted.
    #[serde(rename = "static")]
    pub statics: Option<Vec<String>>,
    /// A variable that is not zero where cells are to be left out.
    pub mask: Option<String>,
    pub parameters: Option<Vec<String>>,
    pub files: Option<Files>,
    pub time_stride: usize,
    #[serde(default = "every_cell")]
    pub space_stride: OneOrEach<usize>,
    pub boundary: Option<OneOrEach<Boundary>>,
    pub symmetries: Option<Symmetries>,
    pub validation_fraction: f64,
    pub test_fraction: f64,
}

fn every_cell() -> OneOrEach<usize> {
    OneOrEach::All(1)
}

/// What a source's several files are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Files {
    Trajectories,
    Time,
    /// Each `.npy` is the variable that it is called after.
    Variables,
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
    /// Those of a box's floor, which turn the horizontal velocity with it.
    Smoke3d,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generate {
    pub problem: Problem,
    pub trajectories: usize,
    pub frames: usize,
    pub grid: Vec<usize>,
    /// More trajectories, for training only, which are pieces of runs that go on for much longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late: Option<Late>,
    pub solver_grid: Option<Vec<usize>>,
    pub initial: Option<PathBuf>,
    pub viscosity: Drawn,
    pub buoyancy: Option<Drawn>,
    pub cfl: f64,
    pub cell: Option<f64>,
    pub advection: Option<Advection>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Late {
    pub runs: usize,
    /// Of each run, each as long as any other trajectory.
    pub pieces: usize,
}

/// One value, or a range from which each trajectory draws its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a range such as [1e-4, 1e-3]")]
pub enum Drawn {
    Fixed(f64),
    Between([f64; 2]),
}

impl Drawn {
    pub fn ends(self) -> [f64; 2] {
        match self {
            Self::Fixed(value) => [value; 2],
            Self::Between(ends) => ends,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Advection {
    Maccormack,
    SemiLagrangian,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Problem {
    #[default]
    Ns2d,
    Smoke3d,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Autoencoder {
    pub style: Style,
    /// Cells folded into channels before the first level.
    pub patch: OneOrEach<usize>,
    pub latent_channels: usize,
    /// Before those channels, the latent has each field's mean over its cell.
    #[serde(default)]
    pub means: bool,
    pub groups: usize,
    pub bottleneck_blocks: usize,
    pub attention: Attention,
    /// Decides, if set, which of the attention and the spectral blocks are there.
    pub variant: Option<Variant>,
    pub encoder: Levels,
    pub decoder: Levels,
    pub train: Train,
}

/// In the decoder's bottleneck. Settings spell it `false`, `true` or "factorized".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Attention {
    None,
    Softmax,
    Factorized,
}

/// The autoencoders that the paper compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    /// Neither.
    Base,
    /// Attention alone.
    CoarseAttn,
    FullFourier,
    /// Attention, and a residual block in the place of each spectral one.
    Res,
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
    #[serde(default)]
    pub block: Block,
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

/// What the propagator repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Block {
    #[default]
    Paper,
    /// With a warp, and without norms.
    Transport,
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
pub struct Resnet {
    pub width: usize,
    pub blocks: usize,
    /// Of the convolutions in a block.
    pub dilations: Vec<usize>,
    pub train: Train,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Train {
    pub steps: Option<usize>,
    pub minutes: Option<f64>,
    pub batch: usize,
    /// The most samples in one pass; the gradients of several are added up. Unset, it is what fits.
    pub micro_batch: Option<usize>,
    pub unroll: usize,
    /// Learn from the first and the last unrolled step alone, with no gradient between steps.
    #[serde(default)]
    pub pushforward: bool,
    /// The deviation of noise that is added to the normalised input.
    #[serde(default)]
    pub noise: f64,
    pub loss: Loss,
    /// The weight of a second loss, on the longest waves.
    #[serde(default)]
    pub large_scales: f64,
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
