//! The run folder's paths, and every write to it. In an MPI job the leader writes, and the others wait for it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::{History, Newer, Saved, curves};
use crate::config::{Config, Stage};
use crate::progress::Progress;
use crate::{files, ranks};

const CSV: &str = "log.csv";
const EVENTS: &str = "events.out.tfevents.latentpde";

/// One of a stage's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Finished,
    Checkpoint,
    /// The checkpoint before that, for when it turns out damaged.
    Previous,
}

pub struct RunFolder {
    pub root: PathBuf,
}

impl RunFolder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }

    fn file(&self, stage: Stage, name: &str) -> PathBuf {
        self.root.join(stage.key()).join(name)
    }

    pub fn path(&self, stage: Stage, state: State) -> PathBuf {
        let name = match state {
            State::Finished => "weights.safetensors",
            State::Checkpoint => "checkpoint.safetensors",
            State::Previous => "previous-checkpoint.safetensors",
        };
        self.file(stage, name)
    }

    /// Where the scores and pictures go: those of the test split, or those of another source.
    pub fn report(&self, source: Option<&Path>) -> PathBuf {
        let report = self.root.join("report");
        source
            .and_then(Path::file_name)
            .map_or_else(|| report.clone(), |name| report.join(name.to_string_lossy().replace(['*', '?'], "_")))
    }

    /// Keeps other jobs from training in this folder until the result is dropped.
    pub fn lock(&self) -> Result<Option<File>> {
        let mut lock = None;
        ranks::lead(|| files::open_locked(&self.root.join(".lock"), &self.root).map(|file| lock = Some(file)))?;
        Ok(lock)
    }

    pub fn load(&self, stage: Stage, state: State) -> Result<Option<Saved>> {
        let path = self.path(stage, state);
        let read = || Saved::from_bytes(&std::fs::read(&path)?);
        path.exists().then(read).transpose().map_err(|error| {
            let advice = format!("Restore it, or train it anew with `{} --overwrite`", stage.command());
            anyhow!("cannot read {}: {error:#}\n{advice}", path.display())
        })
    }

    pub fn is_unfinished(&self, stage: Stage) -> bool {
        [State::Checkpoint, State::Previous].into_iter().any(|state| self.path(stage, state).exists())
    }

    /// The latest checkpoint that is whole. One that is damaged is set aside, so that the next does not take the place
    /// of a good one.
    pub fn checkpoint(&self, stage: Stage, progress: &dyn Progress) -> Result<Option<Saved>> {
        for path in [State::Checkpoint, State::Previous].map(|state| self.path(stage, state)) {
            let failure = || format!("cannot read {}", path.display());
            let Some(bytes) = path.exists().then(|| std::fs::read(&path)).transpose().with_context(failure)? else {
                continue;
            };
            match Saved::from_bytes(&bytes) {
                Ok(saved) => return Ok(Some(saved)),
                Err(error) if error.is::<Newer>() => return Err(error.context(failure())),
                Err(error) => progress.note(&format!("Going back before {}, since {error}.", path.display())),
            }
            ranks::all(0_u8);
            ranks::lead(|| std::fs::rename(&path, files::suffixed(&path, ".damaged")).with_context(failure))?;
        }
        Ok(None)
    }

    pub fn save(&self, stage: Stage, state: State, saved: &Saved) -> Result<()> {
        ranks::lead(|| {
            let previous = (state == State::Checkpoint).then(|| self.path(stage, State::Previous));
            files::replace(&self.path(stage, state), &saved.to_bytes()?, previous.as_deref())?;
            if state == State::Finished {
                self.remove_checkpoints(stage)?;
            }
            // A finished stage keeps its log while a successor is in training.
            let succeeds = state == State::Checkpoint
                && saved.record.history.earlier_steps == 0
                && self.path(stage, State::Finished).exists();
            if succeeds { Ok(()) } else { self.write_log(stage, &saved.record.history) }
        })
    }

    fn write_log(&self, stage: Stage, history: &History) -> Result<()> {
        files::write_atomically(&self.file(stage, CSV), curves::csv(history).as_bytes())?;
        // In place, since TensorBoard keeps the file open.
        let (path, events) = (self.file(stage, EVENTS), curves::events(history));
        let write = || {
            let mut file = File::options().write(true).create(true).truncate(false).open(&path)?;
            file.write_all(&events).and_then(|()| file.set_len(events.len() as u64))
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The older first, so that a crash in between cannot bring it back.
    fn remove_checkpoints(&self, stage: Stage) -> Result<()> {
        [State::Previous, State::Checkpoint]
            .into_iter()
            .try_for_each(|state| files::remove_if_present(&self.path(stage, state)))
    }

    pub fn remove(&self, stage: Stage) -> Result<()> {
        self.remove_checkpoints(stage)?;
        [self.path(stage, State::Finished), self.file(stage, CSV), self.file(stage, EVENTS)]
            .iter()
            .try_for_each(|path| files::remove_if_present(path))
    }

    /// For people to read and reuse. The stages' own files are what counts.
    pub fn write_config(&self, config: &Config) -> Result<()> {
        files::write_atomically(&self.root.join("config.toml"), toml::to_string(config)?.as_bytes())
    }
}
