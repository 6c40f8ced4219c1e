use std::path::{Path, PathBuf};

use rand::RngExt;
use safetensors::SafeTensors;

use super::*;
use crate::config::{Attention, OneOrEach, Overrides, Style, Variant};
use crate::data::Layout;
use crate::grid::Boundary::{self, Periodic, Wall};
use crate::testing::{assert_close, for_cases, noise, pick, relative_error};

/// As in `tests/fixtures/make.py`.
fn hashed(stream: usize, count: usize) -> Vec<f32> {
    let uniform = |index: usize| {
        let z = (index + (stream << 32)) as u64;
        let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (z >> 40) as f32 / 8_388_608.0 - 1.0
    };
    (0..count).map(uniform).collect()
}

fn hashed_weights(network: &Network) -> Weights {
    let values = network.parameters.iter().enumerate().map(|(index, parameter)| {
        let (offset, scale) = match (parameter.name.rsplit('.').next().unwrap(), &parameter.shape[..]) {
            ("weight", &[taps, inputs, _]) => (0.0, ((taps * inputs) as f32).sqrt().recip()),
            ("spectrum", &[_, inputs, _]) => (0.0, (inputs as f32).sqrt().recip()),
            (role, _) => (f32::from(role == "scale"), 0.25),
        };
        hashed(index + 2, parameter.count()).iter().map(|value| offset + scale * value).collect()
    });
    Weights::from_values(&network.parameters, values.collect(), &Device::flex())
}

/// The output, then the gradients of the input and of each parameter.
fn output_and_gradients(network: &Network, batch: usize, unroll: usize) -> Vec<Vec<f32>> {
    let weights = hashed_weights(network);
    let weights = weights.with(weights.store.learning(ops::Format::F32));
    let [x, cotangent] =
        [0, 1].map(|stream| network.input.field(hashed(stream, batch * network.input.values()), &Device::flex()));
    let x = x.autodiff().require_grad();
    let y = (0..unroll).fold(x.clone(), |x, _| network.forward(&weights, x));
    assert_eq!(y.dims(), x.dims());
    let graph = (y.clone() * cotangent).sum().backward();

    [ops::values(y), ops::values(x.grad(&graph).unwrap())].into_iter().chain(weights.store.gradients()).collect()
}

fn preset(name: &str) -> Config {
    Overrides::load(Path::new(name), &[]).unwrap().apply_to(&Config::placeholder("")).unwrap()
}

#[test]
fn the_2d_paper_networks_match_pytorch() {
    let grid = Grid { shape: vec![64, 64], boundary: vec![Periodic; 2] };
    compare_with_peer("ns2d-paper", &grid, [3, 1], [9_688_017, 1_432_592, 16_802_561]);
}

/// On a smaller grid than the paper's, which changes no parameter.
#[test]
fn the_3d_paper_networks_match_pytorch() {
    let grid = Grid { shape: vec![24, 32, 28], boundary: vec![Wall; 3] };
    compare_with_peer("smoke3d-paper", &grid, [2, 4], [39_149_252, 5_459_904, 226_518_404]);
}

#[test]
fn each_variant_has_its_own_blocks() {
    let count = |variant| {
        let mut config = preset("ns2d-paper");
        config.autoencoder.variant = variant;
        Network::new(
            Stage::Autoencoder,
            &config,
            &layout(&Grid { shape: vec![64, 64], boundary: vec![Periodic; 2] }, 1),
            false,
        )
        .unwrap()
        .parameter_count()
    };
    let [base, attention, fourier, res] =
        [Variant::Base, Variant::CoarseAttn, Variant::FullFourier, Variant::Res].map(Some).map(count);
    assert_eq!(fourier, count(None));
    assert_eq!(attention - base, (64 + 2) * 128 + 129 * 1536 + 513 * 128);
    assert_eq!(fourier - attention, 4 * 64 * 64 * (100 + 36 + 36 + 256) + 4 * 65 * 64);
    assert_eq!(res - attention, 4 * 2 * (2 * 64 + 9 * 64 * 64 + 64));
}

