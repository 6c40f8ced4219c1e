//! netCDF-3, and the names that netCDF-4 gives to the axes of an HDF5 file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use netcdf_reader::classic::data::compute_record_stride;
use netcdf_reader::classic::header::parse_header;
use netcdf_reader::{NcAttribute, NcFile, NcFormat, NcGroup, NcType, NcVariable};

use super::number::{Kind, Number, strides};
use super::strided::{Stream, Strided};
use super::{Attributes, Container, Format, Variable, attribute, truncated};
use crate::mapped::Mapped;

/// What netCDF leaves in floats that were never written.
const DEFAULT_FILL: f64 = 9.969_209_968_386_869e36;

pub fn add_default_fill(attributes: &mut Attributes) {
    attributes.entry("_FillValue").or_insert(DEFAULT_FILL.into());
}

fn attributes(attributes: &[NcAttribute]) -> Attributes {
    let convert = |NcAttribute { name, value }: &NcAttribute| {
        Some((name.clone(), value.as_string().map(Into::into).or_else(|| value.as_f64_vec().map(attribute))?))
    };
    attributes.iter().filter_map(convert).collect()
}

fn dims(variable: &NcVariable) -> Vec<String> {
    variable.dimensions.iter().map(|dimension| dimension.name.clone()).collect()
}

pub fn open(path: &Path, file: Arc<Mapped>) -> Result<Container> {
    let format = match file.get(3) {
        Some(1) => NcFormat::Classic,
        Some(2) => NcFormat::Offset64,
        _ => NcFormat::Cdf5,
    };
    let header = parse_header(&file, format).map_err(|error| truncated(format_args!(" or damaged ({error})")))?;
    let (record_stride, mut variables) = (compute_record_stride(&header.variables)? as usize, Vec::new());
    for variable in &header.variables {
        let kind = match variable.dtype {
            NcType::Float | NcType::Double => Kind::Float,
            NcType::Byte | NcType::Short | NcType::Int | NcType::Int64 => Kind::Signed,
            NcType::UByte | NcType::UShort | NcType::UInt | NcType::UInt64 => Kind::Unsigned,
            _ => continue,
        };
        let Some(number) = Number::new(kind, variable.dtype.size()?, true) else { continue };
        let shape: Vec<usize> = variable.shape().into_iter().map(|len| len as usize).collect();
        let (mut strides, mut attributes) = (strides(&shape, number.size, false), attributes(&variable.attributes));
        // Records of all variables take turns.
        strides.iter_mut().take(usize::from(variable.is_record_var)).for_each(|stride| *stride = record_stride);
        add_default_fill(&mut attributes);
        let storage =
            Strided::new(Stream::whole(file.clone()), variable.data_offset as usize, &shape, strides, number)?;
        variables.push(Variable {
            dims: Some(dims(variable)),
            attributes,
            ..Variable::new(&variable.name, shape, storage)
        });
    }
    let attributes = [(String::new(), attributes(&header.global_attributes))].into();
    Ok(Container { attributes, ..Container::new(path, Format::Netcdf, variables) })
}

/// By each variable's path. It is empty unless the file follows netCDF-4's rules.
pub fn dimension_names(path: &Path) -> HashMap<String, Vec<String>> {
    fn collect(group: &NcGroup, prefix: &str, names: &mut HashMap<String, Vec<String>>) {
        names.extend(group.variables.iter().map(|variable| (format!("{prefix}{}", variable.name), dims(variable))));
        group.groups.iter().for_each(|inner| collect(inner, &format!("{prefix}{}/", inner.name), names));
    }
    let mut names = HashMap::new();
    if let Ok(file) = NcFile::open(path)
        && let Ok(root) = file.root_group()
    {
        collect(root, "", &mut names);
    }
    names
}
