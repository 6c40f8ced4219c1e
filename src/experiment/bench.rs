//! Times whole optimiser steps on random inputs.

use std::time::Instant;

use anyhow::{Result, ensure};

use serde::Serialize;

use super::Experiment;
use crate::config::{Stage, Train};
use crate::device::Chosen;
use crate::model::Model;
use crate::ops::Inputs;
use crate::progress::Progress;
use crate::random::noise;
use crate::train::{Learner, check_memory};
use crate::{memory, random, ranks};

/// Steps are timed until there are at least this many, over at least this long, after one to warm up.
const MIN_STEPS: usize = 5;
const MIN_SECONDS: f64 = 2.0;

#[derive(Serialize)]
pub struct Timing {
    pub parameters: usize,
    pub batch: usize,
    pub unroll: usize,
    /// In which the batch is taken.
    pub passes: usize,
    /// Up to the end of the first step: on a GPU, mostly compiling or loading kernels.
    pub startup_s: f64,
    /// The median.
    pub step_s: f64,
    /// Main memory on the CPU; on a GPU, what its pool has reserved.
    pub peak_bytes: u64,
}

impl Experiment {
    pub fn bench(
        &self,
        stage: Stage,
        batch: Option<usize>,
        device: &Chosen,
        progress: &dyn Progress,
    ) -> Result<Timing> {
        let (stated, network, begun) = (self.config.train(stage), self.network(stage)?, Instant::now());
        let batch = batch.unwrap_or(stated.batch);
        let settings = Train { batch, ..stated.clone() };
        check_memory(stage, &network, &settings, device)?;
        let mut random = random::generator(self.config.seed, "bench", 0);

        device.release_memory();
        progress.begin(stage.key(), 0.0);
        let (timed, host_bytes) = memory::peak_during(|| {
            let model = Model::initial(network.clone(), self.config.seed, &device.device);
            let mut learner = Learner::new(model, &settings, device, None)?;
            let len = ranks::share_of(batch).len() / learner.passes * network.input.values();
            learner.prepare(Inputs::Values((0..=settings.unroll).map(|_| noise(&mut random, len)).collect()), progress);
            let (mut seconds, mut startup_s, mut done) = (Vec::new(), None, 0.0);
            while ranks::agree(done < 1.0) {
                progress.check_stop()?;
                let started = Instant::now();
                (0..learner.passes).for_each(|_| learner.learn());
                learner.update(seconds.len() + 1, 1.0);
                device.device.sync()?;
                seconds.push(started.elapsed().as_secs_f64());
                startup_s.get_or_insert_with(|| begun.elapsed().as_secs_f64());
                done =
                    ((seconds.len() - 1) as f64 / MIN_STEPS as f64).min(seconds[1..].iter().sum::<f64>() / MIN_SECONDS);
                progress.advance(done.min(1.0), &format!("step {}", seconds.len()));
            }
            ensure!(
                learner.take_tally().diverged.is_none(),
                "the {stage}'s loss is NaN or infinite; lower {stage}.train.learning_rate"
            );
            let device_bytes = device.device.memory_pool_usage().map(|usage| usage.bytes_reserved);
            Ok((seconds.split_off(1), startup_s.unwrap_or_default(), learner.passes, device_bytes))
        });
        let (mut seconds, startup_s, passes, device_bytes) = timed?;
        seconds.sort_by(f64::total_cmp);

        Ok(Timing {
            parameters: network.parameter_count(),
            batch,
            unroll: settings.unroll,
            passes,
            startup_s,
            step_s: seconds[seconds.len() / 2],
            peak_bytes: device_bytes.unwrap_or(host_bytes as u64),
        })
    }
}
