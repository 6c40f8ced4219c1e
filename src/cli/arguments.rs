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
}

#[derive(Args)]
pub struct ConfigArgument {
    /// A preset (ns2d-quick, ns2d, ns2d-paper, smoke3d-quick, smoke3d-paper), a TOML file, or a source of data: a file, a folder or a quoted pattern
    pub config: PathBuf,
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
    Run(ConfigArgument),
    /// Simulate the [generate] section into data.path
    Generate(ConfigArgument),
    /// Train the autoencoder
    TrainAe(ConfigArgument),
    /// Train the propagator, on the run's autoencoder
    TrainProp(ConfigArgument),
    /// Predict frames, in physical units, and write them to a file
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
        /// Use the FNO instead of the latent model
        #[arg(long)]
        fno: bool,
        /// Use the dilated ResNet instead of the latent model
        #[arg(long, conflicts_with = "fno")]
        resnet: bool,
    },
    /// Train an FNO on the same data and budget, and compare it with the latent model
    BenchFno(ConfigArgument),
    /// The same with a dilated ResNet at full resolution
    BenchResnet(ConfigArgument),
    /// Score every model of a run, and write the report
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
    Compare {
        /// The run folders
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        /// Score on all of this instead of the test split
        #[arg(long, value_name = "SOURCE")]
        data: Option<PathBuf>,
    },
    /// Show how a source will be read, and what is odd about it
    Inspect {
        /// A file, a folder or a quoted pattern; or a config, for its data
        source: PathBuf,
    },
    /// Write a source as it is read: in physical units, with NaN in missing cells
    Convert {
        /// A file, a folder or a quoted pattern; or a config, for its data
        source: PathBuf,
        /// The file to write: .npy, .h5, .nc, .zarr or, for ParaView, .pvd
        file: PathBuf,
    },
    /// List the devices
    Devices {
        /// Also compare each one's kernels, forward and backward, with their definitions on the CPU
        #[arg(long)]
        check: bool,
    },
    /// Time one optimiser step of each network, on random inputs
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
    Config(ConfigArgument),
}
