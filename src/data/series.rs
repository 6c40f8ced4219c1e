//! Joins the pieces that hold one variable into whole trajectories.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::pieces::Found;
use super::track::{Role, Track};
use crate::config::Files;

pub const MOST_FRAMES: usize = 50_000_000;

/// Consecutive frames of one trajectory of a track.
#[derive(Clone)]
pub struct Segment {
    /// Its index in the source.
    pub piece: usize,
    pub track: Arc<Track>,
    pub trajectory: usize,
    /// Its place in the whole trajectory.
    pub start: usize,
    pub frames: usize,
}

/// One variable of one trajectory.
pub type Series = Vec<Segment>;

pub fn frames(series: &[Segment]) -> usize {
    series.last().map_or(0, |last| last.start + last.frames)
}

/// Whether the files follow each other in time, as opposed to each having trajectories of its own.
fn follow_in_time(holders: &[&Found], files: Option<Files>) -> Result<bool> {
    let mut spans: Vec<_> =
        holders.iter().filter_map(|found| Some((*found.times.first()?, *found.times.last()?, &found.path))).collect();
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    let has_trajectories = holders.iter().any(|found| found.piece.len(Role::Trajectory) > 1);
    Ok(match files.filter(|&files| files != Files::Variables) {
        Some(files) => files == Files::Time,
        None if holders.iter().any(|found| found.piece.is_whole || found.piece.part != holders[0].piece.part) => false,
        None if spans.len() < holders.len() => {
            !has_trajectories && holders.iter().all(|found| found.piece.len(Role::Time) == 1)
        }
        None if spans.iter().all(|span| span.0 == spans[0].0) => false,
        None => match spans.windows(2).find(|pair| pair[1].0 <= pair[0].1) {
            None => true,
            Some(_) if has_trajectories => false,
            Some(pair) => bail!(
                "{} and {} overlap in time, but the files do not all start together; say what they are with --set data.files=trajectories or --set data.files=time",
                pair[0].2.display(),
                pair[1].2.display()
            ),
        },
    })
}

/// Each trajectory of the track called `name`.
pub fn join(pieces: &[Found], name: &str, files: Option<Files>) -> Result<Vec<Series>> {
    let track = |found: &Found| found.piece.tracks.iter().find(|track| track.name == name).cloned().map(Arc::new);
    let mut holders: Vec<_> =
        pieces.iter().enumerate().filter_map(|(index, found)| Some((index, found, track(found)?))).collect();
    let in_time = follow_in_time(&holders.iter().map(|holder| holder.1).collect::<Vec<_>>(), files)?;
    if in_time && holders.iter().all(|holder| !holder.1.times.is_empty()) {
        holders.sort_by(|a, b| a.1.times[0].total_cmp(&b.1.times[0]));
    }
    let (mut all, mut total): (Vec<Series>, usize) = (Vec::new(), 0);
    for (place, (piece, found, track)) in holders.iter().enumerate() {
        let len = |role| if track.roles.contains(&role) { track.len(role) } else { found.piece.len(role) };
        let (trajectories, mut frames) = (len(Role::Trajectory), len(Role::Time));
        total = total.saturating_add(trajectories.saturating_mul(frames.max(1)));
        ensure!(total <= MOST_FRAMES, "{name} has over {MOST_FRAMES} frames, which is the limit");
        // After a restart, the later file has the last word on the times that both have.
        if let Some(next) =
            holders.get(place + 1).filter(|_| in_time && !found.times.is_empty()).and_then(|next| next.1.times.first())
        {
            frames = frames.min(found.times.partition_point(|time| time < next));
        }
        let segment = |trajectory, start| Segment { piece: *piece, track: track.clone(), trajectory, start, frames };
        if !in_time || all.is_empty() {
            all.extend((0..trajectories).map(|trajectory| vec![segment(trajectory, 0)]));
            continue;
        }
        ensure!(
            all.len() == trajectories,
            "{} has {trajectories} trajectories of {name}, but the files before it in time have {}; check data.files",
            found.path.display(),
            all.len()
        );
        for (trajectory, series) in all.iter_mut().enumerate() {
            series.push(segment(trajectory, self::frames(series)));
        }
    }
    Ok(all)
}
