//! What `inspect` found, as text.

use indicatif::DecimalBytes;

use super::tables::table;
use crate::data::Clip;
use crate::experiment::{ChannelSummary, Inspection};
use crate::report::number;

pub fn describe(inspection: &Inspection) -> String {
    let Inspection { convention, files, layout, channels, unused, frames_read, findings, split, .. } = inspection;
    let frames = match layout.lengths.iter().min() {
        Some(shortest) => format!("{shortest} to {}", layout.frames),
        None => layout.frames.to_string(),
    };
    let step = layout.time_step.map(|step| format!(", {} apart", number(step as f32))).unwrap_or_default();
    let axes = layout.axis_names.iter().zip(&layout.grid.shape).zip(&layout.grid.boundary).enumerate().map(
        |(axis, ((letter, len), boundary))| {
            let name = layout
                .dimensions
                .get(axis)
                .filter(|name| **name != letter.to_string())
                .map(|name| format!(" ({name})"));
            format!("{letter}{}: {len}, {}", name.unwrap_or_default(), format!("{boundary:?}").to_lowercase())
        },
    );
    let parameters = layout.parameters.iter().zip(&inspection.parameter_ranges);
    let parameters =
        parameters.map(|(name, &[low, high])| format!("{name} from {} to {}", number(low as f32), number(high as f32)));
    let needs = inspection.needs.as_ref().map(|needs| {
        format!(
            "about {} of memory on the CPU, and {} of disk",
            DecimalBytes(needs.memory_bytes),
            DecimalBytes(needs.disk_bytes)
        )
    });
    let lines = [
        ("Layout", format!("{convention}, in {files} file{}", if *files == 1 { "" } else { "s" })),
        ("Trajectories", format!("{} of {frames} frames{step}", layout.trajectories)),
        ("Grid", axes.collect::<Vec<_>>().join("; ")),
        ("Static", layout.statics.join(", ")),
        ("Parameters", parameters.collect::<Vec<_>>().join("; ")),
        ("Not read", unused.join(", ")),
        ("Split", split.clone()),
        ("Training", needs.unwrap_or_default()),
    ];
    let lines =
        lines.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("{label:<13} {text}\n"));
    let rows = channels.iter().map(|&ChannelSummary { ref name, min, max, mean, std, missing }| {
        let [min, max] = [min, max].map(|value| value.map(|value| number(value as f32)).unwrap_or_default());
        [name.clone(), min, max, number(mean as f32), number(std as f32), format!("{:.1}%", 100.0 * missing)]
    });
    let total = Clip::total_frames(&layout.clips());
    let scope = if *frames_read < total {
        format!("From {frames_read} of the {total} frames; training looks at all.\n")
    } else {
        String::new()
    };
    let statistics = table(["field", "min", "max", "mean", "std", "missing"], rows);
    format!("{}\n{scope}{statistics}\n\n{}", lines.collect::<String>(), findings.join("\n"))
}
