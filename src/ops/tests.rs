//! Each CPU kernel against its definition, gradients included, and the definitions against mathematics.

use std::f32::consts::TAU;

use rand::RngExt;

use super::*;
use crate::grid::{Boundary, three_axes, unravel};
use crate::random::Random;
use crate::testing::{assert_close, for_cases, noise, pick};

/// Operands, flat and tracked, in the order in which the op takes them.
struct Operands(Vec<Tensor<1>>);

impl Operands {
    fn get<const D: usize>(&self, index: usize, shape: [usize; D]) -> Tensor<D> {
        self.0[index].clone().reshape(shape)
    }
}

fn cpu<const D: usize>(values: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
    tensor(values, shape, &Device::flex())
}

/// Compares `op(operands, true)`, the kernel, with `op(operands, false)` in the output and in every gradient.
fn check(random: &mut Random, operands: &[Vec<f32>], tolerance: f64, op: impl Fn(&Operands, bool) -> Field) {
    let [kernel, definition] = [true, false].map(|fast| {
        let tracked = Operands(
            operands.iter().map(|values| cpu(values.clone(), [values.len()]).autodiff().require_grad()).collect(),
        );
        let output = op(&tracked, fast);
        let cotangent = cpu(noise(&mut random.clone(), output.dims().iter().product()), output.dims());
        let gradients = (output.clone() * cotangent).sum().backward();
        let gradients = tracked.0.iter().map(|operand| operand.grad(&gradients).map(values).unwrap_or_default());
        std::iter::once(values(output)).chain(gradients).collect::<Vec<_>>()
    });
    for (index, (actual, expected)) in kernel.iter().zip(&definition).enumerate() {
        assert_close(actual, expected, tolerance, &format!("result {index} (0 is the output, then the gradients)"));
    }
}

fn noises<const N: usize>(random: &mut Random, lengths: [usize; N]) -> [Vec<f32>; N] {
    lengths.map(|len| noise(random, len))
}

fn random_extent(random: &mut Random, dims: usize, longest: usize) -> [usize; 3] {
    three_axes(&(0..dims).map(|_| random.random_range(2..=longest)).collect::<Vec<_>>(), 1)
}

fn random_axes(
    random: &mut Random,
    dims: usize,
    kernel: usize,
    [stride, dilation, upsample]: [usize; 3],
) -> [ConvAxis; 3] {
    let axis = |_| ConvAxis {
        kernel,
        stride,
        dilation,
        upsample,
        boundary: pick(random, &[Boundary::Periodic, Boundary::Wall]),
    };
    three_axes(&(0..dims).map(axis).collect::<Vec<_>>(), ConvAxis::POINT)
}

/// Returns whether Winograd's algorithm was the one tested.
fn check_conv(random: &mut Random, shape: [usize; 5], outputs: usize, axes: [ConvAxis; 3]) -> bool {
    println!("{shape:?} -> {outputs}, {axes:?}");
    let kernel = cpu::Conv::new(shape, outputs, axes);
    let (weight, output) =
        ([axes.iter().map(|axis| axis.kernel).product(), shape[4], outputs], autodiff::Kernel::output_shape(&kernel));
    let operands = noises(random, [shape.iter().product(), weight.iter().product(), outputs, output.iter().product()]);
    let (biased, residual): (bool, bool) = random.random();
    check(random, &operands, 2e-5, |operands, fast| {
        let op = if fast { conv } else { conv::definition };
        op(
            operands.get(0, shape),
            operands.get(1, weight),
            biased.then(|| operands.get(2, [outputs])),
            residual.then(|| operands.get(3, output)),
            axes,
        )
    });
    kernel.uses_winograd()
}

