//! Each CPU kernel against its definition, gradients included, and the definitions against mathematics.

use std::f32::consts::TAU;

use rand::RngExt;

use super::check::{self, Case};
use super::*;

use crate::grid::{Boundary, three_axes, unravel};
use crate::random::Random;
use crate::testing::{assert_close, for_cases, gpu, noise, pick};

fn cpu<const D: usize>(values: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
    tensor(values, shape, &Device::flex())
}

fn weight<const D: usize>(values: Vec<f32>, shape: [usize; D]) -> Weight<D> {
    Store::new(vec![values], &Device::flex()).weight(0, shape)
}

fn check(random: &mut Random, case: &Case, tolerance: f64) {
    let error = case.error(&Device::flex(), Format::F32, random);
    assert!(error <= tolerance, "{case:?}: relative error {error:e}");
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

fn random_conv(random: &mut Random) -> Case {
    let (dims, kernel) = (pick(random, &[2, 2, 3]), pick(random, &[1, 3, 3, 5]));
    let motion = [[1, 1, 2], [1, 2, 3], [1, 1, 2]].map(|options| pick(random, &options));
    let (axes, extent) =
        (random_axes(random, dims, kernel, motion), random_extent(random, dims, if dims == 2 { 13 } else { 5 }));
    let whole = |axis: usize| if axes[axis].boundary == Boundary::Periodic { axes[axis].stride } else { 1 };
    let [nx, ny, nz] = [0, 1, 2].map(|axis| extent[axis].next_multiple_of(whole(axis)));
    let shape = [random.random_range(1..6), nx, ny, nz, pick(random, &[1, 3, 8, 16, 21])];
    Case::Conv {
        shape,
        outputs: pick(random, &[1, 3, 5, 16, 24, 35, 70]),
        axes,
        biased: random.random(),
        residual: random.random(),
    }
}

#[test]
fn convolution_matches_its_definition() {
    for_cases("conv", 150, |random| check(&mut random.clone(), &random_conv(random), 2e-5));
}

#[test]
fn winograd_convolution_matches_its_definition() {
    let mut covered = [0; 2];
    for_cases("winograd", 60, |random| {
        let (dims, motion) = (pick(random, &[2, 2, 3]), pick(random, &[[1, 1, 1], [1, 2, 1], [1, 3, 1], [1, 1, 2]]));
        let axes = random_axes(random, dims, 3, motion);
        let [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 27 } else { 9 });
        let (shape, outputs) =
            ([random.random_range(2..6), nx, ny, nz, pick(random, &[8, 16, 19, 32])], pick(random, &[9, 16, 24, 50]));
        let (biased, residual) = random.random();
        check(random, &Case::Conv { shape, outputs, axes, biased, residual }, 2e-5);
        covered[dims - 2] += usize::from(cpu::Conv::new(shape, outputs, axes).uses_winograd(true));
    });
    assert!(covered[0] >= 15 && covered[1] >= 5, "only {covered:?} of the cases took this path");
}

#[test]
fn chains_of_convolutions_match_their_definition() {
    for_cases("chain", 20, |random| {
        let (dims, kernel) = (pick(random, &[2, 3]), pick(random, &[1, 1, 3]));
        let [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 27 } else { 6 });
        let shape = [random.random_range(1..4), nx, ny, nz, pick(random, &[3, 16, 21])];
        let (axes, activation) =
            (random_axes(random, dims, kernel, [1; 3]), pick(random, &[Activation::Gelu, Activation::Silu]));
        check(random, &Case::Chain { shape, axes, activation }, 2e-5);
    });
}

/// Its error is that of rounding the factors: neither much more, nor none.
#[test]
fn convolution_in_bf16_is_close_to_its_definition() {
    let mut worst = [0.0_f64; 3];
    for_cases("bf16", 80, |random| {
        let case @ Case::Conv { shape, outputs, axes, .. } = random_conv(random) else { unreachable!() };
        let transformed = cpu::Conv::new(shape, outputs, axes).uses_winograd(true);
        let kind = if transformed { 1 + usize::from(axes[0].kernel > 1) } else { 0 };
        worst[kind] = worst[kind].max(case.error(&Device::flex(), Format::Bf16Products, random));
    });
    for (kind, dims) in [(1, 2), (2, 3)] {
        for_cases("bf16 winograd", 3, |random| {
            let (shape, axes) = ([3, 7 * dims - 13, 12, 7, 24], random_axes(random, dims, 3, [1; 3]));
            let case = Case::Conv { shape, outputs: 35, axes, biased: true, residual: false };
            worst[kind] = worst[kind].max(case.error(&Device::flex(), Format::Bf16Products, random));
        });
    }
    println!("direct, and Winograd in 2D and 3D: {worst:?}");
    assert!(worst.iter().zip([1e-2, 3e-2, 1e-1]).all(|(&error, most)| (1e-3..most).contains(&error)), "{worst:?}");
}

