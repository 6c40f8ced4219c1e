//! NumPy's `.npy` and `.npz`.

use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use ndarray_npy::npy::header::{Header, ReadHeaderError};
use zip::{CompressionMethod, ZipArchive};

use super::number::{Number, strides};
use super::strided::{Compression, Stream, Strided};
use super::{Container, Damage, Format, LONE_ARRAY, Variable, truncated};
use crate::mapped::Mapped;

pub const MAGIC: &[u8] = b"\x93NUMPY";
const LONGEST_HEADER: u64 = 1 << 16;

/// The array, or else the type of its values, if those are not real numbers.
fn array(name: &str, stream: Stream) -> Result<Result<Variable, String>> {
    let mut reader = stream.reader().take(LONGEST_HEADER);
    let header = match Header::from_reader(&mut reader) {
        Ok(header) => header,
        Err(ReadHeaderError::Io(_)) => return Err(truncated(" within its header")),
        Err(error) => bail!(Damage(format!("has a damaged header ({error}); copy or write it again"))),
    };
    let start = (LONGEST_HEADER - reader.limit()) as usize;
    drop(reader);
    let Some(number) = header.type_descriptor.as_string().and_then(|descriptor| Number::parse(descriptor)) else {
        return Ok(Err(header.type_descriptor.to_string()));
    };
    let strides = strides(&header.shape, number.size, header.layout.is_fortran());
    let storage = Strided::new(stream, start, &header.shape, strides, number)?;
    Ok(Ok(Variable::new(name, header.shape, storage)))
}

pub fn open_array(path: &Path, file: Arc<Mapped>) -> Result<Container> {
    match array(LONE_ARRAY, Stream::whole(file))? {
        Ok(variable) => Ok(Container::new(path, Format::Npy, vec![variable])),
        Err(kind) => {
            bail!(Damage(format!("holds values of type {kind}, which are not real numbers; save it as float32")))
        }
    }
}

pub fn open_archive(path: &Path, file: Arc<Mapped>) -> Result<Container> {
    let mut archive = ZipArchive::new(Cursor::new(&file[..])).map_err(|error| truncated(format_args!(" ({error})")))?;
    let mut variables = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index)?;
        let name = member.name()?.into_owned();
        let Some(name) = name.strip_suffix(".npy") else { continue };
        let start = member.data_start().unwrap_or(u64::MAX) as usize;
        let range = start..start.saturating_add(member.compressed_size() as usize);
        let compression = match member.compression() {
            _ if range.end > file.len() => return Err(truncated("")),
            CompressionMethod::STORE => Compression::None,
            CompressionMethod::DEFLATE => Compression::Deflate { crc: member.crc32() },
            other => bail!("{name} is compressed with {other}; save it with numpy.savez"),
        };
        variables.extend(array(name, Stream { file: file.clone(), range, compression })?.ok());
    }
    Ok(Container::new(path, Format::Npz, variables))
}
