//! The names, coordinates and units that go from a source to what is written of it.

use std::ops::Range;

use super::coordinate::{mean_step, uneven_steps};
use super::formats::Attributes;
use super::{Clip, Coordinate, Dataset, Layout};

/// What the source calls its axes, and says of them and of its channels.
#[derive(Clone)]
pub struct Labels {
    pub trajectory: String,
    pub time: Coordinate,
    pub space: Vec<Coordinate>,
    pub channels: Vec<Attributes>,
}

impl Labels {
    /// For data that has no names of its own.
    pub fn plain(layout: &Layout) -> Self {
        let named = |name: String| Coordinate { name, ..Coordinate::default() };
        let space = layout.axis_names.iter().map(|letter| named(letter.to_string())).collect();
        Self { trajectory: "trajectory".into(), time: named("time".into()), space, channels: Vec::new() }
    }
}

impl Dataset {
    /// For these steps from the starts of `clips`. Where those are at different times, or at none, time counts from 0.
    pub fn labels_from(&self, clips: &[Clip], steps: Range<usize>) -> Labels {
        let times = |clip: &Clip| self.times[clip.trajectory].get(clip.start..).unwrap_or_default();
        let (mut time, mut known) = (self.labels.time.clone(), times(&clips[0]));
        if known.is_empty() || clips.iter().any(|clip| times(clip).first() != known.first()) {
            let unit = time.text("units").split(" since ").next().filter(|unit| !unit.is_empty());
            (time.attributes, known) =
                (unit.map(|unit| ("units".to_owned(), unit.into())).into_iter().collect(), &[0.0]);
        }
        // Predictions keep to even steps, whatever the source's frames do.
        let last = uneven_steps(known).next().filter(|_| steps.start > 0).map_or(known.len(), |(place, _)| place) - 1;
        let step = mean_step(&self.times[clips[0].trajectory]).or(self.layout.time_step).unwrap_or(1.0);
        time.values = steps.map(|index| known[index.min(last)] + index.saturating_sub(last) as f64 * step).collect();
        Labels { time, ..self.labels.clone() }
    }
}
