//! Arrays that name their axes: netCDF and Zarr, as the CF conventions and xarray use them.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::{Piece, wrong_rank};
use crate::config;
use crate::data::Coordinate;
use crate::data::formats::{Container, Variable};
use crate::data::track::{Role, Track, Usage, axis_letters};

/// In lower case, with digits and a plural's s left off.
const NAMES: [(char, &str); 4] = [
    ('t', "t time timestep time_step step frame valid_time time_counter ocean_time date day month year"),
    ('n', "n sample trajectory member ensemble realization number run case batch b seed simulation sim"),
    ('c', "c channel component variable field"),
    ('*', "x y z lat latitude lon longitude lev level plev pressure_level depth height altitude bottom_top"),
];

fn coordinate<'a>(container: &'a Container, variable: &Variable, dim: &str) -> Option<&'a Arc<Variable>> {
    let paths = [format!("{}/{dim}", variable.group()), dim.into()];
    paths.iter().find_map(|path| container.get(path)).filter(|coordinate| coordinate.shape.len() == 1)
}

/// `*` is space.
fn kind(dim: &str, coordinate: Option<&Arc<Variable>>) -> Option<char> {
    let text = |attribute| coordinate.and_then(|coordinate| coordinate.text(attribute)).unwrap_or_default();
    let name = dim.to_lowercase();
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    match text("axis") {
        axis if axis == "T" || text("units").contains(" since ") => Some('t'),
        "X" | "Y" | "Z" => Some('*'),
        _ if text("units").starts_with("degree") || !text("positive").is_empty() => Some('*'),
        _ => NAMES
            .iter()
            .find(|(_, names)| names.split(' ').any(|known| known == name || known == name.trim_end_matches('s')))
            .map(|&(kind, _)| kind),
    }
}

/// A letter for each axis, or the name of one whose meaning is unknown. By the CF conventions, the last two are space.
fn letters<'a>(container: &Container, variable: &Variable, dims: &'a [String]) -> Result<String, &'a str> {
    let mut kinds: Vec<_> = dims.iter().map(|dim| kind(dim, coordinate(container, variable, dim))).collect();
    for (kind, _) in kinds.iter_mut().zip(&variable.shape).filter(|(kind, len)| **len == 1 && **kind != Some('t')) {
        *kind = Some('1');
    }
    kinds
        .iter_mut()
        .rev()
        .filter(|kind| !matches!(kind, Some('1' | 'c')))
        .take(2)
        .for_each(|kind| _ = kind.get_or_insert('*'));
    let space: Vec<&String> =
        dims.iter().zip(&kinds).filter(|(_, kind)| **kind == Some('*')).map(|(dim, _)| dim).collect();
    // Axes that are called x, y and z keep those letters.
    let own = space.iter().all(|dim| ["x", "y", "z"].contains(&dim.as_str()));
    let mut next = "xyz".chars();
    let letter = |(index, (dim, &kind)): (usize, (&'a String, &Option<char>))| match kind {
        Some('*') => if own { dim.chars().next() } else { next.next() }.ok_or(&dim[..]),
        Some('t' | 'n') if kinds[..index].contains(&kind) => Err(&dim[..]),
        _ => kind.ok_or(&dim[..]),
    };
    dims.iter().zip(&kinds).enumerate().map(letter).collect()
}

pub fn recognise(container: &Container, settings: &config::Data) -> Result<Option<Piece>> {
    let given = settings.axes.as_deref().map(axis_letters).transpose()?;
    let (mut tracks, mut unknown) = (Vec::new(), None);
    for variable in &container.variables {
        let Some(dims) = variable.dims.as_ref().filter(|dims| dims.len() >= 2) else { continue };
        let letters = match (&given, letters(container, variable, dims)) {
            (Some(given), _) => given.clone(),
            (None, Ok(letters)) => letters,
            (None, Err(dim)) => {
                let wanted =
                    settings.fields.as_ref().is_none_or(|names| names.iter().any(|name| name == variable.name()));
                // Bounds have a last axis of their own, which is no reason to ask.
                let is_bounds = ["bnds", "bounds", "vertices"].iter().any(|end| variable.path.ends_with(end));
                unknown = unknown.or((wanted && !is_bounds).then_some((variable, dims, dim)));
                continue;
            }
        };
        let Some(track) = Track::new(variable, &letters).filter(|track| track.shape().len() >= 2) else { continue };
        let changes = track.roles.contains(&Role::Time) || given.is_some();
        tracks.push(Track { usage: if changes { Usage::Field } else { Usage::Spare }, ..track });
    }
    if let Some((variable, dims, dim)) = unknown {
        bail!(
            "{} has the axes {dims:?}, and what {dim} means is not known; name them with data.axes (n: trajectory, t: time, c: channel, x y z: space), or leave it out with data.fields",
            variable.path
        );
    }
    if let (Some(axes), Some(given), true) = (&settings.axes, &given, tracks.is_empty())
        && let Some(rank) = container.variables.iter().filter_map(|variable| Some(variable.dims.as_ref()?.len())).max()
    {
        bail!(wrong_rank(axes, given, rank));
    }
    // A snapshot has its time beside it, and not as an axis.
    let instant = ["time", "t"].iter().find_map(|name| container.get(name)).filter(|time| time.count() == 1);
    if instant.is_some() && tracks.iter().all(|track| track.usage == Usage::Spare) {
        tracks.iter_mut().for_each(|track| track.usage = Usage::Field);
    }
    let wanted = |track: &Track| settings.fields.iter().flatten().any(|name| track.has(name));
    tracks.sort_by_key(|track| (!wanted(track), track.usage != Usage::Field));
    let Some(first) = tracks.first() else { return Ok(None) };
    let mut piece = with_coordinates(
        container,
        Piece { group: first.variable.group().into(), ..Piece::new("named axes", tracks) },
    )?;
    piece.time = piece.time.or(Coordinate::along(instant, 1)?);
    Ok(Some(piece))
}

/// Those of the first track's axes.
pub fn with_coordinates(container: &Container, mut piece: Piece) -> Result<Piece> {
    let Some(Track { variable, roles, .. }) = piece.tracks.first().cloned() else { return Ok(piece) };
    for ((dim, role), &len) in variable.dims.iter().flatten().zip(roles).zip(&variable.shape) {
        let found = Coordinate::along(coordinate(container, &variable, dim), len)?;
        let found = Coordinate { name: dim.clone(), ..found.unwrap_or_default() };
        match role {
            Role::Trajectory => piece.trajectory_name = Some(found.name),
            Role::Time => piece.time = Some(found),
            Role::Space(_) => {
                piece.boundary.push(found.boundary());
                piece.space.push(found);
            }
            Role::Channel | Role::Unit => {}
        }
    }
    Ok(piece)
}
