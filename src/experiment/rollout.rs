//! Writes a run's predictions to a file.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use burn::tensor::Device;
use rayon::prelude::*;
use serde_json::json;

use super::TrainedRun;
use crate::config::Stage;
use crate::data::{
    Clip, Dataset, Description, Header, Layout, Moments, Writer, counter, has_blown_up, is_part_of, transposed,
};
use crate::evaluate::{Predicted, Predictor, Source, frames_at};
use crate::progress::Progress;
use crate::run::Saved;

/// Of the trajectories that blew up, in the message.
const EXAMPLES: usize = 5;

pub struct RolloutRequest<'a> {
    pub input: Option<&'a Path>,
    pub start: usize,
    pub steps: usize,
    pub output: &'a Path,
    /// The propagator, for the latent model, or a baseline.
    pub stage: Stage,
    pub members: Option<usize>,
    pub parameters: &'a [(String, f64)],
    pub overwrite: bool,
}

impl RolloutRequest<'_> {
    /// Where an ensemble's spread goes: `NAME.spread.EXTENSION`.
    pub fn spread_path(&self) -> Option<PathBuf> {
        let extension = self.output.extension().unwrap_or_default().to_string_lossy();
        self.members.map(|_| self.output.with_extension(format!("spread.{extension}")))
    }
}

/// What is known of one trajectory while it is predicted.
#[derive(Clone, Default)]
struct Watch {
    /// The cells that are missing at the start, and so throughout.
    holes: Vec<usize>,
    limits: Vec<f64>,
    blew_up_at: Option<usize>,
}

impl TrainedRun {
    /// Writes the predicted frames. Returns their shape. If any trajectory blew up, it fails after writing the rest.
    pub fn rollout(&self, request: &RolloutRequest, device: &Device, progress: &dyn Progress) -> Result<Vec<usize>> {
        let &RolloutRequest { input, start, steps, output, stage, members, parameters, overwrite } = request;
        let contender = self.required(stage, device)?;
        let (data, clips) = self.data(input, parameters, progress)?;
        let shortest = clips.iter().map(|clip| clip.frames).min().unwrap_or(0);
        ensure!(start < shortest, "--start is {start}, but the frames are 0 to {}", shortest.saturating_sub(1));
        let paths: Vec<PathBuf> = [output.into()].into_iter().chain(request.spread_path()).collect();
        paths.iter().try_for_each(|path| self.check_output(path, &data))?;
        let starts: Vec<Clip> =
            clips.iter().map(|&clip| Clip { start: clip.start + start, frames: 1, ..clip }).collect();
        self.unfamiliar(&data, &starts)?.inspect(|warning| progress.note(warning));

        let (trained, trajectories) =
            (&self.record().data, starts.iter().map(|clip| clip.trajectory).collect::<Vec<_>>());
        let shape = trained.layout.array_shape([starts.len(), steps, trained.layout.channels()]);
        let origin = json!({ "rollout": {
            "model": self.saved(stage).map(Saved::checksum),
            "input": data.fingerprint_of(&frames_at(&starts, 0))?,
            "trajectories": trajectories,
            "start": start,
            "steps": steps,
            "members": members,
        }});
        let description = Description::of(&trained.layout, &data.parameters, &trajectories, origin);
        if !overwrite {
            let written =
                paths.iter().map(|path| Writer::is_written(path, &description)).collect::<Result<Vec<_>>>()?;
            if !written.contains(&false) {
                progress.note(&format!("{} already holds this rollout.", output.display()));
                return Ok(shape);
            }
        }

        let ensemble =
            members.map(|members| self.ensemble(&*contender.emulator, members, start, steps, progress)).transpose()?;
        let predictor = ensemble.as_ref().map_or(Predictor::Rollout(&*contender.emulator), Predictor::Ensemble);
        let mut header = Header { shape, description, labels: data.labels_from(&starts, 1..steps + 1) };
        let mut writers = Vec::new();
        let mut write = || {
            paths
                .iter()
                .try_for_each(|path| Writer::create(path, &header, false).map(|writer| writers.push(writer)))?;
            self.predict_into(&writers, predictor, &data, &starts, steps, progress)
        };
        let blown = match write() {
            Ok(blown) => blown,
            Err(error) => {
                writers.into_iter().for_each(Writer::discard);
                return Err(error);
            }
        };
        writers.into_iter().try_for_each(|writer| writer.finish(true))?;
        if blown.is_empty() {
            return Ok(header.shape);
        }
        // So that the file says so itself, and is not taken for a finished rollout.
        header.description.origin["rollout"]["blew_up"] =
            blown.iter().map(|(trajectory, step)| (trajectory.to_string(), *step)).collect();
        paths.iter().try_for_each(|path| header.description.write(path))?;
        let mut cases = blown
            .iter()
            .take(EXAMPLES)
            .map(|(trajectory, step)| format!("trajectory {trajectory} at step {step}"))
            .collect::<Vec<_>>()
            .join(", ");
        if blown.len() > EXAMPLES {
            write!(cases, " and {} more", blown.len() - EXAMPLES)?;
        }
        bail!(
            "the rollout blew up: {cases}. {} has the frames before that, and NaN from there on; ask for fewer steps, or train for longer",
            output.display()
        )
    }

