//! Using a run's finished models: scoring them and rolling them out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::Device;
use serde_json::json;

use crate::config::{self, Assignment, Config, Overrides, Stage};
use crate::data::{Clip, Dataset, Description, Writer};
use crate::evaluate::{Predicted, Predictor, Source};
use crate::files;
use crate::model::{Emulator, LatentEmulator, Model};
use crate::progress::Progress;
use crate::report::{Cost, Entry, Filmstrip, Report, draw_error_by_step, shown_steps};
use crate::run::{Record, RunFolder, Saved, State};

pub struct TrainedRun {
    /// The run's settings, with those of this call.
    pub config: Config,
    pub folder: RunFolder,
    sets: Vec<Assignment>,
    moved: bool,
    stages: Vec<(Stage, Saved)>,
}

pub struct RolloutRequest<'a> {
    pub input: Option<&'a Path>,
    pub start: usize,
    pub steps: usize,
    pub output: &'a Path,
    /// The FNO instead of the latent model.
    pub fno: bool,
    pub overwrite: bool,
}

/// An emulator, with what it took to make.
struct Contender {
    name: &'static str,
    emulator: Box<dyn Emulator>,
    train_s: f64,
    parameters: usize,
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
        let stored = Config { device: config::DeviceChoice::Auto, threads: 0, ..first.record.config.clone() };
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

    fn record(&self) -> &Record {
        &self.stages[0].1.record
    }

    fn saved(&self, stage: Stage) -> Option<&Saved> {
        self.stages.iter().find(|(known, _)| *known == stage).map(|(_, saved)| saved)
    }

    fn is_set(&self, key: &str) -> bool {
        self.sets.iter().any(|set| set.key == key)
    }

