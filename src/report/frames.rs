//! Truth, prediction and error over time, for one trajectory, as images of shades.

use serde::Serialize;

use super::colours::{Map, Scale};
use crate::data::{Layout, bearing};

pub const MAX_FIELDS: usize = 8;
/// A filmstrip keeps this many steps, or as many as these values allow.
const STEPS: std::ops::RangeInclusive<usize> = 6..=40;
const VALUES: usize = 1 << 24;

/// Up to `most` evenly spread indices below `len`, with the first and the last.
pub fn evenly(len: usize, most: usize) -> Vec<usize> {
    let count = most.min(len);
    (0..count).map(|index| if count == 1 { len / 2 } else { index * (len - 1) / (count - 1) }).collect()
}

pub fn shown_steps(steps: usize, frame_len: usize) -> Vec<usize> {
    evenly(steps, (VALUES / frame_len).clamp(*STEPS.start(), *STEPS.end())).into_iter().map(|index| index + 1).collect()
}

/// Whole frames at each of `steps`.
pub struct Filmstrip<'a> {
    pub layout: &'a Layout,
    pub steps: Vec<usize>,
    pub truth: Vec<Vec<f32>>,
    pub predictions: Vec<(&'static str, Vec<Vec<f32>>)>,
}

/// Cross-sections through one axis. A plane has one, through its third.
#[derive(Serialize)]
pub struct View {
    pub axis: Option<char>,
    pub places: Vec<usize>,
    /// Across and down.
    pub size: [usize; 2],
    /// Of each pixel of each cross-section, row by row from the top.
    #[serde(skip)]
    cells: Vec<usize>,
}

/// `[frame, place, row, column]`.
#[derive(Serialize)]
pub struct Row {
    pub label: String,
    pub scale: Scale,
    #[serde(skip)]
    pub shades: Vec<u8>,
}

impl Filmstrip<'_> {
    /// Up to `most` cross-sections through the axis `cut`, of up to `longest` pixels a side. Of the axes that are
    /// left, the first runs to the right and the second upwards, unless their names say otherwise.
    pub fn view(&self, cut: usize, most: usize, longest: usize) -> View {
        let extent = [0, 1, 2].map(|axis| self.layout.grid.shape.get(axis).copied().unwrap_or(1));
        let (mut axes, strides) = ([[1, 2], [0, 2], [0, 1]][cut], [extent[1] * extent[2], extent[2], 1]);
        axes.sort_by_key(|&axis| self.layout.dimensions.get(axis).map_or(0, |name| bearing(name)));
        let stride = extent[axes[0]].max(extent[axes[1]]).div_ceil(longest);
        let [across, up] = axes.map(|axis| (0..extent[axis]).step_by(stride).map(move |place| place * strides[axis]));
        let count = most.min(extent[cut]);
        let places: Vec<usize> = (0..count).map(|index| (2 * index + 1) * extent[cut] / (2 * count)).collect();
        let rows = places.iter().flat_map(|place| up.clone().rev().map(move |row| place * strides[cut] + row));
        let cells = rows.flat_map(|row| across.clone().map(move |column| row + column)).collect();
        View { axis: self.layout.axis_names.get(cut).copied(), size: [across.len(), up.len()], places, cells }
    }

    /// The truth, then each model's prediction and error, in the `chosen` of the frames. Predictions share the truth's
    /// scale, and errors share one too.
    pub fn rows(&self, channel: usize, view: &View, chosen: &[usize]) -> Vec<Row> {
        let channels = self.layout.channels();
        let values = |frames: &[Vec<f32>]| -> Vec<f32> {
            chosen
                .iter()
                .flat_map(|&frame| view.cells.iter().map(move |cell| frames[frame][cell * channels + channel]))
                .collect()
        };
        let truth = values(&self.truth);
        let compared = self.predictions.iter().map(|(name, frames)| {
            let pairs = values(frames).into_iter().zip(&truth).map(|(value, truth)| {
                let value = if truth.is_nan() {
                    f32::NAN
                } else if value.is_nan() {
                    f32::INFINITY
                } else {
                    value
                };
                (value, (value - truth).abs())
            });
            (name, pairs.unzip())
        });
        let compared: Vec<(_, (Vec<f32>, Vec<f32>))> = compared.collect();
        let (scale, worst) =
            (Scale::of_field(&truth), compared.iter().flat_map(|(_, (_, errors))| errors).copied().fold(0.0, f32::max));
        let error_scale = Scale { low: 0.0, high: worst.min(scale.high - scale.low), map: Map::Magma };
        let row = |label: String, values: &[f32], scale: Scale| Row {
            label,
            scale,
            shades: values.iter().map(|&value| scale.shade(value)).collect(),
        };
        let models = compared.iter().flat_map(|(name, (values, errors))| {
            [row((**name).into(), values, scale), row(format!("|{name} error|"), errors, error_scale)]
        });
        [row("truth".into(), &truth, scale)].into_iter().chain(models).collect()
    }
}
