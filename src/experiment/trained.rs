//! A run's finished models.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::Device;

use crate::config::{self, Assignment, Config, Overrides, Stage};

use crate::data::Normalisation;
use crate::model::{Emulator, LatentEmulator, Model};

use crate::run::{History, Record, RunFolder, Saved, State};

pub struct TrainedRun {
    /// The run's settings, with those of this call.
    pub config: Config,
    pub folder: RunFolder,
    sets: Vec<Assignment>,
    pub(super) moved: bool,
    stages: Vec<(Stage, Saved)>,
}

/// An emulator, with what it took to make.
pub(super) struct Contender {
    pub name: &'static str,
    pub emulator: Box<dyn Emulator>,
    /// What the emulator is made of, and the normalisation of the latents if it is two.
    pub models: Vec<Model>,
    pub latents: Option<Normalisation>,
    pub train_s: f64,
    pub parameters: usize,
}

impl TrainedRun {
    pub fn open(root: &Path, sets: &[Assignment]) -> Result<Self> {
        let folder = RunFolder::new(root);
        let mut stages = Vec::new();
        for stage in Stage::ALL {
            stages.extend(folder.load(stage, State::Finished)?.map(|saved| (stage, saved)));
        }
        let Some((_, first)) = stages.first() else {
            bail!(
                "{} has no trained model; name a run folder, such as runs/ns2d-quick, after `run` has finished",
                root.display()
            )
        };
        let mut overrides = Overrides::default();
        overrides.add(sets.to_vec())?;
        for Assignment { key, .. } in sets {
            let allowed = key.starts_with("data.") || ["device", "precision", "threads"].contains(&key.as_str());
            ensure!(
                allowed,
                "{key} is fixed once a run is trained; here --set takes data.*, device, precision and threads"
            );
        }
        // The machine that trained a run has no say in where it is used.
        let stored = Config {
            device: config::DeviceChoice::Auto,
            precision: config::Precision::Auto,
            threads: 0,
            ..first.record.config.clone()
        };
        Ok(Self {
            config: overrides.apply_to(&stored)?,
            folder,
            sets: sets.to_vec(),
            moved: sets.iter().any(|set| set.key == "data.path"),
            stages,
        })
    }

    /// Reads the run's own data as `settings` say, and not from where it was during training.
    pub fn data_is_at(&mut self, settings: &config::Data) {
        (self.config.data, self.moved) = (settings.clone(), true);
    }

    pub(super) fn record(&self) -> &Record {
        &self.stages[0].1.record
    }

    pub(super) fn saved(&self, stage: Stage) -> Option<&Saved> {
        self.stages.iter().find(|(known, _)| *known == stage).map(|(_, saved)| saved)
    }

    pub(super) fn is_set(&self, key: &str) -> bool {
        self.sets.iter().any(|set| set.key == key)
    }

    /// Each stage's section as that stage was trained.
    pub(super) fn trained_config(&self) -> Config {
        let mut config = self.record().config.clone();
        self.stages.iter().for_each(|(stage, saved)| config.adopt(*stage, &saved.record.config));
        config
    }

    pub(super) fn histories(&self) -> impl Iterator<Item = (Stage, &History)> {
        self.stages.iter().map(|(stage, saved)| (*stage, &saved.record.history))
    }

    pub(super) fn required(&self, stage: Stage, device: &Device) -> Result<Contender> {
        self.contender(stage, device)?.with_context(|| {
            format!("{} has no trained {stage}; run `{}` first", self.folder.root.display(), stage.command())
        })
    }

    /// The model whose last stage is `stage`.
    pub(super) fn contender(&self, stage: Stage, device: &Device) -> Result<Option<Contender>> {
        let (name, stages) = match self.saved(stage) {
            Some(saved) if stage == Stage::Propagator => ("latent", saved.record.config.latent_stages()),
            _ => (stage.key(), &[stage][..]),
        };
        let Some(saved) = stages.iter().map(|&stage| self.saved(stage)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let last = &saved[saved.len() - 1].record;
        let belongs = last.shared_settings() == self.record().shared_settings()
            && (stages.len() == 1 || last.autoencoder == Some(saved[0].checksum()));
        ensure!(
            belongs,
            "the {stage} was trained for another autoencoder or other data; train it anew with `{} --overwrite`",
            stage.command()
        );
        let models = stages
            .iter()
            .zip(&saved)
            .map(|(&stage, saved)| Model::load(stage, saved, device))
            .collect::<Result<Vec<_>>>()?;
        let parameters = models.iter().map(|model| model.network.parameter_count()).sum();
        let emulator: Box<dyn Emulator> = match &last.latent_normalisation {
            Some(latents) => Box::new(LatentEmulator::new(models[0].clone(), models[1].clone(), latents)),
            None => Box::new(models[0].clone()),
        };
        Ok(Some(Contender {
            name,
            emulator,
            models,
            latents: last.latent_normalisation.clone(),
            train_s: saved.iter().map(|saved| saved.record.history.seconds).sum(),
            parameters,
        }))
    }
}