#[test]
fn folds_and_losses_match_their_definitions() {
    for_cases("fold", 40, |random| {
        let (factors, back) = ([1, 2, 3].map(|_| random.random_range(1..5)), random.random::<bool>());
        let ([nx, ny, nz], channels) = (random_extent(random, 3, 7), pick(random, &[1, 3, 8, 20]));
        let blocks = fold::Blocks { batch: random.random_range(1..4), counts: [nx, ny, nz], factors, channels };
        let (shape, relative) = (if back { blocks.folded() } else { blocks.unfolded() }, random.random());
        check(random, &Case::Fold { shape, factors, back }, 0.0);
        check(random, &Case::Loss { shape, relative }, 1e-5);
    });
}

#[test]
fn warps_match_their_definition() {
    for_cases("warp", 30, |random| {
        let dims = pick(random, &[2, 3]);
        let [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 20 } else { 6 });
        let shape = [random.random_range(1..4), nx, ny - 1, nz, random.random_range(1..5) * (HEAD + dims)];
        let boundary = (0..dims).map(|_| pick(random, &[Boundary::Periodic, Boundary::Wall])).collect();
        check(random, &Case::Warp { shape, boundary }, 1e-5);
    });
}

#[test]
fn a_warp_shifts_round_a_periodic_axis_and_stops_at_a_wall() {
    let cell = |cell: usize| [(10 * (cell / 4) + cell % 4) as f32; HEAD].into_iter().chain([-1.0, 1.25]);
    let moved =
        warp(cpu((0..12).flat_map(cell).collect(), [1, 1, 3, 4, HEAD + 2]), &[Boundary::Periodic, Boundary::Wall]);
    let expected = [21.25, 22.25, 23.0, 23.0, 1.25, 2.25, 3.0, 3.0, 11.25, 12.25, 13.0, 13.0];
    assert_eq!(values(moved), expected.map(|value| [value; HEAD]).concat());
}

