//! Whether to skip, resume or train a stage, and its setting up.

use std::cell::RefCell;
use std::fs::File;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Experiment;
use crate::config::{Stage, changes};
use crate::data::{Context as DataContext, Dataset, Layout, Split, Survey, parameter_file};
use crate::device::Chosen;
use crate::evaluate::{Predictor, Source};
use crate::model::{LatentEmulator, Model, Network};

use crate::progress::Progress;
use crate::ranks;
use crate::run::{DataRecord, History, Record, RunFolder, Saved, State};
use crate::train::{Frames, Latents, Samples, Task, train};

/// An experiment with its data open and its run folder locked.
pub(super) struct Session<'a> {
    experiment: &'a Experiment,
    data: Dataset,
    record: DataRecord,
    folder: RunFolder,
    device: &'a Chosen,
    progress: &'a dyn Progress,
    /// When each of the data's files was last changed, as last seen.
    stamps: RefCell<Vec<Option<SystemTime>>>,
    _lock: Option<File>,
}

/// What to do about a stage that is finished. With neither, it is skipped.
#[derive(Clone, Copy, Default)]
pub struct Redo {
    pub overwrite: bool,
    /// Spend the budget again, from its weights.
    pub further: bool,
}

enum Action {
    Skip,
    Train(Option<Box<Saved>>),
}

impl<'a> Session<'a> {
    pub fn open(experiment: &'a Experiment, device: &'a Chosen, progress: &'a dyn Progress) -> Result<Self> {
        let config = &experiment.config;
        let (mut data, folder) = (Dataset::open(&config.data)?, RunFolder::new(&config.run));
        let (split, all) = (Split::new(&data.layout, &config.data, config.seed)?, data.layout.clips());
        let (stamps, origins) = (data.stamps().into(), data.find_origins(split.train[0])?);
        // The fingerprint is of the values as they are.

        let fingerprint = (!origins.is_empty()).then(|| data.fingerprint()).transpose()?;
        data.set_origins(&origins);
        data.prepare(&all, &folder.root, progress)?;
        let survey = Survey::of(&data, &all, progress)?;
        let (split, Layout { fields, statics, parameters, grid, .. }) = (survey.mend(&split)?, &data.layout);
        let given = [&statics[..], parameters].concat().join(", ");
        let given = if given.is_empty() { given } else { format!(", given {given},") };
        progress.note(&format!(
            "Data: {}{given} on a {grid} grid; {}. {}",
            fields.join(", "),
            split.describe(),
            device.describe()
        ));
        survey.findings().iter().for_each(|finding| progress.note(finding));
        let record = DataRecord {
            source: std::path::absolute(&data.path)?,
            fingerprint: fingerprint.unwrap_or_else(|| survey.fingerprint()),
            origins,
            layout: data.layout.clone(),
            normalisation: survey.normalisation(&split.train),
            envelope: survey.envelope(&split.train),
            context: DataContext::new(&data, &split.train, survey.has_holes(&split.train)),
            split,
        };
        Ok(Self { experiment, data, record, stamps, _lock: folder.lock()?, folder, device, progress })
    }

    fn finished(&self, stage: Stage) -> Result<Option<Saved>> {
        self.folder.load(stage, State::Finished)
    }

    pub fn train(&self, stage: Stage, redo: Redo) -> Result<()> {
        self.experiment.check_unroll(stage, &self.record.split)?;
        let mut record = Record {
            config: self.experiment.config.clone(),
            data: self.record.clone(),
            autoencoder: None,
            latent_normalisation: None,
            history: History::default(),
        };
        // So that the run can be scored from any folder.
        for entry in record.config.data.parameters.iter_mut().flatten().filter(|entry| parameter_file(entry).is_some())
        {
            *entry = std::path::absolute(&entry)?.to_string_lossy().into();
        }
        let second = record.config.latent_stages()[1..].contains(&stage);
        let autoencoder = if second { Some(self.autoencoder_for(&mut record)?) } else { None };
        if Stage::BASELINES.contains(&stage) {
            self.match_budget(stage, &mut record)?;
        }
        let checkpoint = match self.action(stage, &record, redo)? {
            Action::Train(checkpoint) => checkpoint.map(|saved| *saved),
            Action::Skip => {
                self.progress.note(&format!("The {stage} is already trained."));
                return Ok(());
            }
        };
        let saved = self.fit(stage, record, autoencoder, checkpoint)?;
        self.folder.save(stage, State::Finished, &saved)?;
        let History { steps, seconds, best_validation, .. } = saved.record.history;
        self.progress.note(&format!(
            "Trained the {stage}: {steps} steps in {seconds:.0} s, validation rel_l2 {:.4}.",
            best_validation.unwrap_or(f64::NAN)
        ));
        ranks::lead(|| self.settle(stage, &saved))
    }

    /// The run's autoencoder, however long it was trained, if it is the one that `record` describes.
    fn autoencoder_for(&self, record: &mut Record) -> Result<Model> {
        let saved =
            self.finished(Stage::Autoencoder)?.context("the run has no finished autoencoder; run `train-ae` first")?;
        record.config.autoencoder.train = saved.record.config.autoencoder.train.clone();
        self.require_same(
            Stage::Autoencoder,
            &saved.record.settings(Stage::Autoencoder),
            &record.settings(Stage::Autoencoder),
        )?;
        record.autoencoder = Some(saved.checksum());
        Model::load(Stage::Autoencoder, &saved, &self.device.device)
    }

    fn match_budget(&self, stage: Stage, record: &mut Record) -> Result<()> {
        let (stages, budget) = (record.config.latent_stages(), record.config.train_mut(stage));
        if budget.steps.is_none() && budget.minutes.is_none() {
            let seconds = |&stage| anyhow::Ok(self.finished(stage)?.map_or(0.0, |saved| saved.record.history.seconds));
            budget.minutes = Some((stages.iter().map(seconds).sum::<Result<f64>>()? / 60.0).max(1e-4));
        }
        Ok(())
    }

