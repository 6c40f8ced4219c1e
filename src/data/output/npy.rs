//! One float32 array in C order.

use std::fs::File;

use anyhow::Result;
use ndarray_npy::npy::header;
use positioned_io::{RandomAccessFile, WriteAt};

use super::{Header, Sink};

struct Npy {
    file: RandomAccessFile,
    start: u64,
    frames: usize,
}

/// Also returns how many trajectories the file already holds, if they were written in order.
pub fn create(file: File, Header { shape, .. }: &Header) -> Result<(Box<dyn Sink>, usize)> {
    let type_descriptor = py_literal::Value::String("<f4".into());
    let bytes =
        header::Header { type_descriptor, layout: header::Layout::Standard, shape: shape.clone() }.to_bytes()?;
    let (start, trajectory_bytes) = (bytes.len() as u64, 4 * shape[1..].iter().product::<usize>() as u64);
    let (done, file) =
        (file.metadata()?.len().saturating_sub(start) / trajectory_bytes, RandomAccessFile::try_new(file)?);
    (&file).write_all_at(0, &bytes)?;
    Ok((Box::new(Npy { file, start, frames: shape[1] }), done as usize))
}

impl Sink for Npy {
    fn write(&self, trajectory: usize, time: usize, planes: &[f32]) -> Result<()> {
        let offset = self.start + (trajectory * self.frames + time) as u64 * size_of_val(planes) as u64;
        Ok((&self.file).write_all_at(offset, bytemuck::cast_slice(planes))?)
    }
}
