//! The run folder. Each stage keeps one self-describing file, which is replaced only by a finished successor.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3;

use crate::config::{Config, Stage, Strategy};
use crate::data::{Channels, Context as DataContext, Envelope, Layout, Normalisation, Scaling, Split};
use crate::files;

/// Files of every released version must stay readable: a new field of `Record` or `Config` needs a serde default.
const FORMAT_VERSION: u64 = 1;

/// The data that a stage was trained on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataRecord {
    /// Absolute, so that the run can be scored from any folder.
    pub source: PathBuf,
    pub fingerprint: String,
    pub layout: Layout,
    pub split: Split,
    /// Of the fields and the static fields.
    pub normalisation: Normalisation,
    #[serde(default)]
    pub context: DataContext,
    /// Taken off each of those channels as it is read, before the normalisation.
    #[serde(default)]
    pub origins: Vec<f64>,
    #[serde(default)]
    pub envelope: Envelope,
}

impl DataRecord {
    pub fn scaling(&self) -> Scaling<'_> {
        Scaling {
            channels: Channels::of(&self.layout, self.context.masked),
            normalisation: &self.normalisation,
            context: &self.context,
        }
    }
}

/// Everything about a stage but its arrays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub config: Config,
    pub data: DataRecord,
    /// For a propagator, the checksum of its autoencoder and the normalisation of that one's latents.
    pub autoencoder: Option<String>,
    pub latent_normalisation: Option<Normalisation>,
    pub history: History,
}

/// How far training has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub steps: usize,
    pub seconds: f64,
    /// The share of the budget that is spent.
    pub progress: f64,
    pub best_validation: Option<f64>,
    pub log: Vec<LogRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRow {
    pub step: usize,
    pub seconds: f64,
    pub learning_rate: f64,
    /// The mean since the row before.
    pub loss: f64,
    pub validation: Option<f64>,
}

impl Record {
    /// What all stages of a run must agree on.
    pub fn shared_settings(&self) -> Value {
        let (data, layout) = (&self.config.data, &self.data.layout);
        json!({
            "seed": self.config.seed,
            "data": {
                "time_stride": data.time_stride,
                "fields": layout.fields,
                "static": layout.statics,
                "parameters": layout.parameters,
                "boundary": layout.grid.boundary,
                "symmetries": layout.symmetries,
                "validation_fraction": data.validation_fraction,
                "test_fraction": data.test_fraction,
            },
            "the data's shape": ([&[layout.trajectories, layout.frames], &layout.grid.shape[..]].concat()),
            "the data's fingerprint": self.data.fingerprint,
        })
    }

