//! NumPy's `.npy`, mapped into memory, in any order, byte order and real number type.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::f16;

use ndarray_npy::npy::header::{Header, ReadHeaderError};

use crate::mapped::Mapped;

const MAGIC: &[u8] = b"\x93NUMPY";

#[derive(Clone, Copy)]
enum Number {
    F16,
    F32,
    F64,
    Signed,
    Unsigned,
}

pub struct Npy {
    pub shape: Vec<usize>,
    /// In elements.
    pub strides: Vec<usize>,
    number: Number,
    size: usize,
    big_endian: bool,
    header_len: usize,
    bytes: Mapped,
}

impl Npy {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        ensure!(path.exists(), "{name} does not exist; check the path, which starts at the working directory");
        ensure!(path.is_file(), "{name} is not a file; name a .npy file");
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let bytes = Mapped::new(&file).with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.iter().zip(MAGIC).all(|(a, b)| a == b),
            "{name} is not a .npy file; save the array with numpy.save"
        );

        let mut rest = &bytes[..];
        let header = match Header::from_reader(&mut rest) {
            Err(ReadHeaderError::Io(_)) => bail!("{name} is truncated within its header; copy or write it again"),
            header => header.with_context(|| format!("{name} has a damaged header; copy or write it again"))?,
        };
        let descriptor = header.type_descriptor.as_string().map_or("", String::as_str);
        let (number, size) = match descriptor.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
            b"f2" => (Number::F16, 2),
            b"f4" => (Number::F32, 4),
            b"f8" => (Number::F64, 8),
            [b'i', size @ (b'1' | b'2' | b'4' | b'8')] => (Number::Signed, usize::from(size - b'0')),
            [b'u' | b'b', size @ (b'1' | b'2' | b'4' | b'8')] => (Number::Unsigned, usize::from(size - b'0')),
            _ => bail!(
                "{name} holds values of type {}, which are not real numbers; save it as float32",
                header.type_descriptor
            ),
        };
        let shape = header.shape;
        ensure!(!shape.contains(&0), "{name} is empty: its shape is {shape:?}");
        let needed = shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len));
        ensure!(
            needed <= rest.len(),
            "{name} is truncated: its shape {shape:?} needs {needed} bytes, but it has {}; copy or write it again",
            rest.len()
        );

        let faster = |axis: usize| if header.layout.is_fortran() { &shape[..axis] } else { &shape[axis + 1..] };
        let strides = (0..shape.len()).map(|axis| faster(axis).iter().product()).collect();
        Ok(Self {
            shape,
            strides,
            number,
            size,
            big_endian: descriptor.starts_with('>'),
            header_len: bytes.len() - rest.len(),
            bytes,
        })
    }

    /// Call it after reading `count` elements.
    pub fn done_with(&self, count: usize) {
        self.bytes.done_with(count * self.size);
    }

    /// Fills `values` with the elements `first`, `first + stride`, ...
    pub fn read<'a>(&self, first: usize, stride: usize, values: impl Iterator<Item = &'a mut f32>) {
        let bytes = &self.bytes[self.header_len + first * self.size..];
        let elements = bytes.chunks(stride.max(1) * self.size).zip(values);
        if let (Number::F32, false) = (self.number, self.big_endian) {
            return elements
                .for_each(|(bytes, value)| *value = f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]));
        }
        let unused = 64 - 8 * self.size;
        for (bytes, value) in elements {
            let mut word = [0; 8];
            word[..self.size].copy_from_slice(&bytes[..self.size]);
            let bits = if self.big_endian { u64::from_be_bytes(word) >> unused } else { u64::from_le_bytes(word) };
            *value = match self.number {
                Number::F16 => f16::from_bits(bits as u16).to_f32(),
                Number::F32 => f32::from_bits(bits as u32),
                Number::F64 => f64::from_bits(bits) as f32,
                Number::Signed => (((bits << unused) as i64) >> unused) as f32,
                Number::Unsigned => bits as f32,
            };
        }
    }
}
