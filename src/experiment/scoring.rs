//! Scores a run's models and writes the report.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use burn::tensor::Device;

use super::trained::{Contender, TrainedRun};
use crate::config::Stage;
use crate::data::{Clip, Dataset, Survey};
use crate::evaluate::{Predicted, Predictor, Source};
use crate::files;
use crate::metrics::Shells;
use crate::model::Model;
use crate::pde::CoarseSolver;
use crate::progress::Progress;
use crate::report::{Cost, Curve, Entry, Filmstrip, Page, Report, Solved, draw_error_by_step, shown_steps};

/// On the page, beside a typical one.
const WORST_CASES: usize = 3;

type Named<'a> = (&'static str, Predictor<'a>);

impl TrainedRun {
    /// Scores every model, and the first as an ensemble if there are `members`. Writes the scores, the page and the pictures.
    pub fn evaluate(
        &self,
        source: Option<&Path>,
        members: Option<usize>,
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<(Report, PathBuf)> {
        let (data, clips) = self.scored_data(source, progress)?;
        let (reader, steps) =
            (Source { data: &data, scaling: self.record().data.scaling() }, Clip::longest(&clips) - 1);
        let stages = [Stage::Propagator].into_iter().chain(Stage::BASELINES);
        let contenders =
            stages.filter_map(|stage| self.contender(stage, device).transpose()).collect::<Result<Vec<_>>>()?;
        let owner =
            self.saved(Stage::Propagator).map_or(Stage::Autoencoder, |saved| saved.record.config.latent_stages()[0]);
        let autoencoder = self.saved(owner).map(|saved| Model::load(owner, saved, device)).transpose()?;
        ensure!(
            members.is_none() || !contenders.is_empty(),
            "--members needs a model that steps in time; run `train-prop` first"
        );
        let ensemble =
            members.map(|members| self.ensemble(&*contenders[0].emulator, members, 0, steps, progress)).transpose()?;
        let mut predictors: Vec<Named> =
            contenders.iter().map(|contender| (contender.name, Predictor::Rollout(&*contender.emulator))).collect();
        predictors.extend(ensemble.iter().map(|ensemble| ("ensemble", Predictor::Ensemble(ensemble))));
        predictors.extend(autoencoder.iter().map(|model| ("reconstruction", Predictor::Reconstruction(model))));
        predictors.push(("persistence", Predictor::Persistence));

        // Other data need not follow the run's equations.
        let (config, layout) = (&self.record().config, &self.record().data.layout);
        let generated = config.generate.iter().filter(|_| source.is_none());
        let mut solvers: Vec<_> =
            generated.flat_map(|settings| CoarseSolver::all(settings, layout, config.data.time_stride)).collect();
        solvers.retain(|solver| clips.iter().all(|clip| solver.can_start_at(clip.start)));

        progress.begin("eval", 0.0);
        let advance = |index: usize, done: f64, name: &str| {
            progress.advance((index as f64 + done) / (predictors.len() + solvers.len()) as f64, name);
            anyhow::Ok(progress.check_stop()?)
        };
        let (shells, warning) = (Shells::new(&layout.grid), self.unfamiliar(&data, &clips)?);
        let mut report =
            Report { trajectories: clips.len(), steps, band_edges: shells.band_edges(), warning, ..Report::default() };
        for (index, &(name, predictor)) in predictors.iter().enumerate() {
            let found = reader.examine(predictor, &clips, &shells, |done| advance(index, done, name))?;
            let cost = contenders.get(index).map(|&Contender { train_s, parameters, .. }| Cost {
                train_s,
                rollout_s: found.seconds,
                parameters,
            });
            let channels = layout.fields.iter().cloned().zip(found.channels).collect();
            report.models.push(Entry {
                name,
                scores: found.scores,
                cost,
                beats_persistence: None,
                coverage_by_step: found.coverage,
                channels,
            });
        }
        for (index, solver) in (predictors.len()..).zip(&solvers) {
            let (scores, rollout_s) =
                reader.score(Predictor::Solver(solver), &clips, |scored| advance(index, scored.done, "solver"))?;
            report.solver.push(Solved { grid: solver.grid.clone(), scores, rollout_s });
        }
        report.judge();
        let folder = self.folder.report(source);
        self.illustrate(&report, reader, &predictors[..contenders.len().max(1)], &clips, &folder)?;
        Ok((report, folder))
    }

    /// With the longest clips first.
    fn scored_data(&self, source: Option<&Path>, progress: &dyn Progress) -> Result<(Dataset, Vec<Clip>)> {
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
        if let (Some(new), Some(old)) = (data.layout.time_step, self.record().data.layout.time_step) {
            ensure!(
                data.steps_by(old),
                "the frames of {} are {new} apart, but the run steps by {old}; set data.time_stride",
                data.path.display()
            );
        }
        Ok((data, Clip::longest_first(&clips)))
    }

    fn illustrate(
        &self,
        report: &Report,
        reader: Source,
        predictors: &[Named],
        clips: &[Clip],
        folder: &Path,
    ) -> Result<()> {
        files::write_atomically(&folder.join("scores.json"), &serde_json::to_vec_pretty(report)?)?;
        draw_error_by_step(&report.models.iter().map(Curve::of_model).collect::<Vec<_>>(), &folder.join("error.png"))?;

        let errors = &report.models[0].scores.rel_l2_by_trajectory;
        let mut ranked: Vec<usize> = (0..clips.len()).collect();
        ranked.sort_by(|&a, &b| errors[b].abs().total_cmp(&errors[a].abs()));
        let whole: Vec<usize> = ranked.iter().copied().filter(|&index| clips[index].frames > report.steps).collect();
        let typical = whole[whole.len() / 2];
        let worst = ranked.into_iter().take(WORST_CASES).filter(|&index| index != typical);
        let mut page =
            Page::new(report, &self.folder.root, &reader.data.path, &self.trained_config(), self.histories())?;
        for (index, kind) in [(typical, "typical")].into_iter().chain(worst.map(|index| (index, "bad"))) {
            let filmstrip = self.filmstrip(reader, predictors, clips[index])?;
            if index == typical {
                filmstrip.draw_strips(folder)?;
                filmstrip.animate(&folder.join("rollout.gif"))?;
            }
            page.add_case(kind, clips[index].trajectory, errors[index], &filmstrip)?;
        }
        page.write(&folder.join("report.html"))
    }

    fn filmstrip<'a>(&'a self, reader: Source, predictors: &[Named], clip: Clip) -> Result<Filmstrip<'a>> {
        let steps = shown_steps(clip.frames - 1, reader.data.layout.frame_len());
        let truth = steps
            .iter()
            .map(|&step| Ok(reader.data.restored(reader.data.read_fields(&[clip.at(step)])?)))
            .collect::<Result<_>>()?;
        let mut predictions = Vec::new();
        for &(name, predictor) in predictors {
            let mut shown = Vec::new();
            reader.predict(predictor, &[clip], None, |Predicted { step, frames, .. }| {
                shown.extend(steps.contains(&step).then(|| reader.data.restored(frames)));
                Ok(true)
            })?;
            predictions.push((name, shown));
        }
        Ok(Filmstrip { layout: &self.record().data.layout, steps, truth, predictions })
    }
}
