//! Missing cells and frames, static fields and parameters.

use serde_json::Value;

use crate::support::{Sandbox, WAVES, array, fixture, relative_error, score, wave};

const LONGER: &str = "--set autoencoder.train.steps=120 --set propagator.train.steps=250 --set fno.train.steps=250";

#[test]
fn what_lies_under_a_mask_has_no_say_and_comes_back_as_nan() {
    let (sandbox, shape) = (Sandbox::new(), [12, 7, 18, 13, 3]);
    let solid = |n: usize, x: usize, y: usize| x.abs_diff(4 + n % 3) < 3 && y > 8;
    let mut runs = [f32::NAN, 1e6].into_iter().map(|hidden| {
        let value = |index @ [n, _, x, y, c]: [usize; 5]| match (c, solid(n, x, y)) {
            (2, solid) => f32::from(solid),
            (_, true) => hidden,
            _ => wave(index),
        };
        sandbox.save("own.npy", &shape, &array(shape, value));
        let mask = if hidden.is_nan() { "data.fields=c0,c1" } else { "data.mask=c2" };
        sandbox.text(&format!("run own.toml --overwrite --set {mask} {LONGER}"));
        let report = sandbox.json(&format!("bench-fno own.toml --overwrite --set {mask} {LONGER}"));
        ["latent", "fno", "persistence"].map(|model| score(&report, model, "vrmse"))
    });
    let scores @ [latent, fno, persistence] = runs.next().unwrap();
    println!("latent, fno and persistence: {scores:?}");
    assert!(latent.max(fno) < 0.5 * persistence && runs.next().unwrap() == scores);
    sandbox.text("rollout runs/own --input own.npy --steps 2 --output out.npy");
    let expected = array([12, 2, 2, 18, 13], |[n, _, _, x, y]| f32::from(solid(n, x, y)));
    assert!(sandbox.load("out.npy").1.into_iter().map(|value| f32::from(value.is_nan())).eq(expected));
}

