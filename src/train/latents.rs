//! The latents of the training frames, cached in a file so that they need not fit in memory.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use rand::RngExt;
use rayon::prelude::*;

use super::clips::Numbering;
use super::samples::{Frames, Pick, Samples};
use crate::config::Config;
use crate::data::{Moments, Normalisation, Symmetry};
use crate::evaluate::inference_batch;

use crate::model::{Model, Network, Part};
use crate::ops;
use crate::progress::Progress;
use crate::random::{self, Random};
use crate::ranks;
use crate::spool::Spool;

/// Under a budget in minutes, no further copy is cached once this share of it is gone.
const CACHING_SHARE: f64 = 0.2;
/// Latent cells over which the answer to noise is measured.
const NOISE_CELLS: usize = 1024;
/// Values that are worth a task of their own.
const TASK_LEN: usize = 1 << 16;

/// Several symmetric copies of each training trajectory.
pub struct Latents {
    pub normalisation: Normalisation,
    /// `[copy, clip, frame, latent]`.
    file: Spool,
    latent_len: usize,
    copies: usize,
    numbering: Numbering,
}

impl Latents {
    pub fn encode(
        frames: &Frames,
        autoencoder: &Model,
        config: &Config,
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (network, numbering, started) = (&autoencoder.network, frames.numbering.clone(), Instant::now());
        let (latent_len, settings) = (network.latent.values(), &config.propagator.train);
        let (wanted, copy_len) = (config.propagator.copies.min(frames.symmetries.len()), frames.frames());
        let failure = "cannot cache the latents (propagator.copies and autoencoder.latent_channels set their size)";
        let file = Spool::new(folder, wanted * copy_len, latent_len, failure)?;

        progress.begin("latents", 0.0);
        let (mut copies, mut moments) = (0, Vec::new());
        let has_time =
            || settings.minutes.is_none_or(|minutes| started.elapsed().as_secs_f64() <= CACHING_SHARE * 60.0 * minutes);
        while copies == 0 || (copies < wanted && ranks::agree(has_time())) {
            let mut random = random::generator(config.seed, "copies", copies);
            let symmetries = numbering.clips.iter().flat_map(|clip| {
                let symmetry = if copies == 0 { Symmetry::IDENTITY } else { frames.symmetries.draw(&mut random) };
                std::iter::repeat_n(symmetry, clip.frames)
            });
            let picks = symmetries.enumerate().map(|(frame, symmetry)| Pick { frame, symmetry });
            let mut done = copies * copy_len;
            for picks in picks.collect::<Vec<_>>().chunks(inference_batch(network)) {
                progress.check_stop()?;
                let field = network.input.field(frames.read(picks)?, &autoencoder.device());
                let latents = ops::values(autoencoder.part(Part::Encoder, field));
                file.write(done, &latents)?;
                if copies == 0 {
                    moments.par_extend(
                        latents.par_chunks(latent_len).map(|latent| Moments::of(latent, network.latent.channels)),
                    );
                }
                done += picks.len();
                progress.advance(done as f64 / (wanted * copy_len) as f64, &format!("copy {} of {wanted}", copies + 1));
            }
            copies += 1;
        }
        Ok(Self {
            normalisation: Normalisation::with_relative_scales(
                &Moments::pooled(&moments.iter().collect::<Vec<_>>()),
                &relative_scales(autoencoder, config),
            ),
            file,
            latent_len,
            copies,
            numbering,
        })
    }
}

/// Of the latent's own channels. Learned ones come out at any size, which would set their weight in the loss against
/// the means. So they are sized by how strongly each answers to white noise.
fn relative_scales(autoencoder: &Model, config: &Config) -> Vec<f64> {
    let Network { input, latent, fields, .. } = &*autoencoder.network;
    let own = latent.channels - latent.context;
    if !config.autoencoder.means {
        return vec![1.0; own];
    }
    let samples = NOISE_CELLS.div_ceil(latent.grid.cells());
    let noise = random::noise(&mut random::generator(config.seed, "latent scales", 0), samples * input.values());
    let answer = ops::values(autoencoder.part(Part::Encoder, input.field(noise, &autoencoder.device())));
    let deviations = Normalisation::of(&Moments::of(&answer, latent.channels)).deviation;
    let typical = |channels: &[f64]| {
        (channels.iter().map(|deviation| deviation * deviation).sum::<f64>() / channels.len() as f64).sqrt()
    };

    let learned = typical(&deviations[*fields..own]) / typical(&deviations[..*fields]);
    (0..own).map(|channel| if channel < *fields { 1.0 } else { learned }).collect()
}

impl Samples for Latents {
    fn frames(&self) -> usize {
        self.copies * self.numbering.frames()
    }

    fn pick(&self, ahead: usize, random: &mut Random) -> Pick {
        Pick::plain(random.random_range(0..self.copies) * self.numbering.frames() + self.numbering.draw(ahead, random))
    }

    fn read(&self, picks: &[Pick]) -> Result<Vec<f32>> {
        let len = self.latent_len;
        let mut values = vec![0.0; picks.len() * len];
        values.par_chunks_mut(len).zip(picks).with_min_len(TASK_LEN / len).try_for_each(|(latent, pick)| {
            self.file.read(pick.frame, latent).map(|()| self.normalisation.apply(latent))
        })?;
        Ok(values)
    }

    fn normalisation(&self) -> Normalisation {
        self.normalisation.clone()
    }
}
