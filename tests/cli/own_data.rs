use ndarray_npy::npy::header::Layout;

use crate::support::{Sandbox, WAVES, array, relative_error, score, wave};

#[test]
fn an_array_needs_only_its_axes() {
    let sandbox = Sandbox::new();
    let shape = [30, 6, 21, 34];
    sandbox.save("my.npy", &shape, &array(shape, |[n, t, x, y]| wave([n, t, x, y, 0])));
    let report = sandbox.json("run my.npy --set data.axes=n~t~y~x --set autoencoder.train.steps=60 --set propagator.train.steps=60 --set device=cpu");
    assert!(score(&report, "latent", "rel_l2") < 0.25 * score(&report, "persistence", "rel_l2"), "{report}");
    assert_eq!(
        sandbox.json("rollout runs/my --steps 2 --output out.npy")["shape"],
        serde_json::json!([3, 2, 1, 21, 34])
    );
    let description: serde_json::Value = serde_json::from_slice(&sandbox.read("out.npy.json")).unwrap();
    assert!(description["axes"] == "n t c y x" && description["boundary"] == serde_json::json!(["wall", "wall"]));
}

#[test]
fn three_dimensions_take_the_same_path() {
    let sandbox = Sandbox::new();
    let shape = [12, 5, 2, 9, 12, 6];
    let truth = array(shape, |[n, t, c, x, y, z]| wave([n, t, x + z, y, c]));
    sandbox.save("own.npy", &shape, &truth);
    let settings = "own.toml --set data.axes=ntcxyz --set data.boundary=[wall,periodic,wall] --set autoencoder.patch=1 --set propagator.modes=1 --set autoencoder.train.steps=150 --set propagator.train.steps=150";
    sandbox.text(&format!("run {settings}"));
    let report = sandbox.json(&format!("bench-fno {settings}"));
    assert!(
        score(&report, "latent", "rel_l2") < 0.4 * score(&report, "persistence", "rel_l2")
            && score(&report, "fno", "rel_l2").is_finite(),
        "{report}"
    );
    sandbox.text("rollout runs/own --steps 4 --input own.npy --output out.npy");
    let (frame, (written, predicted)) = (2 * 9 * 12 * 6, sandbox.load("out.npy"));
    assert!(written == [12, 4, 2, 9, 12, 6] && relative_error(&predicted[..4 * frame], &truth[frame..5 * frame]) < 0.4);
}

#[test]
fn any_way_of_saving_the_array_gives_the_same_result() {
    let sandbox = Sandbox::new();
    let [n, t, x, y, c] = WAVES;
    let value = |index| (40.0 * wave(index)).round();
    let (plain, reversed) = (array(WAVES, value), array([c, y, x, t, n], |[c, y, x, t, n]| value([n, t, x, y, c])));
    sandbox.save("own.npy", &WAVES, &plain);
    sandbox.text("run own.toml");
    let scores = |arguments: &str| {
        sandbox.json(&format!("eval runs/own --data {arguments}"))["models"]["latent"]["rel_l2_by_step"].take()
    };
    let expected = scores("own.npy");

    let bytes = |encode: &dyn Fn(f32) -> Vec<u8>| plain.iter().flat_map(|&value| encode(value)).collect::<Vec<u8>>();
    for (dtype, bytes) in [
        ("<f8", bytes(&|value| f64::from(value).to_le_bytes().into())),
        (">f4", bytes(&|value| value.to_be_bytes().into())),
        ("<f2", bytes(&|value| half::f16::from_f32(value).to_le_bytes().into())),
        (">i2", bytes(&|value| (value as i16).to_be_bytes().into())),
        ("<i8", bytes(&|value| (value as i64).to_le_bytes().into())),
    ] {
        sandbox.save_bytes("other.npy", dtype, Layout::Standard, &WAVES, &bytes);
        assert_eq!(scores("other.npy"), expected, "{dtype}");
    }
    sandbox.save_bytes("other.npy", "<f4", Layout::Fortran, &WAVES, bytemuck::cast_slice(&reversed));
    assert_eq!(scores("other.npy"), expected);
    sandbox.save("other.npy", &[c, y, x, t, n], &reversed);
    assert_eq!(scores("other.npy --set data.axes=C,Y,X,T,N"), expected);
}

