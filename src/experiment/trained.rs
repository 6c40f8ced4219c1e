//! A run's finished models, and the data that they can be used on.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::Device;

use crate::config::{self, Assignment, Config, Overrides, Stage};
use crate::data::{Clip, Context as DataContext, Dataset, Layout};
use crate::model::{Emulator, LatentEmulator, Model};
use crate::progress::Progress;
use crate::run::{Record, RunFolder, Saved, State};

pub struct TrainedRun {
    /// The run's settings, with those of this call.
    pub config: Config,
    pub folder: RunFolder,
    sets: Vec<Assignment>,
    moved: bool,
    stages: Vec<(Stage, Saved)>,
}

/// An emulator, with what it took to make.
pub(super) struct Contender {
    pub name: &'static str,
    pub emulator: Box<dyn Emulator>,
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

    fn is_set(&self, key: &str) -> bool {
        self.sets.iter().any(|set| set.key == key)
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
            train_s: saved.iter().map(|saved| saved.record.history.seconds).sum(),
            parameters,
        }))
    }

    /// All of `source`, or else the test split of the run's own data, with `parameters` in the place of its own.
    pub(super) fn data(
        &self,
        source: Option<&Path>,
        parameters: &[(String, f64)],
        progress: &dyn Progress,
    ) -> Result<(Dataset, Vec<Clip>)> {
        let trained = &self.record().data;
        let (mut data, clips) = match source {
            Some(source) => {
                let data = self.other_data(source, parameters)?;
                let clips = data.layout.clips();
                (data, clips)
            }
            None => (self.own_data()?, trained.split.test.clone()),
        };
        let names = &trained.layout.parameters;
        for (name, _) in parameters {
            ensure!(names.contains(name), "--parameter names {name:?}, but the run's parameters are {names:?}");
        }
        let value = |name: &String, own: &[f64]| {
            let given = parameters.iter().rfind(|(known, _)| known == name).map(|&(_, value)| value);
            given.or_else(|| Some(own[data.layout.parameters.iter().position(|known| known == name)?])).with_context(|| {
                format!("the run depends on {name}, which {} lacks; name it in data.parameters, or give rollout --parameter {name}=VALUE", data.path.display())
            })
        };
        let values = data
            .parameters
            .iter()
            .map(|own| names.iter().map(|name| value(name, own)).collect())
            .collect::<Result<_>>()?;
        (data.parameters, data.layout.parameters) = (values, names.clone());
        let used = DataContext::new(&data, &clips, false).ranges;
        for (index, (name, ([low, high], &[least, most]))) in
            names.iter().zip(used.into_iter().zip(&trained.context.ranges)).enumerate()
        {
            ensure!(
                trained.context.scaled(index, low).is_finite(),
                "{name} is {low}, but the run takes its logarithm, so it must be positive"
            );
            if low < least || high > most {
                let value = if low < least { low } else { high };
                progress.note(&format!(
                    "{name} is {value:.3e}, outside the {least:.3e} to {most:.3e} that the run was trained on."
                ));
            }
        }
        Ok((data, clips))
    }

    pub(super) fn own_settings(&self) -> config::Data {
        let (source, settings) = (&self.record().data.source, self.config.data.clone());
        let is_there = source.exists() || (!settings.path.exists() && source.parent().is_some_and(Path::exists));
        if !self.moved && is_there { config::Data { path: source.clone(), ..settings } } else { settings }
    }

    fn own_data(&self) -> Result<Dataset> {
        let (trained, settings) = (&self.record().data, self.own_settings());
        let advice =
            "if it has moved, add --set data.path=FILE; for other data, use --data with eval and --input with rollout";
        let data = Dataset::open(&settings).with_context(|| format!("cannot read the run's data ({advice})"))?;
        let same = data.layout == trained.layout && data.fingerprint()? == trained.fingerprint;
        ensure!(same, "{} is not the data that this run was trained on; {advice}", settings.path.display());
        Ok(data)
    }

    /// The run's own settings fill in for what the source does not say about itself.
    fn other_data(&self, source: &Path, given: &[(String, f64)]) -> Result<Dataset> {
        let (old, inherited) = (&self.record().data.layout, &self.config.data);
        let mut settings = config::Data { path: source.into(), ..inherited.clone() };
        if !self.is_set("data.boundary") {
            settings.boundary = None;
        }
        if !self.is_set("data.parameters") {
            // A file of values belongs to the run's own data.
            let is_own = |name: &&String| inherited.parameters.as_ref().is_none_or(|entries| entries.contains(name));
            settings.parameters = Some(
                old.parameters
                    .iter()
                    .filter(is_own)
                    .filter(|name| given.iter().all(|(known, _)| known != *name))
                    .cloned()
                    .collect(),
            );
        }
        // A first look, which asks nothing of it, shows whether it names its axes and whether latentpde wrote it.
        let plain = config::Data {
            path: source.into(),
            files: settings.files,
            parameters: Some(Vec::new()),
            ..Config::placeholder("").data
        };
        let glance = Dataset::open(&plain).ok();
        if let Some(glance) = &glance {
            settings.axes.take_if(|_| !self.is_set("data.axes"));
            if glance.layout.grid.cells() == old.grid.cells() && !self.is_set("data.space_stride") {
                settings.space_stride = plain.space_stride;
            }
        }
        if let Some(description) = glance.and_then(|glance| glance.description) {
            // Its fields are picked and masked already, and a rollout's frames are as far apart as the run's.
            settings.mask.take_if(|_| !self.is_set("data.mask"));
            if !self.is_set("data.fields") && settings.fields.is_some() {
                settings.fields = Some(old.fields.clone());
            }
            if description.is_made_by("rollout") && !self.is_set("data.time_stride") {
                settings.time_stride = 1;
            }
        }
        let mut data = Dataset::open(&settings).context(if old.parameters.is_empty() {
            "cannot use this source"
        } else {
            "cannot use this source (rollout takes parameters with --parameter NAME=VALUE)"
        })?;
        if data.layout.fields != old.fields
            && old.fields.iter().all(|name| data.layout.fields.contains(name))
            && is_named(old)
        {
            data = Dataset::open(&config::Data { fields: Some(old.fields.clone()), ..settings })?;
        }
        data.order_axes(old);
        let (new, name) = (&data.layout, source.display());
        ensure!(
            new.grid.shape == old.grid.shape,
            "{name} has a {} grid, but the run was trained on {}; check data.axes, or resample it",
            new.grid,
            old.grid
        );
        let renamed = self.is_set("data.fields") || !is_named(old) || !is_named(new);
        ensure!(
            new.channels() == old.channels() && (renamed || new.fields == old.fields),
            "{name} has the fields {:?}, but the run was trained on {:?}; pick them with data.fields",
            new.fields,
            old.fields
        );
        ensure!(
            new.statics.len() == old.statics.len(),
            "{name} has the static fields {:?}, but the run was trained with {:?}; pick them with data.static",
            new.statics,
            old.statics
        );
        Ok(data)
    }
}

fn is_named(layout: &Layout) -> bool {
    !layout.fields.iter().all(|name| name.strip_prefix('c').is_some_and(|number| number.parse::<usize>().is_ok()))
}
