//! The command line.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};

use crate::config::{Assignment, Stage};

const EXAMPLES: &str = "Examples:
  latentpde run ns2d-quick
  latentpde inspect my.nc
  latentpde run my.nc
  latentpde run my.npy --set data.axes=\"n t x y\"
  latentpde rollout runs/ns2d-quick --steps 30 --output prediction.npy";

/// Trains latent neural PDE surrogates on simulation output
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Change a setting, such as --set propagator.train.minutes=20 (repeatable)
    #[arg(long = "set", value_name = "KEY=VALUE", global = true)]
    pub sets: Vec<Assignment>,
    /// Print one JSON document instead of text
    #[arg(long, global = true)]
    pub json: bool,
    /// Replace results instead of skipping them or stopping
    #[arg(long, global = true)]
    pub overwrite: bool,
    /// Spend the budget again on a finished model, from its weights
    #[arg(long, global = true)]
    pub further: bool,
}

#[derive(Args)]
pub struct ConfigArgument {
    /// A preset (ns2d-quick, ns2d, ns2d-paper, smoke3d-quick, smoke3d-paper), a TOML file, or a source of data: a file, a folder or a quoted pattern
    pub config: PathBuf,
}

#[derive(Args, Clone, Copy)]
pub struct ModelChoice {
    /// Use the FNO instead of the latent model
    #[arg(long)]
    fno: bool,
    /// Use the dilated ResNet instead of the latent model
    #[arg(long, conflicts_with = "fno")]
    resnet: bool,
}

impl ModelChoice {
    /// The model's last.
    pub fn stage(self) -> Stage {
        match (self.fno, self.resnet) {
            (true, _) => Stage::Fno,
            (_, true) => Stage::Resnet,
            _ => Stage::Propagator,
        }
    }
}

fn parameter(text: &str) -> Result<(String, f64), &'static str> {
    let parsed = text
        .split_once('=')
        .and_then(|(name, value)| Some((name.trim().to_owned(), value.trim().parse::<f64>().ok()?)));
    parsed.filter(|(_, value)| value.is_finite()).ok_or("write it as NAME=NUMBER, such as viscosity=2e-4")
}

fn members() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(2..=1024)
}

