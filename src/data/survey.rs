//! One look at each frame: its statistics, and whatever about it the user should know.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::coordinate::uneven_steps;
use super::{Clip, Dataset, Envelope, FrameId, Look, Moments, Normalisation, Split, counter};
use crate::grid::Boundary;
use crate::progress::Progress;

/// A step in time this many times the usual one has skipped a frame.
const GAP: f64 = 1.5;
/// Of each kind of finding.
const EXAMPLES: usize = 3;

struct Summary {
    moments: Moments,
    looks: Vec<Look>,
    hash: u64,
    /// A hash of which of the fields' cells are missing, if any are.
    holes: Option<u64>,
    /// A field has no value at all.
    missing: bool,
}

pub struct Survey<'a> {
    data: &'a Dataset,
    frames: BTreeMap<FrameId, Summary>,
}

impl<'a> Survey<'a> {
    pub fn of(data: &'a Dataset, clips: &[Clip], progress: &dyn Progress) -> Result<Self> {
        let ids: Vec<FrameId> = clips.iter().flat_map(Clip::ids).collect();
        let (layout, tick) = (&data.layout, counter("reading", ids.len(), progress));
        let summaries = data.map_frames(&ids, |_, frame| {
            let moments = Moments::of(&frame, layout.stored_channels());
            let counts = || moments.0[..layout.channels()].iter().map(|channel| channel.count);
            let holes = counts().any(|count| count < layout.grid.cells());
            let holes = holes.then(|| xxh3_64(&frame.iter().map(|value| u8::from(value.is_nan())).collect::<Vec<_>>()));
            let missing = counts().any(|count| count == 0);
            let looks = Look::of(&frame, &moments, &layout.grid);
            tick().map(|()| Summary { looks, hash: xxh3_64(bytemuck::cast_slice(&frame)), holes, missing, moments })
        })?;
        Ok(Self {
            data,
            frames: ids.into_iter().zip(summaries).map(|(id, summary)| Ok((id, summary?))).collect::<Result<_>>()?,
        })
    }

    /// Of a survey of all frames.
    pub fn fingerprint(&self) -> String {
        self.data.digest(self.data.fingerprinted().iter().map(|id| self.frames[id].hash).collect())
    }

    /// The stretches of `clips` that have a step to take, and no frame missing.
    pub fn unbroken(&self, clips: &[Clip]) -> Vec<Clip> {
        let mut stretches: Vec<Clip> = Vec::new();
        for clip in clips {
            let gaps = uneven_steps(&self.data.times[clip.trajectory]).filter(|&(_, ratio)| ratio > GAP);
            let (gaps, mut open): (Vec<usize>, _) = (gaps.map(|(time, _)| time).collect(), false);
            for id @ (trajectory, start) in clip.ids() {
                let missing = self.frames.get(&id).is_some_and(|frame| frame.missing);
                match stretches.last_mut() {
                    _ if missing => {}
                    Some(last) if open && gaps.binary_search(&start).is_err() => last.frames += 1,
                    _ => stretches.push(Clip { trajectory, start, frames: 1 }),
                }
                open = !missing;
            }
        }
        stretches.retain(|clip| clip.frames >= 2);
        stretches
    }

    pub fn mend(&self, split: &Split) -> Result<Split> {
        let mend = |clips: &[Clip], purpose: &str| {
            let stretches = self.unbroken(clips);
            ensure!(
                !stretches.is_empty(),
                "no two frames in a row are left {purpose}, since frames are missing (NaN throughout, or skipped in time); see `latentpde inspect`, and leave out empty fields with data.fields, or change the split"
            );
            Ok(stretches)
        };
        Ok(Split {
            train: mend(&split.train, "to train on")?,
            validation: mend(&split.validation, "to validate on")?,
            test: mend(&split.test, "to test on")?,
        })
    }

    fn within<'s>(&'s self, clips: &'s [Clip]) -> impl Iterator<Item = &'s Summary> {
        clips.iter().flat_map(Clip::ids).filter_map(|id| self.frames.get(&id))
    }

