//! What a run stores. Each stage keeps one self-describing file, which is replaced only by a finished successor.

mod curves;
mod folder;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

pub use folder::{RunFolder, State};

use crate::config::{Config, Stage, Strategy};
use crate::data::{Channels, Context as DataContext, Envelope, Layout, Normalisation, Scaling, Split};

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
    /// Taken before the present budget, by a stage that is trained further.
    #[serde(default)]
    pub earlier_steps: usize,
    #[serde(default)]
    pub earlier_seconds: f64,
    /// In seconds since 1970.
    #[serde(default)]
    pub began: f64,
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

/// The error for a file of a later format, which is not damaged and must be left alone.
#[derive(Debug)]
struct Newer(u64);

impl fmt::Display for Newer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it has format {}, which takes a newer latentpde", self.0)
    }
}

fn checksum_of(record: &Value) -> String {
    format!("{:016x}", xxh3_64(record.to_string().as_bytes()))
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
        let record = json!(self.record);
        let metadata = json!({ "format": FORMAT_VERSION, "checksum": self.checksum(), "record_checksum": checksum_of(&record), "record": record });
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
        let format = metadata["format"].as_u64().filter(|&format| format > 0).context("it is damaged")?;
        ensure!(format <= FORMAT_VERSION, Newer(format));
        // Releases before 0.3 wrote none.
        let is_intact =
            metadata.get("record_checksum").is_none_or(|checksum| *checksum == checksum_of(&metadata["record"]));
        ensure!(is_intact, "it is damaged: its record's checksum does not match");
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