#[test]
fn no_result_depends_on_the_threads() {
    let axes = random_axes(&mut crate::random::generator(0, "axes", 0), 3, 3, [1; 3]);
    let large = [
        Case::Conv { shape: [1, 12, 16, 20, 40], outputs: 50, axes, biased: true, residual: true },
        Case::Spectral { shape: [1, 12, 16, 20, 40], outputs: 24, modes: [3, 4, 5], residual: true },
    ];
    let pools = [1, 2, 64].map(|threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    for case in check::cases().into_iter().chain(large).filter(|case| !matches!(case, Case::Update { .. })) {
        let results =
            || case.results(Some((&Device::flex(), Format::F32)), &mut crate::random::generator(0, "threads", 0));
        let [one, two, many] = pools.each_ref().map(|pool| pool.install(results));
        assert!(one == two && one == many, "{case:?}");
    }
}

#[test]
fn a_convolution_reads_the_weights_of_the_latest_step() {
    let axes = random_axes(&mut crate::random::generator(0, "axes", 0), 2, 3, [1; 3]);
    let mut store = Store::new(vec![vec![0.0; 9 * 16 * 16]], &Device::flex());
    let response = |store: &Store| {
        let convolution = Convolution { weight: store.weight(0, [9, 16, 16]), bias: None, axes };
        values(conv(cpu(vec![1.0; 81 * 16], [1, 1, 9, 9, 16]), vec![convolution], Activation::Identity, None))[40 * 16]
    };
    let (before, mut optimiser) = (store.clone(), Optimiser::new(&store, &[Rule::AdamW], Format::F32, None));
    assert_eq!(response(&store), 0.0);
    check::set_gradients(&optimiser, &store, vec![vec![-1.0; 9 * 16 * 16]]);
    optimiser.step(&mut store, &PLAIN);
    assert_close(&[response(&store), response(&before)], &[9.0 * 16.0 * 0.1, 0.0], 1e-5, "the middle cell");
}

#[test]
fn an_impulse_wraps_round_periodic_axes_only() {
    let axis = |boundary| ConvAxis { kernel: 3, boundary, ..ConvAxis::POINT };
    let axes = [ConvAxis::POINT, axis(Boundary::Periodic), axis(Boundary::Wall)];
    let mut impulse = vec![0.0; 3 * 4];
    impulse[0] = 1.0;
    let taps = weight((1..=9).map(|tap| tap as f32).collect(), [9, 1, 1]);
    let response = values(conv(
        cpu(impulse, [1, 1, 3, 4, 1]),
        vec![Convolution { weight: taps, bias: None, axes }],
        Activation::Identity,
        None,
    ));
    assert_eq!(response, [5.0, 4.0, 0.0, 0.0, 2.0, 1.0, 0.0, 0.0, 8.0, 7.0, 0.0, 0.0]);
}

fn random_norm(random: &mut Random) -> Case {
    let (dims, groups) = (pick(random, &[2, 3]), pick(random, &[1, 2, 3, 8]));
    let [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 40 } else { 9 });
    Case::Norm {
        shape: [random.random_range(1..4), nx, ny, nz, groups * pick(random, &[1, 2, 5, 16])],
        groups: random.random_bool(0.7).then_some(groups),
        affine: random.random_bool(0.8),
        activation: pick(random, &[Activation::Identity, Activation::Silu, Activation::Gelu]),
        residual: random.random(),
    }
}

#[test]
fn norm_and_activation_match_their_definition() {
    for_cases("norm", 120, |random| check(&mut random.clone(), &random_norm(random), 2e-5));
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
    let norm = GroupNorm { groups: 1, affine: None };
    let x = cpu(wave.iter().map(|value| 1e4 + value).collect(), [1, 1, 64, 64, 1]);
    let expected: Vec<f32> = wave.iter().map(|value| value * 2.0_f32.sqrt()).collect();
    assert_close(&values(norm_act(x, Some(norm), Activation::Identity, None)), &expected, 2e-3, "normalised");
}

fn spectral_sizes(random: &mut Random, longest: usize) -> ([usize; 5], [usize; 3], [usize; 3]) {
    let dims = pick(random, &[2, 3]);
    let extent @ [nx, ny, nz] = random_extent(random, dims, if dims == 2 { 2 * longest } else { longest });
    let modes = [(nx / 2).max(1), ny / 2, nz / 2 + 1].map(|most| random.random_range(1..=most));
    let shape = [random.random_range(1..9), nx, ny, nz, pick(random, &[1, 3, 16, 20])];
    (shape, modes, [kept_modes(extent, modes).iter().product(), shape[4], 2 * pick(random, &[1, 2, 16, 24])])
}

fn random_spectral(random: &mut Random) -> Case {
    let (shape, modes, weight) = spectral_sizes(random, 11);
    Case::Spectral { shape, outputs: weight[2] / 2, modes, residual: random.random() }
}

#[test]
fn spectral_convolution_matches_its_definition() {
    for_cases("spectral", 60, |random| check(&mut random.clone(), &random_spectral(random), 1e-5));
}