#[test]
fn scale_and_offset_change_nothing_and_a_constant_channel_stays_exact() {
    let sandbox = Sandbox::new();
    let vrmse = |scale: f32, offset: f32| {
        sandbox.save("own.npy", &WAVES, &array(WAVES, |index| scale * wave(index) + offset));
        score(&sandbox.json("run own.toml --overwrite"), "latent", "vrmse")
    };
    assert!((vrmse(1000.0, 500.0) / vrmse(1.0, 0.0) - 1.0).abs() < 1e-3);

    // In float32 all of this would be one value.
    let lifted = array(WAVES, wave).into_iter().flat_map(|value| (1e9 + f64::from(value)).to_le_bytes());
    let plain = vrmse(1.0, 0.0);
    sandbox.save_bytes("own.npy", "<f8", Layout::Standard, &WAVES, &lifted.collect::<Vec<_>>());
    let report = sandbox.json("run own.toml --overwrite");
    assert!(
        (score(&report, "latent", "vrmse") / plain - 1.0).abs() < 1e-3 && score(&report, "latent", "rel_l2") < 1e-8
    );
    sandbox.text("rollout runs/own --steps 1 --output lifted.npy");
    assert!(sandbox.load("lifted.npy").1.iter().all(|&value| value == 1e9));

    // The first frame is at rest, too.
    sandbox.save(
        "own.npy",
        &WAVES,
        &array(WAVES, |index @ [_, t, .., c]| if c == 1 { 7.3 } else { t as f32 * wave(index) }),
    );
    let report = sandbox.json("run own.toml --overwrite");
    assert!(score(&report, "latent", "rel_l2").is_finite() && score(&report, "latent", "vrmse").is_finite());
    sandbox.text("rollout runs/own --steps 1 --output out.npy");
    assert!(sandbox.load("out.npy").1[18 * 13..].iter().all(|&value| value == 7.3));
}

#[test]
fn a_stride_skips_frames_and_fields_pick_channels() {
    let sandbox = Sandbox::new();
    sandbox.save("own.npy", &WAVES, &array(WAVES, |[_, t, .., c]| if c == 1 { 1.0 + t as f32 } else { f32::NAN }));
    let report = sandbox.json("run own.toml --set data.time_stride=2 --set data.fields=[c1]");
    let by_step: Vec<f64> = serde_json::from_value(report["models"]["persistence"]["rel_l2_by_step"].clone()).unwrap();
    assert!(
        by_step.len() == 3 && by_step.iter().zip([2.0 / 3.0, 4.0 / 5.0, 6.0 / 7.0]).all(|(a, b)| (a - b).abs() < 1e-9),
        "{by_step:?}"
    );

    // A rollout's frames are already two apart.
    sandbox.text("rollout runs/own --steps 5 --output out.npy");
    assert_eq!(sandbox.json("eval runs/own --data out.npy")["steps"], 4);
}

#[test]
fn test_frames_have_no_say_in_the_weights() {
    let sandbox = Sandbox::new();
    let train = |shape: [usize; 5], changed: &dyn Fn(usize, usize) -> bool| {
        sandbox.save(
            "own.npy",
            &shape,
            &array(shape, |index @ [n, t, ..]| wave(index) + if changed(n, t) { 50.0 } else { 0.0 }),
        );
        sandbox.text("run own.toml --overwrite");
        ["autoencoder", "propagator"].map(|stage| sandbox.weights("runs/own", stage))
    };
    // One series is split in time.
    let series = [1, 40, 18, 13, 2];
    let plain = train(series, &|_, _| false);
    assert!(train(series, &|_, t| t >= 36) == plain && train(series, &|_, t| t == 31) != plain);

    let plain = train(WAVES, &|_, _| false);
    sandbox.text("rollout runs/own --steps 1 --output out.npy");
    let description: serde_json::Value = serde_json::from_slice(&sandbox.read("out.npy.json")).unwrap();
    assert!(train(WAVES, &|n, _| description["origin"]["rollout"]["trajectories"][0] == n) == plain);
}
