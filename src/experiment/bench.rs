//! Times whole optimiser steps on random inputs.

use std::time::Instant;

use anyhow::{Context, Result};
use rand::RngExt;
use rand_distr::StandardNormal;
use serde::Serialize;

use super::Experiment;
use crate::config::Stage;
use crate::device::Chosen;
use crate::model::Model;
use crate::progress::Progress;
use crate::train::Learner;
use crate::{memory, ops, random};

/// Steps are timed until there are at least this many, over at least this long, after one to warm up.
const MIN_STEPS: usize = 5;
const MIN_SECONDS: f64 = 2.0;

#[derive(Serialize)]
pub struct Timing {
    pub parameters: usize,
    pub batch: usize,
    pub unroll: usize,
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
        let (settings, network) = (self.config.train(stage), self.network(stage)?);
        let batch = batch.unwrap_or(settings.batch);
        self.check_memory(stage, batch, device)?;
        let mut random = random::generator(self.config.seed, "bench", 0);
        let mut noise = |_| (0..batch * network.input.values()).map(|_| random.sample(StandardNormal)).collect();
        let window: Vec<Vec<f32>> = (0..=settings.unroll).map(&mut noise).collect();

        ops::release_idle_buffers();
        device.device.memory_cleanup();
        progress.begin(stage.key(), 0.0);
        let (seconds, host_bytes) = memory::peak_during(|| {
            let mut learner = Learner::new(Model::initial(network.clone(), self.config.seed, &device.device), settings);
            let (mut seconds, mut done) = (Vec::new(), 0.0);
            while done < 1.0 {
                progress.check_stop()?;
                let (window, started) = (window.clone(), Instant::now());
                let loss = learner.step(window, seconds.len() + 1, 1.0);
                loss.with_context(|| {
                    format!("the {stage}'s loss is NaN or infinite; lower {stage}.train.learning_rate")
                })?;
                device.device.sync()?;
                seconds.push(started.elapsed().as_secs_f64());
                done =
                    ((seconds.len() - 1) as f64 / MIN_STEPS as f64).min(seconds[1..].iter().sum::<f64>() / MIN_SECONDS);
                progress.advance(done.min(1.0), &format!("step {}", seconds.len()));
            }
            anyhow::Ok(seconds.split_off(1))
        });
        let mut seconds = seconds?;
        seconds.sort_by(f64::total_cmp);
        let device_bytes =
            device.device.memory_pool_usage().filter(|_| !device.is_cpu).map(|usage| usage.bytes_reserved);
        Ok(Timing {
            parameters: network.parameter_count(),
            batch,
            unroll: settings.unroll,
            step_s: seconds[seconds.len() / 2],
            peak_bytes: device_bytes.unwrap_or(host_bytes as u64),
        })
    }
}
