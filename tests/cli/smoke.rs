use crate::support::{Sandbox, fixture, load, relative_error, score};

#[test]
fn both_advection_schemes_match_phiflow() {
    let sandbox = Sandbox::new();
    std::fs::copy(fixture("smoke3d_start.npy"), sandbox.path("start.npy")).unwrap();
    let [first, second] = ["maccormack", "semi-lagrangian"].map(|scheme| {
        let settings = "--set generate.initial=start.npy --set generate.frames=7 --set generate.cell=0.2";
        sandbox.text(&format!(
            "generate smoke3d-quick {settings} --set generate.advection={scheme} --set data.path={scheme}.npy"
        ));
        let ((shape, actual), (_, expected)) =
            (sandbox.load(&format!("{scheme}.npy")), load(&fixture(&format!("smoke3d_{scheme}.npy"))));
        assert_eq!(shape, [1, 7, 4, 9, 12, 14]);
        let cells = 9 * 12 * 14;
        let stored = actual.chunks(4 * cells).step_by(3).skip(1).flat_map(|frame| frame.chunks(cells));
        for (index, (actual, expected)) in stored.zip(expected.chunks(cells)).enumerate() {
            assert!(
                relative_error(actual, expected) < 1e-4,
                "{scheme}, field {index}: {}",
                relative_error(actual, expected)
            );
        }
        actual
    });
    assert!(relative_error(&first, &second) > 1e-2);
}

#[test]
fn smoke_is_learnt_and_drawn_in_three_cross_sections() {
    let sandbox = Sandbox::new();
    let sizes = "--set generate.grid=[8,8,12] --set generate.solver_grid=[16,16,12] --set generate.cell=0.6 --set generate.trajectories=12 --set generate.frames=5";
    let training = "--set autoencoder.train.steps=80 --set propagator.train.steps=60 --set propagator.blocks=1 --set autoencoder.attention=factorized";
    let report = sandbox.json(&format!("run smoke3d-quick --set device=cpu {sizes} {training}"));
    assert!(score(&report, "latent", "rel_l2") < 0.9 * score(&report, "persistence", "rel_l2"), "{report}");
    let pictures = ["rollout", "rollout-x", "rollout-y"]
        .map(|name| sandbox.read(&format!("runs/smoke3d-quick/report/{name}.png")));
    assert!(pictures[0] != pictures[1] && pictures[1] != pictures[2]);
    // One horizontal component alone can be mirrored, but not turned.
    sandbox.text(&format!("train-ae smoke3d-quick --set device=cpu {sizes} --set autoencoder.train.steps=2 --set data.fields=[velocity_y] --set run=one"));
}

#[test]
fn settings_of_the_other_problem_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuses("generate smoke3d-quick --set generate.grid=[8,8]", &["generate.grid", "needs 3"]);
    sandbox.refuses("generate tiny.toml --set generate.cell=0.5", &["generate.cell", "smoke3d"]);
    sandbox.refuses("generate smoke3d-quick --set generate.solver_grid=[32,32,40]", &["multiple of generate.grid"]);
    sandbox.refuses("generate smoke3d-quick --set generate.trajectories=9000000", &["free"]);
    sandbox.refuses("run tiny.toml --set data.symmetries=smoke3d", &["smoke3d", "data.symmetries=none"]);
}
