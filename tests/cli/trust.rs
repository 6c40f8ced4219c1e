//! Error bars, warnings, blow-ups, the solver as a baseline, and the report.

use serde_json::Value;

use crate::support::{Sandbox, WAVES, array, relative_error, score, wave};

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|value| value.as_f64().unwrap()).collect()
}

#[test]
fn the_band_holds_nine_tenths_of_unseen_values() {
    let sandbox = Sandbox::new();
    sandbox.text("generate tiny.toml --set generate.trajectories=60 --set data.path=new.npy --set seed=1");
    let (truth, frame) = (sandbox.load("new.npy").1, 16 * 24);
    // With symmetric copies, and with perturbed starts.
    for symmetries in ["ns2d", "none"] {
        let sizes = "--set generate.trajectories=150 --set data.validation_fraction=0.4";
        let budgets = "--set autoencoder.train.steps=200 --set propagator.train.steps=200";
        sandbox.text(&format!(
            "run tiny.toml {sizes} {budgets} --set data.symmetries={symmetries} --set run={symmetries}"
        ));
        let rollout = format!("rollout {symmetries} --input new.npy --steps 5 --overwrite");
        assert_eq!(sandbox.json(&format!("{rollout} --members 6 --output mean.npy"))["spread"], "mean.spread.npy");
        let [mean, spread] = ["mean.npy", "mean.spread.npy"].map(|name| sandbox.load(name).1);
        let report = sandbox.json(&format!("eval {symmetries} --data new.npy --members 6"));
        for (step, reported) in numbers(&report["models"]["ensemble"]["coverage_by_step"]).into_iter().enumerate() {
            let cells = (0..60).flat_map(|n| {
                (0..frame).map(move |cell| ((5 * n + step) * frame + cell, (6 * n + step + 1) * frame + cell))
            });
            let inside = cells.filter(|&(at, own)| (mean[at] - truth[own]).abs() <= 1.645 * spread[at]).count();
            let share = inside as f64 / (60 * frame) as f64;
            assert!(
                (0.85..0.95).contains(&share) && (share - reported).abs() < 1e-3,
                "{symmetries}, {step}: {share}, {reported}"
            );
        }
        // Copies that were turned back wrongly would spoil the mean.
        assert!(score(&report, "ensemble", "rel_l2") < 1.02 * score(&report, "latent", "rel_l2"), "{symmetries}");
    }
    let notes = sandbox.attempt("rollout none --steps 9 --members 2 --output far.zarr").2;
    assert!(notes.contains("reaches step 5") && sandbox.path("far.spread.zarr").is_dir(), "{notes}");
}

#[test]
fn a_start_unlike_the_training_data_is_named() {
    let sandbox = Sandbox::new();
    sandbox.save("own.npy", &WAVES, &array(WAVES, wave));
    sandbox.text("run own.toml");
    let shape = [1, 1, 18, 13, 2];
    type Change = fn(f32, usize) -> f32;
    let changes: [(Change, _); 4] = [
        (|value, _| 1.1 * value, None),
        (|value, _| value + 3.0, Some("the mean of c0")),
        (|value, _| 0.1 * value, Some("the standard deviation of c0")),
        (|value, x| if x % 2 == 0 { value } else { -value }, Some("the roughness of c0")),
    ];
    for (change, words) in changes {
        sandbox.save("start.npy", &shape, &array(shape, |[_, _, x, y, c]| change(wave([99, 0, x, y, c]), x)));
        let (status, _, notes) =
            sandbox.attempt("rollout runs/own --input start.npy --steps 1 --output out.npy --overwrite");
        assert!(
            status == Some(0) && notes.contains("unlike") == words.is_some() && notes.contains(words.unwrap_or("")),
            "{notes}"
        );
    }
}

#[test]
fn a_rollout_that_blows_up_keeps_its_good_frames() {
    let sandbox = Sandbox::new();
    let growing = |[n, t, x, y, c]: [usize; 5]| 1.5_f32.powi(t as i32) * wave([n, 0, x, y, c]);
    sandbox.save("own.npy", &WAVES, &array(WAVES, growing));
    sandbox.text("run own.toml --set autoencoder.train.steps=100 --set propagator.train.steps=200");
    let command = "rollout runs/own --steps 2000 --output long.npy";
    let (status, _, message) = sandbox.attempt(command);
    let step = message.split("at step ").nth(1).and_then(|rest| rest.split('.').next()?.parse::<usize>().ok());
    let (Some(1), Some(step @ 7..)) = (status, step) else { panic!("{message}") };
    sandbox.text(&format!("rollout runs/own --steps {} --output short.npy", step - 1));
    let [long, short] = ["long.npy", "short.npy"].map(|name| sandbox.load(name).1);
    assert!(long.len() == 2000 * 2 * 18 * 13 && long[..short.len()] == short);
    assert!(long[short.len()..].iter().all(|value| value.is_nan()));
    sandbox.refuses(command, &["blew_up"]);
}

