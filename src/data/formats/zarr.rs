//! Zarr stores of version 2 and 3, in a folder.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use zarrs::array::{Array, ArrayBytes, ArrayMetadata, ArrayShardedExt, ArraySubset};
use zarrs::filesystem::FilesystemStore;
use zarrs::node::{Node, NodeMetadata};
use zarrs::plugin::ExtensionName;

use super::number::{Kind, Number, Packing, View, strides};
use super::{Attributes, Container, Format, LONE_ARRAY, Storage, Variable, byte_count, texts};

/// Absent chunks are allowed, so the files' size says nothing about an array's.
const LARGEST_CHUNK_BYTES: usize = 1 << 32;

pub fn is_store(path: &Path) -> bool {
    ["zarr.json", ".zgroup", ".zarray"].iter().any(|name| path.join(name).is_file())
}

struct Chunked {
    array: Array<FilesystemStore>,
    number: Number,
    chunk: Vec<usize>,
}

impl Storage for Chunked {
    fn read(&self, ranges: &[Range<usize>]) -> Result<View> {
        let subset = ArraySubset::new_with_ranges(
            &ranges.iter().map(|range| range.start as u64..range.end as u64).collect::<Vec<_>>(),
        );
        let bytes =
            self.array.retrieve_array_subset::<ArrayBytes>(&subset).context("a chunk is truncated or damaged")?;
        let strides = strides(&ranges.iter().map(Range::len).collect::<Vec<_>>(), self.number.size, false);
        Ok(View { bytes: Box::new(bytes.into_fixed()?.into_owned()), start: 0, strides, number: self.number })
    }

    fn grain(&self) -> Vec<usize> {
        self.chunk.clone()
    }

    fn check(&self) -> Result<()> {
        ensure!(
            byte_count(&self.chunk, self.number.size) <= LARGEST_CHUNK_BYTES,
            "its chunks of {:?} are over 4 GB",
            self.chunk
        );
        Ok(())
    }
}

fn number(name: &str) -> Option<Number> {
    let name = if name == "bool" { "uint8" } else { name };
    let kinds = [("float", Kind::Float), ("int", Kind::Signed), ("uint", Kind::Unsigned)];
    kinds
        .into_iter()
        .find_map(|(prefix, kind)| Number::native(kind, name.strip_prefix(prefix)?.parse::<usize>().ok()? / 8))
}

/// With the marker of missing cells where the other formats have it.
fn attributes(array: &Array<FilesystemStore>, number: Number) -> Attributes {
    let mut attributes = array.attributes().clone();
    let marker = match array.metadata() {
        // There it is the array's fill value. Zero is Zarr's default, and marks nothing.
        ArrayMetadata::V2(_) => {
            let view = View {
                bytes: Box::new(array.fill_value().as_ne_bytes().to_vec()),
                start: 0,
                strides: Vec::new(),
                number,
            };
            view.all(&[], &Packing::of(&Attributes::new())).pop().filter(|&marker| marker != 0.0)
        }
        // xarray writes a float's as base64.
        ArrayMetadata::V3(_) => {
            (attributes.get("_FillValue").and_then(|text| BASE64_STANDARD.decode(text.as_str()?).ok()))
                .and_then(|bytes| Some(f64::from_le_bytes(bytes.try_into().ok()?)))
        }
    };
    attributes.extend(marker.map(|marker| ("_FillValue".to_owned(), marker.into())));
    attributes
}

pub fn open(path: &Path) -> Result<Container> {
    let store = Arc::new(FilesystemStore::new(std::path::absolute(path)?)?);
    let (root, mut container) = (Node::open(&store, "/")?, Container::new(path, Format::Zarr, Vec::new()));
    let mut nodes = vec![&root];
    while let Some(node) = nodes.pop() {
        nodes.extend(node.children());
        let name = node.path().as_str().trim_start_matches('/');
        let metadata = match node.metadata() {
            NodeMetadata::Array(metadata) => metadata.clone(),
            NodeMetadata::Group(_) => {
                let group = zarrs::group::Group::open(store.clone(), node.path().as_str())?;
                container.attributes.insert(name.into(), group.attributes().clone());
                continue;
            }
        };
        let rank = match &metadata {
            ArrayMetadata::V2(metadata) => metadata.shape.len(),
            ArrayMetadata::V3(metadata) => metadata.shape.len(),
        };
        let array = match Array::new_with_metadata(store.clone(), node.path().as_str(), metadata) {
            Ok(array) => array,
            // Labels come in many types that no field has.
            Err(_) if rank < 2 => continue,
            Err(error) => return Err(error).context(name.to_owned()),
        };
        let Some(number) = array.data_type().name_v3().and_then(|name| number(&name)) else { continue };
        let (shape, attributes): (Vec<usize>, _) =
            (array.shape().iter().map(|&len| len as usize).collect(), attributes(&array, number));
        let chunk = array.effective_subchunk_shape().or_else(|| array.chunk_shape(&vec![0; rank]).ok());
        let chunk = chunk.map_or(vec![1; rank], |chunk| chunk.iter().map(|len| len.get() as usize).collect());
        let dims: Option<Vec<String>> = match attributes.get("_ARRAY_DIMENSIONS") {
            Some(names) => Some(texts(names).into_iter().map(String::from).collect()),
            None => array.dimension_names().as_ref().and_then(|names| names.iter().cloned().collect()),
        };
        let variable =
            Variable::new(if name.is_empty() { LONE_ARRAY } else { name }, shape, Chunked { array, number, chunk });
        container.variables.push(Arc::new(Variable {
            dims: dims.filter(|dims| dims.len() == rank),
            attributes,
            ..variable
        }));
    }
    container.variables.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(container)
}