    fn contender(&self, fno: bool, device: &Device) -> Result<Option<Contender>> {
        let (name, stages) =
            if fno { ("fno", &[Stage::Fno][..]) } else { ("latent", &[Stage::Autoencoder, Stage::Propagator][..]) };
        let Some(saved) = stages.iter().map(|&stage| self.saved(stage)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let (last, stage) = (&saved[saved.len() - 1].record, stages[stages.len() - 1]);
        let belongs = last.shared_settings() == self.record().shared_settings()
            && (fno || last.autoencoder == Some(saved[0].checksum()));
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

    /// All of `source`, or else the test split of the run's own data.
    fn data(&self, source: Option<&Path>) -> Result<(Dataset, Vec<Clip>)> {
        let (trained, mut settings) = (&self.record().data, self.config.data.clone());
        let Some(source) = source else {
            if !self.moved && trained.source.exists() {
                settings.path = trained.source.clone();
            }
            let advice = "if it has moved, add --set data.path=FILE; for other data, use --data with eval and --input with rollout";
            let data = Dataset::open(&settings).with_context(|| format!("cannot read the run's data ({advice})"))?;
            let same = data.layout == trained.layout && data.fingerprint()? == trained.fingerprint;
            ensure!(same, "{} is not the data that this run was trained on; {advice}", settings.path.display());
            return Ok((data, trained.split.test.clone()));
        };
        settings.path = source.into();
        if Dataset::is_described(source) && !self.is_set("data.axes") {
            settings.axes = None;
        }
        if !self.is_set("data.boundary") {
            settings.boundary = None;
        }
        let mut data = Dataset::open(&settings)?;
        data.order_axes(&trained.layout.axis_names);
        let (old, new, name) = (&trained.layout, &data.layout, source.display());
        ensure!(
            new.grid.shape == old.grid.shape,
            "{name} has a {} grid, but the run was trained on {}; check data.axes, or resample it",
            new.grid,
            old.grid
        );
        let both_named = Dataset::is_described(source)
            && old.fields.iter().enumerate().any(|(channel, name)| *name != format!("c{channel}"));
        ensure!(
            new.channels() == old.channels() && (!both_named || new.fields == old.fields),
            "{name} has the fields {:?}, but the run was trained on {:?}; pick them with data.fields",
            new.fields,
            old.fields
        );
        let clips = new.clips();
        Ok((data, clips))
    }

    /// Scores every model, and writes the scores and the pictures.
    pub fn evaluate(
        &self,
        source: Option<&Path>,
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<(Report, PathBuf)> {
        let (data, clips) = self.data(source)?;
        let steps = clips[0].frames - 1;
        ensure!(
            steps > 0,
            "{} has one frame per trajectory, so there is nothing to score; check data.axes and data.time_stride",
            data.path.display()
        );
        if let (Some(new), Some(old)) = (data.layout.time_step, self.record().data.layout.time_step) {
            ensure!(
                (new - old).abs() <= 1e-6 * old.abs(),
                "the frames of {} are {new} apart, but the run steps by {old}; set data.time_stride",
                data.path.display()
            );
        }
        let reader = Source { data: &data, normalisation: &self.record().data.normalisation };
        let contenders: Vec<Contender> =
            [self.contender(false, device)?, self.contender(true, device)?].into_iter().flatten().collect();
        let autoencoder =
            self.saved(Stage::Autoencoder).map(|saved| Model::load(Stage::Autoencoder, saved, device)).transpose()?;
        let mut predictors: Vec<_> =
            contenders.iter().map(|contender| (contender.name, Predictor::Rollout(&*contender.emulator))).collect();
        predictors.extend(autoencoder.iter().map(|model| ("reconstruction", Predictor::Reconstruction(model))));
        let pictured = if contenders.is_empty() { 1 } else { contenders.len() };
        predictors.push(("persistence", Predictor::Persistence));

        progress.begin("eval", 0.0);
        let mut report = Report { models: Vec::new(), trajectories: clips.len(), steps };
        for (index, &(name, predictor)) in predictors.iter().enumerate() {
            let (scores, rollout_s) = reader.score(predictor, &clips, |done| {
                progress.advance((index as f64 + done) / predictors.len() as f64, name);
                Ok(progress.check_stop()?)
            })?;
            let cost = contenders.get(index).map(|&Contender { train_s, parameters, .. }| Cost {
                train_s,
                rollout_s,
                parameters,
            });
            report.models.push(Entry { name, scores, cost });
        }

        let folder = self.folder.report(source);
        files::write_atomically(&folder.join("scores.json"), &serde_json::to_vec_pretty(&report)?)?;
        draw_error_by_step(&report, &folder.join("error.png"))?;
        self.filmstrip(reader, &predictors[..pictured], clips[0])?.draw(&folder.join("rollout.png"))?;
        Ok((report, folder))
    }

    fn filmstrip<'a>(
        &'a self,
        reader: Source,
        predictors: &[(&'static str, Predictor)],
        clip: Clip,
    ) -> Result<Filmstrip<'a>> {
        let steps = shown_steps(clip.frames - 1);
        let truth = steps.iter().map(|&step| reader.data.read_step(&[clip], step)).collect::<Result<_>>()?;
        let mut predictions = Vec::new();
        for &(name, predictor) in predictors {
            let mut shown = Vec::new();
            reader.predict(predictor, &[clip], clip.frames - 1, |Predicted { step, frames, .. }| {
                shown.extend(steps.contains(&step).then_some(frames));
                Ok(())
            })?;
            predictions.push((name, shown));
        }
        Ok(Filmstrip { layout: &self.record().data.layout, steps, truth, predictions })
    }

    /// Writes the predicted frames. Returns their shape.
    pub fn rollout(&self, request: &RolloutRequest, device: &Device, progress: &dyn Progress) -> Result<Vec<usize>> {
        let &RolloutRequest { input, start, steps, output, fno, overwrite } = request;
        let stage = if fno { Stage::Fno } else { Stage::Propagator };
        let missing =
            || format!("{} has no trained {stage}; run `{}` first", self.folder.root.display(), stage.command());
        let contender = self.contender(fno, device)?.with_context(missing)?;
        let (data, clips) = self.data(input)?;
        ensure!(start < clips[0].frames, "--start is {start}, but the frames are 0 to {}", clips[0].frames - 1);
        let is_output = |path: &Path| {
            output.canonicalize().is_ok_and(|output| path.canonicalize().is_ok_and(|path| path == output))
        };
        ensure!(
            !is_output(&data.path) && !is_output(&self.record().data.source),
            "--output is {}, which is the data; choose another path",
            output.display()
        );
        let starts: Vec<Clip> = clips.iter().map(|&clip| Clip { start: clip.start + start, ..clip }).collect();

        let trained = &self.record().data;
        let shape = [&[starts.len(), steps, trained.layout.channels()], &trained.layout.grid.shape[..]].concat();
        let origin = json!({ "rollout": {
            "model": self.saved(stage).map(Saved::checksum),
            "input": data.fingerprint_of(&starts.iter().map(|clip| (clip.trajectory, clip.start)).collect::<Vec<_>>())?,
            "trajectories": starts.iter().map(|clip| clip.trajectory).collect::<Vec<_>>(),
            "start": start,
            "steps": steps,
        }});
        let description = Description {
            axes: Description::written_axes(&trained.layout.axis_names),
            fields: trained.layout.fields.clone(),
            boundary: trained.layout.grid.boundary.clone(),
            time_step: trained.layout.time_step,
            symmetries: trained.layout.symmetries,
            origin,
        };
        if !overwrite && Writer::is_written(output, &description)? {
            progress.note(&format!("{} already holds this rollout.", output.display()));
            return Ok(shape);
        }

        let mut writer = Writer::create(output, shape.clone(), description, false)?;
        let (reader, mut done) = (Source { data: &data, normalisation: &trained.normalisation }, 0);
        progress.begin("rollout", 0.0);
        let predicted = reader.predict(
            Predictor::Rollout(&*contender.emulator),
            &starts,
            steps,
            |Predicted { first, step, frames }| {
                for (index, frame) in (first..).zip(frames.chunks(data.layout.frame_len())) {
                    let finite = frame.iter().all(|value| value.is_finite());
                    ensure!(
                        finite,
                        "the rollout of trajectory {} blew up at step {step}; ask for fewer steps, or train for longer",
                        starts[index].trajectory
                    );
                    writer.write(index, step - 1, frame)?;
                    done += 1;
                }
                progress.advance(f64::from(done) / (starts.len() * steps) as f64, &format!("step {step}"));
                Ok(progress.check_stop()?)
            },
        );
        match predicted {
            Ok(_) => writer.finish().map(|()| shape),
            Err(error) => {
                writer.discard();
                Err(error)
            }
        }
    }
}
