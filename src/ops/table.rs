//! Frames that stay on a GPU, and batches that are gathered from them there.
#![cfg_attr(not(feature = "gpu"), expect(dead_code, unused_variables, reason = "only a GPU keeps a table"))]

use burn::Tensor;
use burn::tensor::Device;

use super::{Field, Inputs};

/// How a sample is made from a frame: `new[x, y, z, c] = scale · old[offsets[0][x] + offsets[1][y] + offsets[2][z] + from] + shift`.
#[derive(Clone)]
pub struct Gather {
    pub frame: usize,
    pub offsets: [Vec<usize>; 3],
    /// For each channel, `(from, scale, shift)`.
    pub channels: Vec<(usize, f32, f32)>,
}

#[derive(Clone)]
pub struct Table {
    values: Tensor<1>,
    frame_len: usize,
}

/// Samples that are yet to be gathered.
#[derive(Clone)]
pub struct Selection {
    table: Table,
    samples: Vec<Gather>,
    /// For each field, how many frames after each sample's own it is taken from.
    offsets: Vec<usize>,
}

impl Table {
    pub fn new(frames: usize, frame_len: usize, device: &Device) -> Self {
        Self { values: Tensor::zeros([frames * frame_len], device), frame_len }
    }

    pub fn write(&self, first_frame: usize, values: Vec<f32>) {
        #[cfg(feature = "gpu")]
        super::gpu::overwrite(&self.values, first_frame * self.frame_len, values);
    }

    pub fn select(&self, samples: Vec<Gather>, offsets: &[usize]) -> Inputs {
        Inputs::Selection(Box::new(Selection { table: self.clone(), samples, offsets: offsets.to_vec() }))
    }
}

impl Selection {
    pub(super) fn fields(&self) -> usize {
        self.offsets.len()
    }

    pub(super) fn write(&self, fields: &[Field]) {
        #[cfg(feature = "gpu")]
        super::gpu::gather(&self.table.values, &self.samples, self.offsets.iter().copied().zip(fields));
    }
}