/// With imaginary weights at the zero and Nyquist modes too.
#[test]
fn spectral_convolution_matches_a_direct_dft() {
    use rustfft::num_complex::Complex32;
    for_cases("dft", 30, |random| {
        let ([_, nx, ny, nz, _], modes, [count, ..]) = spectral_sizes(random, 5);
        let (extent, cells) = ([nx, ny, nz], nx * ny * nz);
        let [x, weights] = noises(random, [cells, 2 * count]);
        let mut expected = vec![0.0; cells];
        for (mode, weight) in weights.chunks(2).enumerate() {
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
            &values(spectral_conv(cpu(x, [1, nx, ny, nz, 1]), weight(weights, [count, 1, 2]), modes, None)),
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
            weight([1.0, 0.0].repeat(18), [18, 1, 2]),
            [1, 3, 3],
            None,
        );
        assert_close(&values(output), &wave, 1e-5, "wave");
    }
}

const PLAIN: UpdateSettings =
    UpdateSettings { step: 1, adam_rate: 0.1, muon_rate: 1.0, betas: [0.9, 0.99], weight_decay: 0.0, clip: 0.0 };

fn random_update(random: &mut Random) -> Case {
    let settings =
        UpdateSettings { weight_decay: pick(random, &[0.0, 0.1]), clip: pick(random, &[0.0, 1.0, 1e6]), ..PLAIN };
    let shapes = [[40_000, 2], [300, 70]].map(|most| most.map(|most| random.random_range(1..most)));
    Case::Update { shapes: shapes.to_vec(), settings }
}

#[test]
fn the_update_matches_its_definition() {
    for_cases("update", 30, |random| check(&mut random.clone(), &random_update(random), 1e-4));
}

#[test]
fn a_first_step_follows_the_sign_for_adam_and_the_singular_vectors_for_muon() {
    let mut store = Store::new(vec![vec![1.0; 3], vec![0.0; 6]], &Device::flex());
    let mut optimiser = Optimiser::new(&store, &[Rule::AdamW, Rule::Muon { inputs: 3, outputs: 2 }], Format::F32, None);
    check::set_gradients(&optimiser, &store, vec![vec![3.0, -0.01, 0.0], vec![0.0, 4.0, -0.1, 0.0, 0.0, 0.0]]);
    optimiser.step(&mut store, &PLAIN);
    let [adam, step] = store.parameters().try_into().unwrap();
    assert_close(&adam, &[0.9, 1.1, 1.0], 1e-6, "Adam");
    // Singular values of 4 and 0.1 both end in the iteration's band around 1.
    assert!((0.65..1.25).contains(&-step[1]) && (0.65..1.25).contains(&step[2]), "{step:?}");
    assert_eq!([step[0], step[3], step[4], step[5]], [0.0; 4]);
}

/// The tally and the weight after each of some steps, whose gradients are given.
fn steps_on(device: &Device, format: Format, gradients: &[f32]) -> Vec<(Tally, f32)> {
    let mut store = Store::new(vec![vec![1.0]], device);
    let mut optimiser = Optimiser::new(&store, &[Rule::AdamW], format, None);
    let step = |(step, &gradient)| {
        check::set_gradients(&optimiser, &store, vec![vec![gradient]]);
        optimiser.step(&mut store, &UpdateSettings { step, ..PLAIN });
        (optimiser.take_tally(), store.parameters()[0][0])
    };
    (1..).zip(gradients).map(step).collect()
}

fn check_divergence(device: &Device) {
    let steps = steps_on(device, Format::F32, &[2.0, f32::NAN, 2.0]);
    assert_eq!(steps[0].0, Tally { loss: 2.0, diverged: None });
    assert_eq!([steps[1].0.diverged, steps[2].0.diverged], [Some(2); 2]);
    assert_close(&[steps[0].1, steps[2].1], &[0.9; 2], 1e-6, "the last good weight");
}

#[test]
fn a_step_that_is_not_finite_is_named_and_not_taken() {
    check_divergence(&Device::flex());
}

#[test]
#[ignore = "needs a GPU; .ci/run provides lavapipe"]
fn gpu_kernels_match_their_definitions_on_random_cases() {
    let gpu = gpu();
    for_cases("gpu", 16, |random| {
        let case =
            pick(random, &[random_conv, random_conv, random_conv, random_norm, random_spectral, random_update])(random);
        let format = pick(random, &[Format::F32, gpu.format]);
        let error = case.error(&gpu.device, format, random);
        assert!(error <= check::tolerance(format), "{case:?} in {format}: relative error {error:e}");
    });
}

#[test]
#[ignore = "needs a GPU; .ci/run provides lavapipe"]
fn a_gpu_stops_at_divergence_and_lowers_the_loss_scale_at_overflow() {
    let gpu = gpu();
    check_divergence(&gpu.device);
    // Times 2^14, the square of this gradient is past the range of f32. Times 2^13 it is not.
    let steps = steps_on(&gpu.device, Format::F16, &[2e15, 2e15]);
    assert_eq!((steps[0].1, steps[1].0.diverged), (1.0, None));
    assert!(steps[1].1 < 0.95, "{steps:?}");
}
