//! Error against step.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::{FONT, Report, write_png};

/// Okabe and Ito's colours, which stay apart under colour blindness.
fn colour(name: &str) -> RGBColor {
    match name {
        "latent" => RGBColor(0, 114, 178),
        "fno" => RGBColor(213, 94, 0),
        "reconstruction" => RGBColor(0, 158, 115),
        _ => RGBColor(110, 110, 110),
    }
}

pub fn draw_error_by_step(report: &Report, path: &Path) -> Result<()> {
    let errors = || {
        report
            .models
            .iter()
            .flat_map(|entry| entry.scores.rel_l2_by_step.iter().copied())
            .filter(|error| error.is_finite())
    };
    let high = 1.5 * errors().fold(1e-6, f64::max).min(100.0);
    let low = (errors().fold(high / 15.0, f64::min) / 1.5).max(high * 1e-6);
    write_png(path, (800, 500), |canvas| {
        let mut chart = ChartBuilder::on(canvas)
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(0..report.steps + 1, (low..high).log_scale())?;
        chart
            .configure_mesh()
            .x_desc("step")
            .y_desc("relative L2 error")
            .y_label_formatter(&|error| format!("{error:.0e}"))
            .label_style((FONT, 16))
            .light_line_style(RGBColor(242, 242, 242))
            .bold_line_style(RGBColor(215, 215, 215))
            .draw()?;
        for entry in &report.models {
            let style = colour(entry.name).stroke_width(2).filled();
            let points = (1..)
                .zip(&entry.scores.rel_l2_by_step)
                .take_while(|(_, error)| error.is_finite())
                .map(|(step, error)| (step, error.clamp(low, high)));
            let series = chart.draw_series(LineSeries::new(points, style).point_size(if report.steps <= 100 {
                3
            } else {
                0
            }))?;
            series.label(entry.name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        Ok(legend
            .position(SeriesLabelPosition::LowerRight)
            .label_font((FONT, 16))
            .background_style(WHITE.mix(0.85))
            .draw()?)
    })
}
