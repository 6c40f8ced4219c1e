//! How far a prediction can be relied on: error bars, and whether its start is like the training data.

use anyhow::{Context, Result};

use super::TrainedRun;
use crate::data::{Clip, Dataset, Look, Moments, SymmetryGroup};
use crate::evaluate::{Ensemble, Source, frames_at};
use crate::model::Emulator;
use crate::progress::Progress;

impl TrainedRun {
    /// Calibrated for `steps` from the frame `start`.
    pub(super) fn ensemble<'a>(
        &self,
        emulator: &'a dyn Emulator,
        members: usize,
        start: usize,
        steps: usize,
        progress: &dyn Progress,
    ) -> Result<Ensemble<'a>> {
        let trained = &self.record().data;
        let mut data = self.training_data().context("--members calibrates the spread on the validation split")?;
        data.prepare(&trained.split.validation, &self.folder.root, progress)?;
        let mut ensemble = Ensemble::new(emulator, members, &SymmetryGroup::of(&trained.layout)?, self.config.seed);
        progress.begin("calibrate", 0.0);
        let source = Source { data: &data, scaling: trained.scaling() };
        let calibrated = ensemble.calibrate(source, &trained.split.validation, start, steps, |done| {
            progress.advance(done, "on the validation split");
            Ok(progress.check_stop()?)
        })?;
        if calibrated < steps {
            progress.note(&format!("The validation split reaches step {calibrated}. Later steps keep its scale, so their spread is not calibrated."));
        }
        Ok(ensemble)
    }

    /// A warning, if any clip starts with a frame that is unlike those of training.
    pub(super) fn unfamiliar(&self, data: &Dataset, clips: &[Clip]) -> Result<Option<String>> {
        let (trained, layout) = (&self.record().data, &data.layout);
        let names = [&layout.fields[..], &layout.statics].concat();
        let departures = data.map_frames(&frames_at(clips, 0), |_, frame| {
            let looks = Look::of(&frame, &Moments::of(&frame, names.len()), &layout.grid);
            trained.envelope.departure(&looks, &names, &trained.normalisation, &trained.origins)
        })?;
        let mut found =
            clips.iter().zip(departures).filter_map(|(clip, departure)| Some((clip.trajectory, departure?)));
        Ok(found.next().map(|(trajectory, departure)| {
            format!("Warning: {} of {} starts are unlike the training data, so their predictions may be far off. In trajectory {trajectory}, {departure}.", 1 + found.count(), clips.len())
        }))
    }
}