#[derive(Subcommand)]
pub enum Command {
    /// Do the whole job: generate the data if needed, train both stages, and score them
    #[command(after_help = "Example:\n  latentpde run ocean.nc --set minutes=30")]
    Run(ConfigArgument),
    /// Simulate the [generate] section into data.path
    #[command(
        after_help = "Example:\n  latentpde generate ns2d-quick --set generate.trajectories=50 --set data.path=flows.npy"
    )]
    Generate(ConfigArgument),
    /// Train the autoencoder
    #[command(after_help = "Example:\n  latentpde train-ae ns2d-quick --set autoencoder.train.minutes=2")]
    TrainAe(ConfigArgument),
    /// Train the propagator, on the run's autoencoder
    #[command(after_help = "Example:\n  latentpde train-prop ns2d-quick --further --set propagator.train.minutes=20")]
    TrainProp(ConfigArgument),
    /// Predict frames, in physical units, and write them to a file
    #[command(
        after_help = "Example:\n  latentpde rollout runs/ns2d-quick --steps 30 --members 8 --output prediction.nc"
    )]
    Rollout {
        /// The run folder
        run: PathBuf,
        /// How many frames to predict
        #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000_000))]
        steps: usize,
        /// The file to write: .npy, .h5, .nc, .zarr or, for ParaView, .pvd
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        /// The trajectories to start from [default: the test split]
        #[arg(long, value_name = "SOURCE")]
        input: Option<PathBuf>,
        /// The frame to start from
        #[arg(long, value_name = "K", default_value_t = 0)]
        start: usize,
        /// Predict with this value of a parameter that the run was conditioned on (repeatable)
        #[arg(long = "parameter", value_name = "NAME=VALUE", value_parser = parameter)]
        parameters: Vec<(String, f64)>,
        /// Write the mean of this many rollouts, and their calibrated spread beside it as NAME.spread.EXTENSION
        #[arg(long, value_name = "K", value_parser = members())]
        members: Option<usize>,
        #[command(flatten)]
        model: ModelChoice,
    },
    /// Train an FNO on the same data and budget, and compare it with the latent model
    #[command(after_help = "Example:\n  latentpde bench-fno ns2d-quick")]
    BenchFno(ConfigArgument),
    /// The same with a dilated ResNet at full resolution
    #[command(after_help = "Example:\n  latentpde bench-resnet ns2d-quick --set resnet.train.minutes=5")]
    BenchResnet(ConfigArgument),
    /// Score every model of a run, and write the report
    #[command(after_help = "Example:\n  latentpde eval runs/ocean --data ocean_2020.nc")]
    Eval {
        /// The run folder
        run: PathBuf,
        /// Score on all of this instead of the test split
        #[arg(long, value_name = "SOURCE")]
        data: Option<PathBuf>,
        /// Also score the mean of this many rollouts, and the share of values in their 90% band
        #[arg(long, value_name = "K", value_parser = members())]
        members: Option<usize>,
    },
    /// Score several runs, in one table and one plot
    #[command(after_help = "Example:\n  latentpde compare runs/narrow runs/wide")]
    Compare {
        /// The run folders
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        /// Score on all of this instead of the test split
        #[arg(long, value_name = "SOURCE")]
        data: Option<PathBuf>,
    },
    /// Show how a source will be read, and what is odd about it
    #[command(after_help = "Example:\n  latentpde inspect 'out/run_*.h5'")]
    Inspect {
        /// A file, a folder or a quoted pattern; or a config, for its data
        source: PathBuf,
    },
    /// Write a source as it is read: in physical units, with NaN in missing cells
    #[command(after_help = "Example:\n  latentpde convert ocean.nc ocean.npy --set data.time_stride=2")]
    Convert {
        /// A file, a folder or a quoted pattern; or a config, for its data
        source: PathBuf,
        /// The file to write: .npy, .h5, .nc, .zarr or, for ParaView, .pvd
        file: PathBuf,
    },
    /// List the devices
    #[command(after_help = "Example:\n  latentpde devices --check")]
    Devices {
        /// Also compare each one's kernels, forward and backward, with their definitions on the CPU
        #[arg(long)]
        check: bool,
    },
    /// Time one optimiser step of each network, on random inputs
    #[command(after_help = "Example:\n  latentpde bench ns2d-paper --network propagator --batch 16")]
    Bench {
        #[command(flatten)]
        config: ConfigArgument,
        /// Time this one only [default: autoencoder, propagator and fno]
        #[arg(long)]
        network: Option<Stage>,
        /// Instead of the config's batch sizes
        #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=65_536))]
        batch: Option<usize>,
    },
    /// Print the config with every default filled in
    #[command(after_help = "Example:\n  latentpde config ocean.nc > ocean.toml")]
    Config(ConfigArgument),
    /// Write encoder.onnx, propagator.onnx and decoder.onnx
    #[command(after_help = "Example:\n  latentpde export runs/ns2d-quick onnx")]
    Export {
        /// The run folder
        run: PathBuf,
        /// The folder to write them to
        dir: PathBuf,
        #[command(flatten)]
        model: ModelChoice,
    },
    /// Print the script that completes commands in a shell
    #[command(
        after_help = "Example:\n  latentpde completions bash > ~/.local/share/bash-completion/completions/latentpde"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether the ranks of an MPI job share it. Otherwise the leader does it alone.
    pub fn is_shared(&self) -> bool {
        matches!(
            self,
            Self::Run(_)
                | Self::Generate(_)
                | Self::TrainAe(_)
                | Self::TrainProp(_)
                | Self::BenchFno(_)
                | Self::BenchResnet(_)
                | Self::Bench { .. }
        )
    }
}
