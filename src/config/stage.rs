//! The networks that are trained one by one, and their sections of the settings.

use std::fmt;

use super::{Config, Strategy, Train};

/// A network that is trained on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    Autoencoder,
    Propagator,
    Fno,
    Resnet,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Autoencoder, Self::Propagator, Self::Fno, Self::Resnet];
    /// Those of the paper's table of costs.
    pub const MAIN: [Self; 3] = [Self::Autoencoder, Self::Propagator, Self::Fno];
    /// Those that step the field itself, for comparison.
    pub const BASELINES: [Self; 2] = [Self::Fno, Self::Resnet];

    /// Its section of the config, and its folder in a run.
    pub fn key(self) -> &'static str {
        match self {
            Self::Autoencoder => "autoencoder",
            Self::Propagator => "propagator",
            Self::Fno => "fno",
            Self::Resnet => "resnet",
        }
    }

    pub fn command(self) -> &'static str {
        match self {
            Self::Autoencoder => "train-ae",
            Self::Propagator => "train-prop",
            Self::Fno => "bench-fno",
            Self::Resnet => "bench-resnet",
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
            Stage::Resnet => &self.resnet.train,
        }
    }

    pub fn train_mut(&mut self, stage: Stage) -> &mut Train {
        match stage {
            Stage::Autoencoder => &mut self.autoencoder.train,
            Stage::Propagator => &mut self.propagator.train,
            Stage::Fno => &mut self.fno.train,
            Stage::Resnet => &mut self.resnet.train,
        }
    }

    /// Those that make the latent model. A joint strategy trains the autoencoder within the propagator's.
    pub fn latent_stages(&self) -> &'static [Stage] {
        if self.strategy == Strategy::TwoStage {
            &[Stage::Autoencoder, Stage::Propagator]
        } else {
            &[Stage::Propagator]
        }
    }

    /// Takes over one stage's section from `other`.
    pub fn adopt(&mut self, stage: Stage, other: &Self) {
        match stage {
            Stage::Autoencoder if self.strategy != Strategy::TwoStage => (),
            Stage::Autoencoder => self.autoencoder = other.autoencoder.clone(),
            Stage::Propagator => {
                (self.propagator, self.strategy) = (other.propagator.clone(), other.strategy);
                if other.strategy != Strategy::TwoStage {
                    self.autoencoder = other.autoencoder.clone();
                }
            }
            Stage::Resnet => self.resnet = other.resnet.clone(),
            Stage::Fno => self.fno = other.fno.clone(),
        }
    }
}
