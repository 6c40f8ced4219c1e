//! Equally long records of floats on disk, in a file that has no name, so that it goes with the process however that ends.

use std::path::Path;

use anyhow::{Context, Result};
use positioned_io::{RandomAccessFile, ReadAt, WriteAt};

use crate::files;

pub struct Spool {
    file: RandomAccessFile,
    record_len: usize,
    /// What an error starts with.
    failure: &'static str,
}

impl Spool {
    /// If the disk of `folder` has room.
    pub fn new(folder: &Path, records: usize, record_len: usize, failure: &'static str) -> Result<Self> {
        let create = || {
            files::check_free_space(&folder.join("a cache"), 4 * records as u64 * record_len as u64)?;
            anyhow::Ok(RandomAccessFile::try_new(tempfile::tempfile_in(folder)?)?)
        };
        Ok(Self { file: create().context(failure)?, record_len, failure })
    }

    fn offset(&self, record: usize) -> u64 {
        4 * record as u64 * self.record_len as u64
    }

    /// Any number of records, from `first` on.
    pub fn write(&self, first: usize, values: &[f32]) -> Result<()> {
        (&self.file).write_all_at(self.offset(first), bytemuck::cast_slice(values)).context(self.failure)
    }

    pub fn read(&self, record: usize, values: &mut [f32]) -> Result<()> {
        self.file.read_exact_at(self.offset(record), bytemuck::cast_slice_mut(values)).context(self.failure)
    }
}
