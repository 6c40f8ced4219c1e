//! The optimiser's update in place. Whether to take it, how far to clip and how to scale the loss are decided on
//! the device, so the host need not wait.

use std::collections::VecDeque;

use burn::Tensor;

use burn::tensor::{DType, Device};
use cubecl::future::{DynFut, block_on};
use cubecl::prelude::*;
use cubecl::server::ServerError;

use super::UNITS;
use super::memory::{CubeTensor, buffer, cubes, cubes_for, element, empty, indices, len, overwrite, storage, units};
use super::muon::Muon;
use super::sum::{Rows, cube_sum};
use crate::ops::update::{ADAM_EPSILON, Segment};
use crate::ops::{self, Field, Format, Rule, Tally, UpdateSettings};

pub(super) type Quad = Vector<f32, Const<4>>;

/// Entries of the status. The first is the sum of the losses of the step under way.
const PENDING: usize = 0;
/// What the gradient is multiplied by; 0 if the step is not to be taken.
pub(super) const FACTOR: usize = 1;
const STEADY_STEPS: usize = 2;
/// A step's number, as the bits of a `u32`; 0 for none.
const DIVERGED: usize = 3;

/// The loss scale halves when a gradient overflows, and doubles after this many steps without.
const GROWTH_STEPS: f32 = 500.0;
const FIRST_SCALE: f32 = 16_384.0;
const LARGEST_SCALE: f32 = 16_777_216.0;

/// Vectors that a cube updates.
const CHUNK: usize = 4 * UNITS;
const NORM_PARTS: usize = 4 * UNITS;
/// Steps that the host may be ahead of the device, so that a budget in minutes holds.
const LEAD: usize = 2;

pub struct Updater {
    status: Tensor<1>,
    /// The sum of the losses of whole steps.
    losses: Tensor<1>,
    loss_scale: Tensor<5>,
    scaled: bool,
    /// The start and the end, in vectors, of each chunk that AdamW updates.
    chunks: CubeTensor,
    muon: Option<Muon>,
    queued: VecDeque<DynFut<Result<(), ServerError>>>,
}

impl Updater {
    pub fn new(segments: &[Segment], format: Format, device: &Device) -> Self {
        let chunks = segments.iter().filter(|(_, rule)| *rule == Rule::AdamW).flat_map(|(range, _)| {
            let end = range.end.div_ceil(4);
            (range.start / 4..end).step_by(CHUNK).flat_map(move |start| [start, end.min(start + CHUNK)])
        });
        let scaled = format == Format::F16;
        Self {
            status: Tensor::zeros([4], device),
            losses: Tensor::zeros([1], device),
            loss_scale: ops::tensor(vec![if scaled { FIRST_SCALE } else { 1.0 }], [1; 5], device),
            scaled,
            chunks: indices(chunks, device),
            muon: Muon::new(segments, device),
            queued: VecDeque::new(),
        }
    }

    pub fn count_and_scale(&self, losses: Field) -> Field {
        let source = storage(&losses);
        Rows { source: &source, start: 0, count: len(&source), stride: 1 }
            .add_to(&storage(&self.status), [(PENDING, 1), (0, 0)]);
        if self.scaled { losses * self.loss_scale.clone() } else { losses }
    }

    pub fn forget(&self, gradient: &Tensor<1>) {
        for (tensor, count) in [(storage(gradient), gradient.dims()[0]), (storage(&self.status), PENDING + 1)] {
            // SAFETY: the buffer has that many values.
            unsafe {
                clear::launch_unchecked(
                    &tensor.client,
                    cubes_for(&tensor.client, count),
                    units(),
                    buffer(&tensor),
                    count,
                )
            };
        }
    }

    pub fn step(&mut self, tensors: [&Tensor<1>; 4], rounded: Option<&Tensor<1>>, settings: &UpdateSettings) {
        let [gradient, values, first, second] = tensors.map(storage);
        let (client, status, chunks) = (&values.client, storage(&self.status), len(&self.chunks) / 2);
        let (squares, rounded) = (empty(&values, [NORM_PARTS], DType::F32), rounded.map(storage));
        let ([beta1, beta2], [bias1, bias2]) = (settings.betas, settings.corrections());
        let (retention, rate) = settings.retention_and_rate(Rule::AdamW);
        // SAFETY: the four tensors and the rounded copy are equally long, and the chunks lie in them.
        unsafe {
            let count = len(&gradient) / 4;
            sum_squares::launch_unchecked(
                client,
                cubes(client, NORM_PARTS),
                units(),
                buffer(&gradient),
                buffer(&squares),
                count,
            );
            judge::launch_unchecked(
                client,
                cubes(client, 1),
                units(),
                buffer(&squares),
                buffer(&status),
                buffer(&storage(&self.losses)),
                buffer(&storage(&self.loss_scale)),
                settings.clip,
                settings.step as u32,
                self.scaled,
            );
            adam::launch_unchecked(
                client,
                cubes(client, chunks),
                units(),
                buffer(&self.chunks),
                buffer(&status),
                buffer(&gradient),
                buffer(&values),
                buffer(&first),
                buffer(&second),
                buffer(rounded.as_ref().unwrap_or(&squares)),
                chunks,
                RatesLaunch::new(beta1, beta2, rate * bias1, bias2, retention),
                rounded.is_some(),
                element(rounded.as_ref().unwrap_or(&values)),
            );
        }
        if let Some(muon) = &self.muon {
            muon.step([&gradient, &values, &first], rounded.as_ref(), &status, settings);
        }
        self.queued.push_back(client.sync());
        if self.queued.len() > LEAD {
            self.queued.pop_front().map(block_on).transpose().expect("the device runs the step");
        }
    }

