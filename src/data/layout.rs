//! The data as training sees it.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Part;
use crate::config::{self, Symmetries};
use crate::grid::{Boundary, Grid};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub trajectories: usize,
    /// Of the longest trajectory.
    pub frames: usize,
    /// Of each trajectory, unless they are all equally long.
    #[serde(default)]
    pub lengths: Vec<usize>,
    /// Of each trajectory, if the publisher has split them.
    #[serde(default)]
    pub parts: Vec<Part>,
    /// The last trajectories, which are pieces of long runs, and are only trained on.
    #[serde(default)]
    pub late: usize,
    pub fields: Vec<String>,
    /// Fields that are given to the networks, and not predicted.
    #[serde(default)]
    pub statics: Vec<String>,
    #[serde(default)]
    pub parameters: Vec<String>,
    pub grid: Grid,
    /// The letters of the grid's axes, in its order.
    pub axis_names: Vec<char>,
    /// What the source calls them, if anything.
    #[serde(default)]
    pub dimensions: Vec<String>,
    /// The time between the frames that are kept, if the source states it. Between dates it is in seconds.
    pub time_step: Option<f64>,
    pub symmetries: Symmetries,
}

impl Layout {
    /// The grid that the settings make of a source's, and the stride along each axis.
    pub fn sampled_grid(shape: &[usize], boundary: &[Boundary], settings: &config::Data) -> Result<(Grid, Vec<usize>)> {
        let boundary = match &settings.boundary {
            Some(boundary) => boundary.per_axis(shape.len(), "data.boundary")?,
            None => boundary.into(),
        };
        let strides = settings.space_stride.per_axis(shape.len(), "data.space_stride")?;
        for ((&len, &stride), &boundary) in shape.iter().zip(&strides).zip(&boundary) {
            ensure!(stride < len, "data.space_stride is {stride}, which leaves one cell of {len}");
            ensure!(
                boundary == Boundary::Wall || len.is_multiple_of(stride),
                "data.space_stride is {stride}, but must divide the {len} cells of a periodic axis"
            );
        }
        Ok((
            Grid { shape: shape.iter().zip(&strides).map(|(len, &stride)| len.div_ceil(stride)).collect(), boundary },
            strides,
        ))
    }

    /// Those that are predicted.
    pub fn channels(&self) -> usize {
        self.fields.len()
    }

    /// With the static fields.
    pub fn stored_channels(&self) -> usize {
        self.fields.len() + self.statics.len()
    }

    /// Values in a predicted frame.
    pub fn frame_len(&self) -> usize {
        self.grid.cells() * self.channels()
    }

    /// Of an array of this many trajectories, frames and channels on its grid.
    pub fn array_shape(&self, counts: [usize; 3]) -> Vec<usize> {
        [&counts, &self.grid.shape[..]].concat()
    }

    pub fn len_of(&self, trajectory: usize) -> usize {
        self.lengths.get(trajectory).copied().unwrap_or(self.frames)
    }
}