#[test]
fn odd_frames_are_named_and_no_step_crosses_a_missing_one() {
    let (sandbox, shape) = (Sandbox::new(), [1, 40, 18, 13, 2]);
    let value = |[n, t, x, y, c]: [usize; 5]| match t {
        8 => wave([n, 7, x, y, c]),
        17 | 37 if c == 1 => f32::NAN,
        _ => wave([n, t, x, y, c]),
    };
    sandbox.save("own.npy", &shape, &array(shape, value));
    let (status, report, notes) = sandbox.attempt("run own.toml --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(status == Some(0) && report["steps"] == 1 && score(&report, "latent", "vrmse").is_finite());
    for text in [notes, sandbox.text("inspect own.toml")] {
        let facts = ["frame 8 repeats frame 7", "frame 17; frame 37", "2 stretches with 31 frames to train"];
        assert!(facts.iter().all(|fact| text.contains(fact)), "{text}");
    }
    sandbox.refuses(
        "rollout runs/own --input own.npy --start 17 --steps 1 --output out.npy",
        &["c1 is missing in frame 17"],
    );

    // A day's file is lost.
    sandbox.copy(&fixture("formats/daily"), "daily");
    for name in ["daily/u_2.nc", "daily/v_2.nc"] {
        std::fs::remove_file(sandbox.path(name)).unwrap();
    }
    assert!(sandbox.text("inspect daily").contains("2.00 times the usual before frame 2"));
}

/// Waves whose speed is a trajectory's own, and cannot be told from one frame.
fn waves_at(sandbox: &Sandbox, name: &str, speeds: &[f32]) {
    let shape = [speeds.len(), 6, 18, 13, 2];
    let value = |[n, t, x, y, c]: [usize; 5]| match c {
        0 => (2.4 * n as f32 + speeds[n] * t as f32 + 0.35 * x as f32 + 0.2 * y as f32).sin(),
        _ => speeds[n],
    };
    sandbox.save(name, &shape, &array(shape, value));
    sandbox.save("speed.npy", &[speeds.len()], speeds);
}

#[test]
fn a_parameter_or_a_static_field_tells_the_models_what_a_frame_cannot() {
    let sandbox = Sandbox::new();
    waves_at(&sandbox, "own.npy", &(0..40).map(|n| (n * 17 % 40) as f32 / 40.0 - 0.5).collect::<Vec<_>>());
    let errors = |run: &str, setting: &str| {
        let settings = format!("own.toml --set run={run} --set data.fields=c0 --set {setting} {LONGER}");
        sandbox.text(&format!("run {settings}"));
        let report = sandbox.json(&format!("bench-fno {settings}"));
        ["latent", "fno"].map(|model| score(&report, model, "rel_l2"))
    };
    let blind = errors("blind", "seed=0");
    for told in [errors("static", "data.static=c1"), errors("parameter", "data.parameters=speed.npy")] {
        println!("{told:?} against {blind:?}");
        assert!(told[0] < 0.5 * blind[0] && told[1] < 0.5 * blind[1]);
    }

    waves_at(&sandbox, "new.npy", &[0.33]);
    let rollout = "rollout parameter --input new.npy --steps 5 --output out.npy --overwrite";
    let truth = array([5, 18, 13], |[t, x, y]| (0.33 * (t + 1) as f32 + 0.35 * x as f32 + 0.2 * y as f32).sin());
    let [right, wrong] = [0.33, -0.33].map(|speed| {
        sandbox.text(&format!("{rollout} --parameter speed={speed}"));
        relative_error(&sandbox.load("out.npy").1, &truth)
    });
    println!("{right} against {wrong}");
    assert!(right < 0.25 * wrong);
    assert!(sandbox.attempt(&format!("{rollout} --parameter speed=2")).2.contains("outside"));
    sandbox.refuses(rollout, &["--parameter speed=VALUE"]);
    sandbox.refuses(&format!("{rollout} --parameter sped=1"), &["\"sped\"", "speed"]);
}

#[test]
fn each_strategy_takes_a_drawn_viscosity() {
    let sandbox = Sandbox::new();
    let config = "tiny.toml --set generate.viscosity=[1e-3,1e-1]";
    for strategy in ["two-stage", "combined", "autoregressive"] {
        sandbox.text(&format!("run {config} --set strategy={strategy} --set run={strategy}"));
        sandbox.text(&format!("rollout {strategy} --steps 2 --output {strategy}.npy --parameter viscosity=0.01"));
    }
    let description: Value = serde_json::from_slice(&sandbox.read("data/tiny.npy.json")).unwrap();
    let viscosity = description["parameters"]["viscosity"][3].as_f64().unwrap();
    sandbox.text(&format!("generate tiny.toml --set generate.viscosity={viscosity} --set data.path=fixed.npy"));
    let [drawn, fixed] = ["data/tiny.npy", "fixed.npy"].map(|name| sandbox.load(name).1);
    let equal: Vec<bool> =
        drawn.chunks(6 * 16 * 24).zip(fixed.chunks(6 * 16 * 24)).map(|(drawn, fixed)| drawn == fixed).collect();
    assert_eq!(equal, (0..10).map(|trajectory| trajectory == 3).collect::<Vec<_>>());
}

#[test]
fn trajectories_of_unequal_length_are_scored_as_far_as_each_goes() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("cases")).unwrap();
    let [trajectories, _, nx, ny, channels] = WAVES;
    for n in 0..trajectories {
        let shape = [2 + n % 5, nx, ny, channels];
        sandbox.save(&format!("cases/{n}.npy"), &shape, &array(shape, |[t, ..]| 1.0 + t as f32));
    }
    sandbox.text("run own.toml --set data.path=cases --set data.axes=txyc");
    let report = sandbox.json("eval runs/own --data cases/*.npy");
    let by_step: Vec<f64> = serde_json::from_value(report["models"]["persistence"]["rel_l2_by_step"].clone()).unwrap();
    assert!(
        by_step.len() == 5
            && (1..).zip(by_step).all(|(step, error)| (error - f64::from(step) / f64::from(step + 1)).abs() < 1e-9)
    );
}

#[test]
fn a_model_that_loses_to_persistence_is_told_so() {
    let sandbox = Sandbox::new();
    sandbox.save("own.npy", &WAVES, &array(WAVES, |[n, t, x, y, c]| wave([n, 0, x, y, c]) + 1e-4 * t as f32));
    assert!(sandbox.text("run own.toml").contains("latent model is no better than persistence"));
    assert_eq!(sandbox.json("eval runs/own")["models"]["latent"]["beats_persistence"], false);
}
