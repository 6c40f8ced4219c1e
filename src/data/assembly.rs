//! From a source's files to one set of trajectories on one grid.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::conventions::{Piece, recognise};
use super::coordinate::{descriptive, usual_step};
use super::formats::Container;
use super::reader::Reader;
use super::selection::Selection;
use super::series::{self, Found, Segment, Series};
use super::track::{Role, Sampling};
use super::{Coordinate, Dataset, Labels, Layout, sources};
use crate::config;
use crate::grid::Boundary;

/// In one frame, over all channels.
const MOST_FRAME_VALUES: usize = 1 << 30;

/// `data.parameters` may name files of values beside the source's own variables.
fn parameter_file(entry: &str) -> Option<&Path> {
    entry.to_lowercase().ends_with(".npy").then(|| Path::new(entry))
}

fn find_pieces(settings: &config::Data) -> Result<Vec<Found>> {
    // HDF5 files stay open, and a series may have one for each day.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let parameter_files: Vec<PathBuf> =
        settings.parameters.iter().flatten().filter_map(|entry| parameter_file(entry)?.canonicalize().ok()).collect();
    let mut files = sources::list(&settings.path)?;
    files.retain(|(path, _)| {
        parameter_files.is_empty() || path.canonicalize().is_ok_and(|path| !parameter_files.contains(&path))
    });
    let opened = files.par_iter().map(|(path, part)| {
        let container = Container::open(path)?;
        let pieces = recognise(&container, settings)
            .with_context(|| format!("{} has {}", path.display(), container.outline()))?;
        let found = |piece: Piece| Found {
            path: path.clone(),
            piece: Piece { part: piece.part.or(*part), ..piece },
            times: Vec::new(),
        };
        Ok(pieces.into_iter().map(found).collect::<Vec<_>>())
    });
    let mut pieces: Vec<Found> =
        opened.collect::<Vec<Result<_>>>().into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    ensure!(!pieces.is_empty(), "{} has no data files", settings.path.display());
    let first = pieces.iter().find_map(|found| found.piece.time.clone()).unwrap_or_default();
    pieces
        .iter_mut()
        .for_each(|found| found.times = found.piece.time.iter().flat_map(|time| time.values_like(&first)).collect());
    Ok(pieces)
}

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

/// The names, and each trajectory's values. Unless they are asked for, those that are the same throughout are left out.
fn parameters(pieces: &[Found], lead: &[Series], settings: &config::Data) -> Result<Vec<(String, Vec<f64>)>> {
    let of_source = |name: &String| {
        let value = |series: &Series| {
            let Found { piece, path, .. } = &pieces[series[0].piece];
            let values = piece
                .scalars
                .get(name)
                .with_context(|| format!("data.parameters names {name:?}, which {} lacks", path.display()))?;
            let count = piece.len(Role::Trajectory);
            ensure!(
                values.len() == 1 || values.len() == count,
                "the parameter {name} has {} values for {count} trajectories",
                values.len()
            );
            Ok(values[series[0].trajectory % values.len()])
        };
        Ok((name.clone(), lead.iter().map(value).collect::<Result<Vec<f64>>>()?))
    };
    let read = |entry: &String| {
        let Some(path) = parameter_file(entry) else { return of_source(entry) };
        let values = Container::open(path)?.variables.first().context("it has no array")?.read_whole()?;
        ensure!(values.len() == lead.len(), "{entry} has {} values for {} trajectories", values.len(), lead.len());
        Ok((path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), values))
    };
    let found: Vec<(String, Vec<f64>)> = match &settings.parameters {
        Some(entries) => entries.iter().map(read).collect::<Result<_>>()?,
        None => {
            let published = pieces[lead[0][0].piece].piece.parameters.iter().filter_map(|name| of_source(name).ok());
            published.filter(|(_, values)| values.iter().any(|&value| value != values[0])).collect()
        }
    };
    for (name, values) in &found {
        ensure!(
            values.iter().all(|value| value.is_finite()),
            "the parameter {name} is not a finite number for every trajectory"
        );
    }
    Ok(found)
}

