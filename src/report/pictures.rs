//! A filmstrip as a PNG with a column for each step, and as a GIF.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use rayon::prelude::*;

use super::colours::{Map, Scale};
use super::frames::{Filmstrip, MAX_FIELDS, Row, View, evenly};
use super::{Canvas, FONT, render, write_png};
use crate::files;

const COLUMNS: usize = 6;
/// In pixels: the longer side of a panel, the space between panels, and the margins.
const PANEL: usize = 160;
const GAP: usize = 8;
const LEFT: usize = 130;
const BAR: usize = 110;
const HEADER: usize = 34;

const ANIMATED_FIELDS: usize = 4;
const ANIMATED_PANEL: usize = 192;
/// In hundredths of a second.
const DELAY: u16 = 15;

impl Filmstrip<'_> {
    /// `rollout.png`. In 3D it is the cross-section through the middle of the last axis, and those through the
    /// other two are named after them.
    pub fn draw_strips(&self, folder: &Path) -> Result<()> {
        let other_axes = if self.layout.grid.dims() == 3 { &self.layout.axis_names[..2] } else { &[] };
        for (cut, name) in other_axes.iter().enumerate() {
            self.draw_strip(cut, &folder.join(format!("rollout-{name}.png")))?;
        }
        self.draw_strip(2, &folder.join("rollout.png"))
    }

    fn draw_strip(&self, cut: usize, path: &Path) -> Result<()> {
        let (view, chosen) = (self.view(cut, 1, PANEL), evenly(self.steps.len(), COLUMNS));
        let (size @ [width, height], fields) = (panel_size(&view, PANEL), self.fields(&view, &chosen, MAX_FIELDS));
        let (section, bar) = (HEADER + fields[0].1.len() * (height + GAP), LEFT + chosen.len() * (width + GAP));
        write_png(path, ((bar + BAR) as u32, (fields.len() * section) as u32), |canvas| {
            for (index, (name, rows)) in fields.iter().enumerate() {
                let (top, left) = (index * section + HEADER, |column: usize| LEFT + column * (width + GAP));
                label(canvas, name, (GAP, top - HEADER / 2), HPos::Left)?;
                for (column, &frame) in chosen.iter().enumerate() {
                    label(
                        canvas,
                        &format!("step {}", self.steps[frame]),
                        (left(column) + width / 2, top - HEADER / 2),
                        HPos::Center,
                    )?;
                }
                for (index, row) in rows.iter().enumerate() {
                    let top = top + index * (height + GAP);
                    label(canvas, &row.label, (LEFT - GAP, top + height / 2), HPos::Right)?;
                    (0..chosen.len())
                        .try_for_each(|column| panel(canvas, (left(column), top), size, &view, row, column))?;
                    colour_bar(canvas, (bar, top), height, row.scale)?;
                }
            }
            Ok(())
        })
    }

    /// The truth, the first model and its error, side by side. In 3D it is cut through the middle of the second axis.
    pub fn animate(&self, path: &Path) -> Result<()> {
        let (view, all) =
            (self.view(4 - self.layout.grid.dims(), 1, ANIMATED_PANEL), Vec::from_iter(0..self.steps.len()));
        let (size @ [width, height], fields) =
            (panel_size(&view, ANIMATED_PANEL), self.fields(&view, &all, ANIMATED_FIELDS));
        let (column, section) = (width.max(LEFT) + GAP, 2 * HEADER + height);
        let (lefts, whole) =
            ([GAP, GAP + column, GAP + 2 * column + BAR], (GAP + 3 * column + 2 * BAR, fields.len() * section + GAP));
        let draw = |canvas: &Canvas, frame: usize| {
            for (index, (name, rows)) in fields.iter().enumerate() {
                let top = index * section + 2 * HEADER;
                label(
                    canvas,
                    &format!("{name}, step {}", self.steps[frame]),
                    (GAP, top - 3 * HEADER / 2 + GAP / 2),
                    HPos::Left,
                )?;
                for (place, (row, left)) in rows.iter().zip(lefts).enumerate() {
                    label(canvas, &row.label, (left, top - HEADER / 2), HPos::Left)?;
                    panel(canvas, (left, top), size, &view, row, frame)?;
                    if place > 0 {
                        colour_bar(canvas, (left + column, top), height, row.scale)?;
                    }
                }
            }
            Ok(())
        };
        // Every fourth shade of each map, and greys for the text.
        let shades = Map::ALL
            .into_iter()
            .flat_map(|map| map.palette().iter().rev().skip(2).step_by(4).chain(&map.palette()[254..]).copied());
        let palette: Vec<[u8; 3]> = (0..16).map(|grey| [17 * grey; 3]).chain(shades).collect();
        let (width, height) = (whole.0 as u16, whole.1 as u16);
        let frames = all.into_par_iter().map_init(HashMap::new, |nearest, frame| {
            let pixels = render((width.into(), height.into()), |canvas| draw(canvas, frame))?;
            let mut indices = Vec::with_capacity(pixels.len() / 3);
            for run in pixels.as_chunks::<3>().0.chunk_by(|a, b| a == b) {
                let distance = |index: &usize| {
                    palette[*index].iter().zip(run[0]).map(|(&a, b)| u32::from(a.abs_diff(b)).pow(2)).sum::<u32>()
                };
                let index = *nearest
                    .entry(run[0])
                    .or_insert_with(|| (0..palette.len()).min_by_key(distance).unwrap_or(0) as u8);
                indices.resize(indices.len() + run.len(), index);
            }
            let mut frame =
                gif::Frame { delay: DELAY, ..gif::Frame::from_indexed_pixels(width, height, indices, None) };
            frame.make_lzw_pre_encoded();
            Ok(frame)
        });
        let mut encoder = gif::Encoder::new(Vec::new(), width, height, palette.as_flattened())?;
        encoder.set_repeat(gif::Repeat::Infinite)?;
        frames.collect::<Result<Vec<_>>>()?.iter().try_for_each(|frame| encoder.write_lzw_pre_encoded_frame(frame))?;
        files::write_atomically(path, &encoder.into_inner()?)
    }

    /// The title and the rows of the first fields.
    fn fields(&self, view: &View, chosen: &[usize], most: usize) -> Vec<(String, Vec<Row>)> {
        let place = view.axis.map(|axis| format!(", {axis} = {}", view.places[0])).unwrap_or_default();
        let fields = self.layout.fields.iter().enumerate().take(most);
        fields.map(|(channel, name)| (format!("{name}{place}"), self.rows(channel, view, chosen))).collect()
    }
}

