//! Writes a run's model for other programs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use burn::tensor::Device;

use super::TrainedRun;
use crate::config::Stage;
use crate::export::{MOST_PARAMETERS, onnx};
use crate::files;

impl TrainedRun {
    /// Returns the paths of the encoder, the propagator and the decoder.
    pub fn export(&self, stage: Stage, folder: &Path, overwrite: bool) -> Result<Vec<PathBuf>> {
        let contender = self.required(stage, &Device::flex())?;
        ensure!(
            contender.parameters <= MOST_PARAMETERS,
            "the model has {} parameters, and an ONNX file holds {MOST_PARAMETERS}",
            contender.parameters
        );
        let made = onnx(&contender.models, contender.latents.as_ref(), &self.record().data)
            .map(|(name, bytes)| (folder.join(format!("{name}.onnx")), bytes));
        for (path, bytes) in &made {
            ensure!(
                overwrite || !path.exists() || std::fs::read(path).is_ok_and(|old| old == *bytes),
                "{} holds another model; choose another folder, or add --overwrite to replace it",
                path.display()
            );
        }
        made.into_iter().map(|(path, bytes)| files::write_atomically(&path, &bytes).map(|()| path)).collect()
    }
}