impl Dataset {
    pub fn open(settings: &config::Data) -> Result<Self> {
        let pieces = find_pieces(settings)?;
        let selection = Selection::new(&pieces, settings).with_context(|| format!("in {}", settings.path.display()))?;
        let mut names: Vec<&str> = Vec::new();
        for channel in selection.channels() {
            names.extend((!names.contains(&channel.track.as_str())).then_some(channel.track.as_str()));
        }
        let columns = join_columns(&pieces, &names, &selection, settings)?;
        let shape = check_grids(&pieces, &columns)?;
        let (lead, piece) = (&columns[0], &pieces[columns[0][0][0].piece].piece);
        let values = shape.iter().fold(selection.channels().count(), |values, &len| values.saturating_mul(len));
        ensure!(
            values <= MOST_FRAME_VALUES,
            "a frame on the grid {shape:?} has over {MOST_FRAME_VALUES} values, which is the limit; check data.axes"
        );

        let time_of = |series: &Series| {
            let times = series.iter().map(|segment| pieces[segment.piece].times.get(..segment.frames));
            times
                .collect::<Option<Vec<_>>>()
                .unwrap_or_default()
                .concat()
                .into_iter()
                .step_by(settings.time_stride)
                .collect()
        };
        let (times, time): (Vec<Vec<f64>>, _) =
            (lead.iter().map(time_of).collect(), pieces.iter().find_map(|found| found.piece.time.clone()));
        let unit = time.as_ref().and_then(Coordinate::clock).map_or(1.0, |(unit, _)| unit);
        let (parameter_names, by_name): (Vec<_>, Vec<_>) = parameters(&pieces, lead, settings)?.into_iter().unzip();
        let lengths: Vec<usize> =
            lead.iter().map(|series| series::frames(series).div_ceil(settings.time_stride)).collect();
        let stated: Vec<_> = (0..shape.len()).map(|axis| piece.boundary.get(axis).copied().flatten()).collect();
        let (grid, strides) = Layout::sampled_grid(
            &shape,
            &stated.iter().map(|boundary| boundary.unwrap_or(Boundary::Wall)).collect::<Vec<_>>(),
            settings,
        )?;
        let frames = lengths.iter().copied().max().unwrap_or(0);
        let description = piece.description.clone();
        let layout = Layout {
            trajectories: lead.len(),
            frames,
            lengths: if lengths.iter().all(|&len| len == frames) { Vec::new() } else { lengths },
            parts: lead
                .iter()
                .map(|series| pieces[series[0].piece].piece.part)
                .collect::<Option<_>>()
                .unwrap_or_default(),
            fields: selection.fields.iter().map(|channel| channel.name.clone()).collect(),
            statics: selection.statics.iter().map(|channel| channel.name.clone()).collect(),
            parameters: parameter_names,
            axis_names: lead[0][0].track.letters.clone(),
            dimensions: piece.space.iter().map(|axis| axis.name.clone()).collect(),
            time_step: match &description {
                Some(description) => description.time_step.map(|step| step * settings.time_stride as f64),
                None => usual_step(&times[0]).map(|step| step * unit),
            },
            symmetries: settings
                .symmetries
                .or(description.as_ref().map(|description| description.symmetries))
                .unwrap_or_default(),
            grid,
        };

        let column = |track: &str| names.iter().position(|name| *name == track).unwrap_or(0);
        let plain = Labels::plain(&layout);
        let space = plain.space.into_iter().zip(&strides).enumerate().map(|(axis, (unnamed, &stride))| {
            let known = piece.space.get(axis).cloned().unwrap_or(unnamed);
            Coordinate { values: known.values.iter().copied().step_by(stride).collect(), ..known }
        });
        let attributes = selection
            .channels()
            .map(|channel| descriptive(&columns[column(&channel.track)][0][0].track.variable.attributes));
        let labels = Labels {
            trajectory: piece.trajectory_name.clone().unwrap_or(plain.trajectory),
            time: time.unwrap_or(plain.time),
            space: space.collect(),
            channels: attributes.collect(),
        };
        let sampling = Sampling {
            axes: strides
                .iter()
                .zip(&layout.grid.shape)
                .enumerate()
                .map(|(axis, (&step, &len))| (axis, step, len))
                .collect(),
        };
        let unstated =
            layout.axis_names.iter().zip(&stated).filter(|(_, stated)| stated.is_none() && settings.boundary.is_none());
        Ok(Self {
            path: settings.path.clone(),
            convention: piece.convention,
            unknown_boundaries: unstated.map(|(&letter, _)| letter).collect(),
            parameters: (0..lead.len())
                .map(|trajectory| by_name.iter().map(|values: &Vec<f64>| values[trajectory]).collect())
                .collect(),
            reader: Reader {
                channels: selection.channels().map(|channel| (column(&channel.track), channel.index)).collect(),
                masked: selection.mask.map(|_| layout.fields.len()),
                files: pieces.iter().map(|found| found.path.clone()).collect(),
                time_stride: settings.time_stride,
                sampling,
                columns,
                cache: None,
            },
            unused: selection.unused,
            layout,
            labels,
            times,
            description,
        })
    }
}