    fn action(&self, stage: Stage, record: &Record, Redo { overwrite, further }: Redo) -> Result<Action> {
        // Only a new autoencoder may start the run afresh on other data.
        if stage != record.config.latent_stages()[0] || further || !(overwrite || self.folder.is_unfinished(stage)) {
            for other in Stage::ALL.into_iter().filter(|&other| other != stage) {
                if let Ok(Some(saved)) = self.finished(other) {
                    self.require_same(other, &saved.record.shared_settings(), &record.shared_settings())?;
                }
            }
        }
        if overwrite && !further {
            return Ok(Action::Train(None));
        }
        let wanted = record.settings(stage);
        let checkpoint = self.folder.checkpoint(stage, self.progress)?;
        if checkpoint.as_ref().is_some_and(|saved| saved.record.settings(stage) == wanted) {
            return Ok(Action::Train(checkpoint.map(Box::new)));
        }
        match self.finished(stage)?.or(checkpoint) {
            Some(saved) if further && saved.record.history.progress >= 1.0 => {
                self.check_further(stage, &saved.record.settings(stage), wanted, overwrite)?;
                Ok(Action::Train(Some(Box::new(saved))))
            }
            Some(saved) => self.require_same(stage, &saved.record.settings(stage), &wanted).map(|()| Action::Skip),
            None => Ok(Action::Train(None)),
        }
    }

    /// Only how it is trained may differ.
    fn check_further(&self, stage: Stage, old: &Value, mut wanted: Value, overwrite: bool) -> Result<()> {
        let has_propagator = self.folder.path(Stage::Propagator, State::Finished).exists()
            || self.folder.is_unfinished(Stage::Propagator);
        ensure!(
            overwrite || stage != Stage::Autoencoder || !has_propagator,
            "training the autoencoder further would remove the propagator, which belongs to it; copy the run first, and add --overwrite"
        );
        wanted[stage.key()]["train"] = old[stage.key()]["train"].clone();
        self.require_same(stage, old, &wanted)
    }

    /// A file that was only touched or copied over with the same values is no change.
    fn check_data(&self) -> Result<()> {
        let stamps = self.data.stamps();
        ensure!(
            self.stamps.replace(stamps.clone()) == stamps
                || Dataset::open(&self.experiment.config.data)
                    .and_then(|data| data.fingerprint())
                    .is_ok_and(|now| now == self.record.fingerprint),
            "{} has changed during training; restore it to carry on from the last checkpoint, or start anew with `run --overwrite`",
            self.data.path.display()
        );
        Ok(())
    }

    fn require_same(&self, stage: Stage, old: &Value, new: &Value) -> Result<()> {
        let Some(changes) = changes(old, new) else { return Ok(()) };
        bail!(
            "the {stage} in {} was trained with other settings:\n{changes}\nChoose another folder with --set run=FOLDER, or replace it with `{} --overwrite`",
            self.folder.root.display(),
            stage.command()
        )
    }

    fn fit(
        &self,
        stage: Stage,
        mut record: Record,
        autoencoder: Option<Model>,
        checkpoint: Option<Saved>,
    ) -> Result<Saved> {
        self.device.release_memory();
        let (started, config) = (Instant::now(), &self.experiment.config);

        let model = Model::initial(Network::recorded(stage, &record)?, config.seed, &self.device.device);
        let source = Source { data: &self.data, scaling: self.record.scaling() };
        let error = |predictor: Predictor| source.validate(predictor, &self.record.split.validation);

        let frames = Frames::new(&self.data, &self.record, config.train(stage).augment)?;
        let encode = |autoencoder| Latents::encode(&frames, autoencoder, config, &self.folder.root, self.progress);
        let latents = autoencoder.as_ref().map(encode).transpose()?;
        record.latent_normalisation = latents.as_ref().map(|latents| latents.normalisation.clone());

        let samples: &dyn Samples = latents.as_ref().map_or(&frames, |latents| latents);
        let validate = &|model: &Model| match autoencoder.as_ref().zip(latents.as_ref()) {
            Some((autoencoder, latents)) => error(Predictor::Rollout(&LatentEmulator::new(
                autoencoder.clone(),
                model.clone(),
                &latents.normalisation,
            ))),
            None if stage == Stage::Autoencoder => error(Predictor::Reconstruction(model)),
            None => error(Predictor::Rollout(model)),
        };
        train(
            Task {
                stage,
                record,
                model,
                device: self.device,
                samples,
                validate,
                check_data: &|| self.check_data(),
                started,
            },
            checkpoint,
            &self.folder,
            self.progress,
        )
    }

    /// Removes what the new stage has made meaningless, and writes the config of what is left.
    fn settle(&self, stage: Stage, new: &Saved) -> Result<()> {
        let mut config = new.record.config.clone();
        for other in Stage::ALL.into_iter().filter(|&other| other != stage) {
            let readable = |state| self.folder.load(other, state).ok().flatten();
            let Some(Saved { record, .. }) =
                [State::Finished, State::Checkpoint, State::Previous].into_iter().find_map(readable)
            else {
                continue;
            };
            let stale = stage == new.record.config.latent_stages()[0]
                && (record.shared_settings() != new.record.shared_settings()
                    || record.autoencoder.is_some_and(|checksum| checksum != new.checksum()));
            if stale {
                self.folder.remove(other)?;
                self.progress.note(&format!("Removed the {other}, which belonged to the old autoencoder or data."));
            } else {
                config.adopt(other, &record.config);
            }
        }
        self.folder.write_config(&config)
    }
}
