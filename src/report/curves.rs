//! Error against step.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::{Entry, FONT, Report, write_png};

/// Okabe and Ito's colours, which stay apart under colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
/// In pixels.
const CHART: (u32, u32) = (760, 500);
const LINE_HEIGHT: i32 = 24;
const LONGEST_LABEL: usize = 200;
const GREY: RGBColor = RGBColor(110, 110, 110);

pub struct Curve<'a> {
    label: String,
    style: ShapeStyle,
    errors: &'a [f64],
}

impl<'a> Curve<'a> {
    /// In the colour that this kind of model always has.
    pub fn of_model(entry: &'a Entry) -> Self {
        let kind =
            ["latent", "fno", "reconstruction", "resnet", "ensemble"].iter().position(|&name| name == entry.name);
        let style = kind.map_or(GREY, |kind| COLOURS[kind]).stroke_width(2).filled();
        Self { label: entry.name.into(), style, errors: &entry.scores.rel_l2_by_step }
    }

    /// Each run's `headliners`, then persistence. Once the colours run out, lines get thicker.
    pub fn of_runs(reports: &'a [(String, Report)]) -> Vec<Self> {
        let entries = reports.iter().flat_map(|(run, report)| report.headliners().map(move |entry| (run, entry)));
        let curves = entries.enumerate().map(|(index, (run, entry))| Self {
            label: format!("{run}: {}", entry.name),
            style: COLOURS[index % COLOURS.len()].stroke_width(2 + 3 * (index / COLOURS.len()) as u32).filled(),
            ..Self::of_model(entry)
        });
        curves.chain(reports[0].1.models.last().map(Self::of_model)).collect()
    }
}

pub fn draw_error_by_step(curves: &[Curve], path: &Path) -> Result<()> {
    let errors = || curves.iter().flat_map(|curve| curve.errors.iter().copied()).filter(|error| error.is_finite());
    let steps = curves.iter().map(|curve| curve.errors.len()).max().unwrap_or(0);
    let high = 1.5 * errors().fold(1e-6, f64::max).min(100.0);
    let low = (errors().fold(high / 15.0, f64::min) / 1.5).max(high * 1e-6);
    // The legend stands beside the chart, where it hides no curve.
    let longest = curves.iter().map(|curve| curve.label.chars().count()).max().unwrap_or(0).min(LONGEST_LABEL);
    let size = (CHART.0 + 50 + 10 * longest as u32, CHART.1.max(40 + LINE_HEIGHT as u32 * curves.len() as u32));
    write_png(path, size, |canvas| {
        let (chart, legend) = canvas.split_horizontally(CHART.0);
        let mut chart = ChartBuilder::on(&chart)
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(0..steps + 1, (low..high).log_scale())?;
        chart
            .configure_mesh()
            .x_desc("step")
            .y_desc("relative L2 error")
            .y_label_formatter(&|error| format!("{error:.0e}"))
            .label_style((FONT, 16))
            .light_line_style(RGBColor(242, 242, 242))
            .bold_line_style(RGBColor(215, 215, 215))
            .draw()?;
        for (line, &Curve { ref label, style, errors }) in (1..).zip(curves) {
            let points = (1..)
                .zip(errors)
                .take_while(|(_, error)| error.is_finite())
                .map(|(step, error)| (step, error.clamp(low, high)));
            chart.draw_series(LineSeries::new(points, style).point_size(if steps <= 100 { 3 } else { 0 }))?;
            let y = line * LINE_HEIGHT;
            legend.draw(&PathElement::new([(0, y + 8), (28, y + 8)], style))?;
            legend.draw_text(label, &(FONT, 16).into(), (36, y))?;
        }
        Ok(())
    })
}
