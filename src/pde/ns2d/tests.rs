use std::f32::consts::TAU;

use super::*;
use crate::config::Symmetries;
use crate::data::{Layout, SymmetryGroup};
use crate::grid::{Boundary, Grid};
use crate::random;
use crate::testing::{assert_close, for_cases, relative_error};

fn sampled([nx, ny]: [usize; 2], field: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    (0..nx * ny).map(|cell| field(TAU * (cell / ny) as f32 / nx as f32, TAU * (cell % ny) as f32 / ny as f32)).collect()
}

fn after(start: &[f32], shape: [usize; 2], viscosity: f64, forcing: f32, time: usize, grid: [usize; 2]) -> Vec<f32> {
    let mut solver = Solver::new(start, shape, viscosity, forcing);
    (0..time).for_each(|_| solver.advance(2.0).unwrap());
    solver.vorticity(grid)
}

#[test]
fn a_taylor_green_vortex_decays_at_its_exact_rate() {
    let vortex = |x: f32, y: f32| (2.0 * x).sin() * y.sin();
    let decay = (-1e-3 * TAU * TAU * 5.0 * 3.0).exp();
    let end = after(&sampled([24, 18], vortex), [24, 18], 1e-3, 0.0, 3, [10, 14]);
    assert_close(&end, &sampled([10, 14], |x, y| decay * vortex(x, y)), 1e-5, "vortex");
}

#[test]
fn a_fluid_at_rest_follows_the_forcing_exactly() {
    let rate = 1e-2 * TAU * TAU * 2.0;
    let amplitude = FORCING * (1.0 - (-2.0 * rate).exp()) / rate;
    let end = after(&[0.0; 32 * 48], [32, 48], 1e-2, FORCING, 2, [32, 48]);
    assert_close(&end, &sampled([32, 48], |x, y| amplitude * ((x + y).sin() + (x + y).cos())), 1e-5, "forced wave");
}

#[test]
fn the_time_step_converges_at_fourth_order() {
    let start = sampled([16, 12], |x, y| 3.0 * (x + 0.3).sin() + 2.0 * (2.0 * y).cos() + (x - y).sin());
    let [coarse, medium, fine, exact] = [6, 12, 24, 96].map(|steps| {
        let mut solver = Solver::new(&start, [16, 12], 1e-3, FORCING);
        solver.advance_in(steps);
        solver.vorticity([16, 12])
    });
    let errors = [coarse, medium, fine].map(|field| relative_error(&field, &exact));
    for pair in errors.windows(2) {
        assert!((3.7..4.3).contains(&(pair[0] / pair[1]).log2()), "errors {errors:?}");
    }
}

#[test]
fn random_starts_have_no_mean_and_the_stated_deviation() {
    let fields: Vec<_> =
        (0..400).map(|index| random_vorticity([32, 24], &mut random::generator(0, "test", index))).collect();
    assert!(fields.iter().all(|field| field.iter().sum::<f32>().abs() < 1e-3));
    let deviation = (fields.iter().flatten().map(|w| w * w).sum::<f32>() / (400.0 * 32.0 * 24.0)).sqrt();
    assert!((deviation - 0.26).abs() < 0.01, "{deviation}");
}

#[test]
fn each_symmetry_commutes_with_the_flow() {
    for (shape, members) in [([24, 24], 96), ([24, 36], 24), ([22, 22], 44)] {
        let grid = Grid { shape: shape.to_vec(), boundary: vec![Boundary::Periodic; 2] };
        let layout = Layout {
            trajectories: 1,
            frames: 1,
            fields: vec!["w".into()],
            grid,
            axis_names: vec!['x', 'y'],
            time_step: None,
            symmetries: Symmetries::Ns2d,
            ..Layout::default()
        };
        let group = SymmetryGroup::of(&layout).unwrap();
        assert_eq!(group.len(), members);
        for_cases("symmetry", 16, |random| {
            let (start, symmetry) = (random_vorticity(shape, random), group.draw(random));
            let transformed = |field: &[f32]| symmetry.applied(&layout.grid, field.into());
            assert_eq!(symmetry.undone(&layout.grid, &transformed(&start)), start);
            let flow = |field: &[f32]| after(field, shape, 1e-4, FORCING, 6, shape);
            assert_close(&flow(&transformed(&start)), &transformed(&flow(&start)), 1e-4, &format!("{symmetry:?}"));
        });
    }
}