fn panel_size(&View { size: [nx, ny], .. }: &View, longer: usize) -> [usize; 2] {
    [nx, ny].map(|len| (longer * len / nx.max(ny)).max(longer / 3))
}

fn panel(
    canvas: &Canvas,
    corner: (usize, usize),
    size @ [width, height]: [usize; 2],
    view: &View,
    row: &Row,
    frame: usize,
) -> Result<()> {
    let [nx, ny] = view.size;
    paint(canvas, corner, size, row.scale.map, |x, y| row.shades[(frame * ny + y * ny / height) * nx + x * nx / width])
}

fn colour_bar(canvas: &Canvas, (left, top): (usize, usize), height: usize, scale: Scale) -> Result<()> {
    paint(canvas, (left, top), [12, height], scale.map, |_, y| Scale::shade_at(1.0 - y as f32 / (height - 1) as f32))?;
    label(canvas, &number(scale.high), (left + 18, top + 8), HPos::Left)?;
    label(canvas, &number(scale.low), (left + 18, top + height - 8), HPos::Left)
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

/// Fills a rectangle with `shade(x, y)`.
fn paint(
    canvas: &Canvas,
    (left, top): (usize, usize),
    [width, height]: [usize; 2],
    map: Map,
    shade: impl Fn(usize, usize) -> u8,
) -> Result<()> {
    let palette = map.palette();
    let pixels =
        (0..height).flat_map(|y| (0..width).map(move |x| (x, y))).flat_map(|(x, y)| palette[usize::from(shade(x, y))]);
    let image: Option<BitMapElement<_>> =
        BitMapElement::with_owned_buffer((left as i32, top as i32), (width as u32, height as u32), pixels.collect());
    Ok(image.iter().try_for_each(|image| canvas.draw(image))?)
}
