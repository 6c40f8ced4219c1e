use crate::support::{Sandbox, WAVES, array, relative_error, score, wave};

fn waves() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.save("own.npy", &WAVES, &array(WAVES, wave));
    sandbox
}

#[test]
fn every_strategy_and_baseline_learns_and_compare_lists_them() {
    let sandbox = waves();
    let budget = "--set propagator.train.steps=150 --set autoencoder.train.steps=100";
    let reports = ["two-stage", "combined", "autoregressive"].map(|strategy| {
        let command = format!("run own.toml {budget} --set strategy={strategy} --set run={strategy}");
        let report = sandbox.json(&command);
        assert!(
            score(&report, "latent", "rel_l2") < 0.5 * score(&report, "persistence", "rel_l2"),
            "{strategy}: {report}"
        );
        assert_eq!(sandbox.path(&format!("{strategy}/autoencoder")).exists(), strategy == "two-stage");
        assert!(sandbox.attempt(&command).2.contains("already trained"));
        report
    });
    assert!(
        reports
            .iter()
            .all(|report| score(report, "latent", "parameters") == score(&reports[0], "latent", "parameters"))
    );
    // Only the combined loss asks for reconstruction.
    assert!(score(&reports[1], "reconstruction", "rel_l2") < 0.5 * score(&reports[2], "reconstruction", "rel_l2"));

    let resnet =
        "--set resnet.width=16 --set resnet.blocks=1 --set resnet.dilations=[1,2] --set resnet.train.steps=100";
    let baseline = sandbox.json(&format!("bench-resnet own.toml {resnet} --set run=<b>é"));
    assert!(score(&baseline, "resnet", "rel_l2") < 0.5 * score(&baseline, "persistence", "rel_l2"), "{baseline}");
    assert_eq!(score(&baseline, "resnet", "parameters"), f64::from(19 * 16 + 2 * 145 * 16 + 145 * 2));
    sandbox.text("rollout <b>é --resnet --steps 2 --output resnet.npy");

    let compared = sandbox.json("compare two-stage combined <b>é");
    assert_eq!(score(&compared["runs"]["combined"], "latent", "rel_l2"), score(&reports[1], "latent", "rel_l2"));
    assert!(sandbox.read(compared["plot"].as_str().unwrap()).starts_with(b"\x89PNG"));
    let table = sandbox.text("compare autoregressive <b>é");
    assert!(table.contains("<b>é: resnet") && table.matches("persistence").count() == 1, "{table}");

    sandbox.refuses(
        &format!("run own.toml {budget} --set strategy=combined --set run=autoregressive"),
        &["strategy", "--overwrite"],
    );
    sandbox.refuses(
        &format!("run own.toml {budget} --set strategy=combined --set run=combined --set autoencoder.groups=1"),
        &["autoencoder.groups"],
    );
    sandbox.refuses("train-ae own.toml --set strategy=combined", &["train-prop"]);
    sandbox.text("train-ae own.toml --set seed=1 --set run=other");
    sandbox.refuses("compare combined other", &["different test data", "--data"]);
    sandbox.text("compare combined other --data own.npy");
}

/// The FNO's weights after three steps.
fn trained(sandbox: &Sandbox, run: &str, settings: &str) -> Vec<f32> {
    let common = "--set fno.train.steps=3 --set fno.train.warmup=0 --set fno.train.batch=6 --set fno.increment=false";
    sandbox.text(&format!("bench-fno own.toml {common} --set run={run} {settings}"));
    sandbox.weights(run, "fno")
}

#[test]
fn a_batch_in_several_passes_gives_the_same_model() {
    let sandbox = waves();
    let whole = trained(&sandbox, "whole", "--set fno.train.unroll=3");
    assert!(
        relative_error(&trained(&sandbox, "parts", "--set fno.train.unroll=3 --set fno.train.micro_batch=2"), &whole)
            < 1e-5
    );
    assert!(
        relative_error(&trained(&sandbox, "smaller", "--set fno.train.unroll=3 --set fno.train.batch=2"), &whole)
            > 1e-3
    );
    let timing = sandbox.json("bench own.toml --network fno --batch 12 --set fno.train.micro_batch=5");
    assert_eq!(timing["networks"]["fno"]["passes"], 3);
}

#[test]
fn pushforward_and_noise_change_what_is_learnt() {
    let sandbox = waves();
    let (single, unrolled) = (trained(&sandbox, "a", ""), trained(&sandbox, "b", "--set fno.train.unroll=2"));
    assert_eq!(trained(&sandbox, "c", "--set fno.train.pushforward=true"), single);
    assert!(
        relative_error(&trained(&sandbox, "d", "--set fno.train.unroll=2 --set fno.train.pushforward=true"), &unrolled)
            > 1e-3
    );
    assert!(relative_error(&trained(&sandbox, "e", "--set fno.train.noise=0.5"), &single) > 1e-3);
}
