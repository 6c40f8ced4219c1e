//! Activations and their slopes, and the kernel that applies one without a norm.

use burn::backend::Cube;
use cubecl::ir::FastMath;
use cubecl::prelude::*;

use super::memory::{CubeTensor, buffer, cubes_for, element, empty_like, len, units, vector_for};
use crate::ops::Activation;
use crate::ops::autodiff::{InputGradient, Operation};

/// The value and the slope. The compiler drops whichever is unused.
#[cube(fast_math = FastMath::all())]
fn evaluate(x: f32, #[comptime] activation: Activation) -> (f32, f32) {
    let mut value = x;
    let mut slope = 1.0f32;
    if comptime!(activation == Activation::Silu) {
        let sigmoid = 1.0f32 / (1.0f32 + (-x).min(80.0f32).exp());
        value = x * sigmoid;
        slope = value * (1.0f32 - sigmoid) + sigmoid;
    } else if comptime!(activation == Activation::Gelu) {
        // Abramowitz and Stegun 26.2.17, which takes half the instructions of erf.
        let density = (x * x * -0.5f32).exp() * 0.398_942_3f32;
        let t = 1.0f32 / (x.abs() * 0.231_641_9 + 1.0);
        let series = (((t * 1.330_274_5 - 1.821_255_9) * t + 1.781_477_9) * t - 0.356_563_78) * t + 0.319_381_53;
        let tail = density * series * t;
        let cumulative = select(x > 0.0f32, 1.0f32 - tail, tail);
        value = x * cumulative;
        slope = x * density + cumulative;
    }
    (value, slope)
}

/// The values, or else the `slopes`.
#[cube]
pub fn evaluate_all<N: Size>(
    x: Vector<f32, N>,
    #[comptime] activation: Activation,
    #[comptime] slopes: bool,
) -> Vector<f32, N> {
    let mut results = x;
    #[unroll]
    for lane in 0..N::value() {
        let (value, slope) = evaluate(x.extract(lane), activation);
        results.insert(lane, if slopes { slope } else { value });
    }
    results
}

#[derive(Debug)]
pub struct Activate(pub Activation);

impl Activate {
    /// The activation, or its slope times `grad`, plus `addend`.
    fn launch(&self, input: &CubeTensor, grad: Option<&CubeTensor>, addend: Option<&CubeTensor>) -> CubeTensor {
        let (output, width) = (empty_like(input), vector_for(input, len(input)));
        let count = len(input) / width;
        // SAFETY: every buffer has `count` vectors.
        unsafe {
            activate::launch_unchecked(
                &input.client,
                cubes_for(&input.client, count),
                units(),
                width,
                buffer(input),
                buffer(grad.unwrap_or(input)),
                buffer(addend.unwrap_or(input)),
                buffer(&output),
                count,
                self.0,
                grad.is_some(),
                addend.is_some(),
                element(input),
            );
        }
        output
    }
}

impl Operation<Cube> for Activate {
    type Saved = ();

    fn learns(&self) -> bool {
        false
    }

    fn forward(&self, input: &CubeTensor, addend: Option<&CubeTensor>) -> (CubeTensor, ()) {
        (self.launch(input, None, addend), ())
    }

    fn backward(
        &self,
        input: &CubeTensor,
        (): &(),
        grad: &CubeTensor,
        wanted: InputGradient<CubeTensor>,
    ) -> Option<CubeTensor> {
        let InputGradient::AddedTo(earlier) = wanted else { return None };
        Some(self.launch(input, Some(grad), earlier.as_ref()))
    }
}

#[cube(launch_unchecked)]
fn activate<E: Float, N: Size>(
    input: &[Vector<E, N>],
    grad: &[Vector<E, N>],
    addend: &[Vector<E, N>],
    output: &mut [Vector<E, N>],
    count: usize,
    #[comptime] activation: Activation,
    #[comptime] backward: bool,
    #[comptime] added: bool,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let mut result = evaluate_all(Vector::<f32, N>::cast_from(input[ABSOLUTE_POS]), activation, backward);
        if backward {
            result *= Vector::cast_from(grad[ABSOLUTE_POS]);
        }
        if added {
            result += Vector::cast_from(addend[ABSOLUTE_POS]);
        }
        output[ABSOLUTE_POS] = Vector::cast_from(result);
    }
}
