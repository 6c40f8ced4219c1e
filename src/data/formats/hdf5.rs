//! HDF5, which is also netCDF-4 and MATLAB's v7.3.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use positioned_io::ReadAt;
use rust_hdf5::{DatatypeMessage, H5Attribute, H5Dataset, H5File, H5Group, H5Type, StorageLayout};

use super::number::{Bytes, Kind, Number, View, strides};
use super::strided::page_grain;
use super::{Attributes, Container, Format, Storage, Variable, attribute, byte_count, netcdf, texts, truncated};

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
const DEEPEST_GROUP: usize = 16;
/// A filtered array may claim this many times the file's size, beyond a size that is harmless anyway.
const BEST_RATIO: usize = 10_000;
const HARMLESS_BYTES: usize = 1 << 28;

/// The signature is at the start, or after a user's block whose size is a power of two.
pub fn is_in(file: &File) -> bool {
    let (mut places, mut found) = (std::iter::once(0).chain((9..32).map(|power| 1 << power)), [0; SIGNATURE.len()]);
    places.any(|place| file.read_exact_at(place, &mut found).is_ok() && found == SIGNATURE)
}

struct Array {
    dataset: H5Dataset,
    /// As users see it.
    shape: Vec<usize>,
    /// MATLAB stores its column-major arrays with their axes reversed.
    reversed: bool,
    number: Number,
    file_len: usize,
}

struct Values<T>(Vec<T>);

impl<T: bytemuck::Pod> AsRef<[u8]> for Values<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

fn ordered<T>(mut values: Vec<T>, reversed: bool) -> Vec<T> {
    if reversed {
        values.reverse();
    }
    values
}

impl Array {
    /// In this machine's byte order.
    fn words<T: H5Type + bytemuck::Pod + Send + Sync>(&self, starts: &[u64], counts: &[u64]) -> Result<Bytes> {
        let words =
            if starts.is_empty() { self.dataset.read_raw::<T>() } else { self.dataset.read_slice(starts, counts) };
        Ok(Box::new(Values(words?)))
    }
}

fn number(datatype: &DatatypeMessage) -> Option<Number> {
    match *datatype {
        DatatypeMessage::FloatingPoint { size, mantissa_size: 10 | 23 | 52, .. } => {
            Number::native(Kind::Float, size as usize)
        }
        DatatypeMessage::FixedPoint { size, signed, .. } => {
            Number::native(if signed { Kind::Signed } else { Kind::Unsigned }, size as usize)
        }
        // h5py's booleans.
        DatatypeMessage::Enum { ref base, .. } => number(base),
        _ => None,
    }
}

impl Storage for Array {
    fn read(&self, ranges: &[Range<usize>]) -> Result<View> {
        let stored = |part: fn(&Range<usize>) -> usize| {
            ordered(ranges.iter().map(|range| part(range) as u64).collect(), self.reversed)
        };
        let (starts, counts) = (stored(|range| range.start), stored(Range::len));
        let bytes = match self.number.size {
            1 => self.words::<u8>(&starts, &counts)?,
            2 => self.words::<u16>(&starts, &counts)?,
            4 => self.words::<u32>(&starts, &counts)?,
            _ => self.words::<u64>(&starts, &counts)?,
        };
        let strides = strides(&ranges.iter().map(Range::len).collect::<Vec<_>>(), self.number.size, self.reversed);
        Ok(View { bytes, start: 0, strides, number: self.number })
    }

    fn grain(&self) -> Vec<usize> {
        match self.dataset.chunk_dims() {
            Some(chunk) => ordered(chunk.into_iter().map(|len| len as usize).collect(), self.reversed),
            // Each run of values is a read of its own, so short runs are costly.
            None => page_grain(&strides(&self.shape, self.dataset.element_size(), self.reversed)),
        }
    }

    fn check(&self) -> Result<()> {
        let elsewhere =
            self.dataset.storage_layout()? == StorageLayout::Virtual || !self.dataset.external_files()?.is_empty();
        let ratio = if self.dataset.filters()?.is_empty() { 1 } else { BEST_RATIO };
        let [whole, chunk] = [&self.shape, &self.grain()].map(|shape| byte_count(shape, self.dataset.element_size()));
        let most = self.file_len.saturating_mul(ratio).max(HARMLESS_BYTES);
        ensure!(
            elsewhere || (whole <= most && (chunk <= most || !self.dataset.is_chunked())),
            "it is incomplete: the shape {:?} needs {whole} bytes, but the file has {}",
            self.shape,
            self.file_len
        );
        Ok(())
    }
}

/// Those that are text or numbers.
fn attributes(names: Vec<String>, get: impl Fn(&str) -> rust_hdf5::Result<H5Attribute>) -> Attributes {
    let read = |name: String| {
        let stored = get(&name).ok()?;
        let value = (stored.read_numeric_as::<f64>().map(attribute))
            .or_else(|_| stored.read_numeric_as::<i64>().map(attribute))
            .or_else(|_| stored.read_numeric_as::<u64>().map(attribute))
            .or_else(|_| stored.read_strings_lossy().map(attribute));
        Some((name, value.ok()?))
    };
    names.into_iter().filter_map(read).collect()
}

fn group_attributes(group: &H5Group, path: &str, found: &mut BTreeMap<String, Attributes>) -> Result<()> {
    found.insert(path.into(), attributes(group.attr_names()?, |name| group.attr(name)));
    if path.matches('/').count() < DEEPEST_GROUP {
        for name in group.group_names()? {
            group_attributes(&group.group(&name)?, format!("{path}/{name}").trim_start_matches('/'), found)?;
        }
    }
    Ok(())
}

pub fn open(path: &Path, matlab: bool) -> Result<Container> {
    // Without a lock, which cluster file systems often lack.
    let file =
        H5File::options().no_locking().open(path).map_err(|error| truncated(format_args!(" or damaged ({error})")))?;
    let (file_len, mut variables, mut names) = (path.metadata()?.len() as usize, Vec::new(), None);
    for name in file.dataset_names()? {
        let (dataset, name) = (file.dataset(&name)?, name.trim_start_matches('/'));
        let (datatype, mut attributes) =
            (dataset.datatype()?, attributes(dataset.attr_names()?, |name| dataset.attr(name)));
        let Some(number) = number(&datatype) else { continue };
        // netCDF-4 keeps an empty array for each axis that has no coordinate.
        let is_stand_in = attributes
            .get("NAME")
            .and_then(|name| name.as_str())
            .is_some_and(|name| name.starts_with("This is a netCDF dimension"));
        if is_stand_in || dataset.is_null() || name.starts_with('#') {
            continue;
        }
        let shape = ordered(dataset.shape()?.into_iter().map(|len| len as usize).collect(), matlab);
        let mut dims =
            attributes.get("DIMENSION_LABELS").map(|labels| texts(labels).into_iter().map(String::from).collect());
        if dims.is_none() && dataset.attr_names()?.iter().any(|name| name == "DIMENSION_LIST") {
            dims = names.get_or_insert_with(|| netcdf::dimension_names(path)).remove(name);
            netcdf::add_default_fill(&mut attributes);
        }
        let dims = dims.filter(|dims: &Vec<_>| dims.len() == shape.len());
        let storage = Array { dataset, shape: shape.clone(), reversed: matlab, number, file_len };
        variables.push(Variable { dims, attributes, ..Variable::new(name, shape, storage) });
    }
    let mut container = Container::new(path, if matlab { Format::Matlab } else { Format::Hdf5 }, variables);
    group_attributes(&file.root_group(), "", &mut container.attributes)?;
    Ok(container)
}