/// `LATENTPDE_PEER` names a fixture with more entries, from `make.py --whole`.
fn compare_with_peer(name: &str, grid: &Grid, [batch, channels]: [usize; 2], counts: [usize; 3]) {
    let path = std::env::var_os("LATENTPDE_PEER")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/peer.safetensors"), PathBuf::from);
    let bytes = std::fs::read(path).unwrap();
    let (fixture, config) = (SafeTensors::deserialize(&bytes).unwrap(), preset(name));
    for (stage, parameters) in Stage::MAIN.into_iter().zip(counts) {
        let network = Network::new(stage, &config, &layout(grid, channels), false).unwrap();
        assert_eq!(network.parameter_count(), parameters);
        let (mut worst, unroll, stage) = (0.0_f64, config.train(stage).unroll, format!("{stage}{}d", grid.dims()));
        for (index, result) in output_and_gradients(&network, batch, unroll).iter().enumerate() {
            let expected: Vec<f32> =
                bytemuck::pod_collect_to_vec(fixture.tensor(&format!("{stage}.{index}")).unwrap().data());
            let sampled: Vec<f32> =
                (0..expected.len()).map(|at| result[at * (result.len() - 1) / (expected.len() - 1).max(1)]).collect();
            assert_close(&sampled, &expected, 1e-4, &format!("{stage}, result {index}"));
            worst = worst.max(relative_error(&sampled, &expected));
        }
        println!("{stage}: the largest relative error is {worst:.1e}");
    }
}

fn layout(grid: &Grid, channels: usize) -> Layout {
    Layout { grid: grid.clone(), fields: vec![String::new(); channels], ..Layout::default() }
}

fn narrow_config(grid: &Grid, channels: usize) -> Config {
    let mut config = Config::derived("", grid, channels, 10);
    for side in [&mut config.autoencoder.encoder, &mut config.autoencoder.decoder] {
        side.widths.iter_mut().for_each(|width| *width = *width / 8 + 2);
    }
    (config.autoencoder.groups, config.propagator.width, config.propagator.blocks, config.fno.width) = (2, 10, 1, 6);
    (config.resnet.width, config.resnet.blocks) = (5, 1);
    config
}

#[test]
fn derived_networks_fit_any_grid_and_every_parameter_gets_a_gradient() {
    for_cases("networks", 24, |random| {
        let dims = pick(random, &[2, 2, 3]);
        let shape = (0..dims).map(|_| random.random_range(2..if dims == 2 { 70 } else { 16 })).collect();
        let grid = Grid { shape, boundary: (0..dims).map(|_| pick(random, &[Periodic, Wall])).collect() };
        let channels = random.random_range(1..4);
        let mut config = narrow_config(&grid, channels);
        config.autoencoder.style = pick(random, &[Style::Compact, Style::Paper]);
        if grid.shape.iter().all(|&len| len >= 10) {
            config.autoencoder.encoder.widths.push(12);
            config.autoencoder.decoder.widths.push(8);
        }
        config.autoencoder.attention = pick(random, &[Attention::None, Attention::Softmax, Attention::Factorized]);
        config.strategy = pick(random, &[Strategy::TwoStage, Strategy::TwoStage, Strategy::Autoregressive]);
        config.fno.cell_bias = random.random();
        config.propagator.modes = OneOrEach::All(random.random_range(0..2));
        let (statics, parameters) =
            (vec![String::new(); random.random_range(0..2)], vec![String::new(); random.random_range(0..3)]);
        let (layout, masked) = (Layout { statics, parameters, ..layout(&grid, channels) }, random.random());
        for stage in Stage::ALL {
            let network = Network::new(stage, &config, &layout, masked).unwrap();
            for (parameter, gradient) in network.parameters.iter().zip(&output_and_gradients(&network, 2, 1)[2..]) {
                let learns =
                    gradient.iter().all(|value| value.is_finite()) && gradient.iter().any(|&value| value != 0.0);
                assert!(learns, "{} on {grid:?}", parameter.name);
            }
        }
    });
}

#[test]
fn the_autoencoder_commutes_with_shifts_along_periodic_axes_only() {
    let error = |style, boundary: Boundary| {
        let grid = Grid { shape: vec![12, 20], boundary: vec![boundary, Wall] };
        let mut config = narrow_config(&grid, 2);
        (config.autoencoder.style, config.autoencoder.patch) = (style, OneOrEach::All(2));
        (config.autoencoder.encoder.widths, config.autoencoder.decoder.widths) = (vec![6, 10], vec![8, 12]);
        let network = Network::new(Stage::Autoencoder, &config, &layout(&grid, 2), false).unwrap();
        let model = Model { weights: hashed_weights(&network), network };
        let forward = |values| ops::values(model.forward(model.network.input.field(values, &Device::flex())));
        let rolled = |mut values: Vec<f32>| {
            values.rotate_left(4 * 20 * 2);
            values
        };
        let x = noise(&mut crate::random::generator(0, "shift", 0), 12 * 20 * 2);
        relative_error(&forward(rolled(x.clone())), &rolled(forward(x)))
    };
    for style in [Style::Compact, Style::Paper] {
        assert!(error(style, Periodic) < 1e-5 && error(style, Wall) > 1e-2);
    }
}
