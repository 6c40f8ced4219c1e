//! The Well's layout, whose attributes say what each array varies with.

use anyhow::{Context, Result};

use super::Piece;
use crate::data::Coordinate;
use crate::data::formats::{Container, Variable, numbers, texts};
use crate::data::track::{Role, Track, Usage};
use crate::grid::Boundary;

fn varies(variable: &Variable, attribute: &str) -> bool {
    variable.attributes.get(attribute).is_none_or(|value| numbers(value) != [0.0])
}

pub fn recognise(container: &Container) -> Result<Vec<Piece>> {
    let listed = |group: &str, name: &str| container.attribute(group, name).map(texts).unwrap_or_default();
    let axes = listed("dimensions", "spatial_dims");
    if !container.attributes.contains_key("t0_fields") || !(2..=3).contains(&axes.len()) {
        return Ok(Vec::new());
    }
    let mut piece = Piece { is_whole: true, ..Piece::new("The Well", Vec::new()) };
    for order in 0..3 {
        let group = format!("t{order}_fields");
        for name in listed(&group, "field_names") {
            let variable =
                container.get(&format!("{group}/{name}")).with_context(|| format!("{group} lacks {name}"))?;
            let [n, t] = ["sample_varying", "time_varying"].map(|attribute| usize::from(varies(variable, attribute)));
            let letters = ["n".repeat(n), "t".repeat(t), "xyz"[..axes.len()].into(), "c".repeat(order)].concat();
            let track =
                Track::new(variable, &letters).with_context(|| format!("{name} does not have the axes {letters}"))?;
            piece.tracks.push(Track { usage: if t == 1 { Usage::Field } else { Usage::Static }, ..track });
        }
    }
    piece.tracks.sort_by_key(|track| track.usage != Usage::Field);
    let is_steady =
        |name: &&str| container.get(&format!("scalars/{name}")).is_some_and(|scalar| !varies(scalar, "time_varying"));
    piece.parameters = listed("scalars", "field_names").into_iter().filter(is_steady).map(String::from).collect();
    piece.time = Coordinate::along(container.get("dimensions/time"), piece.len(Role::Time))?;
    for (axis, name) in axes.into_iter().enumerate() {
        let coordinate = Coordinate::along(container.get(&format!("dimensions/{name}")), piece.len(Role::Space(axis)))?;
        piece.space.push(Coordinate { name: name.into(), ..coordinate.unwrap_or_default() });
        let conditions = container.attributes.keys().filter(|group| group.starts_with("boundary_conditions/"));
        let kinds = conditions
            .filter(|group| listed(group, "associated_dims") == [name])
            .flat_map(|group| listed(group, "bc_type"));
        let periodic = kinds.map(|kind| kind.eq_ignore_ascii_case("periodic")).reduce(|all, one| all && one);
        piece.boundary.push(periodic.map(|periodic| if periodic { Boundary::Periodic } else { Boundary::Wall }));
    }
    Ok(if piece.tracks.is_empty() { Vec::new() } else { vec![piece] })
}
