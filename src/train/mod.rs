//! The one training loop: budget, schedule, validation, checkpoints and resuming.

mod learner;
mod samples;

use std::time::Instant;

use anyhow::{Result, bail};

pub use learner::Learner;
pub use samples::{Frames, Latents, Samples};

use crate::config::{Optimizer, Schedule, Stage, Train};
use crate::model::Model;
use crate::nn::Weights;
use crate::progress::{Interrupted, Progress};
use crate::random;
use crate::run::{History, LogRow, Record, RunFolder, Saved, State};

/// Validations, each with a checkpoint, and rows of the log, over a whole budget.
const VALIDATIONS: f64 = 10.0;
const LOG_ROWS: f64 = 200.0;
/// Under a budget in minutes, validation is skipped while it has had more than this share of the time.
const VALIDATION_SHARE: f64 = 0.05;
const CHECKPOINT_SECONDS: u64 = 300;
/// The share of the budget for which the linear schedule stays level.
const HOLD: f64 = 0.2;
const BEST: &str = "best.";

/// One stage's training. What differs between stages is here as values.
pub struct Task<'a> {
    pub stage: Stage,
    pub record: Record,
    pub model: Model,
    pub samples: &'a dyn Samples,
    /// The error on the validation split.
    pub validate: &'a dyn Fn(&Model) -> Result<f64>,
    /// When this process began the stage, preparation included.
    pub started: Instant,
}

/// Trains to the end of the budget, from `checkpoint` if there is one, and returns the weights that validated best.
pub fn train(task: Task, checkpoint: Option<Saved>, folder: &RunFolder, progress: &dyn Progress) -> Result<Saved> {
    let Task { stage, mut record, model, samples, validate, started } = task;
    let settings = record.config.train(stage).clone();
    let (mut learner, mut best) = (Learner::new(model, &settings), None);
    if let Some(Saved { record: earlier, arrays }) = checkpoint {
        learner.restore(&arrays)?;
        let Model { network, .. } = &learner.model;
        let load_best = |_| Weights::from_arrays(&network.parameters, &arrays, BEST, &learner.model.device());
        best = earlier.history.best_validation.map(load_best).transpose()?;
        record.history = earlier.history;
        progress.note(&format!("Resuming the {stage} at step {}.", record.history.steps));
    }
    let budget = Budget::new(&settings, &record.history, started);
    let (mut losses, mut validating, mut saved_at) = (Vec::new(), 0.0, Instant::now());
    progress.begin(stage.key(), record.history.progress);

    while record.history.progress < 1.0 {
        let (before, history) = (record.history.progress, &mut record.history);
        let rate = rate_factor(&settings, history.steps, before);
        let window =
            samples.draw(settings.batch, &mut random::generator(record.config.seed, stage.key(), history.steps))?;
        history.steps += 1;
        let Some(loss) = learner.step(window, history.steps, rate) else {
            bail!(diverged(stage, &settings, "loss", history.steps))
        };
        losses.push(f64::from(loss));
        history.progress = budget.spent(history.steps);

        let (finished, now) = (history.progress >= 1.0, history.progress);
        let passed = |marks: f64| (now * marks).floor() > (before * marks).floor();
        let affordable = settings.minutes.is_none() || validating <= VALIDATION_SHARE * started.elapsed().as_secs_f64();
        let mut validation = None;
        if finished || (passed(VALIDATIONS) && affordable) {
            let clock = Instant::now();
            validation = Some(validate(&learner.model)?).filter(|error| error.is_finite());
            if validation.is_some_and(|error| history.best_validation.is_none_or(|best| error <= best)) {
                (history.best_validation, best) = (validation, Some(learner.model.weights.clone()));
            }
            validating += clock.elapsed().as_secs_f64();
        }

        history.seconds = budget.seconds();
        let loss = losses.iter().sum::<f64>() / losses.len() as f64;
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
            losses.clear();
        }

        let stop = progress.stop_requested();
        if !finished && (stop || passed(VALIDATIONS) || saved_at.elapsed().as_secs() >= CHECKPOINT_SECONDS) {
            let arrays = learner.arrays().into_iter().chain(best.iter().flat_map(|best| best.to_arrays(BEST)));
            folder.save(stage, State::Checkpoint, &Saved { record: record.clone(), arrays: arrays.collect() })?;
            saved_at = Instant::now();
            if stop {
                bail!(Interrupted);
            }
        }
    }
    let Some(best) = best else { bail!(diverged(stage, &settings, "validation error", record.history.steps)) };
    Ok(Saved { record, arrays: best.to_arrays("") })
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
    steps: Option<usize>,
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
            steps: settings.steps,
            total_seconds: 60.0 * settings.minutes.unwrap_or(0.0),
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
            Some(total) => steps as f64 / total as f64,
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
