use crate::support::Sandbox;

const STAGES: [&str; 3] = ["autoencoder", "propagator", "fno"];

#[test]
fn the_weights_do_not_depend_on_the_threads() {
    let sandbox = Sandbox::new();
    let [one, three] = [1, 3].map(|threads| {
        let settings =
            format!("tiny.toml --set threads={threads} --set run=on{threads} --set autoencoder.train.batch=24");
        sandbox.text(&format!("run {settings}"));
        sandbox.text(&format!("bench-fno {settings}"));
        STAGES.map(|stage| sandbox.weights(&format!("on{threads}"), stage))
    });
    assert!(one == three);
}

#[cfg(unix)]
#[test]
fn a_run_that_is_stopped_or_killed_ends_as_one_that_was_not() {
    use std::process::{Command, Stdio};

    let sandbox = Sandbox::new();
    let run = "run tiny.toml --set autoencoder.train.steps=1000 --set propagator.train.steps=1500";
    sandbox.text(&format!("{run} --set run=whole"));
    for (stage, signal, status) in [("autoencoder", "INT", Some(130)), ("propagator", "KILL", None)] {
        let mut child = sandbox.command(run).stderr(Stdio::null()).spawn().unwrap();
        let checkpoint = sandbox.path(&format!("runs/tiny/{stage}/checkpoint.safetensors"));
        while !checkpoint.exists() {
            assert!(child.try_wait().unwrap().is_none(), "the {stage} wrote no checkpoint");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let send =
            |signal: &str| Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        send("STOP");
        sandbox.refuses(run, &["another latentpde process"]);
        send(signal);
        send("CONT");
        assert_eq!(child.wait().unwrap().code(), status);
        assert!(checkpoint.exists() && !checkpoint.with_file_name("weights.safetensors").exists());
    }
    sandbox.refuses(&format!("{run} --set propagator.train.batch=5"), &["propagator.train.batch: 4 -> 5"]);
    let (status, _, stderr) = sandbox.attempt(run);
    assert!(status == Some(0) && stderr.contains("Resuming the propagator"), "{stderr}");
    for stage in &STAGES[..2] {
        assert!(sandbox.weights("runs/tiny", stage) == sandbox.weights("whole", stage), "{stage}");
    }
}

#[test]
fn finished_stages_are_skipped_and_replaced_only_on_request() {
    let sandbox = Sandbox::new();
    let files =
        || STAGES.map(|stage| std::fs::read(sandbox.path(&format!("runs/tiny/{stage}/weights.safetensors"))).ok());
    for command in ["generate", "train-ae", "train-prop", "bench-fno"] {
        sandbox.text(&format!("{command} tiny.toml"));
    }
    let first = files();
    sandbox.text("run tiny.toml --set threads=1");
    sandbox.refuses("run tiny.toml --set propagator.width=8", &["propagator.width: 16 -> 8", "train-prop --overwrite"]);
    sandbox.refuses(
        "train-prop tiny.toml --set autoencoder.latent_channels=4 --overwrite",
        &["autoencoder.latent_channels: 16 -> 4"],
    );
    sandbox.refuses("bench-fno tiny.toml --set data.test_fraction=0.3 --overwrite", &["data.test_fraction"]);
    assert!(files() == first);

    sandbox.text("train-prop tiny.toml --set propagator.width=8 --overwrite");
    let second = files();
    assert!(second[0] == first[0] && second[1] != first[1] && second[2] == first[2]);

    // The propagator goes with its autoencoder, and the FNO does not.
    sandbox.text("train-ae tiny.toml --set autoencoder.train.steps=10 --overwrite");
    let third = files();
    assert!(third[0] != first[0] && third[1].is_none() && third[2] == first[2]);
    sandbox.refuses("rollout runs/tiny --steps 1 --output out.npy", &["train-prop"]);
    sandbox.text("train-prop tiny.toml");

    sandbox.text("generate tiny.toml --set generate.viscosity=1e-3 --overwrite");
    sandbox.refuses("eval runs/tiny", &["is not the data that this run was trained on"]);
    sandbox.refuses("train-prop tiny.toml --set generate.viscosity=1e-3", &["fingerprint"]);
}
