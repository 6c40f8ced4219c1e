use crate::support::{Sandbox, fixture, relative_error, score};

#[test]
fn run_learns_the_flow_and_reports_it() {
    let sandbox = Sandbox::new();
    let settings =
        "tiny.toml --set generate.trajectories=40 --set autoencoder.train.steps=300 --set propagator.train.steps=300";
    let report = sandbox.json(&format!("run {settings}"));
    let [latent, reconstruction, persistence] =
        ["latent", "reconstruction", "persistence"].map(|model| score(&report, model, "rel_l2"));
    assert!(reconstruction < latent && latent < 0.4 * persistence, "{report}");
    assert_eq!(report["models"]["latent"]["rel_l2_by_step"].as_array().unwrap().len(), 5);
    assert!(report["models"]["fno"].is_null());

    let compared = sandbox.json(&format!("bench-fno {settings} --set fno.train.steps=300"));
    assert_eq!(score(&compared, "latent", "rel_l2"), latent);
    assert!(score(&compared, "fno", "rel_l2") < 0.5 * persistence, "{compared}");
    for model in ["latent", "fno"] {
        assert!(["vrmse", "train_s", "rollout_s", "parameters"].iter().all(|name| score(&compared, model, name) > 0.0));
    }

    let table = sandbox.text("eval runs/tiny");
    for (model, value) in [("latent", latent), ("fno", score(&compared, "fno", "rel_l2")), ("persistence", persistence)]
    {
        assert!(table.lines().any(|line| line.starts_with(model) && line.contains(&format!("{value:.4}"))), "{table}");
    }
    for picture in ["rollout", "error"] {
        let bytes = sandbox.read(&format!("runs/tiny/report/{picture}.png"));
        let mut reader = png::Decoder::new(std::io::Cursor::new(bytes)).read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        reader.next_frame(&mut pixels).unwrap();
        assert!(pixels.chunks(3).collect::<std::collections::HashSet<_>>().len() > 50, "{picture} is blank");
    }
}

#[test]
fn rollout_writes_the_frames_that_eval_scores() {
    let sandbox = Sandbox::new();
    sandbox.text("run tiny.toml");
    let report = sandbox.json("eval runs/tiny --data data/tiny.npy");
    sandbox.text("rollout runs/tiny --steps 5 --input data/tiny.npy --output all.npy");
    let ((shape, predicted), (_, truth)) = (sandbox.load("all.npy"), sandbox.load("data/tiny.npy"));
    assert_eq!(shape, [10, 5, 1, 16, 24]);
    let frame = 16 * 24;
    let mean_error = |prediction: &dyn Fn(usize) -> Vec<f32>| {
        (0..10).map(|n| relative_error(&prediction(n), &truth[(6 * n + 1) * frame..][..5 * frame])).sum::<f64>() / 10.0
    };
    assert!(
        (mean_error(&|n| predicted[5 * n * frame..][..5 * frame].to_vec()) - score(&report, "latent", "rel_l2")).abs()
            < 1e-6
    );
    assert!(
        (mean_error(&|n| truth[6 * n * frame..][..frame].repeat(5)) - score(&report, "persistence", "rel_l2")).abs()
            < 1e-6
    );

    // From frame 2 of the data, and from a file that has that frame alone.
    sandbox.text("rollout runs/tiny --steps 40 --start 2 --input data/tiny.npy --output later.npy");
    sandbox.save("one.npy", &[16, 24], &truth[2 * frame..3 * frame]);
    sandbox.text("rollout runs/tiny --steps 40 --input one.npy --set data.axes=x~y --output single.npy");
    assert!(relative_error(&sandbox.load("single.npy").1, &sandbox.load("later.npy").1[..40 * frame]) < 1e-4);

    // What we write is read back without settings, and is not replaced unasked.
    assert_eq!(sandbox.json("eval runs/tiny --data all.npy")["steps"], 4);
    sandbox.text("rollout runs/tiny --steps 5 --input data/tiny.npy --output all.npy");
    sandbox.refuses(
        "rollout runs/tiny --steps 4 --input data/tiny.npy --output all.npy",
        &["steps: 5 -> 4", "--overwrite"],
    );
    sandbox.refuses("rollout runs/tiny --steps 4 --output data/tiny.npy --overwrite", &["is the data"]);
    assert_eq!(
        sandbox.json("rollout runs/tiny --steps 4 --output all.npy --overwrite")["shape"],
        serde_json::json!([1, 4, 1, 16, 24])
    );
}

#[test]
fn the_run_folder_alone_predicts_the_same_elsewhere() {
    let (home, away) = (Sandbox::new(), Sandbox::new());
    home.text("run tiny.toml");
    home.text("rollout runs/tiny --steps 3 --input data/tiny.npy --output here.npy --set device=cpu");
    std::fs::rename(home.path("runs/tiny"), away.path("moved é")).unwrap();
    std::fs::rename(home.path("data"), away.path("other")).unwrap();
    away.text("rollout moved~é --steps 3 --input other/tiny.npy --output there.npy --set device=cpu --set threads=3");
    assert!(home.read("here.npy") == away.read("there.npy"));
    away.refuses("eval moved~é", &["does not exist", "data.path"]);
    away.text("eval moved~é --set data.path=other/tiny.npy");
}

