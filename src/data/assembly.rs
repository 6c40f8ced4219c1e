//! From a source's files to one set of trajectories on one grid.

use anyhow::{Context, Result, bail, ensure};

use super::conventions::Piece;
use super::coordinate::{descriptive, usual_step};
use super::pieces::{self, Found};
use super::reader::Reader;
use super::selection::Selection;
use super::series::{self, Segment, Series};
use super::track::{Role, Sampling};
use super::{Coordinate, Dataset, Labels, Layout, parameters};
use crate::config;
use crate::grid::Boundary;

/// In one frame, over all channels.
const MOST_FRAME_VALUES: usize = 1 << 30;

/// The names of a track's spatial axes, if it has any.
fn space_names<'a>(pieces: &'a [Found], Segment { piece, track, .. }: &'a Segment) -> Vec<&'a str> {
    let own = track.variable.dims.iter().flatten().zip(&track.roles).filter(|(_, role)| matches!(role, Role::Space(_)));
    match track.variable.dims {
        Some(_) => own.map(|(name, _)| name.as_str()).collect(),
        None => pieces[*piece].piece.space.iter().map(|axis| axis.name.as_str()).collect(),
    }
}

/// The grid's shape. Every track must have it, or one cell along an axis, and the file must be able to hold it.
fn check_grids(pieces: &[Found], columns: &[Vec<Series>]) -> Result<Vec<usize>> {
    let (lead, cells) =
        (&columns[0][0][0], |shape: &Vec<usize>| shape.iter().fold(1, |cells: usize, &len| cells.saturating_mul(len)));
    let (shape, names) = (
        columns.iter().map(|column| column[0][0].track.shape()).max_by_key(cells).unwrap_or_default(),
        space_names(pieces, lead),
    );
    for column in columns {
        for segment in column.iter().flatten().filter(|segment| segment.trajectory == 0) {
            let (track, path) = (&segment.track, pieces[segment.piece].path.display());
            ensure!(
                track.variable.count() > 0,
                "{path} is empty: {} has the shape {:?}",
                track.name,
                track.variable.shape
            );
            let fits = track.shape().len() == shape.len()
                && track.shape().iter().zip(&shape).all(|(len, whole)| len == whole || *len == 1);
            let turned =
                space_names(pieces, segment).iter().zip(&names).any(|(own, name)| own != name && names.contains(own));
            ensure!(
                fits && !turned && track.channels.len() == column[0][0].track.channels.len(),
                "{} in {path} has the shape {:?}, which does not go with the grid {shape:?}, or has its axes in another order; pick fields on one grid with data.fields",
                track.name,
                track.variable.shape
            );
            track.variable.storage.check().with_context(|| format!("cannot read {} in {path}", track.name))?;
        }
    }
    ensure!(
        !shape.contains(&1),
        "a spatial axis of {shape:?} is one cell long; in data.axes, name a spare axis c, or remove it from the array"
    );
    Ok(shape)
}

/// The series of each track, with as many trajectories and frames as the first field has.
fn join_columns(
    pieces: &[Found],
    names: &[&str],
    selection: &Selection,
    settings: &config::Data,
) -> Result<Vec<Vec<Series>>> {
    let mut columns =
        names.iter().map(|name| series::join(pieces, name, settings.files)).collect::<Result<Vec<_>>>()?;
    let lengths = |column: &[Series]| column.iter().map(|series| series::frames(series)).collect::<Vec<_>>();
    let (wanted, lead) = (lengths(&columns[0]), names[0]);
    ensure!(!wanted.is_empty(), "{} is empty: {lead} has no trajectory", settings.path.display());
    let first_times: Vec<_> = columns[0].iter().map(|series| pieces[series[0].piece].times.first().copied()).collect();
    for (column, name) in columns.iter_mut().zip(names) {
        let steady = column.iter().flatten().all(|segment| segment.track.len(Role::Time) == 1)
            && selection.fields.iter().all(|field| field.track != *name);
        if steady && column.len() == 1 {
            *column = vec![column[0].clone(); wanted.len()];
        }
        let starts = column
            .iter()
            .zip(&first_times)
            .map(|(series, first)| pieces[series[0].piece].times.first().zip(first.as_ref()));
        let together = starts.flatten().all(|(a, b)| (a - b).abs() <= 1e-6 * b.abs().max(1.0));
        if column.len() != wanted.len() || !(steady || (lengths(column) == wanted && together)) {
            let size = |lengths: &[usize]| {
                format!("{} trajectories and {} frames", lengths.len(), lengths.iter().sum::<usize>())
            };
            bail!(
                "{name} has {} and {lead} has {}, or their times differ; pick fields that go together with data.fields",
                size(&lengths(column)),
                size(&wanted)
            );
        }
    }
    Ok(columns)
}

