//! MATLAB's files from v5 to v7, whose arrays are read where they lie. Those of v7.3 are HDF5.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::number::{Kind, Number, strides};
use super::strided::{Compression, Stream, Strided};
use super::{Container, Format, Variable, byte_count, truncated};
use crate::mapped::Mapped;

const HEADER_LEN: usize = 128;
/// Enough for an array's flags, shape and name.
const ARRAY_HEADER_LEN: u64 = 1024;
/// Types of elements.
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
/// From double to uint64.
const NUMERIC_CLASSES: std::ops::RangeInclusive<u32> = 6..=15;
const COMPLEX: u32 = 0x800;

/// The tag of an element, which says what follows.
struct Element {
    kind: u32,
    start: usize,
    len: usize,
    next: usize,
}

struct Bytes<'a> {
    bytes: &'a [u8],
    big_endian: bool,
}

impl Bytes<'_> {
    fn word(&self, at: usize) -> Option<u32> {
        let word = *self.bytes.get(at..)?.first_chunk()?;
        Some(if self.big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) })
    }

    fn element(&self, at: usize) -> Option<Element> {
        let kind = self.word(at)?;
        // Up to four bytes share a word with their tag.
        if kind >> 16 > 0 {
            return Some(Element { kind: kind & 0xffff, start: at + 4, len: kind as usize >> 16, next: at + 8 });
        }
        let len = self.word(at + 4)? as usize;
        let padded = if kind == COMPRESSED { len } else { len.next_multiple_of(8) };
        Some(Element { kind, start: at + 8, len, next: at + 8 + padded })
    }

    /// The name, the shape and the values' tag of the matrix at the start, if it is of real numbers.
    fn matrix(&self) -> Option<(String, Vec<usize>, Element)> {
        let flags = self.element(self.element(0).filter(|element| element.kind == MATRIX)?.start)?;
        self.word(flags.start).filter(|flags| NUMERIC_CLASSES.contains(&(flags & 0xff)) && flags & COMPLEX == 0)?;
        let dims = self.element(flags.next)?;
        let name = self.element(dims.next)?;
        let shape =
            (0..dims.len / 4).map(|axis| Some(self.word(dims.start + 4 * axis)? as usize)).collect::<Option<_>>()?;
        let text = String::from_utf8_lossy(self.bytes.get(name.start..name.start + name.len)?).into_owned();
        Some((text, shape, self.element(name.next)?))
    }
}

pub fn open(path: &Path, file: Arc<Mapped>) -> Result<Container> {
    if file.len() < HEADER_LEN || file.starts_with(b"MATLAB 7.3") {
        return Err(truncated(" within its header"));
    }
    let (big_endian, mut variables, mut at) = (file[HEADER_LEN - 2] == b'M', Vec::new(), HEADER_LEN);
    while at < file.len() {
        let element = Bytes { bytes: &file, big_endian }.element(at);
        let element =
            element.filter(|element| element.start + element.len <= file.len()).ok_or_else(|| truncated(""))?;
        let (first, compression) =
            if element.kind == COMPRESSED { (element.start, Compression::Zlib) } else { (at, Compression::None) };
        let (stream, mut header) =
            (Stream { file: file.clone(), range: first..element.start + element.len, compression }, Vec::new());
        stream.reader().take(ARRAY_HEADER_LEN).read_to_end(&mut header).context("it is damaged")?;
        at = element.next;

        let Some((name, shape, values)) = Bytes { bytes: &header, big_endian }.matrix() else { continue };
        // Doubles are stored in the smallest type that holds them.
        let (kind, size) = match values.kind {
            1 | 3 | 5 => (Kind::Signed, 1 << (values.kind / 2)),
            2 | 4 | 6 => (Kind::Unsigned, 1 << (values.kind / 2 - 1)),
            7 => (Kind::Float, 4),
            9 => (Kind::Float, 8),
            12 => (Kind::Signed, 8),
            13 => (Kind::Unsigned, 8),
            _ => continue,
        };
        let Some(number) = Number::new(kind, size, big_endian) else { continue };
        let storage = Strided::new(stream, values.start, &shape, strides(&shape, size, true), number)?;
        ensure!(
            byte_count(&shape, size) == values.len,
            "it is damaged: {name} has the shape {shape:?}, but {} bytes",
            values.len
        );
        variables.push(Variable::new(name, shape, storage));
    }
    Ok(Container::new(path, Format::Matlab, variables))
}
