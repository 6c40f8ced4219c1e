use crate::support::{Sandbox, score};

#[test]
fn devices_lists_the_cpu_and_checks_its_kernels() {
    let sandbox = Sandbox::new();
    let listed = sandbox.json("devices");
    assert!(
        listed["devices"]
            .as_array()
            .unwrap()
            .iter()
            .any(|entry| entry["device"] == "cpu" && entry["precision"] == "f32")
    );
    let checked = sandbox.json("devices --check --set device=cpu");
    for (format, range) in [("f32", 1e-8..1e-5), ("bf16", 1e-3..1e-1)] {
        let checks =
            checked["devices"][0]["checks"].as_array().unwrap().iter().filter(|check| check["format"] == format);
        let errors: Vec<f64> = checks.map(|check| check["error"].as_f64().unwrap()).collect();
        assert!(errors.len() == 10 && range.contains(&errors.iter().copied().fold(0.0, f64::max)), "{errors:?}");
    }
}

#[test]
fn the_cpu_learns_as_well_in_bf16() {
    let sandbox = Sandbox::new();
    let error = |precision| {
        score(
            &sandbox.json(&format!("run tiny.toml --set precision={precision} --set run={precision}")),
            "latent",
            "rel_l2",
        )
    };
    let ratio = error("bf16") / error("f32");
    assert!(ratio != 1.0 && (0.95..1.05).contains(&ratio), "{ratio}");
}

/// `LATENTPDE_GPU` names another device than wgpu.
#[cfg(feature = "gpu")]
mod gpu {
    use crate::support::{Sandbox, WAVES, array, relative_error, score, wave};

    const STAGES: [&str; 3] = ["autoencoder", "propagator", "fno"];

    fn gpu() -> String {
        std::env::var("LATENTPDE_GPU").unwrap_or("wgpu".into())
    }

    fn rough_waves() -> Sandbox {
        let sandbox = Sandbox::new();
        let value =
            |index @ [n, t, x, y, _]: [usize; 5]| wave(index) + 0.2 * ((n * 7 + t * 3 + x * x + y * x) as f32).sin();
        sandbox.save("own.npy", &WAVES, &array(WAVES, value));
        let holed = |index @ [_, _, x, y, _]: [usize; 5]| if x < 3 && y > 8 { f32::NAN } else { value(index) };
        sandbox.save("holed.npy", &WAVES, &array(WAVES, holed));
        sandbox.save("phase.npy", &WAVES[..1], &array([WAVES[0]], |[n]| n as f32));
        sandbox
    }

    #[test]
    #[cfg(all(target_os = "linux", target_env = "gnu", feature = "wgpu"))]
    fn the_search_for_a_gpu_leaves_opengl_alone() {
        let output = Sandbox::new().command("devices").env("LD_DEBUG", "libs").output().unwrap();
        let searched = String::from_utf8_lossy(&output.stderr);
        assert!(searched.contains("find library=libvulkan") && !searched.contains("find library=libEGL"));
    }

    #[test]
    #[ignore = "needs a GPU; .ci/run provides lavapipe"]
    fn every_kernel_matches_its_definition_with_and_without_matrix_units() {
        let checked = Sandbox::new().json(&format!("devices --check --set device={}", gpu()));
        println!("{checked}");
        assert_eq!(checked["devices"][0]["checks"].as_array().unwrap().len(), 20);
    }

