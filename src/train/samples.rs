//! Where batches come from: the data's frames, or their cached latents.

use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use rand::RngExt;
use rayon::prelude::*;

use crate::config::Train;
use crate::data::{Clip, Dataset, Normalisation, Symmetry, SymmetryGroup};
use crate::evaluate::inference_batch;
use crate::model::Model;
use crate::progress::Progress;
use crate::random::{self, Random};
use crate::run::DataRecord;
use crate::{memory, ops};

/// Under a budget in minutes, no further copy is cached once this share of it is gone.
const CACHING_SHARE: f64 = 0.2;

pub trait Samples {
    /// A batch of normalised inputs, then a batch of targets for each unrolled step.
    fn draw(&self, batch: usize, random: &mut Random) -> Result<Vec<Vec<f32>>>;
}

/// The training frames, each window under a symmetry of its own.
pub struct Frames<'a> {
    data: &'a Dataset,
    record: &'a DataRecord,
    symmetries: SymmetryGroup,
    /// Frames after the first in a window. With none, the input is also the target.
    ahead: usize,
}

/// A frame of the data, transformed.
type Pick = (usize, usize, Symmetry);

impl<'a> Frames<'a> {
    pub fn new(data: &'a Dataset, record: &'a DataRecord, augment: bool, ahead: usize) -> Result<Self> {
        let symmetries = if augment { SymmetryGroup::of(&data.layout)? } else { SymmetryGroup::trivial() };
        Ok(Self { data, record, symmetries, ahead })
    }

    fn clips(&self) -> &[Clip] {
        &self.record.split.train
    }

    fn read(&self, picks: &[Pick]) -> Result<Vec<f32>> {
        let len = self.data.layout.frame_len();
        let mut values = vec![0.0; picks.len() * len];
        values.par_chunks_mut(len).zip(picks).try_for_each_init(
            || vec![0.0; len],
            |stored, (frame, (trajectory, time, symmetry))| {
                self.data.read(*trajectory, *time, stored)?;
                symmetry.apply(&self.data.layout.grid, stored, frame);
                self.record.normalisation.apply(frame);
                anyhow::Ok(())
            },
        )?;
        Ok(values)
    }
}

impl Samples for Frames<'_> {
    fn draw(&self, batch: usize, random: &mut Random) -> Result<Vec<Vec<f32>>> {
        let pick = |_| {
            let clip = self.clips()[random.random_range(0..self.clips().len())];
            (
                clip.trajectory,
                clip.start + random.random_range(0..clip.frames - self.ahead),
                self.symmetries.draw(random),
            )
        };
        let starts: Vec<Pick> = (0..batch).map(pick).collect();
        let later = |step| {
            starts.iter().map(|&(trajectory, time, symmetry)| (trajectory, time + step, symmetry)).collect::<Vec<_>>()
        };
        let mut window = (0..=self.ahead).map(|step| self.read(&later(step))).collect::<Result<Vec<_>>>()?;
        if self.ahead == 0 {
            window.push(window[0].clone());
        }
        Ok(window)
    }
}

/// The normalised latents of several symmetric copies of each training trajectory.
pub struct Latents {
    pub normalisation: Normalisation,
    /// For each copy, `[clip, frame, latent]`.
    copies: Vec<Vec<f32>>,
    latent_len: usize,
    clips: usize,
    frames: usize,
    unroll: usize,
}

impl Latents {
    pub fn encode(
        frames: &Frames,
        autoencoder: &Model,
        copies: usize,
        settings: &Train,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (network, clips, started) = (&autoencoder.network, frames.clips(), Instant::now());
        let (latent_len, copies) = (network.latent.values(), copies.min(frames.symmetries.len()));
        let copy_len = clips.len() * clips[0].frames * latent_len;
        let bytes = (4 * copies * copy_len) as u64;
        ensure!(
            bytes <= memory::total_bytes() * 3 / 4,
            "the cached latents need {}, and the machine has {}; lower propagator.copies or autoencoder.latent_channels",
            DecimalBytes(bytes),
            DecimalBytes(memory::total_bytes())
        );

        progress.begin("latents", 0.0);
        let mut cache = Vec::new();
        while cache.len() < copies {
            let mut random = random::generator(seed, "copies", cache.len());
            let picks = clips.iter().flat_map(|clip| {
                let symmetry = if cache.is_empty() { Symmetry::IDENTITY } else { frames.symmetries.draw(&mut random) };
                (clip.start..clip.start + clip.frames).map(move |time| (clip.trajectory, time, symmetry))
            });
            let mut copy = Vec::with_capacity(copy_len);
            for picks in picks.collect::<Vec<_>>().chunks(inference_batch(network)) {
                progress.check_stop()?;
                copy.extend(ops::values(
                    autoencoder.encode(network.input.field(frames.read(picks)?, &autoencoder.device())),
                ));
                let done = (cache.len() * copy_len + copy.len()) as f64 / (copies * copy_len) as f64;
                progress.advance(done, &format!("copy {} of {copies}", cache.len() + 1));
            }
            cache.push(copy);
            if settings.minutes.is_some_and(|minutes| started.elapsed().as_secs_f64() > CACHING_SHARE * 60.0 * minutes)
            {
                break;
            }
        }
        let normalisation = Normalisation::with_shared_scale(&cache[0], network.latent.channels);
        cache.par_iter_mut().for_each(|copy| normalisation.apply(copy));
        Ok(Self {
            normalisation,
            copies: cache,
            latent_len,
            clips: clips.len(),
            frames: clips[0].frames,
            unroll: settings.unroll,
        })
    }
}

impl Samples for Latents {
    fn draw(&self, batch: usize, random: &mut Random) -> Result<Vec<Vec<f32>>> {
        let mut window = vec![Vec::new(); self.unroll + 1];
        for _ in 0..batch {
            let copy = &self.copies[random.random_range(0..self.copies.len())];
            let first =
                random.random_range(0..self.clips) * self.frames + random.random_range(0..self.frames - self.unroll);
            for (values, latent) in window.iter_mut().zip(copy[first * self.latent_len..].chunks_exact(self.latent_len))
            {
                values.extend_from_slice(latent);
            }
        }
        Ok(window)
    }
}
