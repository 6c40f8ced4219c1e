//! Several processes under `mpirun`, on this machine.

use std::process::{Command, Stdio};

use crate::support::{Sandbox, relative_error, signal};

fn on_ranks(sandbox: &Sandbox, ranks: usize, arguments: &str) -> Command {
    let mut command = sandbox.through(&["mpirun", "-n", &ranks.to_string()], &format!("{arguments} --set threads=1"));
    command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    command.envs([("OMPI_MCA_rmaps_base_oversubscribe", "1"), ("OMPI_MCA_mpi_yield_when_idle", "1")]);
    command.envs([("OMPI_MCA_oob_tcp_if_include", "lo"), ("OMPI_MCA_btl", "self,vader")]).stdin(Stdio::null());
    command
}

/// Stdout and stderr.
#[track_caller]
fn succeed(mut command: Command) -> [String; 2] {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stderr}");
    [stdout, stderr]
}

/// Muon turns rounding into whole steps wherever a gradient has too low a rank, as those of tiny batches do.
const STEADY: &str = "--set autoencoder.train.optimizer=adamw --set propagator.train.optimizer=adamw";

#[test]
fn any_number_of_ranks_makes_the_same_data_and_model() {
    let sandbox = Sandbox::new();
    let run = |name: &str| {
        let more = "--set generate.late={runs=1,pieces=2} --set propagator.train.noise=0.01 --json";
        format!("run tiny.toml {STEADY} {more} --set run={name} --set data.path={name}.npy")
    };
    sandbox.text(&run("1"));
    // Three do not divide the batch.
    for ranks in [2, 3] {
        let name = ranks.to_string();
        let [report, notes] = succeed(on_ranks(&sandbox, ranks, &run(&name)));
        assert!(serde_json::from_str::<serde_json::Value>(&report).is_ok() && notes.matches("Data:").count() == 1);
        assert!(sandbox.read(&format!("{name}.npy")) == sandbox.read("1.npy"));
        for stage in ["autoencoder", "propagator"] {
            let difference = relative_error(&sandbox.weights(&name, stage), &sandbox.weights("1", stage));
            println!("{ranks} ranks, {stage}: {difference:.1e}");
            assert!(difference < 1e-4);
        }
    }
    let refused = on_ranks(&sandbox, 2, "run tiny.toml --set autoencoder.train.batch=1").output().unwrap();
    let message = String::from_utf8_lossy(&refused.stderr);
    assert!(refused.status.code() == Some(1) && message.contains("cannot be shared among 2 ranks"), "{message}");
}

#[test]
fn a_dead_rank_ends_the_job_and_any_number_resumes_it() {
    let sandbox = Sandbox::new();
    let run = "run tiny.toml --set propagator.train.minutes=0.1";
    let mut job = on_ranks(&sandbox, 2, run).stderr(Stdio::null()).spawn().unwrap();
    sandbox.wait_for("runs/tiny/propagator/checkpoint.safetensors", &mut job);
    let ranks = Command::new("pgrep").args(["-n", "-P", &job.id().to_string()]).output().unwrap().stdout;
    signal(String::from_utf8(ranks).unwrap().trim().parse().unwrap(), "KILL");
    assert!(!job.wait().unwrap().success() && !sandbox.path("runs/tiny/propagator/weights.safetensors").exists());
    assert!(succeed(on_ranks(&sandbox, 3, run))[1].contains("Resuming the propagator"));
}