/// Those of a trajectory's frames that are kept, if all of its pieces have them.
fn times(pieces: &[Found], series: &Series, stride: usize) -> Vec<f64> {
    let known: Option<Vec<_>> =
        series.iter().map(|segment| pieces[segment.piece].times.get(..segment.frames)).collect();
    known.unwrap_or_default().concat().into_iter().step_by(stride).collect()
}

/// With nothing yet about the channels.
fn axis_labels(layout: &Layout, piece: &Piece, time: Option<Coordinate>, strides: &[usize]) -> Labels {
    let mut labels = Labels::plain(layout);
    for ((axis, known), &stride) in labels.space.iter_mut().zip(&piece.space).zip(strides) {
        *axis = Coordinate { values: known.values.iter().copied().step_by(stride).collect(), ..known.clone() };
    }
    Labels {
        trajectory: piece.trajectory_name.clone().unwrap_or(labels.trajectory),
        time: time.unwrap_or(labels.time),
        ..labels
    }
}

impl Dataset {
    pub fn open(settings: &config::Data) -> Result<Self> {
        let (pieces, time_stride) = (pieces::find(settings)?, settings.time_stride);
        let selection = Selection::new(&pieces, settings).with_context(|| format!("in {}", settings.path.display()))?;
        let (names, channels) = selection.tracks();
        let columns = join_columns(&pieces, &names, &selection, settings)?;
        let shape = check_grids(&pieces, &columns)?;
        ensure!(
            shape.iter().fold(channels.len(), |values, &len| values.saturating_mul(len)) <= MOST_FRAME_VALUES,
            "a frame on the grid {shape:?} has over {MOST_FRAME_VALUES} values, which is the limit; check data.axes"
        );

        let (lead, piece) = (&columns[0], &pieces[columns[0][0][0].piece].piece);
        let stated: Vec<_> = (0..shape.len()).map(|axis| piece.boundary.get(axis).copied().flatten()).collect();
        let boundary: Vec<_> = stated.iter().map(|boundary| boundary.unwrap_or(Boundary::Wall)).collect();
        let (grid, strides) = Layout::sampled_grid(&shape, &boundary, settings)?;
        let (times, time) = (
            lead.iter().map(|series| times(&pieces, series, time_stride)).collect::<Vec<_>>(),
            pieces.iter().find_map(|found| found.piece.time.clone()),
        );
        let time_step = match &piece.description {
            Some(description) => description.time_step.map(|step| step * time_stride as f64),
            None => usual_step(&times[0])
                .map(|step| step * time.as_ref().and_then(Coordinate::clock).map_or(1.0, |(unit, _)| unit)),
        };
        let lengths: Vec<usize> = lead.iter().map(|series| series::frames(series).div_ceil(time_stride)).collect();
        let frames = lengths.iter().copied().max().unwrap_or(0);
        let parts: Option<_> = lead.iter().map(|series| pieces[series[0].piece].piece.part).collect();
        let (parameter_names, values): (Vec<_>, Vec<Vec<f64>>) =
            parameters::read(&pieces, lead, settings)?.into_iter().unzip();
        let layout = Layout {
            trajectories: lead.len(),
            frames,
            lengths: if lengths.iter().all(|&len| len == frames) { Vec::new() } else { lengths },
            parts: parts.unwrap_or_default(),
            late: piece.description.as_ref().filter(|_| pieces.len() == 1).map_or(0, |made| made.late),
            fields: selection.fields.iter().map(|channel| channel.name.clone()).collect(),
            statics: selection.statics.iter().map(|channel| channel.name.clone()).collect(),
            parameters: parameter_names,
            grid,
            axis_names: lead[0][0].track.letters.clone(),
            dimensions: piece.space.iter().map(|axis| axis.name.clone()).collect(),
            time_step,
            symmetries: settings
                .symmetries
                .or(piece.description.as_ref().map(|made| made.symmetries))
                .unwrap_or_default(),
        };

        let attributes =
            channels.iter().map(|&(column, _)| descriptive(&columns[column][0][0].track.variable.attributes));
        let labels = Labels { channels: attributes.collect(), ..axis_labels(&layout, piece, time, &strides) };
        let unstated = (0..shape.len()).filter(|&axis| stated[axis].is_none() && settings.boundary.is_none());
        let axes = (0..shape.len()).map(|axis| (axis, strides[axis], layout.grid.shape[axis]));
        let mut data = Self {
            path: settings.path.clone(),
            convention: piece.convention,
            unknown_boundaries: unstated.map(|axis| layout.axis_names[axis]).collect(),
            parameters: (0..lead.len()).map(|index| values.iter().map(|values| values[index]).collect()).collect(),
            description: piece.description.clone(),
            reader: Reader {
                masked: selection.mask.is_some().then_some(layout.fields.len()),
                files: pieces.iter().map(|found| found.path.clone()).collect(),
                sampling: Sampling { axes: axes.collect() },
                channels,
                time_stride,
                columns,
                origins: Vec::new(),
                cache: None,
            },
            unused: selection.unused,
            layout,
            labels,
            times,
        };
        data.find_periodic_axes();
        Ok(data)
    }
}
