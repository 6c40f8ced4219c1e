//! An array that lies in a file at fixed strides, as it is or within one compressed stream.

use std::io::{Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use flate2::CrcWriter;
use flate2::read::{DeflateDecoder, ZlibDecoder};

use super::number::{Bytes, Number, View};
use super::{Storage, byte_count, truncated};
use crate::mapped::Mapped;

const PAGE: usize = 4096;
/// A larger stream is inflated once, into a temporary file.
const MOST_INFLATED_IN_MEMORY: usize = 1 << 27;
/// Deflate cannot shrink anything more than this.
const BEST_RATIO: usize = 1032;

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Zlib,
    Deflate { crc: u32 },
}

/// A part of a file.
#[derive(Clone)]
pub struct Stream {
    pub file: Arc<Mapped>,
    pub range: Range<usize>,
    pub compression: Compression,
}

impl AsRef<[u8]> for Stream {
    fn as_ref(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }
}

impl Stream {
    pub fn whole(file: Arc<Mapped>) -> Self {
        Self { range: 0..file.len(), file, compression: Compression::None }
    }

    pub fn reader(&self) -> Box<dyn Read + '_> {
        match self.compression {
            Compression::None => Box::new(self.as_ref()),
            Compression::Zlib => Box::new(ZlibDecoder::new(self.as_ref())),
            Compression::Deflate { .. } => Box::new(DeflateDecoder::new(self.as_ref())),
        }
    }

    /// Writes the `needed` bytes, and the few that may follow them so that the checksum is tested.
    fn inflate<W: Write>(&self, needed: usize, sink: W) -> Result<W> {
        let mut sink = CrcWriter::new(sink);
        let written =
            std::io::copy(&mut self.reader().take((needed + PAGE) as u64), &mut sink).context("it is damaged")?;
        self.file.done_with(self.range.len());
        let intact = !matches!(self.compression, Compression::Deflate { crc } if crc != sink.crc().sum());
        ensure!(written >= needed as u64 && intact, "it is damaged or incomplete");
        Ok(sink.into_inner())
    }
}

/// How far along each axis a page reaches.
pub fn page_grain(strides: &[usize]) -> Vec<usize> {
    strides.iter().map(|&stride| (PAGE / stride.max(1)).max(1)).collect()
}

pub struct Strided {
    stream: Stream,
    start: usize,
    /// Of the stream, up to the array's last byte.
    end: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
    number: Number,
    inflated: Mutex<Option<Stream>>,
}

impl Strided {
    pub fn new(stream: Stream, start: usize, shape: &[usize], strides: Vec<usize>, number: Number) -> Result<Self> {
        let reaches = shape.iter().zip(&strides).map(|(len, &stride)| len.saturating_sub(1).saturating_mul(stride));
        let end = reaches.fold(start.saturating_add(number.size), usize::saturating_add);
        let ratio = if matches!(stream.compression, Compression::None) { 1 } else { BEST_RATIO };
        if end > stream.range.len().saturating_mul(ratio) && !shape.contains(&0) {
            return Err(truncated(format_args!(
                ": the shape {shape:?} needs {end} bytes, but there are {}",
                stream.range.len()
            )));
        }
        Ok(Self { stream, start, end, shape: shape.into(), strides, number, inflated: Mutex::new(None) })
    }

    fn spooled(&self) -> Result<Stream> {
        let mut inflated = self.inflated.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(stream) = &*inflated {
            return Ok(stream.clone());
        }
        let folder = std::env::temp_dir();
        crate::files::check_free_space(&folder.join("an inflated array"), self.end as u64).context("set TMPDIR")?;
        let file = self.stream.inflate(self.end, std::io::BufWriter::with_capacity(1 << 20, tempfile::tempfile()?))?;
        Ok(inflated.insert(Stream::whole(Arc::new(Mapped::new(&file.into_inner()?)?))).clone())
    }
}

impl Storage for Strided {
    fn read(&self, ranges: &[Range<usize>]) -> Result<View> {
        let counted = |stream: Stream| {
            stream.file.done_with(byte_count(&ranges.iter().map(Range::len).collect::<Vec<_>>(), self.number.size));
            Box::new(stream)
        };
        let bytes: Bytes = match self.stream.compression {
            Compression::None => counted(self.stream.clone()),
            _ if self.end <= MOST_INFLATED_IN_MEMORY => {
                Box::new(self.stream.inflate(self.end, Vec::with_capacity(self.end))?)
            }
            _ => counted(self.spooled()?),
        };
        let skipped: usize = ranges.iter().zip(&self.strides).map(|(range, stride)| range.start * stride).sum();
        Ok(View { bytes, start: self.start + skipped, strides: self.strides.clone(), number: self.number })
    }

    fn grain(&self) -> Vec<usize> {
        match self.stream.compression {
            Compression::None => page_grain(&self.strides),
            _ => self.shape.clone(),
        }
    }
}
