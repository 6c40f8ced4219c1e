//! What a file's arrays mean: by a publisher's layout, by the names of their axes, or by the settings. Nothing is guessed.

mod named;
mod published;
mod well;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::formats::{Container, Format, LONE_ARRAY, Variable, numbers};
use super::track::{Role, Track, Usage, axis_letters};
use super::{Coordinate, Description, Part};
use crate::config;
use crate::grid::Boundary;

/// Trajectories, or a stretch of them, that one file or one of its groups holds.
#[derive(Clone, Default)]
pub struct Piece {
    pub convention: &'static str,
    /// The group in which other variables are looked for.
    pub group: String,
    pub tracks: Vec<Track>,
    pub trajectory_name: Option<String>,
    pub time: Option<Coordinate>,
    /// For each spatial axis, as far as they are known.
    pub space: Vec<Coordinate>,
    pub boundary: Vec<Option<Boundary>>,
    /// With one value, or one for each trajectory.
    pub scalars: BTreeMap<String, Vec<f64>>,
    /// The scalars that the publisher means as parameters.
    pub parameters: Vec<String>,
    pub part: Option<Part>,
    /// Its layout has whole trajectories, whatever their times.
    pub is_whole: bool,
    pub description: Option<Description>,
}

impl Piece {
    fn new(convention: &'static str, tracks: Vec<Track>) -> Self {
        Self { convention, tracks, ..Self::default() }
    }

    /// The longest that the fields are along an axis.
    pub fn len(&self, role: Role) -> usize {
        self.tracks.iter().filter(|track| track.usage == Usage::Field).map(|track| track.len(role)).max().unwrap_or(1)
    }

    /// Adds the group's other arrays that have the shape of a field or of one frame of it, and the scalars that are wanted.
    fn add_spares(&mut self, container: &Container, wanted_scalars: &[String]) -> Result<()> {
        let Some(first) = self.tracks.first().cloned() else { return Ok(()) };
        for variable in container.members(&self.group) {
            if self.tracks.iter().all(|track| !Arc::ptr_eq(&track.variable, variable)) {
                self.tracks.extend(first.sibling(variable));
            }
        }
        for name in wanted_scalars.iter().chain(&self.parameters) {
            let paths = [format!("{}/{name}", self.group), format!("scalars/{name}"), name.clone()];
            let values = match paths.iter().find_map(|path| container.get(path)) {
                Some(variable) => Some(variable.read_whole()?),
                None => [&self.group[..], ""].iter().find_map(|group| container.attribute(group, name)).map(numbers),
            };
            self.scalars.extend(values.map(|values| (name.clone(), values)));
        }
        Ok(())
    }
}

pub fn recognise(container: &Container, settings: &config::Data) -> Result<Vec<Piece>> {
    let description = match container.attribute("", Description::ATTRIBUTE).and_then(|text| text.as_str()) {
        Some(text) => Some(serde_json::from_str(text).context("its attribute `latentpde` is damaged")?),
        None if container.format == Format::Npy => Description::read(&container.path)?,
        None => None,
    };
    let mut pieces = match description {
        Some(description) => vec![described(container, description, settings)?],
        None => {
            let mut pieces = [well::recognise(container)?, published::recognise(container)?].concat();
            if let Some(axes) = &settings.axes {
                pieces.iter_mut().try_for_each(|piece| rename_axes(piece, axes))?;
            }
            if pieces.is_empty() {
                pieces.extend(named::recognise(container, settings)?);
            }
            if pieces.is_empty() { by_settings(container, settings)? } else { pieces }
        }
    };
    pieces
        .iter_mut()
        .try_for_each(|piece| piece.add_spares(container, settings.parameters.as_deref().unwrap_or_default()))?;
    Ok(pieces)
}

