//! The scores of a run's models, and pictures of them.

mod colours;
mod curves;
mod frames;
mod page;
mod pictures;
mod verdict;

use std::path::Path;

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;
use serde::{Serialize, Serializer};

pub use curves::{Curve, draw_error_by_step};
pub use frames::{Filmstrip, shown_steps};
pub use page::Page;
pub use pictures::number;

use self::verdict::Verdict;
use crate::files;
use crate::metrics::{BANDS, ChannelScores, Scores};

const FONT: &str = "sans-serif";

#[derive(Default, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    #[serde(serialize_with = "by_name")]
    pub models: Vec<Entry>,
    pub trajectories: usize,
    pub steps: usize,
    /// The first wave number of each band, and the end of the last.
    pub band_edges: [usize; BANDS + 1],
    /// Coarsest first.
    pub solver: Vec<Solved>,
    /// About starts that are unlike the training data.
    #[serde(skip)]
    pub warning: Option<String>,
}

impl Report {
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage_by_step: Option<Vec<f64>>,
    #[serde(serialize_with = "by_field")]
    pub channels: Vec<(String, ChannelScores)>,
}

/// The problem's own solver on one grid.
#[derive(Serialize)]
pub struct Solved {
    pub grid: Vec<usize>,
    #[serde(flatten)]
    pub scores: Scores,
    pub rollout_s: f64,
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

fn by_field<S: Serializer>(channels: &[(String, ChannelScores)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(channels.iter().map(|(name, scores)| (name, scores)))
}

type Canvas<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

/// Red, green and blue for each pixel.
fn render((width, height): (u32, u32), draw: impl FnOnce(&Canvas) -> Result<()>) -> Result<Vec<u8>> {
    plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| anyhow!("the built-in font is invalid"))?;
    let mut pixels = vec![u8::MAX; 3 * width as usize * height as usize];
    draw(&BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area())?;
    Ok(pixels)
}

fn write_png(path: &Path, size @ (width, height): (u32, u32), draw: impl FnOnce(&Canvas) -> Result<()>) -> Result<()> {
    let (pixels, mut bytes) = (render(size, draw)?, Vec::new());
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&pixels)?;
    files::write_atomically(path, &bytes)
}
