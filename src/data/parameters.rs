//! The scalars that tell one trajectory's equations from another's.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::formats::Container;
use super::pieces::Found;
use super::series::Series;
use super::track::Role;
use crate::config;

/// `data.parameters` may name files of values beside the source's own variables.
pub fn parameter_file(entry: &str) -> Option<&Path> {
    entry.to_lowercase().ends_with(".npy").then(|| Path::new(entry))
}

/// The names, and each trajectory's values. Unless they are asked for, those that are the same throughout are left out.
pub fn read(pieces: &[Found], lead: &[Series], settings: &config::Data) -> Result<Vec<(String, Vec<f64>)>> {
    let of_source = |name: &String| {
        let value = |series: &Series| {
            let Found { piece, path, .. } = &pieces[series[0].piece];
            let values = piece.scalars.get(name).with_context(|| {
                format!(
                    "{} lacks the parameter {name:?}; check data.parameters, or give rollout --parameter {name}=VALUE",
                    path.display()
                )
            })?;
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
    let of_entry = |entry: &String| {
        let Some(path) = parameter_file(entry) else { return of_source(entry) };
        let values = Container::open(path)?.variables.first().context("it has no array")?.read_whole()?;
        ensure!(values.len() == lead.len(), "{entry} has {} values for {} trajectories", values.len(), lead.len());
        Ok((path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), values))
    };
    let found: Vec<(String, Vec<f64>)> = match &settings.parameters {
        Some(entries) => entries.iter().map(of_entry).collect::<Result<_>>()?,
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
