//! Writes a run's predictions to a file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;
use rayon::prelude::*;
use serde_json::json;

use super::TrainedRun;
use crate::config::Stage;
use crate::data::{Clip, Description, Header, Layout, Writer, counter, is_part_of, transposed};
use crate::evaluate::{Predicted, Predictor, Source, frames_at};
use crate::progress::Progress;
use crate::run::Saved;

pub struct RolloutRequest<'a> {
    pub input: Option<&'a Path>,
    pub start: usize,
    pub steps: usize,
    pub output: &'a Path,
    /// The propagator, for the latent model, or a baseline.
    pub stage: Stage,
    pub parameters: &'a [(String, f64)],
    pub overwrite: bool,
}

impl TrainedRun {
    /// Writes the predicted frames. Returns their shape.
    pub fn rollout(&self, request: &RolloutRequest, device: &Device, progress: &dyn Progress) -> Result<Vec<usize>> {
        let &RolloutRequest { input, start, steps, output, stage, parameters, overwrite } = request;

        let missing =
            || format!("{} has no trained {stage}; run `{}` first", self.folder.root.display(), stage.command());
        let contender = self.contender(stage, device)?.with_context(missing)?;
        let (data, clips) = self.data(input, parameters, progress)?;
        let shortest = clips.iter().map(|clip| clip.frames).min().unwrap_or(0);
        ensure!(start < shortest, "--start is {start}, but the frames are 0 to {}", shortest.saturating_sub(1));
        // A rollout that was written into the data's folder is not data, and may be replaced.
        let is_rollout = matches!(Description::read(output), Ok(Some(made)) if made.is_made_by("rollout"));
        let own = &self.record().data.source;
        let is_own_data = (!is_rollout || own.is_file()) && is_part_of(own, output);
        ensure!(
            !data.is_at(output) && !is_own_data,
            "--output is {}, which is the data; choose another path",
            output.display()
        );
        let starts: Vec<Clip> =
            clips.iter().map(|&clip| Clip { start: clip.start + start, frames: 1, ..clip }).collect();

        let (trained, trajectories) =
            (&self.record().data, starts.iter().map(|clip| clip.trajectory).collect::<Vec<_>>());
        let (layout, len) = (&trained.layout, trained.layout.frame_len());
        let shape = layout.array_shape([starts.len(), steps, layout.channels()]);
        let origin = json!({ "rollout": {
            "model": self.saved(stage).map(Saved::checksum),
            "input": data.fingerprint_of(&frames_at(&starts, 0))?,
            "trajectories": trajectories,
            "start": start,
            "steps": steps,
        }});
        let description = Description::of(layout, &data.parameters, &trajectories, origin);
        if !overwrite && Writer::is_written(output, &description)? {
            progress.note(&format!("{} already holds this rollout.", output.display()));
            return Ok(shape);
        }

        let header = Header { shape, description, labels: data.labels_from(&starts, 1..steps + 1) };
        let (writer, tick) =
            (Writer::create(output, &header, false)?, counter("rollout", starts.len() * steps, progress));
        let (reader, mut firsts) = (Source { data: &data, scaling: trained.scaling() }, Vec::new());
        let receive = |Predicted { first, step, frames }| {
            let batch = &starts[first..][..frames.len() / len];
            if step == 1 {
                firsts =
                    data.map_planes(&frames_at(batch, 0), |index, planes| holes(&planes[..len], layout, batch[index]))?;
            }
            (frames.par_chunks(len), batch, &firsts).into_par_iter().enumerate().try_for_each(
                |(index, (frame, clip, holes))| {
                    ensure!(
                        frame.iter().fold(true, |finite, value| finite & value.is_finite()),
                        "the rollout of trajectory {} blew up at step {step}; ask for fewer steps, or train for longer",
                        clip.trajectory
                    );
                    let mut planes = transposed(&data.restored(frame.into()), layout.grid.cells());
                    holes.iter().for_each(|&cell| planes[cell] = f32::NAN);
                    writer.write(first + index, step - 1, &planes).and_then(|()| tick())
                },
            )
        };
        let predicted = reader.predict(Predictor::Rollout(&*contender.emulator), &starts, Some(steps), receive);
        writer.conclude(predicted, true).map(|()| header.shape)
    }
}

/// The cells that are missing at the start, and so throughout.
fn holes(planes: &[f32], layout: &Layout, Clip { trajectory, start, .. }: Clip) -> Result<Vec<usize>> {
    for (plane, name) in planes.chunks(layout.grid.cells()).zip(&layout.fields) {
        ensure!(
            !plane.iter().all(|value| value.is_nan()),
            "{name} is missing in frame {start} of trajectory {trajectory}; choose another with --start"
        );
    }
    Ok((0..planes.len()).filter(|&cell| planes[cell].is_nan()).collect())
}