#[test]
fn convolution_matches_its_definition() {
    for_cases("conv", 150, |random| {
        let (dims, kernel) = (pick(random, &[2, 2, 3]), pick(random, &[1, 3, 3, 5]));
        let motion = [[1, 1, 2], [1, 2, 3], [1, 1, 2]].map(|options| pick(random, &options));
        let axes = random_axes(random, dims, kernel, motion);
        let [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 13 } else { 5 });
        let shape = [random.random_range(1..6), nx, ny, nz, pick(random, &[1, 3, 8, 16, 21])];
        let outputs = pick(random, &[1, 5, 16, 35, 70]);
        check_conv(random, shape, outputs, axes);
    });
}

#[test]
fn winograd_convolution_matches_its_definition() {
    let mut covered = [0; 2];
    for_cases("winograd", 48, |random| {
        let (dims, motion) = (pick(random, &[2, 2, 3]), pick(random, &[[1, 1, 1], [1, 2, 1], [1, 3, 1], [1, 1, 2]]));
        let axes = random_axes(random, dims, 3, motion);
        let [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 27 } else { 9 });
        let (shape, outputs) =
            ([random.random_range(2..6), nx, ny, nz, pick(random, &[16, 19, 32])], pick(random, &[16, 24, 50]));
        covered[dims - 2] += usize::from(check_conv(random, shape, outputs, axes));
    });
    assert!(covered[0] >= 15 && covered[1] >= 5, "only {covered:?} of the cases took this path");
}

#[test]
fn an_impulse_wraps_round_periodic_axes_only() {
    let axis = |boundary| ConvAxis { kernel: 3, boundary, ..ConvAxis::POINT };
    let axes = [ConvAxis::POINT, axis(Boundary::Periodic), axis(Boundary::Wall)];
    let mut impulse = vec![0.0; 3 * 4];
    impulse[0] = 1.0;
    for op in [conv, conv::definition] {
        let weight = cpu((1..=9).map(|tap| tap as f32).collect(), [9, 1, 1]);
        let response = values(op(cpu(impulse.clone(), [1, 1, 3, 4, 1]), weight, None, None, axes));
        assert_eq!(response, [5.0, 4.0, 0.0, 0.0, 2.0, 1.0, 0.0, 0.0, 8.0, 7.0, 0.0, 0.0]);
    }
}

#[test]
fn norm_and_activation_match_their_definition() {
    for_cases("norm", 120, |random| {
        let (dims, groups) = (pick(random, &[2, 3]), pick(random, &[1, 2, 3, 8]));
        let [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 40 } else { 9 });
        let shape @ [.., channels] = [random.random_range(1..4), nx, ny, nz, groups * pick(random, &[1, 2, 5, 16])];
        let activation = pick(random, &[Activation::Identity, Activation::Silu, Activation::Gelu]);
        let mut operands = noises(random, [shape.iter().product(), channels, channels, shape.iter().product()]);
        operands[0].iter_mut().for_each(|x| *x = 3.0 * *x + 1.5);
        let (normalised, residual) = (random.random_bool(0.7), random.random());
        check(random, &operands, 2e-5, |operands, fast| {
            let norm = normalised.then(|| GroupNorm {
                groups,
                scale: operands.get(1, [channels]),
                shift: operands.get(2, [channels]),
            });
            let op = if fast { norm_act } else { norm::definition };
            op(operands.get(0, shape), norm, activation, bool::then(residual, || operands.get(3, shape)))
        });
    });
}

