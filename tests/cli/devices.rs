#![cfg(feature = "wgpu")]

use crate::support::{Sandbox, WAVES, array, relative_error, score, wave};

#[test]
#[ignore = "needs a wgpu adapter; .ci/run provides lavapipe"]
fn wgpu_trains_the_same_models_as_the_cpu() {
    let sandbox = Sandbox::new();
    sandbox.save(
        "own.npy",
        &WAVES,
        &array(WAVES, |index @ [n, t, x, y, _]| wave(index) + 0.2 * ((n * 7 + t * 3 + x * x + y * x) as f32).sin()),
    );
    let stages = ["autoencoder", "propagator", "fno"];
    let common = "own.toml --set data.boundary=[periodic,wall] --set autoencoder.attention=true --set autoencoder.decoder.modes=[2]";
    let train = |run: &str, device: &str, steps: usize, more: &str| {
        let budgets =
            stages.map(|stage| format!("--set {stage}.train.steps={steps} --set {stage}.train.warmup=0")).join(" ");
        let settings = format!("{common} {more} {budgets} --set run={run} --set device={device}");
        let (status, _, log) = sandbox.attempt(&format!("run {settings}"));
        assert!(status == Some(0) && log.contains("(wgpu)") == (device == "wgpu"), "{log}");
        println!("{}", log.lines().next().unwrap());
        let report = sandbox.json(&format!("bench-fno {settings}"));
        (report, stages.map(|stage| sandbox.weights(run, stage)))
    };
    for style in ["compact", "paper"] {
        let style_setting = format!("--set autoencoder.style={style}");
        let [(_, start), (cpu_report, cpu), (wgpu_report, wgpu)] =
            [("start", "cpu", 1), ("cpu", "cpu", 4), ("wgpu", "wgpu", 4)]
                .map(|(name, device, steps)| train(&format!("{style}-{name}"), device, steps, &style_setting));
        for (index, stage) in stages.iter().enumerate() {
            let (difference, travelled) =
                (relative_error(&wgpu[index], &cpu[index]), relative_error(&start[index], &cpu[index]));
            println!(
                "{style} {stage}: the devices differ by {difference:.1e}, and three steps move the weights by {travelled:.1e}"
            );
            assert!(difference < 1e-4 && travelled > 1e-2);
        }
        for model in ["latent", "fno", "reconstruction"] {
            let difference = (score(&wgpu_report, model, "rel_l2") / score(&cpu_report, model, "rel_l2") - 1.0).abs();
            println!("{style} {model}: rel_l2 differs by {difference:.1e}");
            assert!(difference < 1e-4);
        }
    }
}
