//! What the scores come to, in words.

use serde::Serialize;

use super::{Entry, Report};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    /// The correlation with the truth stays high over all the scored steps.
    Full,
    Limited,
    #[default]
    None,
}

/// Of the run's first model.
#[derive(Default, Serialize)]
pub struct Verdict {
    pub trust: Trust,
    /// For which every channel's correlation is at least 0.9.
    pub trusted_steps: usize,
    /// The first is the verdict itself.
    pub sentences: Vec<String>,
}

fn percent(share: f64) -> String {
    match share {
        0.1..1e3 => format!("{:.0}%", 100.0 * share),
        1e-3..0.1 => format!("{:.1}%", 100.0 * share),
        0.0 => "zero".into(),
        _ if share.is_finite() => format!("{share:.1e}"),
        _ => "unbounded".into(),
    }
}

impl Report {
    /// Compares each trained model with persistence, and sums up.
    pub fn judge(&mut self) {
        let Some((Entry { scores: baseline, .. }, models)) = self.models.split_last_mut() else { return };
        for entry in models.iter_mut().filter(|entry| entry.cost.is_some()) {
            entry.beats_persistence =
                Some(entry.scores.rel_l2 < baseline.rel_l2 && entry.scores.vrmse < baseline.vrmse);
        }
        let (first @ Entry { name, scores, .. }, steps) = (&self.models[0], self.steps);
        let trusted_steps = first.channels.iter().map(|(_, channel)| channel.trusted_steps()).min().unwrap_or(0);
        let loses = |name: &str| {
            format!(
                "The {name} model is no better than persistence in rel_l2 or in vrmse; do not rely on it, and give it more data or time."
            )
        };
        let (trust, headline) = match first.beats_persistence {
            None => {
                (Trust::None, "Only the autoencoder is trained, so nothing is predicted yet; run `train-prop`.".into())
            }
            Some(false) => (Trust::None, loses(name)),
            Some(true) if trusted_steps == 0 => (
                Trust::None,
                format!(
                    "The {name} model beats persistence, but its correlation with the truth is below 0.9 from the first step."
                ),
            ),
            Some(true) if trusted_steps < steps => (
                Trust::Limited,
                format!(
                    "The {name} model follows the truth for {trusted_steps} of {steps} steps; then its correlation falls below 0.9."
                ),
            ),
            Some(true) => (
                Trust::Full,
                format!(
                    "The {name} model follows the truth for all {steps} steps, at a correlation of 0.9 or more. Later steps are untested."
                ),
            ),
        };
        let [worst, last] = [
            scores.rel_l2_by_trajectory.iter().map(|error| error.abs()).max_by(f64::total_cmp),
            scores.rel_l2_by_step.last().copied(),
        ]
        .map(|error| percent(error.unwrap_or(f64::NAN)));
        let persistence = percent(self.models[self.models.len() - 1].scores.rel_l2);
        let mut sentences = vec![
            headline,
            format!(
                "Its error is {} in all, {last} at the last step and {worst} on the worst trajectory. Keeping the first frame scores {persistence}.",
                percent(scores.rel_l2)
            ),
        ];
        sentences.extend(
            self.models[1..]
                .iter()
                .filter(|entry| entry.beats_persistence == Some(false))
                .map(|entry| loses(entry.name)),
        );
        if let Some((cost, solved)) =
            first.cost.zip(self.solver.iter().find(|solved| solved.scores.rel_l2 <= scores.rel_l2))
        {
            let grid = solved.grid.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
            sentences.push(format!(
                "The solver on a {grid} grid scores {} with no training, in {:.1} times the model's time.",
                percent(solved.scores.rel_l2),
                solved.rollout_s / cost.rollout_s
            ));
        }
        if let Some(coverage) = self.models.iter().find_map(|entry| entry.coverage_by_step.as_ref()) {
            let [low, high] = [f64::min, f64::max].map(|pick| percent(coverage.iter().copied().fold(f64::NAN, pick)));
            sentences.push(format!("The ensemble's 90% band holds from {low} to {high} of the values, step by step."));
        }
        sentences.extend(self.warning.clone());
        self.verdict = Verdict { trust, trusted_steps, sentences };
    }
}
