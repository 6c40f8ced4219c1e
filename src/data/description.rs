//! The small JSON file that lets a `.npy` of ours be read back without settings.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Symmetries;
use crate::files;
use crate::grid::Boundary;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub axes: String,
    pub fields: Vec<String>,
    pub boundary: Vec<Boundary>,
    pub time_step: Option<f64>,
    #[serde(default)]
    pub symmetries: Symmetries,
    /// The settings that made the array.
    #[serde(default)]
    pub origin: Value,
}

impl Description {
    /// The axes of every array that we write.
    pub fn written_axes(space: &[char]) -> String {
        space.iter().fold("n t c".to_owned(), |axes, name| format!("{axes} {name}"))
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
