//! The one training loop: budget, schedule, validation, checkpoints and resuming.

mod clips;
mod feeder;
mod footprint;
mod large_scales;
mod latents;
mod learner;
mod objective;
mod samples;

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, bail};

pub use footprint::{check_memory, memory_needed};
pub use latents::Latents;
pub use learner::Learner;

pub use samples::{Frames, Samples};

use self::feeder::Feeder;
use crate::config::{Optimizer, Schedule, Stage, Train};
use crate::device::Chosen;
use crate::model::Model;
use crate::nn::{Parameter, Weights};
use crate::progress::{Interrupted, Progress};
use crate::run::{Array, History, LogRow, Record, RunFolder, Saved, State};
use crate::{ops, random, ranks};

/// Validations, each with a checkpoint, and rows of the log, over a whole budget.
const VALIDATIONS: f64 = 10.0;
const LOG_ROWS: f64 = 200.0;
/// Under a budget in minutes, validation is skipped while it has had more than this share of the time.
const VALIDATION_SHARE: f64 = 0.05;
/// Between rows of the log the loss is read this often, since reading it makes a GPU wait.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// With the time that a look and a save take, that stays under five minutes.
const CHECKPOINT_SECONDS: u64 = 280;
/// The share of the budget for which the linear schedule stays level.
const HOLD: f64 = 0.2;
const BEST: &str = "best.";

/// One stage's training. What differs between stages is here as values.
pub struct Task<'a> {
    pub stage: Stage,
    pub record: Record,
    pub model: Model,
    pub device: &'a Chosen,
    pub samples: &'a dyn Samples,
    /// The error on the validation split.
    pub validate: &'a dyn Fn(&Model) -> Result<f64>,
    /// Fails if the data is no longer what training began on.
    pub check_data: &'a dyn Fn() -> Result<()>,
    /// When this process began the stage, preparation included.
    pub started: Instant,
}

/// Trains to the end of the budget, and returns the weights that validated best. It goes on from a `checkpoint`, and
/// spends a new budget on one that is finished.
pub fn train(task: Task, checkpoint: Option<Saved>, folder: &RunFolder, progress: &dyn Progress) -> Result<Saved> {
    let Task { stage, mut record, mut model, device, samples, validate, check_data, mut started } = task;
    let (settings, seed) = (record.config.train(stage).clone(), record.config.seed);
    let (mut best, mut arrays) = (None, None);
    if let Some(saved) = checkpoint {
        let parameters = &model.network.parameters;
        model.weights = Weights::from_arrays(parameters, &saved.arrays, &device.device)?;
        let further = saved.record.history.progress >= 1.0;
        let load = |parameter: &Parameter| {
            Ok(parameter.array("", parameter.find(&saved.arrays, if further { "" } else { BEST })?))
        };
        let load_best = |_| parameters.iter().map(load).collect::<Result<Vec<_>>>();
        best = saved.record.history.best_validation.map(load_best).transpose()?;
        (record.history, arrays) = (saved.record.history, (!further).then_some(saved.arrays));
        let history = &mut record.history;
        if further {
            (history.earlier_steps, history.earlier_seconds, history.progress) = (history.steps, history.seconds, 0.0);
        }
        progress.note(&format!("Resuming the {stage} at step {}.", history.steps));
    } else {
        record.history.began = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    }
    let mut learner = Learner::new(model, &settings, device, arrays.take().as_deref())?;
    if learner.passes > 1 {
        progress.note(&format!("Each batch of {} is taken in {} passes.", settings.batch, learner.passes));
    }
    progress.begin(stage.key(), record.history.progress);
    let ahead = if stage == Stage::Autoencoder { 0 } else { settings.unroll };
    let mut feeder = Feeder::new(samples, &learner.model.network.input, &settings, ahead, learner.passes);
    feeder.move_to(device, progress)?;
    let draw = |step: usize| feeder.draw(&mut random::generator(seed, stage.key(), step));
    // Compiling kernels happens once on a machine, and could eat a short budget whole.
    let (clock, mut batch) = (Instant::now(), draw(record.history.steps)?);
    learner.prepare(batch[0].clone(), progress);
    started += clock.elapsed();

    let budget = Budget::new(&settings, &record.history, started);
    let (mut loss_sum, mut logged_steps, mut validating) = (0.0, record.history.steps, 0.0);
    let (mut looked_at, mut saved_at) = (Instant::now(), Instant::now());
    while record.history.progress < 1.0 {
        let (before, history) = (record.history.progress, &mut record.history);
        let rate = rate_factor(&settings, history.steps - history.earlier_steps, before);
        history.steps += 1;
        batch =
            rayon::join(|| learner.step(batch, history.steps - history.earlier_steps, rate), || draw(history.steps))
                .1?;
        // The leader's clock counts, and any rank's request to stop.
        let [look, stop] = [looked_at.elapsed() >= LOOK_INTERVAL, progress.stop_requested()].map(f64::from);
        let states = ranks::all([budget.spent(history.steps), look, stop]);
        history.progress = states[0][0];

        let (finished, now, stop) =
            (history.progress >= 1.0, history.progress, states.iter().any(|state| state[2] > 0.0));
        let passed = |marks: f64| (now * marks).floor() > (before * marks).floor();
        if !(finished || stop || passed(LOG_ROWS) || passed(VALIDATIONS) || states[0][1] > 0.0) {
            continue;
        }
        let tally = learner.take_tally();
        if let Some(step) = tally.diverged {
            bail!(diverged(stage, &settings, "loss", history.earlier_steps + step));
        }
        (loss_sum, looked_at) = (loss_sum + tally.loss, Instant::now());

        let affordable = settings.minutes.is_none() || validating <= VALIDATION_SHARE * started.elapsed().as_secs_f64();
        let mut validation = None;
        if finished || (passed(VALIDATIONS) && ranks::agree(affordable)) {
            validation = Some(validate(&learner.model)?).filter(|error| error.is_finite());
            if validation.is_some_and(|error| history.best_validation.is_none_or(|best| error <= best)) {
                (history.best_validation, best) = (validation, Some(learner.model.weights.to_arrays()));
            }
            validating += looked_at.elapsed().as_secs_f64();
        }

        history.seconds = budget.seconds();
        let loss = loss_sum / (history.steps - logged_steps) as f64;
        let best_so_far = history.best_validation.map(|error| format!(", validation {error:.4}")).unwrap_or_default();
        progress.advance(now, &format!("step {}, loss {loss:.4}{best_so_far}", history.steps));
        if passed(LOG_ROWS) || passed(VALIDATIONS) {
            history.log.push(LogRow {
                step: history.steps,
                seconds: history.seconds,
                learning_rate: rate * settings.learning_rate,
                loss,
                validation,
            });
            (loss_sum, logged_steps) = (0.0, history.steps);
        }

        if !finished
            && (stop || passed(VALIDATIONS) || ranks::agree(saved_at.elapsed().as_secs() >= CHECKPOINT_SECONDS))
        {
            check_data()?;
            // Saving takes several copies of the weights, for which this makes room.
            ops::release_idle_buffers();
            let renamed = |array: &Array| Array { name: format!("{BEST}{}", array.name), ..array.clone() };
            let arrays = learner.arrays().into_iter().chain(best.iter().flatten().map(renamed));
            folder.save(stage, State::Checkpoint, &Saved { record: record.clone(), arrays: arrays.collect() })?;
            saved_at = Instant::now();
            if stop {
                bail!(Interrupted);
            }
        }
    }
    check_data()?;
    let Some(arrays) = best else { bail!(diverged(stage, &settings, "validation error", record.history.steps)) };
    Ok(Saved { record, arrays })
}

