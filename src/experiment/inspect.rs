//! How a source will be read, from a look at some of its frames, and the writing of it as it is read.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::Request;
use crate::config::Stage;
use crate::data::{Clip, Dataset, Description, Header, Layout, Split, Survey, Writer, counter};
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
        data.find_origins(clips[0])?;
        let (layout, origins) = (&data.layout, data.origins().iter().copied().chain(std::iter::repeat(0.0)));
        let (survey, frames_read) =
            (Survey::of(&data, &clips, progress)?, clips.iter().map(|clip| clip.frames).sum::<usize>());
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
            shape: [&[layout.trajectories, layout.frames, layout.channels()], &layout.grid.shape[..]].concat(),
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
                needs.disk_bytes +=
                    (4 * copies * network.latent.values() * split.train.iter().map(|clip| clip.frames).sum::<usize>())
                        as u64;
            }
        }
        Ok(needs)
    }

    /// Shorter trajectories end in missing frames. Returns the shape.
    pub fn convert(&self, output: &Path, overwrite: bool, progress: &dyn Progress) -> Result<Vec<usize>> {
        let data = Dataset::open(&self.config.data)?;
        ensure!(!data.is_at(output), "{} is the source; choose another path", output.display());
        let (layout, all) = (&data.layout, (0..data.layout.trajectories).collect::<Vec<_>>());
        let shape = [&[layout.trajectories, layout.frames, layout.stored_channels()], &layout.grid.shape[..]].concat();
        let stamp = |file: &Path| Ok((std::path::absolute(file)?, crate::files::last_change(file)?));
        let stamps = data.files().into_iter().map(stamp).collect::<Result<Vec<_>>>()?;
        let files = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(format!("{stamps:?}").as_bytes()));
        let origin = json!({ "convert": { "data": self.config.data, "files": files } });
        let description =
            Description { statics: layout.statics.clone(), ..Description::of(layout, &data.parameters, &all, origin) };
        if !overwrite && Writer::is_written(output, &description)? {
            progress.note(&format!("{} already holds this data.", output.display()));
            return Ok(shape);
        }
        let longest = layout.clips().into_iter().find(|clip| clip.frames == layout.frames);
        let header = Header { shape, description, labels: data.labels_from(longest.as_slice(), 0..layout.frames) };
        let (writer, frames) =
            (Writer::create(output, &header, false)?, layout.clips().iter().flat_map(Clip::ids).collect::<Vec<_>>());
        let tick = counter("convert", frames.len(), progress);
        let copied = data.map_planes(&frames, |index, planes| {
            writer.write(frames[index].0, frames[index].1, planes).and_then(|()| tick())
        });
        let padded = copied.and_then(|_| {
            let missing =
                vec![f32::NAN; if layout.lengths.is_empty() { 0 } else { header.shape[2..].iter().product() }];
            let mut ends = all
                .iter()
                .flat_map(|&trajectory| (layout.len_of(trajectory)..layout.frames).map(move |time| (trajectory, time)));
            ends.try_for_each(|(trajectory, time)| writer.write(trajectory, time, &missing))
        });
        // Like any copy, it is left to the system to flush.
        writer.conclude(padded, false).map(|()| header.shape)
    }
}
