//! Each command's job, and its result as text and as JSON.

use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;
use serde_json::{Value, json};

use super::arguments::{Arguments, Command, ConfigArgument};
use super::{Output, devices, inspection, tables};
use crate::config::{Config, Stage};
use crate::device::{self, Chosen};
use crate::experiment::{Experiment, Redo, Request, RolloutRequest, TrainedRun, compare};
use crate::progress::Progress;
use crate::run::{RunFolder, State};
use crate::{ranks, threads};

pub(super) fn dispatch(arguments: &Arguments, progress: &dyn Progress) -> Result<Output> {
    let &Arguments { ref command, ref sets, overwrite, further, .. } = arguments;
    let redo = Redo { overwrite, further };
    let experiment = |ConfigArgument { config }: &ConfigArgument,
                      job: &(dyn Fn(&Experiment, &Chosen) -> Result<Output> + Sync)| {
        let request = Request::load(config, sets)?;
        on_device(&request.config, |device| job(&request.resolve()?, device))
    };
    let scored = |experiment: &Experiment, device: &Chosen| {
        if !ranks::leads() {
            return Ok(Output::default());
        }
        let mut run = TrainedRun::open(&experiment.config.run, &[])?;
        run.data_is_at(&experiment.config.data);
        evaluate(&run, None, None, device, progress)
    };
    match command {
        Command::Run(config) => experiment(config, &|experiment, device| {
            experiment.run(redo, device, progress)?;
            scored(experiment, device)
        }),
        Command::BenchFno(config) | Command::BenchResnet(config) => experiment(config, &|experiment, device| {
            let stage = if matches!(command, Command::BenchFno(_)) { Stage::Fno } else { Stage::Resnet };
            experiment.train_baseline(stage, redo, device, progress)?;
            scored(experiment, device)
        }),
        Command::TrainAe(config) => {
            experiment(config, &|experiment, device| train(experiment, Stage::Autoencoder, redo, device, progress))
        }
        Command::TrainProp(config) => {
            experiment(config, &|experiment, device| train(experiment, Stage::Propagator, redo, device, progress))
        }
        Command::Bench { config, network, batch } => {
            experiment(config, &|experiment, device| bench(experiment, *network, *batch, device, progress))
        }
        Command::Generate(ConfigArgument { config }) => {
            let request = Request::load(config, sets)?;
            let shape = threads::with_pool(request.config.threads, || request.generate(overwrite, progress))?;
            Ok(written(&request.config.data.path, &shape))
        }
        Command::Config(ConfigArgument { config }) => {
            let experiment = Request::load(config, sets)?.resolve()?;
            Stage::ALL.into_iter().try_for_each(|stage| experiment.network(stage).map(drop))?;
            let table = toml::Table::try_from(&experiment.config)?;
            Ok(Output { text: toml::to_string(&table)?, json: json!(table) })
        }
        Command::Inspect { source } => {
            let request = Request::load(source, sets)?;
            let found = threads::with_pool(request.config.threads, || request.inspect(progress))?;
            Ok(Output { text: inspection::describe(&found), json: json!(found) })
        }
        Command::Convert { source, file } => {
            let request = Request::load(source, sets)?;
            Ok(written(
                file,
                &threads::with_pool(request.config.threads, || request.convert(file, overwrite, progress))?,
            ))
        }
        Command::Eval { run, data, members } => {
            let run = TrainedRun::open(run, sets)?;
            on_device(&run.config, |device| evaluate(&run, data.as_deref(), *members, device, progress))
        }
        Command::Compare { runs, data } => {
            let runs = runs.iter().map(|run| TrainedRun::open(run, sets)).collect::<Result<Vec<_>>>()?;
            on_device(&runs[0].config, |device| {
                let comparison = compare(&runs, data.as_deref(), &device.device, progress)?;
                let runs: Value = comparison.reports.iter().map(|(run, report)| (run.clone(), json!(report))).collect();
                let json = json!({ "runs": runs, "plot": comparison.plot.to_string_lossy() });
                Ok(Output { text: tables::comparison(&comparison), json })
            })
        }
        Command::Export { run, dir, model } => {
            let paths = TrainedRun::open(run, sets)?.export(model.stage(), dir, overwrite)?;
            let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            Ok(Output {
                text: paths.join("\n"),
                json: json!({ "encoder": paths[0], "propagator": paths[1], "decoder": paths[2] }),
            })
        }
        &Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "latentpde", &mut script);
            let text = String::from_utf8(script)?;
            Ok(Output { json: json!({ "script": text }), text })
        }
        &Command::Devices { check } => devices::list(sets, check, progress),
        &Command::Rollout { ref run, steps, ref output, ref input, start, ref parameters, members, model } => {
            let stage = model.stage();
            let (run, request) = (
                TrainedRun::open(run, sets)?,
                RolloutRequest { input: input.as_deref(), start, steps, output, stage, members, parameters, overwrite },
            );
            on_device(&run.config, |device| {
                let mut result = written(output, &run.rollout(&request, &device.device, progress)?);
                if let Some(path) = request.spread_path() {
                    result.text += &format!("\n{}: the spread", path.display());
                    result.json["spread"] = path.to_string_lossy().into();
                }
                Ok(result)
            })
        }
    }
}

fn on_device(config: &Config, job: impl FnOnce(&Chosen) -> Result<Output> + Send) -> Result<Output> {
    threads::with_pool(config.threads, || job(&device::open(config.device, config.precision)?))
}

fn written(path: &Path, shape: &[usize]) -> Output {
    Output {
        text: format!("{}: {shape:?}", path.display()),
        json: json!({ "path": path.to_string_lossy(), "shape": shape }),
    }
}

fn train(
    experiment: &Experiment,
    stage: Stage,
    redo: Redo,
    device: &Chosen,
    progress: &dyn Progress,
) -> Result<Output> {
    experiment.train_stage(stage, redo, device, progress)?;
    let folder = RunFolder::new(&experiment.config.run);
    let history = folder.load(stage, State::Finished)?.map(|saved| saved.record.history).unwrap_or_default();
    let path = folder.path(stage, State::Finished).display().to_string();
    let json = json!({ "weights": path, "steps": history.steps, "train_s": history.seconds, "validation_rel_l2": history.best_validation });
    Ok(Output { text: path, json })
}

fn evaluate(
    run: &TrainedRun,
    source: Option<&Path>,
    members: Option<usize>,
    device: &Chosen,
    progress: &dyn Progress,
) -> Result<Output> {
    let (report, folder) = run.evaluate(source, members, &device.device, progress)?;
    Ok(Output { text: tables::scores(&report, &folder), json: json!(report) })
}

fn bench(
    experiment: &Experiment,
    only: Option<Stage>,
    batch: Option<usize>,
    device: &Chosen,
    progress: &dyn Progress,
) -> Result<Output> {
    progress.note(&device.describe());
    let stages = only.map_or(Stage::MAIN.to_vec(), |only| vec![only]).into_iter();
    let timings = stages
        .map(|stage| Ok((stage, experiment.bench(stage, batch, device, progress)?)))
        .collect::<Result<Vec<_>>>()?;
    let networks: Value = timings.iter().map(|(stage, timing)| (stage.key(), json!(timing))).collect();
    Ok(Output {
        text: tables::timings(&timings),
        json: json!({ "device": device.name, "precision": device.format.to_string(), "networks": networks }),
    })
}