#[test]
fn activations_take_their_known_values_and_pass_nan_on() {
    let apply =
        |activation, x: &[f32]| values(norm_act(cpu(x.to_vec(), [1, 1, 1, 1, x.len()]), None, activation, None));
    assert_close(&apply(Activation::Gelu, &[-1.0, 0.0, 2.0]), &[-0.158_655_25, 0.0, 1.954_499_7], 1e-6, "GELU");
    assert_close(&apply(Activation::Silu, &[-1.0, 0.0, 2.0]), &[-0.268_941_42, 0.0, 1.761_594_2], 1e-6, "SiLU");
    for activation in [Activation::Gelu, Activation::Silu] {
        assert_close(&apply(activation, &[-1e4, 1e4]), &[0.0, 1e4], 1e-6, "far out");
        assert!(apply(activation, &[f32::NAN])[0].is_nan());
    }
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() {
    let wave: Vec<f32> = (0..4096).map(|cell| (TAU * cell as f32 / 64.0).sin()).collect();
    let norm = GroupNorm { groups: 1, scale: cpu(vec![1.0], [1]), shift: cpu(vec![0.0], [1]) };
    let x = cpu(wave.iter().map(|value| 1e4 + value).collect(), [1, 1, 64, 64, 1]);
    let expected: Vec<f32> = wave.iter().map(|value| value * 2.0_f32.sqrt()).collect();
    assert_close(&values(norm_act(x, Some(norm), Activation::Identity, None)), &expected, 2e-3, "normalised");
}

fn random_spectral(random: &mut Random, longest: usize) -> ([usize; 5], [usize; 3], [usize; 3]) {
    let dims = pick(random, &[2, 3]);
    let extent @ [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 2 * longest } else { longest });
    let modes = [(nx / 2).max(1), ny / 2, nz / 2 + 1].map(|most| random.random_range(1..=most));
    let shape = [random.random_range(1..9), nx, ny, nz, pick(random, &[1, 3, 16, 20])];
    (shape, modes, [kept_modes(extent, modes).iter().product(), shape[4], 2 * pick(random, &[1, 2, 16, 24])])
}

#[test]
fn spectral_convolution_matches_its_definition() {
    for_cases("spectral", 60, |random| {
        let (shape @ [batch, nx, ny, nz, _], modes, weight) = random_spectral(random, 11);
        let (output, residual) = ([batch, nx, ny, nz, weight[2] / 2], random.random());
        let operands = noises(random, [shape.iter().product(), weight.iter().product(), output.iter().product()]);
        check(random, &operands, 1e-5, |operands, fast| {
            let op = if fast { spectral_conv } else { spectral::definition };
            op(operands.get(0, shape), operands.get(1, weight), modes, bool::then(residual, || operands.get(2, output)))
        });
    });
}

/// With imaginary weights at the zero and Nyquist modes too.
#[test]
fn spectral_convolution_matches_a_direct_dft() {
    use rustfft::num_complex::Complex32;
    for_cases("dft", 30, |random| {
        let ([_, nx, ny, nz, _], modes, [count, ..]) = random_spectral(random, 5);
        let (extent, cells) = ([nx, ny, nz], nx * ny * nz);
        let [x, weight] = noises(random, [cells, 2 * count]);
        let mut expected = vec![0.0; cells];
        for (mode, weight) in weight.chunks(2).enumerate() {
            let (kept, place) = (kept_modes(extent, modes), unravel(mode, kept_modes(extent, modes)));
            let waves = [0, 1, 2]
                .map(|axis| place[axis] as f32 - if place[axis] < modes[axis] { 0.0 } else { kept[axis] as f32 });
            let phase = |cell| {
                Complex32::cis(
                    TAU * (0..3)
                        .map(|axis| waves[axis] * unravel(cell, extent)[axis] as f32 / extent[axis] as f32)
                        .sum::<f32>(),
                )
            };
            let coefficient: Complex32 = (0..cells).map(|cell| phase(cell).conj() * x[cell] / cells as f32).sum();
            let copies = if place[2] == 0 || 2 * place[2] == nz { 1.0 } else { 2.0 };
            for (cell, value) in expected.iter_mut().enumerate() {
                *value += copies * (coefficient * Complex32::new(weight[0], weight[1]) * phase(cell)).re;
            }
        }
        assert_close(
            &values(spectral_conv(cpu(x, [1, nx, ny, nz, 1]), cpu(weight, [count, 1, 2]), modes, None)),
            &expected,
            2e-5,
            "output",
        );
    });
}

