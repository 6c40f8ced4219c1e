//! The scores of a run's models, and pictures of them.

mod curves;
mod frames;

use std::path::Path;

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;
use serde::{Serialize, Serializer};

pub use curves::{Curve, draw_error_by_step};
pub use frames::{Filmstrip, number, shown_steps};

use crate::files;
use crate::metrics::Scores;

const FONT: &str = "sans-serif";

#[derive(Serialize)]
pub struct Report {
    #[serde(serialize_with = "by_name")]
    pub models: Vec<Entry>,
    pub trajectories: usize,
    pub steps: usize,
}

impl Report {
    /// Compares each trained model with persistence.
    pub fn judge(&mut self) {
        let Some((Entry { scores: baseline, .. }, models)) = self.models.split_last_mut() else { return };
        for entry in models.iter_mut().filter(|entry| entry.cost.is_some()) {
            entry.beats_persistence =
                Some(entry.scores.rel_l2 < baseline.rel_l2 && entry.scores.vrmse < baseline.vrmse);
        }
    }

    /// A sentence for each model that loses.
    pub fn verdicts(&self) -> impl Iterator<Item = String> {
        let losers = self.models.iter().filter(|entry| entry.beats_persistence == Some(false));
        losers.map(|entry| format!("The {} model is no better than persistence in rel_l2 or in vrmse; do not rely on it, and give it more data or time.", entry.name))
    }

    /// The trained models, or the reconstruction if the autoencoder is all there is. Persistence is always last.
    pub fn headliners(&self) -> impl Iterator<Item = &Entry> {
        self.models
            .iter()
            .enumerate()
            .filter(|(index, entry)| *index == 0 || entry.cost.is_some())
            .map(|(_, entry)| entry)
    }
}

#[derive(Serialize)]
pub struct Entry {
    #[serde(skip)]
    pub name: &'static str,
    #[serde(flatten)]
    pub scores: Scores,
    #[serde(flatten)]
    pub cost: Option<Cost>,
    /// In both scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beats_persistence: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    pub train_s: f64,
    /// For all steps of all scored trajectories.
    pub rollout_s: f64,
    pub parameters: usize,
}

fn by_name<S: Serializer>(entries: &[Entry], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|entry| (entry.name, entry)))
}

type Canvas<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

fn write_png(path: &Path, (width, height): (u32, u32), draw: impl FnOnce(&Canvas) -> Result<()>) -> Result<()> {
    plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| anyhow!("the built-in font is invalid"))?;
    let mut pixels = vec![u8::MAX; 3 * width as usize * height as usize];
    draw(&BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area())?;
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&pixels)?;
    files::write_atomically(path, &bytes)
}
