//! Results as text.

use std::path::Path;

use indicatif::{DecimalBytes, HumanCount};

use crate::config::Stage;
use crate::experiment::{Comparison, Timing};
use crate::report::{Cost, Entry, Report};

/// The first column to the left and the others to the right.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let rest: String = (1..N).map(|column| format!("  {:>1$}", row[column], width(column))).collect();
        format!("{:<1$}{rest}", row[0], width(0)).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn error(value: f64) -> String {
    match value {
        _ if !value.is_finite() => "blew up".into(),
        0.0 | 1e-3..1e4 => format!("{value:.4}"),
        _ => format!("{value:.2e}"),
    }
}

const SCORE_HEADER: [&str; 7] = ["model", "rel_l2", "at last step", "vrmse", "train_s", "rollout_s", "parameters"];

fn score_row(label: String, Entry { scores, cost, .. }: &Entry) -> [String; 7] {
    let [train, rollout, parameters] = cost.map_or_else(Default::default, |Cost { train_s, rollout_s, parameters }| {
        [format!("{train_s:.0}"), format!("{rollout_s:.2}"), HumanCount(parameters as u64).to_string()]
    });
    let last = scores.rel_l2_by_step.last().copied().unwrap_or(f64::NAN);
    [label, error(scores.rel_l2), error(last), error(scores.vrmse), train, rollout, parameters]
}

pub fn comparison(Comparison { reports, plot }: &Comparison) -> String {
    let entries = reports.iter().flat_map(|(run, report)| {
        report.models.split_last().into_iter().flat_map(|(_, models)| models).map(move |entry| (run, entry))
    });
    let rows = entries.map(|(run, entry)| score_row(format!("{run}: {}", entry.name), entry));
    let persistence = reports[0].1.models.last().map(|entry| score_row(entry.name.into(), entry));
    format!("{}\n\nThe plot is {}.", table(SCORE_HEADER, rows.chain(persistence)), plot.display())
}

pub fn scores(report: &Report, folder: &Path) -> String {
    let table = table(SCORE_HEADER, report.models.iter().map(|entry| score_row(entry.name.into(), entry)));
    let verdicts: String = report.verdict.sentences.iter().map(|sentence| format!("{sentence}\n")).collect();
    format!(
        "{table}\n\n{verdicts}\nSteps scored: {}. Trajectories: {}. The report is {}.",
        report.steps,
        report.trajectories,
        folder.join("report.html").display()
    )
}

pub fn timings(timings: &[(Stage, Timing)]) -> String {
    let rows = timings.iter().map(|(stage, Timing { parameters, batch, unroll, step_s, peak_bytes, .. })| {
        let (parameters, peak) = (HumanCount(*parameters as u64), DecimalBytes(*peak_bytes));
        [
            stage.to_string(),
            parameters.to_string(),
            batch.to_string(),
            unroll.to_string(),
            format!("{step_s:.5}"),
            peak.to_string(),
        ]
    });
    table(["network", "parameters", "batch", "unroll", "step_s", "peak memory"], rows)
}