#[test]
fn coarser_solvers_are_scored_beside_the_models() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("run tiny.toml --set generate.viscosity=[1e-4,1e-3] --set generate.frames=20");
    let solved = report["solver"].as_array().unwrap();
    let errors: Vec<f64> = solved.iter().map(|solver| solver["rel_l2"].as_f64().unwrap()).collect();
    // The finest is the solver that made the data.
    assert!(solved[0]["grid"] == serde_json::json!([4, 6]) && errors.is_sorted_by(|a, b| a > b), "{errors:?}");
    assert!(errors.len() == 5 && errors[0] > 0.1 && errors[4] < 1e-4, "{errors:?}");
    assert!(report["verdict"].to_string().contains("The solver on a"));
    assert_eq!(sandbox.json("eval runs/tiny --data data/tiny.npy")["solver"], serde_json::json!([]));

    let smoke = "--set generate.problem=smoke3d --set generate.grid=[16,16,24] --set generate.solver_grid=[16,16,24] --set generate.cell=0.5";
    let report = sandbox
        .json(&format!("run tiny.toml {smoke} --set autoencoder.patch=2 --set data.path=smoke.npy --set run=smoke"));
    let [coarse, fine] = [0, 1].map(|index| report["solver"][index]["rel_l2"].as_f64().unwrap());
    assert!(fine < coarse && fine < 0.5 * score(&report, "persistence", "rel_l2"), "{coarse}, {fine}");
}

#[test]
fn the_report_keeps_names_as_text_and_the_gif_has_each_step() {
    let sandbox = Sandbox::new();
    sandbox.save("own.npy", &WAVES, &array(WAVES, wave));
    let report = sandbox.json("run own.toml --set data.fields=<b>u</b>,</script>");
    let [first, second] =
        ["<b>u</b>", "</script>"].map(|name| numbers(&report["models"]["latent"]["channels"][name]["rel_l2_by_step"]));
    let mean: Vec<f32> = first.iter().zip(second).map(|(a, b)| (0.5 * (a + b)) as f32).collect();
    let expected: Vec<f32> =
        numbers(&report["models"]["latent"]["rel_l2_by_step"]).into_iter().map(|value| value as f32).collect();
    assert!(relative_error(&mean, &expected) < 1e-6);
    let page = String::from_utf8(sandbox.read("runs/own/report/report.html")).unwrap();
    assert!(!page.contains("<b>") && page.matches("</script>").count() == 2);

    let animation = sandbox.read("runs/own/report/rollout.gif");
    let frames = gif::Decoder::new(&animation[..]).unwrap().into_iter().map(|frame| frame.unwrap().buffer);
    assert_eq!(frames.collect::<std::collections::HashSet<_>>().len(), 6);
}

#[test]
fn late_runs_go_on_from_piece_to_piece_and_are_only_trained_on() {
    let sandbox = Sandbox::new();
    let late = "tiny.toml --set generate.late={runs=2,pieces=3}";
    let notes = sandbox.attempt(&format!("run {late}")).2;
    assert!(notes.contains("14 x 6 frames to train, 1 x 6 to validate and 1 x 6 to test"), "{notes}");
    sandbox.text("generate tiny.toml --set generate.trajectories=11 --set generate.frames=18 --set data.path=long.npy");
    let (pieces, long, frame) = (sandbox.load("data/tiny.npy").1, sandbox.load("long.npy").1, 16 * 24);
    assert!(pieces[10 * 6 * frame..13 * 6 * frame] == long[10 * 18 * frame..]);
    sandbox.text("rollout runs/tiny --steps 1 --output out.npy");
    let made: Value = serde_json::from_slice(&sandbox.read("out.npy.json")).unwrap();
    assert!(made["origin"]["rollout"]["trajectories"][0].as_u64().unwrap() < 10);
}

#[test]
fn periodic_axes_are_found_in_the_values() {
    let (sandbox, shape) = (Sandbox::new(), [4, 6, 18, 14, 1]);
    let value =
        |[n, t, x, y, _]: [usize; 5]| (std::f32::consts::TAU * y as f32 / 14.0 + 0.2 * (x + t + 5 * n) as f32).sin();
    sandbox.save("own.npy", &shape, &array(shape, value));
    assert!(sandbox.text("inspect own.toml").contains("x ends in walls and y is periodic"));
    sandbox.text("run own.toml --set data.boundary=wall");
    sandbox.refuses("run own.toml", &["[\"wall\",\"wall\"] -> [\"wall\",\"periodic\"]"]);
}
