//! The layouts of published data sets and solvers, known by the names and ranks of their arrays.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Piece;
use crate::data::formats::{Container, Format, Variable};
use crate::data::track::{Role, Track, Usage};
use crate::data::{Coordinate, Part};
use crate::grid::Boundary;

struct Published {
    name: &'static str,
    /// All of these are in the group.
    marks: &'static [&'static str],
    /// Those of them that are there, of which the first must be.
    fields: &'static [&'static str],
    /// `*` stands for two or three spatial axes, as the first field's rank has it.
    axes: &'static str,
    /// The coordinates of time and space.
    coordinates: [&'static str; 4],
    parameters: &'static [&'static str],
}

const PLAIN: Published =
    Published { name: "", marks: &[], fields: &[], axes: "", coordinates: ["t", "x", "y", "z"], parameters: &[] };
const AUTHORS: &str = "Latent Neural PDE Solver";

const LAYOUTS: [Published; 8] = [
    Published { name: AUTHORS, fields: &["all_sol_center"], axes: "t*n", ..PLAIN },
    Published {
        name: AUTHORS,
        marks: &["prs", "vof"],
        fields: &["vel", "prs", "vof"],
        axes: "t*c",
        parameters: &["freq"],
        ..PLAIN
    },
    Published { name: AUTHORS, marks: &["velocity"], fields: &["fluid_field", "velocity"], axes: "t*c", ..PLAIN },
    Published {
        name: "PDEBench",
        marks: &["x-coordinate", "y-coordinate"],
        fields: &["density", "pressure", "Vx", "Vy", "Vz"],
        axes: "nt*",
        coordinates: ["t-coordinate", "x-coordinate", "y-coordinate", "z-coordinate"],
        ..PLAIN
    },
    Published {
        name: "PDEBench",
        marks: &["grid/x"],
        fields: &["data"],
        axes: "t*c",
        coordinates: ["grid/t", "grid/x", "grid/y", "grid/z"],
        ..PLAIN
    },
    Published {
        name: "PDEBench",
        marks: &["force", "velocity"],
        fields: &["particles", "velocity"],
        axes: "nt*c",
        ..PLAIN
    },
    Published {
        name: "PDEArena",
        marks: &["vx", "vy", "t", "x"],
        fields: &["u", "vx", "vy"],
        axes: "nt*",
        parameters: &["buo_y"],
        ..PLAIN
    },
    Published {
        name: "PDEArena",
        marks: &["vx", "vy", "buo_y"],
        fields: &["u", "vx", "vy"],
        axes: "nt*",
        parameters: &["buo_y"],
        ..PLAIN
    },
];

const FNO: Published = Published { name: "the FNO paper", fields: &["u"], axes: "n*t", ..PLAIN };

pub fn recognise(container: &Container) -> Result<Vec<Piece>> {
    if container.members("tasks").next().is_some() {
        return Ok(dedalus(container)?.into_iter().collect());
    }
    let mut pieces = Vec::new();
    for variable in container.variables.iter().filter(|variable| variable.dims.is_none()) {
        let layouts = LAYOUTS.iter().chain(is_fno(container, variable).then_some(&FNO));
        let found = layouts
            .filter(|layout| layout.fields[0] == variable.name())
            .find_map(|layout| layout.read(container, variable).transpose());
        pieces.extend(found.transpose()?);
    }
    pieces.sort_by(|a, b| alphanumeric_sort::compare_str(&a.group, &b.group));
    Ok(pieces)
}

/// Beside `u` are its starts or its times, which show where its time axis is.
fn is_fno(container: &Container, u: &Variable) -> bool {
    let [n, x, y, t] = u.shape[..] else { return false };
    container.format == Format::Matlab
        && (container.get("a").is_some_and(|a| a.shape == [n, x, y])
            || container.get("t").is_some_and(|times| times.count() == t && ![n, x, y].contains(&t)))
}

impl Published {
    fn read(&self, container: &Container, first: &Variable) -> Result<Option<Piece>> {
        let group = first.group();
        let get = |name: &str| container.get(format!("{group}/{name}").trim_start_matches('/'));
        let dims = (first.shape.len() + 1).saturating_sub(self.axes.len());
        if !(2..=3).contains(&dims) || self.marks.iter().any(|name| get(name).is_none()) {
            return Ok(None);
        }
        let letters = self.axes.replace('*', &"xyz"[..dims]);
        let Some(tracks) =
            self.fields.iter().filter_map(|name| get(name)).map(|variable| Track::new(variable, &letters)).collect()
        else {
            return Ok(None);
        };
        let mut piece =
            Piece { group: group.into(), part: Part::named(group), is_whole: true, ..Piece::new(self.name, tracks) };
        piece.parameters = self.parameters.iter().map(|&name| name.into()).collect();
        piece.time = Coordinate::along(get(self.coordinates[0]), piece.len(Role::Time))?;
        for (axis, letter) in ["x", "y", "z"].into_iter().enumerate().take(dims) {
            let coordinate = Coordinate::along(get(self.coordinates[axis + 1]), piece.len(Role::Space(axis)))?;
            piece.space.push(Coordinate { name: letter.into(), ..coordinate.unwrap_or_default() });
        }
        // PDEBench states the boundary in the names of its files.
        let name = container.path.file_name().unwrap_or_default().to_string_lossy();
        if self.name == "PDEBench" && name.contains("_periodic_") {
            piece.boundary = vec![Some(Boundary::Periodic); dims];
        }
        Ok(Some(piece))
    }
}

/// Time, then components, then space. Tasks that are profiles or integrals are not fields.
fn dedalus(container: &Container) -> Result<Option<Piece>> {
    let track = |variable: &Arc<Variable>| {
        let after_time = variable.shape.get(1..)?;
        let components = match &variable.dims {
            Some(labels) => labels[1..].iter().take_while(|label| label.is_empty()).count(),
            None => (0..=2)
                .rev()
                .find(|&count| after_time.len() >= count + 2 && after_time[..count].iter().all(|&len| len <= 3))?,
        };
        let space = "xyz".get(..after_time.len() - components).filter(|space| space.len() >= 2)?;
        Track::new(variable, &format!("t{}{space}", "c".repeat(components)))
    };
    let mut tracks: Vec<Track> = container.members("tasks").filter_map(track).collect();
    let Some(fullest) = tracks.iter().max_by_key(|track| track.shape().iter().product::<usize>()).cloned() else {
        return Ok(None);
    };
    tracks.iter_mut().filter(|track| track.shape() != fullest.shape()).for_each(|track| track.usage = Usage::Spare);
    tracks.sort_by_key(|track| track.usage != Usage::Field);
    let mut piece = Piece { group: "tasks".into(), ..Piece::new("Dedalus", tracks) };
    piece.time = Coordinate::along(container.get("scales/sim_time"), fullest.len(Role::Time))?;
    for (axis, len) in fullest.shape().into_iter().enumerate() {
        let Some(labels) = &fullest.variable.dims else { break };
        let label = labels.get(labels.len() - fullest.shape().len() + axis).context("an axis has no label")?;
        let grid = container
            .members("scales")
            .find(|scale| scale.name().starts_with(&format!("{label}_hash")) && scale.count() == len);
        piece.space.push(Coordinate { name: label.clone(), ..Coordinate::along(grid, len)?.unwrap_or_default() });
    }
    Ok(Some(piece))
}
