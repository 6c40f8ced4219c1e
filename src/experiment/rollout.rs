//! Writes a run's predictions to a file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;
use serde_json::json;

use super::TrainedRun;
use crate::config::Stage;
use crate::data::{Clip, Description, Writer};
use crate::evaluate::{Predicted, Predictor, Source};
use crate::progress::Progress;
use crate::run::Saved;

pub struct RolloutRequest<'a> {
    pub input: Option<&'a Path>,
    pub start: usize,
    pub steps: usize,
    pub output: &'a Path,
    /// The propagator, for the latent model, or a baseline.
    pub stage: Stage,
    pub overwrite: bool,
}

impl TrainedRun {
    /// Writes the predicted frames. Returns their shape.
    pub fn rollout(&self, request: &RolloutRequest, device: &Device, progress: &dyn Progress) -> Result<Vec<usize>> {
        let &RolloutRequest { input, start, steps, output, stage, overwrite } = request;

        let missing =
            || format!("{} has no trained {stage}; run `{}` first", self.folder.root.display(), stage.command());
        let contender = self.contender(stage, device)?.with_context(missing)?;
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
