//! What the networks are given beside the fields: masks, static fields and parameters, as more channels.

use serde::{Deserialize, Serialize};

use super::{Clip, Dataset, Layout, Normalisation};

/// Positive values that span this factor are taken as logarithms, since their ratios are what matters.
const WIDE_RANGE: f64 = 4.0;

/// What a parameter's training range is scaled to span.
const SPREAD: f64 = 3.0;

/// Of a network's input: the fields, a mask for each if `masked`, then the static fields and the parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Channels {
    pub fields: usize,
    pub masked: bool,
    /// All after the fields.
    pub context: usize,
}

impl Channels {
    pub fn of(layout: &Layout, masked: bool) -> Self {
        let context = usize::from(masked) * layout.channels() + layout.statics.len() + layout.parameters.len();
        Self { fields: layout.channels(), masked, context }
    }
}

/// What the training split showed of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub masked: bool,
    /// The least and the greatest value of each parameter.
    pub ranges: Vec<[f64; 2]>,
}

impl Context {
    pub fn new(data: &Dataset, train: &[Clip], masked: bool) -> Self {
        let range = |parameter: usize| {
            let values = train.iter().map(|clip| data.parameters[clip.trajectory][parameter]);
            values.fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)])
        };
        Self { masked, ranges: (0..data.layout.parameters.len()).map(range).collect() }
    }

    /// Whether a value is outside the training range by over a tenth of that.
    pub fn is_novel(&self, parameter: usize, value: f64) -> bool {
        let [low, high] = self.ranges[parameter];
        if low == high { value != low } else { f64::from(self.scaled(parameter, value).abs()) > 0.6 * SPREAD }
    }

    pub fn scale(&self, parameter: usize) -> ParameterScale {
        let [low, high] = self.ranges[parameter];
        let flat = ParameterScale { low, logarithmic: low > 0.0 && high >= WIDE_RANGE * low, gain: 0.0, offset: 0.0 };
        if low == high {
            flat
        } else {
            ParameterScale { gain: SPREAD / flat.warped(high), offset: -0.5 * SPREAD, ..flat }
        }
    }

    /// A parameter's value as the networks see it: over the training range, about as spread as the fields.
    pub fn scaled(&self, parameter: usize, value: f64) -> f32 {
        let scale = self.scale(parameter);
        (scale.gain * scale.warped(value) + scale.offset) as f32
    }
}

/// `gain · warped(value) + offset`.
pub struct ParameterScale {
    pub low: f64,
    pub logarithmic: bool,
    pub gain: f64,
    pub offset: f64,
}

impl ParameterScale {
    /// Below the range the logarithm goes on straight, so that any value has an image.
    fn warped(&self, value: f64) -> f64 {
        let ratio = value / self.low;
        if self.logarithmic { ratio.max(1.0).ln() + ratio.min(1.0) - 1.0 } else { value - self.low }
    }
}

/// Between frames as they are stored and as the networks take and give them.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    pub channels: Channels,
    /// Of the fields and the static fields.
    pub normalisation: &'a Normalisation,
    pub context: &'a Context,
}

impl Scaling<'_> {
    pub fn input(&self, mut frame: Vec<f32>, parameters: &[f64]) -> Vec<f32> {
        let Channels { fields, masked, context } = self.channels;
        let stored = masked.then(|| frame.clone());
        self.normalisation.apply(&mut frame);
        if context == 0 {
            return frame;
        }
        let parameters: Vec<f32> =
            parameters.iter().enumerate().map(|(index, &value)| self.context.scaled(index, value)).collect();
        let width = self.normalisation.mean.len();
        let mut input = Vec::with_capacity(frame.len() / width * (fields + context));
        for (index, cell) in frame.chunks_exact(width).enumerate() {
            input.extend(&cell[..fields]);
            input.extend(
                stored
                    .iter()
                    .flat_map(|stored| &stored[index * width..][..fields])
                    .map(|value| f32::from(!value.is_nan())),
            );
            input.extend(cell[fields..].iter().chain(&parameters));
        }
        input
    }

    /// The fields in physical units, from values with `width` channels.
    pub fn output(&self, mut values: Vec<f32>, width: usize) -> Vec<f32> {
        let fields = self.channels.fields;
        if width > fields {
            values = values.chunks_exact(width).flat_map(|cell| &cell[..fields]).copied().collect();
        }
        self.normalisation.clone().widened(fields).undo(&mut values);
        values
    }
}
