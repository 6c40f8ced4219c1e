//! Truth, prediction and error over time, for one trajectory.

use std::path::Path;

use anyhow::Result;
use colorous::Gradient;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Canvas, FONT, write_png};
use crate::data::{Layout, bearing};
use crate::grid::unravel;

const COLUMNS: usize = 6;
const MAX_FIELDS: usize = 8;
/// In pixels: the longer side of a panel, the space between panels, and the margins.
const PANEL: usize = 160;
const GAP: usize = 8;
const LEFT: usize = 130;
const RIGHT: usize = 110;
const HEADER: usize = 34;

const MISSING: RGBColor = RGBColor(200, 200, 200);
const BLOWN_UP: RGBColor = RGBColor(0, 255, 0);

/// Evenly spread steps from the first to the last.
pub fn shown_steps(steps: usize) -> Vec<usize> {
    let mut shown: Vec<usize> = (0..COLUMNS).map(|column| (column * steps / (COLUMNS - 1)).max(1)).collect();
    shown.dedup();
    shown
}

/// Whole frames at each of `steps`.
pub struct Filmstrip<'a> {
    pub layout: &'a Layout,
    pub steps: Vec<usize>,
    pub truth: Vec<Vec<f32>>,
    pub predictions: Vec<(&'static str, Vec<Vec<f32>>)>,
}

#[derive(Clone, Copy)]
struct Scale {
    low: f32,
    high: f32,
    colours: Gradient,
}

impl Scale {
    /// Centred on zero where the values lie to both sides of it.
    fn of_field(planes: &[Vec<f32>]) -> Self {
        let (low, high) =
            planes.iter().flatten().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        let reach = high.max(-low);
        if high.min(-low) > 0.2 * reach {
            Self { low: -reach, high: reach, colours: colorous::RED_BLUE }
        } else {
            Self { low, high, colours: colorous::VIRIDIS }
        }
    }

    fn colour(&self, value: f32) -> RGBColor {
        if value.is_nan() {
            return MISSING;
        }
        if value.is_infinite() {
            return BLOWN_UP;
        }
        let share = f64::from((value - self.low) / (self.high - self.low).max(f32::MIN_POSITIVE));
        // The diverging map runs from red to blue, and readers expect red above zero.
        let colorous::Color { r, g, b } =
            self.colours.eval_continuous(if self.low == -self.high { 1.0 - share } else { share });
        RGBColor(r, g, b)
    }
}

struct Row {
    label: String,
    planes: Vec<Vec<f32>>,
    scale: Scale,
}

