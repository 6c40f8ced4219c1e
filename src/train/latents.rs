//! The latents of the training frames, cached in a file so that they need not fit in memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use rand::RngExt;
use rayon::prelude::*;

use super::{Frames, Samples};
use crate::config::Config;
use crate::data::{Moments, Normalisation, Symmetry};
use crate::evaluate::inference_batch;
use crate::model::{Model, Part};
use crate::progress::Progress;
use crate::random::{self, Random};
use crate::{files, ops};

/// Under a budget in minutes, no further copy is cached once this share of it is gone.
const CACHING_SHARE: f64 = 0.2;

/// Several symmetric copies of each training trajectory.
pub struct Latents {
    pub normalisation: Normalisation,
    /// `[copy, clip, frame, latent]`. It has no name, so it goes with the process however that ends.
    file: Mutex<File>,
    latent_len: usize,
    copies: usize,
    clips: usize,
    frames: usize,
    unroll: usize,
}

impl Latents {
    pub fn encode(frames: &Frames, autoencoder: &Model, config: &Config, folder: &Path, progress: &dyn Progress) -> Result<Self> {
        let (network, clips, started) = (&autoencoder.network, frames.clips(), Instant::now());
        let (latent_len, settings) = (network.latent.values(), &config.propagator.train);
        let (wanted, copy_len) = (config.propagator.copies.min(frames.symmetries.len()), clips.len() * clips[0].frames);
        let failure = "cannot cache the latents (propagator.copies and autoencoder.latent_channels set their size)";
        files::check_free_space(&folder.join("latents"), (4 * wanted * copy_len * latent_len) as u64).context(failure)?;
        let mut file = tempfile::tempfile_in(folder).context(failure)?;

        progress.begin("latents", 0.0);
        let (mut copies, mut moments) = (0, Vec::new());
        let has_time = || settings.minutes.is_none_or(|minutes| started.elapsed().as_secs_f64() <= CACHING_SHARE * 60.0 * minutes);
        while copies == 0 || (copies < wanted && has_time()) {
            let mut random = random::generator(config.seed, "copies", copies);
            let picks = clips.iter().flat_map(|clip| {
                let symmetry = if copies == 0 { Symmetry::IDENTITY } else { frames.symmetries.draw(&mut random) };
                (clip.start..clip.start + clip.frames).map(move |time| (clip.trajectory, time, symmetry))
            });
            let mut done = copies * copy_len;
            for picks in picks.collect::<Vec<_>>().chunks(inference_batch(network)) {
                progress.check_stop()?;
                let field = network.input.field(frames.read(picks)?, &autoencoder.device());
                let latents = ops::values(autoencoder.part(Part::Encoder, field));
                file.write_all(bytemuck::cast_slice(&latents)).context(failure)?;
                if copies == 0 {
                    moments.par_extend(latents.par_chunks(latent_len).map(|latent| Moments::of(latent, network.latent.channels)));
                }
                done += picks.len();
                progress.advance(done as f64 / (wanted * copy_len) as f64, &format!("copy {} of {wanted}", copies + 1));
            }
            copies += 1;
        }
        Ok(Self {
            normalisation: Normalisation::with_shared_scale(&moments),
            file: Mutex::new(file),
            latent_len,
            copies,
            clips: clips.len(),
            frames: clips[0].frames,
            unroll: settings.unroll,
        })
    }
}

impl Samples for Latents {
    fn draw(&self, batch: usize, random: &mut Random) -> Result<Vec<Vec<f32>>> {
        let (mut window, len) = (vec![vec![0.0; batch * self.latent_len]; self.unroll + 1], self.latent_len);
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        for sample in 0..batch {
            let clip = random.random_range(0..self.copies) * self.clips + random.random_range(0..self.clips);
            let first = clip * self.frames + random.random_range(0..self.frames - self.unroll);
            file.seek(SeekFrom::Start((4 * first * len) as u64))?;
            for values in &mut window {
                file.read_exact(bytemuck::cast_slice_mut(&mut values[sample * len..][..len])).context("cannot read the cached latents")?;
            }
        }
        drop(file);
        window.par_iter_mut().flat_map(|values| values.par_chunks_mut(len).with_min_len((1 << 16) / len)).for_each(|latent| self.normalisation.apply(latent));
        Ok(window)
    }
}
