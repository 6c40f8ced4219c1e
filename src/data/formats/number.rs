//! Stored numbers, and how they become values in physical units.

use half::f16;

use super::{Attributes, numbers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Float,
    Signed,
    Unsigned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number {
    kind: Kind,
    pub size: usize,
    big_endian: bool,
}

impl Number {
    pub fn new(kind: Kind, size: usize, big_endian: bool) -> Option<Self> {
        (matches!(size, 2 | 4 | 8) || (size == 1 && kind != Kind::Float)).then_some(Self { kind, size, big_endian })
    }

    pub fn native(kind: Kind, size: usize) -> Option<Self> {
        Self::new(kind, size, cfg!(target_endian = "big"))
    }

    /// From NumPy's spelling, such as `<f4`.
    pub fn parse(descriptor: &str) -> Option<Self> {
        let (letter, size) = descriptor.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)?;
        let kind = match letter {
            "f" => Kind::Float,
            "i" => Kind::Signed,
            "u" | "b" => Kind::Unsigned,
            _ => return None,
        };
        Self::new(kind, size.parse().ok()?, descriptor.starts_with('>'))
    }

    fn decode(self, bytes: &[u8]) -> f64 {
        let (mut word, unused) = ([0; 8], 64 - 8 * self.size);
        word[..self.size].copy_from_slice(&bytes[..self.size]);
        let bits = if self.big_endian { u64::from_be_bytes(word) >> unused } else { u64::from_le_bytes(word) };
        match (self.kind, self.size) {
            (Kind::Float, 2) => f16::from_bits(bits as u16).to_f64(),
            (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
            (Kind::Float, _) => f64::from_bits(bits),
            (Kind::Signed, _) => (((bits << unused) as i64) >> unused) as f64,
            (Kind::Unsigned, _) => bits as f64,
        }
    }
}

/// What the CF conventions' attributes say about stored numbers.
#[derive(Clone, Debug)]
pub struct Packing {
    scale: f64,
    offset: f64,
    /// In f32, since a marker is often stated in more precision than it is stored in.
    missing: Vec<f32>,
    unsigned: bool,
}

impl Packing {
    pub fn of(attributes: &Attributes) -> Self {
        let all = |name: &str| attributes.get(name).map(numbers).unwrap_or_default();
        Self {
            scale: all("scale_factor").first().copied().unwrap_or(1.0),
            offset: all("add_offset").first().copied().unwrap_or(0.0),
            missing: [all("_FillValue"), all("missing_value")].concat().into_iter().map(|value| value as f32).collect(),
            unsigned: attributes.get("_Unsigned").is_some_and(|value| value == "true"),
        }
    }

    pub fn less(&self, origin: f64) -> Self {
        Self { offset: self.offset - origin, ..self.clone() }
    }

    fn unpack(&self, mut stored: f64, number: Number) -> f64 {
        if self.missing.contains(&(stored as f32)) {
            return f64::NAN;
        }
        if self.unsigned && number.kind == Kind::Signed && stored < 0.0 {
            stored += 256.0_f64.powi(number.size as i32);
        }
        if self.is_plain() { stored } else { stored * self.scale + self.offset }
    }

    fn is_plain(&self) -> bool {
        (self.scale, self.offset) == (1.0, 0.0)
    }
}

pub(super) type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

/// A box of an array, in whatever order it is stored.
pub struct View {
    pub(super) bytes: Bytes,
    pub(super) start: usize,
    /// In bytes.
    pub strides: Vec<usize>,
    pub(super) number: Number,
}

/// In bytes.
pub(super) fn strides(shape: &[usize], size: usize, column_major: bool) -> Vec<usize> {
    let faster = |axis: usize| if column_major { &shape[..axis] } else { &shape[axis + 1..] };
    (0..shape.len()).map(|axis| super::byte_count(faster(axis), size)).collect()
}

impl View {
    /// Fills `values` with those at `offset`, `offset + stride`, ...
    pub fn read_line(&self, offset: usize, stride: usize, packing: &Packing, values: &mut [f32]) {
        let (bytes, number) = (&(*self.bytes).as_ref()[self.start + offset..], self.number);
        // Floats that need no unpacking are most of all data, and get loops that the compiler can vectorise.
        match (number.kind, number.size, number.big_endian) {
            (Kind::Float, 4, false) if packing.is_plain() => copy(bytes, stride, values, f32::from_le_bytes),
            (Kind::Float, 4, true) if packing.is_plain() => copy(bytes, stride, values, f32::from_be_bytes),
            (Kind::Float, 8, false) if packing.is_plain() => {
                copy(bytes, stride, values, |word| f64::from_le_bytes(word) as f32)
            }
            _ => {
                let unpack = |index: usize| packing.unpack(number.decode(&bytes[index * stride..]), number) as f32;
                return values.iter_mut().enumerate().for_each(|(index, value)| *value = unpack(index));
            }
        }
        for &marker in &packing.missing {
            values.iter_mut().for_each(|value| *value = if *value == marker { f32::NAN } else { *value });
        }
    }

    pub(super) fn all(&self, shape: &[usize], packing: &Packing) -> Vec<f64> {
        let offsets = shape.iter().zip(&self.strides).fold(vec![self.start], |offsets, (&len, stride)| {
            offsets.iter().flat_map(|offset| (0..len).map(move |index| offset + index * stride)).collect()
        });
        let bytes = (*self.bytes).as_ref();
        offsets.into_iter().map(|offset| packing.unpack(self.number.decode(&bytes[offset..]), self.number)).collect()
    }
}

fn copy<const SIZE: usize>(bytes: &[u8], stride: usize, values: &mut [f32], decode: impl Fn([u8; SIZE]) -> f32) {
    if stride == SIZE {
        let words = &bytes.as_chunks().0[..values.len()];
        return values.iter_mut().zip(words).for_each(|(value, &word)| *value = decode(word));
    }
    for (index, value) in values.iter_mut().enumerate() {
        *value = decode(bytes[index * stride..].as_chunks().0[0]);
    }
}
