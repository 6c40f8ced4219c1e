//! An array together with what each of its axes means.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::formats::{Packing, Variable, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Trajectory,
    Time,
    /// A tensor has several.
    Channel,
    /// Counted in the array's order.
    Space(usize),
    /// Of length 1.
    Unit,
}

/// What an array is read as unless the settings choose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    Field,
    Static,
    Spare,
}

#[derive(Clone)]
pub struct Track {
    pub name: String,
    pub variable: Arc<Variable>,
    pub roles: Vec<Role>,
    /// Of its spatial axes.
    pub letters: Vec<char>,
    pub channels: Vec<String>,
    pub usage: Usage,
    pub packing: Packing,
}

/// The letters of `data.axes`, checked.
pub fn axis_letters(names: &str) -> Result<String> {
    let letters: Vec<char> = names.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect();
    for (index, letter) in letters.iter().enumerate() {
        ensure!(
            "ntcxyz".contains(*letter),
            "data.axes is \"{names}\", but the axes are n (trajectory), t (time), c (channel), x, y and z"
        );
        ensure!(!letters[..index].contains(letter), "data.axes is \"{names}\", which names {letter} twice");
    }
    let space = letters.iter().filter(|letter| "xyz".contains(**letter)).count();
    ensure!(space >= 2, "data.axes is \"{names}\", but needs two or three of x, y and z");
    Ok(letters.into_iter().collect())
}

pub const MOST_CHANNELS: usize = 4096;

impl Track {
    /// If the letters fit. An array may lack their channel axis, or have more axes of length 1, which `1` also stands for.
    pub fn new(variable: &Arc<Variable>, letters: &str) -> Option<Self> {
        let (shape, mut letters) = (&variable.shape, letters.chars().collect::<Vec<_>>());
        if letters.len() == shape.len() + 1 {
            letters.remove(letters.iter().position(|&letter| letter == 'c')?);
        }
        let units: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] == 1).collect();
        let spare = shape.len().checked_sub(letters.len())?;
        units.get(units.len().checked_sub(spare)?..)?.iter().for_each(|&axis| letters.insert(axis, '1'));

        let space: Vec<char> = letters.iter().copied().filter(|letter| "xyz".contains(*letter)).collect();
        let role = |letter: &char| match letter {
            'n' => Role::Trajectory,
            't' => Role::Time,
            'c' => Role::Channel,
            _ => space.iter().position(|known| known == letter).map_or(Role::Unit, Role::Space),
        };
        let (roles, name): (Vec<Role>, _) = (letters.iter().map(role).collect(), variable.name().to_owned());
        let mut channels = vec![name.clone()];
        for (&len, _) in shape.iter().zip(&roles).filter(|&(&len, &role)| role == Role::Channel && len != 1) {
            let label = |index: usize| {
                if len == space.len() && name != "data" { space[index].to_string() } else { index.to_string() }
            };
            let longer = channels.iter().flat_map(|name| (0..len).map(move |index| format!("{name}_{}", label(index))));
            channels = longer.take(MOST_CHANNELS + 1).collect();
        }
        let packing = Packing::of(&variable.attributes);
        Some(Self { name, variable: variable.clone(), roles, letters: space, channels, usage: Usage::Field, packing })
    }

    /// Another array of its group, if that has its shape, or its shape without time or without trajectories too.
    pub fn sibling(&self, variable: &Arc<Variable>) -> Option<Self> {
        let without =
            [&[][..], &[Role::Channel], &[Role::Channel, Role::Time], &[Role::Channel, Role::Time, Role::Trajectory]];
        without.into_iter().find_map(|dropped| {
            let kept = || self.roles.iter().zip(&self.variable.shape).filter(|(role, _)| !dropped.contains(role));
            let letter = |(role, _): (&Role, _)| match *role {
                Role::Trajectory => 'n',
                Role::Time => 't',
                Role::Channel => 'c',
                Role::Space(axis) => self.letters[axis],
                Role::Unit => '1',
            };
            let track = kept()
                .map(|(_, len)| len)
                .eq(&variable.shape)
                .then(|| Self::new(variable, &kept().map(letter).collect::<String>()));
            Some(Self { usage: Usage::Spare, ..track?? })
        })
    }

    /// Whether this is its name, or that of one of its channels.
    pub fn has(&self, name: &str) -> bool {
        self.name == name || self.channels.iter().any(|channel| channel == name)
    }

    fn axis(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|&known| known == role)
    }

    pub fn len(&self, role: Role) -> usize {
        self.axis(role).map_or(1, |axis| self.variable.shape[axis])
    }

    /// Of its spatial axes.
    pub fn shape(&self) -> Vec<usize> {
        (0..self.letters.len()).map(|axis| self.len(Role::Space(axis))).collect()
    }

    /// The trajectories and the frames that come with any one that is read.
    pub fn grain(&self) -> [usize; 2] {
        let grain = self.variable.storage.grain();
        [Role::Trajectory, Role::Time]
            .map(|role| self.axis(role).map_or(1, |axis| grain[axis].min(self.len(role)).max(1)))
    }

    /// Whole frames. An array that lacks an axis, or has one cell on it, is the same all along it.
    pub fn read(&self, trajectories: Range<usize>, times: Range<usize>) -> Result<Block<'_>> {
        let range = |(role, &len): (&Role, &usize)| match role {
            Role::Trajectory if len > 1 => trajectories.clone(),
            Role::Time if len > 1 => times.clone(),
            _ => 0..len,
        };
        let ranges: Vec<_> = self.roles.iter().zip(&self.variable.shape).map(range).collect();
        Ok(Block { view: self.variable.storage.read(&ranges)?, track: self, first: [trajectories.start, times.start] })
    }
}

/// Which cells of the source make the grid.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// For each of the grid's axes: the source's spatial axis, its stride, and the cells that are kept.
    pub axes: Vec<(usize, usize, usize)>,
}

/// Some frames of a track.
pub struct Block<'a> {
    view: View,
    track: &'a Track,
    first: [usize; 2],
}

impl Block<'_> {
    fn stride(&self, role: Role) -> usize {
        self.track.axis(role).filter(|_| self.track.len(role) > 1).map_or(0, |axis| self.view.strides[axis])
    }

    /// One channel of one frame, less `origin`, in C order.
    pub fn read_plane(
        &self,
        [trajectory, time]: [usize; 2],
        channel: usize,
        origin: f64,
        sampling: &Sampling,
        plane: &mut [f32],
    ) {
        let (Track { roles, variable, .. }, packing) = (self.track, &self.track.packing.less(origin));
        let mut start = (trajectory - self.first[0]) * self.stride(Role::Trajectory)
            + (time - self.first[1]) * self.stride(Role::Time);
        let mut rest = channel;
        for axis in (0..roles.len()).rev().filter(|&axis| roles[axis] == Role::Channel) {
            start += rest % variable.shape[axis] * self.view.strides[axis];
            rest /= variable.shape[axis];
        }
        let axes: Vec<_> =
            sampling.axes.iter().map(|&(axis, step, len)| (len, step * self.stride(Role::Space(axis)))).collect();
        let [(_, x_stride), (ny, y_stride), (nz, z_stride)] = crate::grid::three_axes(&axes, (1, 0));
        let lines_adjoin = y_stride == nz * z_stride;
        let lines = if lines_adjoin { ny } else { 1 };
        for (index, values) in plane.chunks_exact_mut(lines * nz).enumerate() {
            let line = index * lines;
            self.view.read_line(start + line / ny * x_stride + line % ny * y_stride, z_stride, packing, values);
        }
    }
}