    /// Of each stored channel.
    pub fn moments(&self, clips: &[Clip]) -> Moments {
        Moments::pooled(&self.within(clips).map(|frame| &frame.moments).collect::<Vec<_>>())
    }

    pub fn normalisation(&self, clips: &[Clip]) -> Normalisation {
        Normalisation::of(&self.moments(clips))
    }

    pub fn envelope(&self, clips: &[Clip]) -> Envelope {
        Envelope::around(self.within(clips).map(|frame| &frame.looks))
    }

    pub fn has_holes(&self, clips: &[Clip]) -> bool {
        self.within(clips).any(|frame| frame.holes.is_some() && !frame.missing)
    }

    /// Sentences for the user.
    pub fn findings(&self) -> Vec<String> {
        let Dataset { layout, times, labels, unknown_boundaries, .. } = self.data;
        let place = |&(trajectory, time): &FrameId| match layout.trajectories {
            1 => format!("frame {time}"),
            _ => format!("trajectory {trajectory}, frame {time}"),
        };
        let present = || self.frames.iter().filter(|(_, frame)| !frame.missing);
        let pairs = || present().zip(present().skip(1)).filter(|((before, _), (id, _))| before.0 == id.0);
        let missing = self.frames.iter().filter(|(_, frame)| frame.missing).map(|(id, _)| place(id));
        let repeats = pairs().filter(|((_, before), (_, frame))| before.hash == frame.hash);
        let moved =
            pairs().filter(|((_, before), (_, frame))| before.holes != frame.holes).map(|(_, (id, _))| place(id));
        let steps = times
            .iter()
            .enumerate()
            .flat_map(|(trajectory, times)| uneven_steps(times).map(move |(time, ratio)| ((trajectory, time), ratio)));
        let spacing = labels
            .space
            .iter()
            .filter(|axis| uneven_steps(&axis.values).next().is_some())
            .map(|axis| axis.name.clone());
        let mut findings = vec![
            listed("Missing frames, in which a field is NaN throughout, and which no step crosses", missing),
            listed(
                "Repeated frames",
                repeats.map(|((before, _), (id, _))| format!("{} repeats frame {}", place(id), before.1)),
            ),
            listed(
                &format!("Uneven time steps, which are learnt as even ones, or skipped if over {GAP} times the usual"),
                steps.map(|(id, ratio)| format!("{ratio:.2} times the usual before {}", place(&id))),
            ),
            listed("Uneven spacing, which the networks do not see", spacing),
            listed("The missing cells (NaN) change in time, which can mean that a simulation failed", moved),
        ];
        let (cells, holes) = present()
            .flat_map(|(_, frame)| &frame.moments.0[..layout.channels()])
            .fold((0, 0), |(cells, holes), channel| {
                (cells + layout.grid.cells(), holes + layout.grid.cells() - channel.count)
            });
        findings.push((holes > 0).then(|| {
            format!(
                "Missing cells: {:.3}%. They are left out of the loss and the scores.",
                100.0 * holes as f64 / cells as f64
            )
        }));
        findings.push((!unknown_boundaries.is_empty()).then(|| {
            let axes = layout
                .axis_names
                .iter()
                .zip(&layout.grid.boundary)
                .filter(|(axis, _)| unknown_boundaries.contains(axis));
            let axes: Vec<_> = axes
                .map(|(axis, &boundary)| {
                    format!("{axis} {}", if boundary == Boundary::Wall { "ends in walls" } else { "is periodic" })
                })
                .collect();
            format!(
                "The source does not state its boundaries. By its values, {}. If that is wrong, set data.boundary.",
                axes.join(" and ")
            )
        }));
        findings.into_iter().flatten().collect()
    }
}

fn listed(heading: &str, mut items: impl Iterator<Item = String>) -> Option<String> {
    let examples: Vec<String> = items.by_ref().take(EXAMPLES).collect();
    let more =
        Some(items.count()).filter(|&count| count > 0).map(|count| format!("; and {count} more")).unwrap_or_default();
    (!examples.is_empty()).then(|| format!("{heading}: {}{more}.", examples.join("; ")))
}