    /// What the result of one stage depends on.
    pub fn settings(&self, stage: Stage) -> Value {
        let mut settings = self.shared_settings();
        settings[stage.key()] = json!(self.config)[stage.key()].take();
        // How a batch is cut up changes only the rounding, so a run may move to a machine that needs it.
        settings[stage.key()]["train"]["micro_batch"].take();
        if stage == Stage::Propagator {
            settings["strategy"] = json!(self.config.strategy);
            if self.config.strategy != Strategy::TwoStage {
                settings["autoencoder"] = json!(self.config.autoencoder);
                settings["autoencoder"]["train"].take();
            }
        }
        settings["the autoencoder's checksum"] = json!(self.autoencoder);
        settings
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub name: String,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// The contents of a stage's file.
pub struct Saved {
    pub record: Record,
    pub arrays: Vec<Array>,
}

impl Saved {
    /// Of the arrays, in any order.
    pub fn checksum(&self) -> String {
        let hash = |array: &Array| {
            let mut hasher = Xxh3::new();
            hasher.update(array.name.as_bytes());
            hasher.update(bytemuck::cast_slice(&array.values));
            hasher.digest()
        };
        format!("{:016x}", self.arrays.iter().map(hash).fold(0, u64::wrapping_add))
    }

    fn to_bytes(&self) -> Result<Vec<u8>> {
        let views = self.arrays.iter().map(|array| {
            Ok((&array.name, TensorView::new(Dtype::F32, array.shape.clone(), bytemuck::cast_slice(&array.values))?))
        });
        let metadata = json!({ "format": FORMAT_VERSION, "checksum": self.checksum(), "record": self.record });
        Ok(safetensors::serialize(
            views.collect::<Result<Vec<_>>>()?,
            Some(HashMap::from([("latentpde".into(), metadata.to_string())])),
        )?)
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (_, header) = SafeTensors::read_metadata(bytes).context("it is truncated or damaged")?;
        let metadata = header
            .metadata()
            .as_ref()
            .and_then(|entries| entries.get("latentpde"))
            .context("latentpde did not write it")?;
        let mut metadata: Value = serde_json::from_str(metadata).context("it is damaged")?;
        ensure!(
            metadata["format"] == FORMAT_VERSION,
            "it has format {}, which takes a newer latentpde",
            metadata["format"]
        );
        let arrays = SafeTensors::deserialize(bytes)?.tensors().into_iter();
        let arrays = arrays.map(|(name, view)| Array {
            name,
            shape: view.shape().to_vec(),
            values: bytemuck::pod_collect_to_vec(view.data()),
        });
        let saved = Self {
            record: serde_json::from_value(metadata["record"].take()).context("it is damaged")?,
            arrays: arrays.collect(),
        };
        ensure!(metadata["checksum"] == saved.checksum(), "it is damaged: its checksum does not match");
        saved.record.config.check_limits().context("it is damaged")?;
        Ok(saved)
    }
}

/// One of a stage's two files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Finished,
    Checkpoint,
}

pub struct RunFolder {
    pub root: PathBuf,
}

impl RunFolder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }

    pub fn path(&self, stage: Stage, state: State) -> PathBuf {
        self.root.join(stage.key()).join(match state {
            State::Finished => "weights.safetensors",
            State::Checkpoint => "checkpoint.safetensors",
        })
    }

    /// Where the scores and pictures go: those of the test split, or those of another source.
    pub fn report(&self, source: Option<&Path>) -> PathBuf {
        let report = self.root.join("report");
        source
            .and_then(Path::file_name)
            .map_or_else(|| report.clone(), |name| report.join(name.to_string_lossy().replace(['*', '?'], "_")))
    }

    /// Keeps other processes from training in this folder until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        files::open_locked(&self.root.join(".lock"), &self.root)
    }

    pub fn load(&self, stage: Stage, state: State) -> Result<Option<Saved>> {
        let path = self.path(stage, state);
        let read = || Saved::from_bytes(&std::fs::read(&path)?);
        match path.exists().then(read).transpose() {
            Ok(saved) => Ok(saved),
            Err(error) => bail!(
                "cannot read {}: {error:#}\nRestore it, or train it anew with `{} --overwrite`",
                path.display(),
                stage.command()
            ),
        }
    }

    pub fn save(&self, stage: Stage, state: State, saved: &Saved) -> Result<()> {
        files::write_atomically(&self.path(stage, state), &saved.to_bytes()?)?;
        // A finished stage keeps its log while a successor is in training.
        if state == State::Finished || !self.path(stage, State::Finished).exists() {
            let rows =
                saved.record.history.log.iter().map(|LogRow { step, seconds, learning_rate, loss, validation }| {
                    format!(
                        "{step},{seconds:.2},{learning_rate:e},{loss:e},{}\n",
                        validation.map(|value| format!("{value:e}")).unwrap_or_default()
                    )
                });
            let log = String::from("step,seconds,learning_rate,loss,validation_rel_l2\n") + &rows.collect::<String>();
            files::write_atomically(&self.log(stage), log.as_bytes())?;
        }
        match state {
            State::Finished => files::remove_if_present(&self.path(stage, State::Checkpoint)),
            State::Checkpoint => Ok(()),
        }
    }

    pub fn remove(&self, stage: Stage) -> Result<()> {
        [self.path(stage, State::Checkpoint), self.path(stage, State::Finished), self.log(stage)]
            .iter()
            .try_for_each(|path| files::remove_if_present(path))
    }

    /// For people to read and reuse. The stages' own files are what counts.
    pub fn write_config(&self, config: &Config) -> Result<()> {
        files::write_atomically(&self.root.join("config.toml"), toml::to_string(config)?.as_bytes())
    }

    fn log(&self, stage: Stage) -> PathBuf {
        self.root.join(stage.key()).join("log.csv")
    }
}
