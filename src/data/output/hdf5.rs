//! An array for each field, with its axes as dimension scales, which makes the file netCDF-4 as well.

use std::path::Path;

use anyhow::Result;
use rust_hdf5::{H5Dataset, H5File, VarLenUnicode};

use super::{Header, Sink};
use crate::data::Description;
use crate::data::formats::Attributes;

struct Hdf5 {
    file: H5File,
    fields: Vec<H5Dataset>,
    /// Of one frame of one field.
    counts: Vec<u64>,
}

fn describe(dataset: &H5Dataset, attributes: &Attributes) -> Result<()> {
    for (name, value) in attributes {
        dataset.new_attr::<VarLenUnicode>().shape(()).create(name)?.write_string(value.as_str().unwrap_or_default())?;
    }
    Ok(())
}

pub fn create(path: &Path, header: &Header) -> Result<Box<dyn Sink>> {
    let file = H5File::options().no_locking().track_order(true).create(path)?;
    file.set_attr_string(Description::ATTRIBUTE, &serde_json::to_string(&header.description)?)?;
    let mut scales = Vec::new();
    for axis in header.coordinates() {
        let scale = file.new_dataset::<f64>().shape([axis.values.len() as u64]).create(&axis.name)?;
        scale.write_raw(&axis.values)?;
        scale.set_scale(Some(&axis.name))?;
        describe(&scale, &axis.attributes)?;
        scales.push(scale);
    }
    let (shape, mut fields): (Vec<u64>, _) =
        (header.field_shape().into_iter().map(|len| len as u64).collect(), Vec::new());
    for (channel, name) in header.channel_names().enumerate() {
        let field = file
            .new_dataset::<f32>()
            .shape(&shape)
            .fill_time(rust_hdf5::FillTime::Never)
            .create(&Description::variable_name(name))?;
        scales.iter().enumerate().try_for_each(|(axis, scale)| field.attach_scale(axis, scale))?;
        header.labels.channels.get(channel).map(|attributes| describe(&field, attributes)).transpose()?;
        fields.push(field);
    }
    Ok(Box::new(Hdf5 { file, fields, counts: [&[1, 1], &shape[2..]].concat() }))
}

impl Sink for Hdf5 {
    fn write(&self, trajectory: usize, time: usize, planes: &[f32]) -> Result<()> {
        let starts = &[trajectory as u64, time as u64, 0, 0, 0][..self.counts.len()];
        let mut planes = self.fields.iter().zip(planes.chunks_exact(planes.len() / self.fields.len()));
        Ok(planes.try_for_each(|(field, plane)| field.write_slice(starts, &self.counts, plane))?)
    }

    fn close(self: Box<Self>) -> Result<()> {
        drop(self.fields);
        Ok(self.file.close_no_sync()?)
    }
}
