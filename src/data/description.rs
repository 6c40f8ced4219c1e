//! The small JSON file that lets what we write be read back without settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Layout;
use crate::config::Symmetries;
use crate::files;
use crate::grid::Boundary;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub axes: String,
    pub fields: Vec<String>,
    /// Channels after the fields.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub statics: Vec<String>,
    /// With a value for each trajectory.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, Vec<f64>>,
    pub boundary: Vec<Boundary>,
    pub time_step: Option<f64>,
    #[serde(default)]
    pub symmetries: Symmetries,
    /// The last trajectories, which are only for training.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub late: usize,
    /// The settings that made the array.
    #[serde(default)]
    pub origin: Value,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Description {
    /// Of the root of an HDF5 file or a Zarr store, which holds the same JSON.
    pub const ATTRIBUTE: &str = "latentpde";

    /// Of the fields of these trajectories. `parameters` is `[trajectory][parameter]`.
    pub fn of(layout: &Layout, parameters: &[Vec<f64>], trajectories: &[usize], origin: Value) -> Self {
        let values = |index: usize| trajectories.iter().map(|&trajectory| parameters[trajectory][index]).collect();
        Self {
            axes: layout.axis_names.iter().fold("n t c".to_owned(), |axes, name| format!("{axes} {name}")),
            fields: layout.fields.clone(),
            statics: Vec::new(),
            parameters: layout
                .parameters
                .iter()
                .enumerate()
                .map(|(index, name)| (name.clone(), values(index)))
                .collect(),
            boundary: layout.grid.boundary.clone(),
            time_step: layout.time_step,
            symmetries: layout.symmetries,
            late: 0,
            origin,
        }
    }

    /// A name as that of an array, which must not be a path.
    pub fn variable_name(name: &str) -> String {
        let name = name.replace(['/', '\\', '\0'], "_");
        if name.is_empty() || name.starts_with('.') { format!("_{name}") } else { name }
    }

    pub fn is_made_by(&self, command: &str) -> bool {
        self.origin.get(command).is_some()
    }

    pub fn path(array: &Path) -> PathBuf {
        files::suffixed(array, ".json")
    }

    pub fn read(array: &Path) -> Result<Option<Self>> {
        let path = Self::path(array);
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
        let failure = || format!("cannot read {}; mend it, or remove it and set data.axes", path.display());
        path.exists().then(|| read().with_context(failure)).transpose()
    }

    pub fn write(&self, array: &Path) -> Result<()> {
        files::write_atomically(&Self::path(array), &serde_json::to_vec_pretty(self)?)
    }
}