fn diverged(stage: Stage, settings: &Train, what: &str, step: usize) -> String {
    let muon = if settings.optimizer == Optimizer::Muon {
        format!(" and {stage}.train.muon_learning_rate")
    } else {
        String::new()
    };
    format!(
        "the {stage}'s {what} is NaN or infinite at step {step}; lower {stage}.train.learning_rate{muon}, and run `{} --overwrite`. Earlier results are unchanged",
        stage.command()
    )
}

/// Turns steps or time into the share of the budget that is spent.
struct Budget {
    /// The first and the last.
    steps: Option<[usize; 2]>,
    total_seconds: f64,
    started: Instant,
    earlier_seconds: f64,
    /// The time and the share at this process's first step, so that preparation does not skip part of the schedule.
    first: (f64, f64),
}

impl Budget {
    fn new(settings: &Train, history: &History, started: Instant) -> Self {
        let first = (history.seconds + started.elapsed().as_secs_f64(), history.progress);
        Self {
            steps: settings.steps.map(|steps| [history.earlier_steps, history.earlier_steps + steps]),
            total_seconds: history.earlier_seconds + 60.0 * settings.minutes.unwrap_or(0.0),
            started,
            earlier_seconds: history.seconds,
            first,
        }
    }

    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.started.elapsed().as_secs_f64()
    }

    fn spent(&self, steps: usize) -> f64 {
        let (now, (seconds, share)) = (self.seconds(), self.first);
        match self.steps {
            Some([first, last]) => (steps - first) as f64 / (last - first) as f64,
            None if now >= self.total_seconds => 1.0,
            None => share + (1.0 - share) * (now - seconds) / (self.total_seconds - seconds),
        }
    }
}

/// What the learning rates are multiplied by after `steps`, with `progress` of the budget spent.
fn rate_factor(settings: &Train, steps: usize, progress: f64) -> f64 {
    // On a short budget the warm-up still ends in time to learn something.
    let warmup = ((steps + 1) as f64 / settings.warmup.max(1) as f64).max(progress / HOLD).min(1.0);
    warmup
        * match settings.schedule {
            Schedule::Constant => 1.0,
            Schedule::Cosine => 0.5 * (1.0 + (std::f64::consts::PI * progress).cos()),
            Schedule::Linear => ((1.0 - progress) / (1.0 - HOLD)).min(1.0),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_take_their_stated_values() {
        let factor = |schedule, steps: usize| {
            rate_factor(&Train { schedule, warmup: 10, ..Train::default() }, steps, steps as f64 / 1000.0)
        };
        for (schedule, steps, expected) in [
            (Schedule::Constant, 0, 0.1),
            (Schedule::Constant, 900, 1.0),
            (Schedule::Cosine, 500, 0.5),
            (Schedule::Linear, 4, 0.5),
            (Schedule::Linear, 200, 1.0),
            (Schedule::Linear, 800, 0.25),
        ] {
            assert!((factor(schedule, steps) - expected).abs() < 1e-12, "{schedule:?} at {steps}");
        }
    }
}
