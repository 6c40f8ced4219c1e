//! How a source will be read, from a look at some of its frames.

use anyhow::Result;
use serde::Serialize;

use super::Request;
use crate::config::Stage;
use crate::data::{Clip, Dataset, Layout, Split, Survey};
use crate::model::Network;
use crate::progress::Progress;
use crate::{device, train};

/// No more values are looked at than this, or than two frames have.
const SAMPLE_VALUES: usize = 1 << 25;
const SAMPLED_TRAJECTORIES: usize = 4;

#[derive(Serialize)]
pub struct Inspection {
    pub convention: &'static str,
    pub files: usize,
    /// `[trajectory, time, channel, x, y(, z)]`.
    pub shape: Vec<usize>,
    #[serde(flatten)]
    pub layout: Layout,
    pub channels: Vec<ChannelSummary>,
    /// The least and the greatest value of each parameter.
    pub parameter_ranges: Vec<[f64; 2]>,
    pub unused: Vec<String>,
    pub frames_read: usize,
    pub findings: Vec<String>,
    /// Or why there is none.
    pub split: String,
    pub needs: Option<Needs>,
}

#[derive(Serialize)]
pub struct ChannelSummary {
    pub name: String,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: f64,
    pub std: f64,
    /// The share of cells.
    pub missing: f64,
}

/// Of training the latent model on the CPU, roughly.
#[derive(Serialize)]
pub struct Needs {
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

/// Everything if that is little, or else the first frames of a few trajectories.
fn sample(layout: &Layout) -> Vec<Clip> {
    let (clips, room) = (layout.clips(), (SAMPLE_VALUES / (layout.grid.cells() * layout.stored_channels())).max(2));
    let count = (room / layout.frames.max(1)).max(SAMPLED_TRAJECTORIES.min(room / 2)).min(clips.len());
    let spread = (0..count).map(|index| clips[index * clips.len() / count]);
    spread.map(|clip| Clip { frames: clip.frames.min(room / count), ..clip }).collect()
}

impl Request {
    pub fn inspect(&self, progress: &dyn Progress) -> Result<Inspection> {
        let mut data = Dataset::open(&self.config.data)?;
        let clips = sample(&data.layout);
        let origins = data.find_origins(clips[0])?;
        data.set_origins(&origins);
        let (layout, origins) = (&data.layout, origins.into_iter().chain(std::iter::repeat(0.0)));
        let (survey, frames_read) = (Survey::of(&data, &clips, progress)?, Clip::total_frames(&clips));
        let names = layout.fields.iter().chain(&layout.statics);
        let channels =
            names.zip(survey.moments(&clips).0).zip(origins).map(|((name, statistics), origin)| ChannelSummary {
                name: name.clone(),
                min: (statistics.count > 0).then_some(f64::from(statistics.low) + origin),
                max: (statistics.count > 0).then_some(f64::from(statistics.high) + origin),
                mean: statistics.mean + origin,
                std: statistics.variance.abs().sqrt(),
                missing: 1.0 - statistics.count as f64 / (frames_read * layout.grid.cells()) as f64,
            });
        let split = Split::new(layout, &self.config.data, self.config.seed).and_then(|split| survey.mend(&split));
        let needs = split.as_ref().ok().and_then(|split| self.needs(&data, split, survey.has_holes(&clips)).ok());
        Ok(Inspection {
            convention: data.convention,
            files: data.files().len(),
            shape: layout.array_shape([layout.trajectories, layout.frames, layout.channels()]),
            layout: layout.clone(),
            channels: channels.collect(),
            parameter_ranges: crate::data::Context::new(&data, &layout.clips(), false).ranges,
            unused: data.unused.clone(),
            frames_read,
            findings: survey.findings(),
            split: split.map_or_else(|error| format!("none: {error}"), |split| split.describe()),
            needs,
        })
    }

    fn needs(&self, data: &Dataset, split: &Split, masked: bool) -> Result<Needs> {
        let experiment = self.resolve_for(data.layout.clone(), None)?;
        let (config, mut needs) = (&experiment.config, Needs { memory_bytes: 0, disk_bytes: data.cache_bytes() });
        for &stage in config.latent_stages() {
            let network = Network::new(stage, config, &data.layout, masked)?;
            let weights = 4 * network.parameter_count() as u64;
            needs.memory_bytes =
                needs.memory_bytes.max(train::memory_needed(&network, config.train(stage), &device::cpu()));
            // The weights, and a checkpoint with the best weights and two averages, twice while it is replaced.
            needs.disk_bytes += 9 * weights;
            if stage == Stage::Autoencoder {
                let copies = config.propagator.copies.min(crate::data::SymmetryGroup::of(&data.layout)?.len());
                needs.disk_bytes += (4 * copies * network.latent.values() * Clip::total_frames(&split.train)) as u64;
            }
        }
        Ok(needs)
    }
}