#[test]
fn the_fno_gets_the_time_that_both_stages_took() {
    let sandbox = Sandbox::new();
    let config = String::from_utf8(sandbox.read("tiny.toml")).unwrap();
    sandbox.write("equal.toml", config.replace("steps = 20, batch = 2", "batch = 2"));
    let report = sandbox.json("bench-fno equal.toml");
    let budget = 60.0 * sandbox.json("config runs/equal/config.toml")["fno"]["train"]["minutes"].as_f64().unwrap();
    assert!((budget - score(&report, "latent", "train_s")).abs() < 1e-6);
    assert!(score(&report, "fno", "train_s") >= budget);
}

#[test]
fn config_prints_a_file_that_means_the_same() {
    let sandbox = Sandbox::new();
    for preset in ["ns2d-quick", "ns2d", "ns2d-paper"] {
        sandbox.write("printed.toml", sandbox.text(&format!("config {preset}")));
        assert_eq!(sandbox.json("config printed.toml"), sandbox.json(&format!("config {preset}")));
    }
    let train = &sandbox.json("config ns2d-quick --set propagator.train.steps=1e5")["propagator"]["train"];
    assert!(train["steps"] == 100_000 && train["minutes"].is_null());
    let train = &sandbox.json("config ns2d-paper --set fno.train.minutes=2")["fno"]["train"];
    assert!(train["minutes"] == 2.0 && train["steps"].is_null());

    let shared = sandbox.json("config ns2d-paper --set minutes=16 --set propagator.train.batch=3");
    let budgets = ["autoencoder", "propagator"].map(|stage| &shared[stage]["train"]);
    assert!(budgets[0]["minutes"] == 2.0 && budgets[1]["minutes"] == 14.0 && budgets[1]["steps"].is_null());

    let clean = String::from_utf8(sandbox.read("tiny.toml")).unwrap();
    let expected = sandbox.json("config tiny.toml");
    sandbox.write(
        "tiny.toml",
        format!("\u{feff}{}", clean.replace('\n', "\r\n").replace("cpu", "CPU").replace("20,", "2e1,")),
    );
    assert_eq!(sandbox.json("config tiny.toml"), expected);
}

#[test]
fn bench_needs_no_data() {
    let sandbox = Sandbox::new();
    let networks = &sandbox.json("bench ns2d-paper --network propagator --batch 3 --set device=cpu")["networks"];
    let timing = &networks["propagator"];
    assert!(networks.as_object().unwrap().len() == 1 && timing["parameters"] == 1_432_592 && timing["batch"] == 3);
    assert!(timing["step_s"].as_f64().unwrap() > 0.0 && timing["peak_bytes"].as_u64().unwrap() > 16 * 1_432_592);
    assert!(!sandbox.path("data").exists() && !sandbox.path("runs").exists());
}

/// The fixtures are runs as releases 0.1.0 and 0.3.0 stored them. They are never made again.
#[test]
fn the_runs_of_earlier_releases_open_and_predict_the_same() {
    for (release, axes) in [("format1", "xy"), ("release-0.3", "xyc")] {
        let sandbox = Sandbox::new();
        sandbox.copy(&fixture(release), "old");
        for (option, name) in [("", "latent.npy"), ("--fno", "fno.npy")] {
            sandbox.text(&format!("rollout old/run --input old/start.npy --steps 3 --output {name} --set data.axes={axes} --set device=cpu {option}"));
            let [actual, expected] = [name, &format!("old/{name}")].map(|name| sandbox.load(name).1);
            let [actual, expected] = [actual, expected].map(|values| {
                values.into_iter().map(|value| if value.is_nan() { 0.0 } else { value }).collect::<Vec<_>>()
            });
            assert!(relative_error(&actual, &expected) < 1e-4, "{release}: {name}");
        }
    }
}

#[test]
fn a_stored_config_means_what_it_did_before_settings_were_added() {
    let sandbox = Sandbox::new();
    let printed = sandbox.text("config ns2d-quick");
    let is_new = |line: &&str| ["means ", "block ", "large_scales "].iter().any(|key| line.starts_with(key));
    sandbox.write("old.toml", printed.lines().filter(|line| !is_new(line)).collect::<Vec<_>>().join("\n"));
    let config = sandbox.json("config old.toml");
    assert!(config["autoencoder"]["means"] == false && config["propagator"]["block"] == "paper");
    assert_eq!(config["propagator"]["train"]["large_scales"], 0.0);
}

#[test]
fn every_command_has_an_example_and_is_completed() {
    let sandbox = Sandbox::new();
    let (help, script) = (sandbox.text("--help"), sandbox.text("completions bash"));
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|&command| command != "help").collect();
    assert_eq!(commands.len(), 16);
    for command in commands {
        assert!(
            sandbox.text(&format!("{command} --help")).contains(&format!("Example:\n  latentpde {command} "))
                && script.contains(command)
        );
    }
}
