//! What an array's axes mean, from its description and the settings. Nothing is guessed.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Description;
use crate::config::{self, Symmetries};
use crate::grid::{Boundary, Grid, three_axes};

/// The data as training sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub trajectories: usize,
    pub frames: usize,
    pub fields: Vec<String>,
    pub grid: Grid,
    /// The letters of the grid's axes, in its order.
    pub axis_names: Vec<char>,
    /// The time between the frames that are kept, if the source states it.
    pub time_step: Option<f64>,
    pub symmetries: Symmetries,
}

/// Where those frames are in the array.
pub struct Selection {
    pub trajectory_axis: Option<usize>,
    pub time_axis: Option<usize>,
    pub channel_axis: Option<usize>,
    pub space_axes: [Option<usize>; 3],
    pub channels: Vec<usize>,
    pub time_stride: usize,
}

impl Layout {
    pub fn of(
        shape: &[usize],
        description: Option<&Description>,
        settings: &config::Data,
    ) -> Result<(Self, Selection)> {
        let Some(names) = settings.axes.as_ref().or(description.map(|description| &description.axes)) else {
            let example = ["x y", "t x y", "n t x y", "n t c x y", "n t c x y z"][shape.len().clamp(2, 6) - 2];
            bail!(
                "it does not name its axes; add a setting such as --set data.axes=\"{example}\" (n: trajectory, t: time, c: channel, x y z: space)"
            );
        };
        let letters = axis_letters(names, shape.len())?;
        let find = |letter| letters.iter().position(|&known| known == letter);
        let (trajectory_axis, time_axis, channel_axis) = (find('n'), find('t'), find('c'));
        let len = |axis: Option<usize>| axis.map_or(1, |axis| shape[axis]);

        let space: Vec<_> = (0..shape.len()).filter(|&axis| "xyz".contains(letters[axis])).map(Some).collect();
        ensure!(space.len() >= 2, "data.axes is \"{names}\", but needs two or three of x, y and z");
        let lengths: Vec<usize> = space.iter().copied().map(len).collect();
        ensure!(
            !lengths.contains(&1),
            "data.axes is \"{names}\", which makes a spatial axis one cell long; name a spare axis c, or remove it from the array"
        );
        let boundary = match (&settings.boundary, description) {
            (Some(boundary), _) => boundary.per_axis(space.len(), "data.boundary")?,
            (None, Some(description)) => description.boundary.clone(),
            (None, None) => vec![Boundary::Wall; space.len()],
        };
        ensure!(
            boundary.len() == space.len(),
            "its JSON file has {} boundaries for {} axes; set data.boundary",
            boundary.len(),
            space.len()
        );

        let (fields, channels) = select_fields(len(channel_axis), description, settings)?;
        let time_stride = settings.time_stride;
        let layout = Self {
            trajectories: len(trajectory_axis),
            frames: len(time_axis).div_ceil(time_stride),
            fields,
            grid: Grid { shape: lengths, boundary },
            axis_names: space.iter().flatten().map(|&axis| letters[axis]).collect(),
            time_step: description.and_then(|description| Some(description.time_step? * time_stride as f64)),
            symmetries: settings
                .symmetries
                .or(description.map(|description| description.symmetries))
                .unwrap_or_default(),
        };
        Ok((
            layout,
            Selection {
                trajectory_axis,
                time_axis,
                channel_axis,
                space_axes: three_axes(&space, None),
                channels,
                time_stride,
            },
        ))
    }

    pub fn channels(&self) -> usize {
        self.fields.len()
    }

    /// Values in a frame.
    pub fn frame_len(&self) -> usize {
        self.grid.cells() * self.channels()
    }
}

fn axis_letters(names: &str, rank: usize) -> Result<Vec<char>> {
    let letters: Vec<char> = names.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect();
    for (index, letter) in letters.iter().enumerate() {
        ensure!(
            "ntcxyz".contains(*letter),
            "data.axes is \"{names}\", but the axes are n (trajectory), t (time), c (channel), x, y and z"
        );
        ensure!(!letters[..index].contains(letter), "data.axes is \"{names}\", which names {letter} twice");
    }
    ensure!(letters.len() == rank, "data.axes is \"{names}\", which names {} axes, not {rank}", letters.len());
    Ok(letters)
}

/// The names of the channels to read, and their places in the array.
fn select_fields(
    count: usize,
    description: Option<&Description>,
    settings: &config::Data,
) -> Result<(Vec<String>, Vec<usize>)> {
    let numbered: Vec<String> = (0..count).map(|channel| format!("c{channel}")).collect();
    let stored = match (description, &settings.fields) {
        (Some(description), _) => description.fields.clone(),
        (None, Some(names)) if names.len() == count && !names.iter().any(|name| numbered.contains(name)) => {
            names.clone()
        }
        (None, _) => numbered,
    };
    ensure!(
        stored.len() == count,
        "its JSON file names {} fields for {count} channels; mend or remove that file",
        stored.len()
    );
    let wanted = settings.fields.clone().unwrap_or_else(|| stored.clone());
    ensure!(!wanted.is_empty(), "data.fields is empty; name at least one of {stored:?}");
    let places = wanted.iter().enumerate().map(|(index, name)| {
        ensure!(!wanted[..index].contains(name), "data.fields names {name:?} twice");
        stored
            .iter()
            .position(|known| known == name)
            .with_context(|| format!("data.fields names {name:?}, but the fields are {stored:?}"))
    });
    let places = places.collect::<Result<_>>()?;
    Ok((wanted, places))
}
