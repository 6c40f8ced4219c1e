//! Scores several runs side by side.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;

use super::TrainedRun;
use crate::progress::Progress;
use crate::report::{Curve, Report, draw_error_by_step};

pub struct Comparison {
    /// Each run's folder, as it was given, and its scores.
    pub reports: Vec<(String, Report)>,
    pub plot: PathBuf,
}

/// On all of `source`, or else on the test split, which all runs must then share.
pub fn compare(
    runs: &[TrainedRun],
    source: Option<&Path>,
    device: &Device,
    progress: &dyn Progress,
) -> Result<Comparison> {
    let name = |run: &TrainedRun| run.folder.root.display().to_string();
    let (first, tested) =
        (&runs[0], |run: &TrainedRun| (run.record().data.fingerprint.clone(), run.record().data.split.test.clone()));
    for run in runs {
        ensure!(
            source.is_some() || tested(run) == tested(first),
            "{} and {} have different test data, so their scores cannot be compared; add --data with data that neither was trained on",
            name(first),
            name(run)
        );
    }
    let score = |run| Ok((name(run), run.evaluate(source, None, device, progress).with_context(|| name(run))?.0));
    let reports = runs.iter().map(score).collect::<Result<Vec<_>>>()?;
    let plot = first.folder.report(source).join("compare.png");
    draw_error_by_step(&Curve::of_runs(&reports), &plot)?;
    Ok(Comparison { reports, plot })
}