#[test]
fn identity_spectral_weights_return_both_diagonal_waves() {
    for ([nx, ny], sign) in [([15, 17], 1.0), ([15, 17], -1.0), ([16, 15], 1.0), ([16, 15], -1.0)] {
        let wave: Vec<f32> = (0..nx * ny)
            .map(|cell| (TAU * ((cell / ny) as f32 / nx as f32 + sign * (cell % ny) as f32 / ny as f32) + 0.3).sin())
            .collect();
        let output = spectral_conv(
            cpu(wave.clone(), [1, 1, nx, ny, 1]),
            cpu([1.0, 0.0].repeat(18), [18, 1, 2]),
            [1, 3, 3],
            None,
        );
        assert_close(&values(output), &wave, 1e-5, "wave");
    }
}

fn slot(rule: Rule, value: Vec<f32>, gradient: Vec<f32>) -> Slot {
    let len = value.len();
    Slot {
        rule,
        value: cpu(value, [len]),
        gradient: cpu(gradient, [len]),
        moments: vec![cpu(vec![0.0; len], [len]); rule.moments()],
    }
}

const PLAIN: UpdateSettings =
    UpdateSettings { step: 1, adam_rate: 0.1, muon_rate: 1.0, betas: [0.9, 0.99], weight_decay: 0.0, clip: 0.0 };

#[test]
fn the_update_matches_its_definition() {
    for_cases("update", 30, |random| {
        let mut settings =
            UpdateSettings { weight_decay: pick(random, &[0.0, 0.1]), clip: pick(random, &[0.0, 1.0, 1e6]), ..PLAIN };
        let (inputs, outputs, len) =
            (random.random_range(1..300), random.random_range(1..70), random.random_range(1..40_000));
        let sizes = [(Rule::AdamW, len), (Rule::Muon { inputs, outputs }, inputs * outputs)];
        let start = sizes
            .map(|(rule, len)| slot(rule, noise(random, len).iter().map(|x| 0.1 * x).collect(), vec![0.0; len]))
            .to_vec();
        let (mut actual, mut expected) = (start.clone(), start);
        for step in 1..=3 {
            for ((actual, expected), (_, len)) in actual.iter_mut().zip(&mut expected).zip(sizes) {
                actual.gradient = cpu(noise(random, len), [len]);
                expected.gradient = actual.gradient.clone();
            }
            settings.step = step;
            let (fast, stock) = (update(actual, &settings), update::definition(expected, &settings));
            assert_close(&[fast.1], &[stock.1], 1e-5, "norm");
            (actual, expected) = (fast.0, stock.0);
        }
        for (actual, expected) in actual.into_iter().zip(expected) {
            let pairs = actual.moments.into_iter().zip(expected.moments).chain([(actual.value, expected.value)]);
            pairs.for_each(|(fast, stock)| {
                assert_close(&values(fast), &values(stock), 1e-4, &format!("{:?}", actual.rule))
            });
        }
    });
}

#[test]
fn a_first_step_follows_the_sign_for_adam_and_the_singular_vectors_for_muon() {
    let adam = slot(Rule::AdamW, vec![1.0; 3], vec![3.0, -0.01, 0.0]);
    let muon = slot(Rule::Muon { inputs: 3, outputs: 2 }, vec![0.0; 6], vec![0.0, 4.0, -0.1, 0.0, 0.0, 0.0]);
    let (slots, norm) = update(vec![adam, muon], &PLAIN);
    assert_close(&[norm], &[25.0101_f32.sqrt()], 1e-6, "norm");
    assert_close(&values(slots[0].value.clone()), &[0.9, 1.1, 1.0], 1e-6, "Adam");
    // Singular values of 4 and 0.1 both end in the iteration's band around 1.
    let step = values(slots[1].value.clone());
    assert!((0.65..1.25).contains(&-step[1]) && (0.65..1.25).contains(&step[2]), "{step:?}");
    assert_eq!([step[0], step[3], step[4], step[5]], [0.0; 4]);
}
