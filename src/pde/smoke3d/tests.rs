use rand::RngExt;

use super::*;
use crate::config::{Problem, Symmetries};
use crate::data::{Layout, SMOKE_FIELDS, SymmetryGroup};
use crate::grid::{Boundary, Grid};
use crate::random::Random;
use crate::testing::{assert_close, for_cases, pick, relative_error};

fn random_shape(random: &mut Random) -> [usize; 3] {
    [(); 3].map(|()| random.random_range(4..15))
}

fn solve(smoke: &[f32], shape: [usize; 3], steps: usize, random: &mut Random) -> Solver {
    let advection = Some(pick(random, &[Advection::Maccormack, Advection::SemiLagrangian]));
    let settings = Generate { cell: Some(pick(random, &[0.05, 0.3])), advection, ..Generate::of(Problem::Smoke3d) };
    let mut solver = Solver::new(smoke, shape, &settings, 3e-3, BUOYANCY).unwrap();
    (0..steps).for_each(|_| solver.advance());
    solver
}

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| largest.max(value.abs()))
}

#[test]
fn the_velocity_has_no_divergence_and_the_smoke_keeps_its_range() {
    for_cases("divergence", 12, |random| {
        let shape = random_shape(random);
        let start = random_smoke(shape, random);
        assert!((start.iter().map(|smoke| smoke * smoke).sum::<f32>() / start.len() as f32 - 1.0).abs() < 1e-4);
        let solver = solve(&start, shape, 5, random);
        let (speed, divergence) = (largest(&solver.velocity.concat()), largest(&solver.divergence()));
        println!("divergence over speed: {:.1e}", divergence / speed);
        assert!(speed > 0.01 && divergence < 2e-5 * speed, "{divergence} at a speed of {speed}");
        assert!(solver.smoke.iter().all(|smoke| (0.0..=largest(&start) * 1.000_01).contains(smoke)));
    });
}

#[test]
fn level_layers_of_smoke_stay_at_rest() {
    for_cases("rest", 4, |random| {
        let shape = random_shape(random);
        let layers: Vec<f32> = (0..shape.iter().product()).map(|cell| (cell % shape[2]) as f32 * 0.1).collect();
        // Viscosity would hold the push back at the walls before the pressure answers it.
        let mut solver = Solver::new(&layers, shape, &Generate::of(Problem::Smoke3d), 0.0, BUOYANCY).unwrap();
        (0..2).for_each(|_| solver.advance());
        assert!(largest(&solver.velocity.concat()) < 1e-4);
    });
}

#[test]
fn a_symmetric_copy_of_a_solution_is_a_solution() {
    let mut changed = 0;
    for_cases("symmetries", 24, |random| {
        let [nx, ny, nz] = random_shape(random);
        let shape = [nx, pick(random, &[nx, nx, ny]), nz];
        let layout = Layout {
            trajectories: 1,
            frames: 1,
            fields: SMOKE_FIELDS.map(String::from).to_vec(),
            grid: Grid { shape: shape.to_vec(), boundary: vec![Boundary::Wall; 3] },
            axis_names: vec!['x', 'y', 'z'],
            time_step: None,
            symmetries: Symmetries::Smoke3d,
            ..Layout::default()
        };
        let group = SymmetryGroup::of(&layout).unwrap();
        assert_eq!(group.len(), if shape[1] == nx { 8 } else { 4 });
        let (symmetry, start) = (group.draw(random), random_smoke(shape, random));
        let frame = |start: &[f32]| solve(start, shape, 3, &mut random.clone()).frame(shape).unwrap();
        let copy = |old: &[f32]| symmetry.applied(&layout.grid, old.into());
        assert_eq!(symmetry.undone(&layout.grid, &copy(&frame(&start))), frame(&start));
        let copied_start: Vec<f32> = copy(&start.iter().flat_map(|&smoke| [smoke, 0.0, 0.0, 0.0]).collect::<Vec<_>>())
            .into_iter()
            .step_by(4)
            .collect();
        assert_close(&frame(&copied_start), &copy(&frame(&start)), 1e-3, &format!("{symmetry:?}"));
        changed += usize::from(relative_error(&copied_start, &start) > 0.1);
    });
    assert!(changed >= 15);
}