/// `data.axes` has the last word on the fields of a known layout too.
fn rename_axes(piece: &mut Piece, axes: &str) -> Result<()> {
    let (letters, rank) = (axis_letters(axes)?, piece.tracks[0].roles.len());
    for track in piece.tracks.iter_mut().filter(|track| track.usage == Usage::Field) {
        let renamed = Track::new(&track.variable, &letters).with_context(|| wrong_rank(axes, &letters, rank))?;
        if renamed.roles != track.roles {
            (piece.time, piece.space, piece.boundary) = Default::default();
        }
        *track = renamed;
    }
    Ok(())
}

fn wrong_rank(axes: &str, letters: &str, rank: usize) -> String {
    format!("data.axes is \"{axes}\", which names {} axes, not {rank}", letters.len())
}

/// What latentpde wrote.
fn described(container: &Container, description: Description, settings: &config::Data) -> Result<Piece> {
    let names = [&description.fields[..], &description.statics].concat();
    let mut piece = if container.format == Format::Npy {
        let (variable, axes) = (&container.variables[0], settings.axes.as_ref().unwrap_or(&description.axes));
        let letters = axis_letters(axes)?;
        let track = Track::new(variable, &letters).with_context(|| wrong_rank(axes, &letters, variable.shape.len()))?;
        let count = track.channels.len();
        ensure!(
            count == names.len(),
            "its JSON file names {} fields for {count} channels; mend or remove that file",
            names.len()
        );
        Piece::new("", vec![Track { channels: names, ..track }])
    } else {
        let letters = axis_letters(&description.axes)?;
        let track = |name: &String| {
            let track =
                container.get(&Description::variable_name(name)).and_then(|variable| Track::new(variable, &letters));
            Ok(Track {
                name: name.clone(),
                channels: vec![name.clone()],
                ..track.with_context(|| format!("it lacks {name}"))?
            })
        };
        named::with_coordinates(container, Piece::new("", names.iter().map(track).collect::<Result<_>>()?))?
    };
    piece.convention = "written by latentpde";
    piece.boundary = description.boundary.iter().copied().map(Some).collect();
    (piece.parameters, piece.scalars) =
        (description.parameters.keys().cloned().collect(), description.parameters.clone());
    Ok(Piece { description: Some(description), ..piece })
}

/// The arrays that `data.axes` fits. Where they are in several groups, each group is a piece.
fn by_settings(container: &Container, settings: &config::Data) -> Result<Vec<Piece>> {
    let rank = container.variables.iter().map(|variable| variable.shape.len()).max().unwrap_or(0);
    let Some(axes) = &settings.axes else {
        let example = ["x y", "t x y", "n t x y", "n t c x y", "n t c x y z"][rank.clamp(2, 6) - 2];
        bail!(
            "it does not name its axes; add a setting such as --set data.axes=\"{example}\" (n: trajectory, t: time, c: channel, x y z: space)"
        );
    };
    let letters = axis_letters(axes)?;
    let fits = |variable: &Arc<Variable>| {
        let mut track = Track::new(variable, &letters)
            .filter(|track| track.shape().iter().all(|&len| len != 1) || container.variables.len() == 1)?;
        if variable.path == LONE_ARRAY {
            // A lone array has no sibling that needs the channel axis, so its axes are named one by one.
            (track.roles.len() == letters.len()).then_some(())?;
            track.channels = (0..track.channels.len()).map(|channel| format!("c{channel}")).collect();
        }
        Some(track)
    };
    let mut groups: BTreeMap<&str, Vec<Track>> = BTreeMap::new();
    for variable in &container.variables {
        fits(variable).into_iter().for_each(|track| groups.entry(variable.group()).or_default().push(track));
    }
    ensure!(!groups.is_empty(), wrong_rank(axes, &letters, rank));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by(|a, b| alphanumeric_sort::compare_str(a.0, b.0));
    let piece = |(group, tracks): (&str, _)| {
        let piece = Piece { group: group.into(), part: Part::named(group), ..Piece::new("as data.axes says", tracks) };
        let time = ["t", "time", "times"]
            .iter()
            .find_map(|name| container.members(group).find(|variable| variable.name() == *name));
        Ok(Piece { time: Coordinate::along(time, piece.len(Role::Time))?, ..piece })
    };
    groups.into_iter().map(piece).collect()
}