impl Filmstrip<'_> {
    /// `rollout.png`. In 3D it is the cross-section through the middle of the last axis, and those through the
    /// other two are named after them.
    pub fn draw_all(&self, folder: &Path) -> Result<()> {
        let other_axes = if self.layout.grid.dims() == 3 { &self.layout.axis_names[..2] } else { &[] };
        for (cut, name) in other_axes.iter().enumerate() {
            self.draw(cut, &folder.join(format!("rollout-{name}.png")))?;
        }
        self.draw(2, &folder.join("rollout.png"))
    }

    /// The grid as three axes. A plane's third has one cell.
    fn extent(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.layout.grid.shape.get(axis).copied().unwrap_or(1))
    }

    /// One channel, in the middle of the axis `cut`.
    fn planes(&self, frames: &[Vec<f32>], channel: usize, cut: usize) -> Vec<Vec<f32>> {
        let (extent, channels) = (self.extent(), self.layout.channels());
        let cells = || (0..self.layout.grid.cells()).filter(|&cell| unravel(cell, extent)[cut] == extent[cut] / 2);
        frames.iter().map(|frame| cells().map(|cell| frame[cell * channels + channel]).collect()).collect()
    }

    /// The truth, then each model's prediction and error. Predictions share the truth's scale, and errors share one too.
    fn rows(&self, channel: usize, cut: usize) -> Vec<Row> {
        let truth = self.planes(&self.truth, channel, cut);
        let scale = Scale::of_field(&truth);
        let mut rows = Vec::new();
        for (name, frames) in &self.predictions {
            let mut planes = self.planes(frames, channel, cut);
            for (value, truth) in planes.iter_mut().flatten().zip(truth.iter().flatten()) {
                *value = if truth.is_nan() {
                    f32::NAN
                } else if value.is_nan() {
                    f32::INFINITY
                } else {
                    *value
                };
            }
            let errors = planes
                .iter()
                .zip(&truth)
                .map(|(plane, truth)| plane.iter().zip(truth).map(|(p, t)| (p - t).abs()).collect())
                .collect();
            rows.extend([
                Row { label: (*name).into(), planes, scale },
                Row { label: format!("|{name} error|"), planes: errors, scale },
            ]);
        }
        let errors = rows.iter().skip(1).step_by(2).flat_map(|row| row.planes.iter().flatten());
        let high = errors.fold(0.0_f32, |high, &error| high.max(error)).min(scale.high - scale.low);
        rows.iter_mut()
            .skip(1)
            .step_by(2)
            .for_each(|row| row.scale = Scale { low: 0.0, high, colours: colorous::MAGMA });
        rows.insert(0, Row { label: "truth".into(), planes: truth, scale });
        rows
    }

    /// Of the axes that are left, the first runs to the right and the second upwards, unless their names say otherwise.
    fn draw(&self, cut: usize, path: &Path) -> Result<()> {
        let axes = [[1, 2], [0, 2], [0, 1]][cut];
        let [first, second] = axes.map(|axis| self.layout.dimensions.get(axis).map_or(0, |name| bearing(name)));
        let [rows, cols] = axes.map(|axis| self.extent()[axis]);
        let ([nx, ny], strides) = if first > second { ([cols, rows], [1, cols]) } else { ([rows, cols], [cols, 1]) };
        let place = self.layout.axis_names.get(cut).map(|axis| format!(", {axis} = {}", self.extent()[cut] / 2));
        let [width, height] = [nx, ny].map(|len| (PANEL * len / nx.max(ny)).max(PANEL / 3));
        let fields: Vec<_> = self
            .layout
            .fields
            .iter()
            .enumerate()
            .take(MAX_FIELDS)
            .map(|(channel, name)| (format!("{name}{}", place.as_deref().unwrap_or_default()), self.rows(channel, cut)))
            .collect();
        let (section, bar) = (HEADER + fields[0].1.len() * (height + GAP), LEFT + self.steps.len() * (width + GAP));
        write_png(path, ((bar + RIGHT) as u32, (fields.len() * section) as u32), |canvas| {
            for (index, (name, rows)) in fields.iter().enumerate() {
                let (top, left) = (index * section + HEADER, |column: usize| LEFT + column * (width + GAP));
                label(canvas, name, (GAP, top - HEADER / 2), HPos::Left)?;
                for (column, step) in self.steps.iter().enumerate() {
                    label(canvas, &format!("step {step}"), (left(column) + width / 2, top - HEADER / 2), HPos::Center)?;
                }
                for (index, Row { label: text, planes, scale }) in rows.iter().enumerate() {
                    let top = top + index * (height + GAP);
                    label(canvas, text, (LEFT - GAP, top + height / 2), HPos::Right)?;
                    for (column, plane) in planes.iter().enumerate() {
                        paint(canvas, (left(column), top), (width, height), |x, y| {
                            scale.colour(plane[x * nx / width * strides[0] + y * ny / height * strides[1]])
                        })?;
                    }
                    paint(canvas, (bar, top), (12, height), |_, y| {
                        scale.colour(scale.low + (scale.high - scale.low) * y as f32 / (height - 1) as f32)
                    })?;
                    label(canvas, &number(scale.high), (bar + 18, top + 8), HPos::Left)?;
                    label(canvas, &number(scale.low), (bar + 18, top + height - 8), HPos::Left)?;
                }
            }
            Ok(())
        })
    }
}

pub fn number(value: f32) -> String {
    match value.abs() {
        0.0 | 0.01..1e3 => format!("{value:.3}"),
        1e3..1e7 => format!("{value:.1}"),
        _ => format!("{value:.2e}"),
    }
}

fn label(canvas: &Canvas, text: &str, (x, y): (usize, usize), anchor: HPos) -> Result<()> {
    Ok(canvas.draw_text(
        text,
        &TextStyle::from((FONT, 17)).pos(Pos::new(anchor, VPos::Center)),
        (x as i32, y as i32),
    )?)
}

/// Fills a rectangle with `colour(x, y)`, where `y` counts from the bottom.
fn paint(
    canvas: &Canvas,
    (left, top): (usize, usize),
    (width, height): (usize, usize),
    colour: impl Fn(usize, usize) -> RGBColor,
) -> Result<()> {
    let mut pixels = (0..height).flat_map(|y| (0..width).map(move |x| (x, y)));
    Ok(pixels
        .try_for_each(|(x, y)| canvas.draw_pixel(((left + x) as i32, (top + height - 1 - y) as i32), &colour(x, y)))?)
}