    fn check_output(&self, output: &Path, data: &Dataset) -> Result<()> {
        // A rollout that was written into the data's folder is not data, and may be replaced.
        let is_rollout = matches!(Description::read(output), Ok(Some(made)) if made.is_made_by("rollout"));
        let own = &self.record().data.source;
        let is_own_data = (!is_rollout || own.is_file()) && is_part_of(own, output);
        ensure!(
            !data.is_at(output) && !is_own_data,
            "--output is {}, which is the data; choose another path",
            output.display()
        );
        Ok(())
    }

    /// The first writer takes the prediction, and a second its spread. Returns each trajectory that blew up, with the step.
    fn predict_into(
        &self,
        writers: &[Writer],
        predictor: Predictor,
        data: &Dataset,
        starts: &[Clip],
        steps: usize,
        progress: &dyn Progress,
    ) -> Result<Vec<(usize, usize)>> {
        let (trained, tick) = (&self.record().data, counter("rollout", starts.len() * steps, progress));
        let (layout, len, mut watches, mut blown) =
            (&trained.layout, trained.layout.frame_len(), Vec::new(), Vec::new());
        let receive = |Predicted { first, step, frames, spread }| {
            let batch = &starts[first..][..frames.len() / len];
            if step == 1 {
                watches = data.map_planes(&frames_at(batch, 0), |index, planes| {
                    let moments = Moments::of(&transposed(&planes[..len], layout.channels()), layout.channels());
                    let limits = trained.envelope.limits(&moments, &trained.normalisation);
                    Ok(Watch { holes: holes(&planes[..len], layout, batch[index])?, limits, blew_up_at: None })
                })?;
            }
            watches.par_iter_mut().enumerate().filter(|(_, watch)| watch.blew_up_at.is_none()).try_for_each(
                |(index, watch)| {
                    let frame = &frames[index * len..][..len];
                    if has_blown_up(frame, &watch.limits, &trained.normalisation) {
                        watch.blew_up_at = Some(step);
                        let missing = vec![f32::NAN; len];
                        return (step - 1..steps).try_for_each(|time| {
                            writers
                                .iter()
                                .try_for_each(|writer| writer.write(first + index, time, &missing))
                                .and_then(|()| tick())
                        });
                    }
                    let (frame, spread) = (data.restored(frame.into()), spread.chunks(len).nth(index));
                    for (writer, values) in writers.iter().zip([&frame[..]].into_iter().chain(spread)) {
                        let mut planes = transposed(values, layout.grid.cells());
                        watch.holes.iter().for_each(|&cell| planes[cell] = f32::NAN);
                        writer.write(first + index, step - 1, &planes)?;
                    }
                    tick()
                },
            )?;
            blown.extend(
                batch
                    .iter()
                    .zip(&watches)
                    .filter(|(_, watch)| watch.blew_up_at == Some(step))
                    .map(|(clip, _)| (clip.trajectory, step)),
            );
            Ok(watches.iter().any(|watch| watch.blew_up_at.is_none()))
        };
        Source { data, scaling: trained.scaling() }.predict(predictor, starts, Some(steps), receive)?;
        Ok(blown)
    }
}

fn holes(planes: &[f32], layout: &Layout, Clip { trajectory, start, .. }: Clip) -> Result<Vec<usize>> {
    for (plane, name) in planes.chunks(layout.grid.cells()).zip(&layout.fields) {
        ensure!(
            !plane.iter().all(|value| value.is_nan()),
            "{name} is missing in frame {start} of trajectory {trajectory}; choose another with --start"
        );
    }
    Ok((0..planes.len()).filter(|&cell| planes[cell].is_nan()).collect())
}