    #[test]
    #[ignore = "needs a GPU; .ci/run provides lavapipe"]
    fn it_trains_the_same_models_as_the_cpu() {
        let (sandbox, gpu) = (rough_waves(), gpu());
        let common = "own.toml --set data.boundary=[periodic,wall] --set data.symmetries=shifts --set autoencoder.decoder.modes=[2] --set fno.train.micro_batch=1";
        let train = |run: &str, device: &str, steps: usize, more: &str| {
            let budgets =
                STAGES.map(|stage| format!("--set {stage}.train.steps={steps} --set {stage}.train.warmup=0")).join(" ");
            let settings = format!("{common} {more} {budgets} --set run={run} --set device={device}");
            let (status, _, log) = sandbox.attempt(&format!("run {settings}"));
            assert!(
                status == Some(0) && log.contains("the CPU") == (device == "cpu") && !log.contains("slower"),
                "{log}"
            );
            (sandbox.json(&format!("bench-fno {settings}")), STAGES.map(|stage| sandbox.weights(run, stage)))
        };
        // A head that starts at zero becomes the signs of its gradient, so one that f16 flips would steer all later steps.
        let steady = "--set propagator.increment=false";
        let context = "--set data.path=holed.npy --set data.parameters=phase.npy";
        for (style, attention, precision, more, tolerance) in
            [("paper", "true", "f32", context, 1e-3), ("compact", "factorized", "bf16", steady, 1e-2)]
        {
            let network = format!(
                "{more} --set autoencoder.style={style} --set autoencoder.attention={attention} --set fno.cell_bias={}",
                style == "compact"
            );
            let (_, start) = train(&format!("{style}-start"), "cpu", 1, &network);
            let (cpu_report, on_cpu) = train(&format!("{style}-cpu"), "cpu", 4, &network);
            let (report, on_gpu) = train(style, &gpu, 4, &format!("{network} --set precision={precision}"));
            for (index, stage) in STAGES.iter().enumerate() {
                let [difference, travelled] =
                    [&on_gpu, &start].map(|weights| relative_error(&weights[index], &on_cpu[index]));
                println!(
                    "{precision} {stage}: the devices differ by {difference:.1e}; three steps move the weights by {travelled:.1e}"
                );
                assert!(difference < tolerance && travelled > 4.0 * difference && travelled > 1e-2);
            }
            for model in ["latent", "fno", "reconstruction"] {
                let difference = (score(&report, model, "rel_l2") / score(&cpu_report, model, "rel_l2") - 1.0).abs();
                println!("{precision} {model}: rel_l2 differs by {difference:.1e}");
                assert!(difference < tolerance);
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU; .ci/run provides lavapipe"]
    fn a_model_resumes_and_rolls_out_on_another_device() {
        let (sandbox, gpu) = (rough_waves(), gpu());
        let train = |run: &str, device: &str| {
            let adam = "--set fno.train.learning_rate=1e-4 --set fno.train.muon_learning_rate=1e-4";
            format!(
                "bench-fno own.toml --set fno.train.steps=400 {adam} --set fno.train.noise=0.1 --set precision=f32 --set run={run} --set device={device}"
            )
        };
        sandbox.text(&train("whole", "cpu"));
        for (run, first, second) in [("there", "cpu", &*gpu), ("back", &*gpu, "cpu")] {
            let mut child = sandbox.command(&train(run, first)).spawn().unwrap();
            sandbox.wait_for(&format!("{run}/fno/checkpoint.safetensors"), &mut child);
            child.kill().and_then(|()| child.wait()).unwrap();
            let (status, _, log) = sandbox.attempt(&train(run, second));
            assert!(status == Some(0) && log.contains("Resuming"), "{log}");
            let difference = relative_error(&sandbox.weights(run, "fno"), &sandbox.weights("whole", "fno"));
            println!("from {first} to {second}: the weights differ by {difference:.1e}");
            assert!(difference < 1e-4);
        }
        let [on_cpu, on_gpu] = ["cpu", &gpu].map(|device| {
            sandbox.text(&format!("rollout there --fno --steps 40 --output {device}.npy --set device={device}"));
            sandbox.load(&format!("{device}.npy")).1
        });
        println!("rollouts differ by {:.1e}", relative_error(&on_gpu, &on_cpu));
        assert!(relative_error(&on_gpu, &on_cpu) < 1e-4);
    }
}
