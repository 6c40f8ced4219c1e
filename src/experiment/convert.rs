//! Writes a source as it is read.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Request;
use crate::data::{Clip, Dataset, Description, Header, Writer, counter};
use crate::progress::Progress;

impl Request {
    /// Shorter trajectories end in missing frames. Returns the shape.
    pub fn convert(&self, output: &Path, overwrite: bool, progress: &dyn Progress) -> Result<Vec<usize>> {
        let data = Dataset::open(&self.config.data)?;
        ensure!(!data.is_at(output), "{} is the source; choose another path", output.display());
        let (layout, all) = (&data.layout, (0..data.layout.trajectories).collect::<Vec<_>>());
        let shape = layout.array_shape([layout.trajectories, layout.frames, layout.stored_channels()]);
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
