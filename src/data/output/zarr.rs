//! A store in Zarr's version 2, which every xarray opens. Each chunk is the raw values of one frame of one field.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Header, Sink};
use crate::data::Description;
use crate::data::formats::Attributes;

struct Zarr {
    fields: Vec<PathBuf>,
    dims: usize,
}

pub fn create(path: &Path, header: &Header) -> Result<Box<dyn Sink>> {
    let mut documents = Map::from_iter([
        (".zgroup".into(), json!({ "zarr_format": 2 })),
        (".zattrs".into(), json!({ Description::ATTRIBUTE: serde_json::to_string(&header.description)? })),
    ]);
    let mut add =
        |name: &str, [shape, chunks]: [&[usize]; 2], dtype: &str, dims: &[&String], attributes: &Attributes| {
            let array = json!({
                "zarr_format": 2, "shape": shape, "chunks": chunks, "dtype": dtype, "order": "C",
                "fill_value": "NaN", "compressor": null, "filters": null,
            });
            let attributes =
                attributes.clone().into_iter().chain([("_ARRAY_DIMENSIONS".into(), json!(dims))]).collect();
            documents
                .extend([(format!("{name}/.zarray"), array), (format!("{name}/.zattrs"), Value::Object(attributes))]);
            fs::create_dir_all(path.join(name)).map(|()| path.join(name))
        };
    let (coordinates, shape) = (header.coordinates(), header.field_shape());
    for axis in &coordinates {
        let folder = add(&axis.name, [&[axis.values.len()]; 2], "<f8", &[&axis.name], &axis.attributes)?;
        fs::write(folder.join("0"), bytemuck::cast_slice(&axis.values))?;
    }
    let (dims, chunks) =
        (coordinates.iter().map(|axis| &axis.name).collect::<Vec<_>>(), [&[1, 1], &shape[2..]].concat());
    let field = |(channel, name): (usize, &String)| {
        let attributes = header.labels.channels.get(channel).cloned().unwrap_or_default();
        add(&Description::variable_name(name), [&shape, &chunks], "<f4", &dims, &attributes)
    };
    let fields = header.channel_names().enumerate().map(field).collect::<Result<_, _>>()?;
    documents.insert(".zmetadata".into(), json!({ "zarr_consolidated_format": 1, "metadata": documents }));
    documents.iter().try_for_each(|(name, document)| fs::write(path.join(name), document.to_string()))?;
    Ok(Box::new(Zarr { fields, dims: shape.len() - 2 }))
}

impl Sink for Zarr {
    fn write(&self, trajectory: usize, time: usize, planes: &[f32]) -> Result<()> {
        let key = format!("{trajectory}.{time}{}", ".0".repeat(self.dims));
        let mut planes = self.fields.iter().zip(planes.chunks_exact(planes.len() / self.fields.len()));
        Ok(planes.try_for_each(|(folder, plane)| fs::write(folder.join(&key), bytemuck::cast_slice(plane)))?)
    }
}
