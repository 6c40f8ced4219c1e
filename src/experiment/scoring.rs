//! Scores a run's models and writes the report.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use burn::tensor::Device;

use super::trained::{Contender, TrainedRun};
use crate::config::Stage;
use crate::data::{Clip, Survey};
use crate::evaluate::{Predicted, Predictor, Source};
use crate::files;
use crate::model::Model;
use crate::progress::Progress;
use crate::report::{Cost, Curve, Entry, Filmstrip, Report, draw_error_by_step, shown_steps};

impl TrainedRun {
    /// Scores every model, and writes the scores and the pictures.
    pub fn evaluate(
        &self,
        source: Option<&Path>,
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<(Report, PathBuf)> {
        let (mut data, mut clips) = self.data(source, &[], progress)?;
        data.prepare(&clips, &self.folder.root, progress)?;
        if source.is_some() {
            clips = Survey::of(&data, &clips, progress)?.unbroken(&clips);
        }
        ensure!(
            !clips.is_empty(),
            "{} has one frame per trajectory, or no two in a row, so there is nothing to score; check data.axes and data.time_stride",
            data.path.display()
        );
        let steps = Clip::longest(&clips) - 1;
        if let (Some(new), Some(old)) = (data.layout.time_step, self.record().data.layout.time_step) {
            ensure!(
                data.steps_by(old),
                "the frames of {} are {new} apart, but the run steps by {old}; set data.time_stride",
                data.path.display()
            );
        }
        let reader = Source { data: &data, scaling: self.record().data.scaling() };
        let stages = [Stage::Propagator].into_iter().chain(Stage::BASELINES);
        let contenders =
            stages.filter_map(|stage| self.contender(stage, device).transpose()).collect::<Result<Vec<_>>>()?;
        let owner =
            self.saved(Stage::Propagator).map_or(Stage::Autoencoder, |saved| saved.record.config.latent_stages()[0]);
        let autoencoder = self.saved(owner).map(|saved| Model::load(owner, saved, device)).transpose()?;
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
            report.models.push(Entry { name, scores, cost, beats_persistence: None });
        }

        report.judge();
        let folder = self.folder.report(source);
        files::write_atomically(&folder.join("scores.json"), &serde_json::to_vec_pretty(&report)?)?;
        let curves: Vec<_> = report.models.iter().map(Curve::of_model).collect();
        draw_error_by_step(&curves, &folder.join("error.png"))?;
        self.filmstrip(
            reader,
            &predictors[..pictured],
            clips.iter().copied().find(|clip| clip.frames > steps).unwrap_or(clips[0]),
        )?
        .draw_all(&folder)?;
        Ok((report, folder))
    }

    fn filmstrip<'a>(
        &'a self,
        reader: Source,
        predictors: &[(&'static str, Predictor)],
        clip: Clip,
    ) -> Result<Filmstrip<'a>> {
        let steps = shown_steps(clip.frames - 1);
        let truth = steps
            .iter()
            .map(|&step| Ok(reader.data.restored(reader.data.read_fields(&[clip.at(step)])?)))
            .collect::<Result<_>>()?;
        let mut predictions = Vec::new();
        for &(name, predictor) in predictors {
            let mut shown = Vec::new();
            reader.predict(predictor, &[clip], None, |Predicted { step, frames, .. }| {
                shown.extend(steps.contains(&step).then(|| reader.data.restored(frames)));
                Ok(())
            })?;
            predictions.push((name, shown));
        }
        Ok(Filmstrip { layout: &self.record().data.layout, steps, truth, predictions })
    }
}
