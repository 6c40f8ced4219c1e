//! The spatial axes of a field: their lengths and boundaries.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What lies past either end of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Boundary {
    /// The other end.
    Periodic,
    /// Nothing: convolutions read zeros.
    Wall,
}

impl Boundary {
    /// The cell that `position` refers to on an axis of `len` cells.
    pub fn cell(self, position: isize, len: usize) -> Option<usize> {
        match self {
            Self::Periodic => Some(position.rem_euclid(len as isize) as usize),
            Self::Wall => usize::try_from(position).ok().filter(|&cell| cell < len),
        }
    }
}

/// A regular 2D or 3D grid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    pub shape: Vec<usize>,
    pub boundary: Vec<Boundary>,
}

impl Grid {
    pub fn dims(&self) -> usize {
        self.shape.len()
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().product()
    }

    /// The lengths as three axes.
    pub fn extent(&self) -> [usize; 3] {
        three_axes(&self.shape, 1)
    }

    /// With each cell cut into `factors`.
    pub fn refined(&self, factors: &[usize]) -> Self {
        Self { shape: self.shape.iter().zip(factors).map(|(len, factor)| len * factor).collect(), ..self.clone() }
    }

    /// The same boundaries around axes whose lengths have gone through `resize`.
    pub fn resized(&self, resize: impl Fn(usize) -> usize) -> Self {
        Self { shape: self.shape.iter().map(|&len| resize(len)).collect(), boundary: self.boundary.clone() }
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        f.write_str(&lengths.join("x"))
    }
}

/// One value per axis as three values. A plane gets `unit` in front, so its last axis stays last.
pub fn three_axes<T: Copy>(values: &[T], unit: T) -> [T; 3] {
    let mut axes = [unit; 3];
    axes[3 - values.len()..].copy_from_slice(values);
    axes
}

/// The position of the `index`-th element of an array of this shape, in C order.
pub fn unravel(index: usize, [_, ny, nz]: [usize; 3]) -> [usize; 3] {
    [index / (ny * nz), index / nz % ny, index % nz]
}