    pub fn take_tally(&mut self) -> Tally {
        let (loss, status) = (ops::values(self.losses.clone())[0], ops::values(self.status.clone()));
        overwrite(&self.losses, 0, vec![0.0]);
        Tally { loss: loss.into(), diverged: Some(status[DIVERGED].to_bits() as usize).filter(|&step| step > 0) }
    }
}

#[cube(launch_unchecked)]
fn clear(values: &mut [f32], count: usize) {
    if ABSOLUTE_POS < count {
        values[ABSOLUTE_POS] = 0.0;
    }
}

#[cube(launch_unchecked)]
fn sum_squares(gradient: &[Quad], squares: &mut [f32], count: usize) {
    let mut sum = Quad::zeroed();
    for index in range_stepped(ABSOLUTE_POS, count, NORM_PARTS * UNITS) {
        sum += gradient[index] * gradient[index];
    }
    let total = cube_sum(sum.extract(0usize) + sum.extract(1usize) + sum.extract(2usize) + sum.extract(3usize));
    if UNIT_POS == 0 {
        squares[CUBE_POS] = total;
    }
}

/// By its bits, since a shader compiler may assume that every float is.
#[cube]
fn is_finite(value: f32) -> bool {
    u32::reinterpret(value) & 0x7f80_0000 != 0x7f80_0000
}

#[cube(launch_unchecked)]
fn judge(
    squares: &[f32],
    status: &mut [u32],
    losses: &mut [f32],
    loss_scale: &mut [f32],
    clip: f32,
    step: u32,
    #[comptime] scaled: bool,
) {
    let mut sum = 0.0f32;
    for index in range_stepped(UNIT_POS as usize, NORM_PARTS, UNITS) {
        sum += squares[index];
    }
    let sum = cube_sum(sum);
    if UNIT_POS == 0 {
        let (loss, scale) = (f32::reinterpret(status[PENDING]), loss_scale[0]);
        let norm = sum.sqrt() / scale;
        let mut factor = select(clip > 0.0 && norm > clip, clip / norm, 1.0) / scale;
        let mut failed = !is_finite(loss) || !is_finite(sum);
        if scaled {
            status[STEADY_STEPS] += 1;
            if is_finite(loss) && !is_finite(sum) && scale > 1.0 {
                loss_scale[0] = 0.5 * scale;
                status[STEADY_STEPS] = 0;
                factor = 0.0;
                failed = false;
            } else if status[STEADY_STEPS] as f32 >= GROWTH_STEPS {
                loss_scale[0] = (2.0 * scale).min(LARGEST_SCALE);
                status[STEADY_STEPS] = 0;
            }
        }
        if failed && status[DIVERGED] == 0 {
            status[DIVERGED] = step;
        }
        status[FACTOR] = u32::reinterpret(select(status[DIVERGED] == 0, factor, 0.0));
        status[PENDING] = 0;
        losses[0] += loss;
    }
}

#[derive(CubeType, CubeLaunch)]
struct Rates {
    beta1: f32,
    beta2: f32,
    /// With the first average's correction.
    rate: f32,
    correction: f32,
    retention: f32,
}

#[cube(launch_unchecked)]
fn adam<E: Float>(
    chunks: &[u32],
    status: &[f32],
    gradient: &mut [Quad],
    values: &mut [Quad],
    first: &mut [Quad],
    second: &mut [Quad],
    rounded: &mut [Vector<E, Const<4>>],
    count: usize,
    rates: &Rates,
    #[comptime] rounds: bool,
    #[define(E)] _element: ElemType,
) {
    if CUBE_POS >= count {
        terminate!();
    }
    let (factor, start) = (status[FACTOR], chunks[2 * CUBE_POS] as usize);
    for at in range_stepped(start + UNIT_POS as usize, chunks[2 * CUBE_POS + 1] as usize, UNITS) {
        if factor > 0.0 {
            let grad = gradient[at] * Quad::new(factor);
            let mean = first[at] * Quad::new(rates.beta1) + grad * Quad::new(1.0 - rates.beta1);
            let square = second[at] * Quad::new(rates.beta2) + grad * grad * Quad::new(1.0 - rates.beta2);
            let size = (square * Quad::new(rates.correction)).sqrt() + Quad::new(ADAM_EPSILON);
            let value = values[at] * Quad::new(rates.retention) - mean * Quad::new(rates.rate) / size;
            first[at] = mean;
            second[at] = square;
            values[at] = value;
            if rounds {
                rounded[at] = Vector::cast_from(value);
            }
        }
        gradient[at] = Quad::zeroed();
    }
}
