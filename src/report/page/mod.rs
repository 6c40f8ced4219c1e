//! `report.html`: one file with its script, its style and its data. The data is JSON that the script shows as text.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use base64::prelude::*;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::{Value, json};

use super::colours::Map;
use super::frames::{MAX_FIELDS, evenly};
use super::{Filmstrip, Report};
use crate::config::{Config, Stage};
use crate::files;
use crate::run::History;

/// Of one trajectory, before compression. Steps are left out to keep to it.
const CASE_BYTES: usize = 5 << 20;
const FEWEST_STEPS: usize = 4;
const SLICES: usize = 7;
/// Pixels a side, in 2D and in 3D.
const LONGEST: [usize; 2] = [256, 64];

pub struct Page {
    data: Value,
    cases: Vec<Value>,
}

impl Page {
    pub fn new<'a>(
        report: &Report,
        run: &Path,
        source: &Path,
        config: &Config,
        histories: impl Iterator<Item = (Stage, &'a History)>,
    ) -> Result<Self> {
        let name = |path: &Path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let data = json!({
            "run": name(run),
            "source": name(source),
            "version": env!("CARGO_PKG_VERSION"),
            "report": report,
            // A list, since a browser reorders keys that look like numbers.
            "fields": report.models[0].channels.iter().map(|(name, _)| name).collect::<Vec<_>>(),
            "config": toml::to_string(config)?,
            "training": histories.map(|(stage, history)| (stage.key(), json!(history.log))).collect::<Value>(),
            "palettes": Map::ALL.map(|map| json!({ "map": map, "colours": map.palette() })),
        });
        Ok(Self { data, cases: Vec::new() })
    }

    pub fn add_case(&mut self, kind: &str, trajectory: usize, error: f64, filmstrip: &Filmstrip) -> Result<()> {
        let (dims, fields) = (filmstrip.layout.grid.dims(), filmstrip.layout.channels().min(MAX_FIELDS));
        let views: Vec<_> =
            (0..3).rev().take(2 * dims - 3).map(|cut| filmstrip.view(cut, SLICES, LONGEST[dims - 2])).collect();
        let pixels: usize = views.iter().map(|view| view.places.len() * view.size[0] * view.size[1]).sum();
        let step_bytes = pixels * fields * (1 + 2 * filmstrip.predictions.len());
        let chosen = evenly(filmstrip.steps.len(), (CASE_BYTES / step_bytes).max(FEWEST_STEPS));
        let (mut shades, mut described) = (ZlibEncoder::new(Vec::new(), Compression::new(4)), Vec::new());
        for view in &views {
            let rows: Vec<_> = (0..fields).map(|channel| filmstrip.rows(channel, view, &chosen)).collect();
            rows.iter().flatten().try_for_each(|row| shades.write_all(&row.shades))?;
            described.push(json!({ "view": view, "fields": rows }));
        }
        self.cases.push(json!({
            "kind": kind,
            "trajectory": trajectory,
            "rel_l2": error,
            "steps": chosen.iter().map(|&frame| filmstrip.steps[frame]).collect::<Vec<_>>(),
            "views": described,
            "shades": BASE64_STANDARD.encode(shades.finish()?),
        }));
        Ok(())
    }

    pub fn write(mut self, path: &Path) -> Result<()> {
        self.data["cases"] = self.cases.into();
        // Without a "<", no name can end the element that the data is in.
        let data = self.data.to_string().replace('<', "\\u003c");
        let page = format!(
            include_str!("page.html"),
            style = include_str!("style.css"),
            charts = include_str!("charts.js"),
            viewer = include_str!("viewer.js"),
            sections = include_str!("sections.js"),
            data = data
        );
        files::write_atomically(path, page.as_bytes())
    }
}
