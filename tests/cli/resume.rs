use std::process::Stdio;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Sandbox, WAVES, array, score, signal, wave};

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
    let sandbox = Sandbox::new();
    let run = LONGER;
    sandbox.text(&format!("{run} --set run=whole"));
    for (stage, stop, status) in [("autoencoder", "INT", Some(130)), ("propagator", "KILL", None)] {
        let mut child = sandbox.command(run).stderr(Stdio::null()).spawn().unwrap();
        let checkpoint = format!("runs/tiny/{stage}/checkpoint.safetensors");
        sandbox.wait_for(&checkpoint, &mut child);
        let send = |name| signal(child.id(), name);
        send("STOP");
        sandbox.refuses(run, &["another latentpde process"]);
        send(stop);
        send("CONT");
        assert_eq!(child.wait().unwrap().code(), status);
        assert!(!sandbox.path(&checkpoint).with_file_name("weights.safetensors").exists());
    }
    sandbox.refuses(&format!("{run} --set propagator.train.batch=5"), &["propagator.train.batch: 4 -> 5"]);
    let (status, _, stderr) = sandbox.attempt(run);
    assert!(status == Some(0) && stderr.contains("Resuming the propagator"), "{stderr}");
    assert_same_weights(&sandbox, "runs/tiny");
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

const LONGER: &str = "run tiny.toml --set autoencoder.train.steps=1000 --set propagator.train.steps=1500";

fn assert_same_weights(sandbox: &Sandbox, run: &str) {
    for stage in &STAGES[..2] {
        assert!(sandbox.weights(run, stage) == sandbox.weights("whole", stage), "{stage}");
    }
}

#[test]
fn twenty_kills_and_a_move_change_no_bit() {
    let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(0));
    let started = Instant::now();
    sandbox.text(&format!("{LONGER} --set run=whole"));
    let (whole, mut folder) = (started.elapsed(), String::from("killed"));
    for kill in 0..20 {
        // Time says only where a kill falls. Every other one is aimed at a checkpoint that is being written.
        let mut child = sandbox
            .command(&format!("{LONGER} --set run={folder}"))
            .stderr(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (deadline, paths) = (
            Instant::now() + whole.mul_f64(random.random_range(0.0..0.15)),
            STAGES.map(|stage| sandbox.path(&format!("{folder}/{stage}/checkpoint.safetensors.partial"))),
        );
        while Instant::now() < deadline && !(kill % 2 == 1 && paths.iter().any(|path| path.exists())) {
            std::thread::sleep(Duration::from_micros(200));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        if kill == 12 {
            std::fs::rename(sandbox.path(&folder), sandbox.path("moved")).unwrap();
            folder = "moved".into();
        }
    }
    sandbox.text(&format!("{LONGER} --set run=moved"));
    assert_same_weights(&sandbox, "moved");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_or_a_cut_checkpoint_costs_one_interval() {
    let sandbox = Sandbox::new();
    sandbox.text(&format!("{LONGER} --set run=whole"));
    let mut child = sandbox.command(LONGER).stderr(Stdio::null()).spawn().unwrap();
    sandbox.wait_for("runs/tiny/autoencoder/previous-checkpoint.safetensors", &mut child);
    signal(child.id(), "TERM");
    assert_eq!(child.wait().unwrap().code(), Some(130));

    let path = "runs/tiny/autoencoder/checkpoint.safetensors";
    let good = sandbox.read(path);
    let fill = |name: &str| std::os::unix::fs::symlink("/dev/full", sandbox.path(&format!("{name}.partial"))).unwrap();
    fill(path);
    sandbox.refuses(LONGER, &[path, "No space left"]);
    assert!(sandbox.read(path) == good);

    sandbox.write(path, &good[..good.len() / 2]);
    fill("runs/tiny/autoencoder/weights.safetensors");
    sandbox.refuses(LONGER, &["Going back before", "Resuming the autoencoder", "No space left"]);
    assert!(sandbox.attempt(LONGER).2.contains("Resuming the autoencoder at step 900"));
    assert_same_weights(&sandbox, "runs/tiny");
}

#[test]
fn a_finished_run_is_trained_further() {
    let sandbox = Sandbox::new();
    let first = sandbox.json("run tiny.toml --set autoencoder.train.steps=200");
    let autoencoder = sandbox.weights("runs/tiny", "autoencoder");
    let further = "tiny.toml --further";
    sandbox.refuses(&format!("run {further} --set propagator.width=8"), &["propagator.width: 16 -> 8"]);
    sandbox.refuses(&format!("train-ae {further}"), &["would remove the propagator"]);
    let second = sandbox.json(&format!("run {further} --set propagator.train.steps=300"));
    assert!(score(&second, "latent", "rel_l2") < 0.7 * score(&first, "latent", "rel_l2"));
    assert!(sandbox.weights("runs/tiny", "autoencoder") == autoencoder);

    // A budget that does harm leaves the weights that validated best.
    let best = sandbox.weights("runs/tiny", "propagator");
    let harmful = "--set propagator.train.weight_decay=100";
    assert_eq!(sandbox.json(&format!("train-prop {further} {harmful}"))["steps"], 340);
    assert!(sandbox.weights("runs/tiny", "propagator") == best);
}

#[cfg(unix)]
#[test]
fn data_that_changes_during_training_is_noticed() {
    let sandbox = Sandbox::new();
    sandbox.save("own.npy", &WAVES, &array(WAVES, wave));
    let command = "train-ae own.toml --set autoencoder.train.steps=2000";
    for (factor, status) in [(2.0, 1), (1.0, 0)] {
        let mut child =
            sandbox.command(&format!("{command} --set run={status}")).stderr(Stdio::piped()).spawn().unwrap();
        sandbox.wait_for(&format!("{status}/autoencoder/checkpoint.safetensors"), &mut child);
        signal(child.id(), "STOP");
        // The second time it is written again as it is.
        sandbox.save(
            "new.npy",
            &WAVES,
            &sandbox.load("own.npy").1.iter().map(|value| factor * value).collect::<Vec<_>>(),
        );
        std::fs::rename(sandbox.path("new.npy"), sandbox.path("own.npy")).unwrap();
        signal(child.id(), "CONT");
        let output = child.wait_with_output().unwrap();
        let noticed = String::from_utf8_lossy(&output.stderr).contains("own.npy has changed during training");
        assert_eq!((output.status.code(), noticed), (Some(status), status == 1));
    }
}
