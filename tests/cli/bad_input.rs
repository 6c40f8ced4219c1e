use ndarray_npy::npy::header::Layout;

use crate::support::{Sandbox, WAVES, array, wave};

#[test]
fn bad_settings_are_named_before_any_work() {
    let sandbox = Sandbox::new();
    for (setting, words) in [
        ("propagator.widht=8", &["`propagator.widht`", "`propagator.width`"][..]),
        ("autoencoder.steps=8", &["`autoencoder.train.steps`"]),
        ("propagator.width=0", &["propagator.width is 0"]),
        ("propagator.width=-3", &["propagator.width", "whole number"]),
        ("propagator.width=wide", &["propagator.width", "wide"]),
        ("propagator.train.learning_rate=nan", &["finite"]),
        ("propagator.train.optimizer=sgd", &["sgd", "adamw", "muon"]),
        ("propagator.train.unroll=6", &["unroll is 6", "5 steps"]),
        ("propagator.modes=12", &["propagator.modes", "12 modes"]),
        ("autoencoder.patch=16", &["autoencoder.patch", "16x24"]),
        ("autoencoder.encoder.widths=[8,8,8]", &["autoencoder.decoder.widths has 2"]),
        ("autoencoder.encoder.blocks=[1]", &["autoencoder.encoder.blocks", "2 levels"]),
        ("propagator.width=16384 --set propagator.blocks=256", &["needs over", "size"]),
        ("generate.grid=[16,16,16]", &["generate.grid", "needs 2"]),
        ("generate.trajectories=1e7 --set generate.frames=1e5", &["free"]),
        ("data.boundary=open", &["data.boundary", "periodic"]),
        ("data.boundary=[wall]", &["data.boundary", "2 axes"]),
        ("device=tpu", &["tpu", "cuda"]),
        ("device=cuda:99", &["device is cuda"]),
    ] {
        sandbox.refuses(&format!("run tiny.toml --set {setting}"), words);
    }
    assert!(!sandbox.path("runs").exists() && !sandbox.path("data/tiny.npy").exists());

    sandbox.refuses(
        "generate tiny.toml --set generate.grid=[8192,8192] --set generate.frames=1e6",
        &["memory", "generate.frames"],
    );
    sandbox.refuses("run ns2d-quik", &["ns2d-quick"]);
    sandbox.refuses("run absent.toml", &["absent.toml"]);
    sandbox.refuses("train-ae tiny.toml", &["`generate` first"]);
    sandbox.refuses("train-prop tiny.toml", &["`train-ae` first"]);
    sandbox.refuses("eval runs/tiny", &["no trained model"]);
    for (text, word) in [
        ("[fno.train]\nsteps = 1\nminutes = 1", "one or the other"),
        ("seed = 1\n[fno", "line 2"),
        ("[dta]\npath = 'a'", "`data.path`"),
    ] {
        sandbox.write("bad.toml", text);
        sandbox.refuses("run bad.toml", &["bad.toml", word]);
    }
    for arguments in ["", "run", "run tiny.toml --set seed", "rollout runs/tiny --steps 0 --output a.npy"] {
        assert_eq!(sandbox.attempt(arguments).0, Some(2), "{arguments}");
    }
}

#[test]
fn bad_arrays_are_named() {
    let sandbox = Sandbox::new();
    sandbox.refuses("run own.npy", &["own.npy does not exist"]);
    sandbox.save("own.npy", &WAVES, &array(WAVES, wave));
    sandbox.refuses("run own.npy", &["[12, 7, 18, 13, 2]", "data.axes"]);
    for (axes, word) in
        [("ntxy", "4 axes, not 5"), ("ntxyy", "y twice"), ("ntxyq", "the axes are"), ("nxyzc", "one frame")]
    {
        sandbox.refuses(&format!("run own.npy --set data.axes={axes}"), &[word]);
    }
    sandbox.refuses("run own.toml --set data.fields=[u]", &["\"u\"", "c0"]);

    let whole = sandbox.read("own.npy");
    for len in [0, 4, 40, whole.len() / 2, whole.len() - 1] {
        sandbox.write("own.npy", &whole[..len]);
        sandbox.refuses("run own.toml", &["own.npy is truncated"]);
    }
    sandbox.write("own.npy", "1,2,3\n4,5,6\n");
    sandbox.refuses("run own.toml", &["not a .npy"]);
    sandbox.save("own.npy", &[1 << 40, 1 << 40, 8, 8, 1], &[0.0]);
    sandbox.refuses("run own.toml", &["truncated"]);
    sandbox.save_bytes("own.npy", "<c8", Layout::Standard, &[1], &[0; 8]);
    sandbox.refuses("run own.toml", &["<c8"]);
    sandbox.save("own.npy", &[2, 4, 8, 8, 1], &[0.0; 512]);
    sandbox.refuses("run own.toml", &["cannot be split"]);
    sandbox.save(
        "own.npy",
        &WAVES,
        &array(WAVES, |index| if index == [5, 3, 2, 2, 1] { f32::INFINITY } else { wave(index) }),
    );
    sandbox.refuses("run own.toml", &["infinite", "trajectory 5, frame 3"]);
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_trained_run_survives_mistakes() {
    let sandbox = Sandbox::new();
    sandbox.text("run tiny.toml");
    let path = "runs/tiny/propagator/weights.safetensors";
    let good = sandbox.read(path);
    sandbox.refuses(
        "train-prop tiny.toml --overwrite --set propagator.train.learning_rate=1e30",
        &["NaN", "propagator.train.learning_rate"],
    );
    sandbox.refuses(
        "run tiny.toml --overwrite --set autoencoder.train.learning_rate=1e30",
        &["NaN", "autoencoder.train.learning_rate"],
    );
    sandbox.text("run tiny.toml");
    assert!(sandbox.read(path) == good);

    sandbox.save("large.npy", &[1, 2, 32, 32], &[0.0; 2048]);
    sandbox.refuses("eval runs/tiny --data large.npy --set data.axes=ntxy", &["32x32", "16x24"]);
    sandbox.refuses("eval runs/tiny --data data/tiny.npy --set data.time_stride=2", &["2 apart", "steps by 1"]);
    let described = String::from_utf8(sandbox.read("data/tiny.npy.json")).unwrap();
    sandbox.write("slower.npy", sandbox.read("data/tiny.npy"));
    sandbox.write("slower.npy.json", described.replace("\"time_step\": 1.0", "\"time_step\": 1.05"));
    sandbox.refuses("eval runs/tiny --data slower.npy", &["1.05 apart"]);
    sandbox.save("start.npy", &[16, 24], &[0.5; 384]);
    sandbox.refuses(
        "rollout runs/tiny --input start.npy --set data.axes=xy --steps 1 --output data/tiny.npy --overwrite",
        &["which is the data"],
    );
    sandbox.refuses("eval runs/tiny --set propagator.width=4", &["propagator.width is fixed"]);
    sandbox.refuses("rollout runs/tiny --steps 1 --start 6 --output out.npy", &["--start is 6"]);
    sandbox.refuses("rollout runs/tiny --steps 1 --output out.csv", &[".npy"]);

    sandbox.write(path, &good[..good.len() / 2]);
    sandbox.refuses("eval runs/tiny", &[path, "truncated", "train-prop --overwrite"]);
    let mut flipped = good.clone();
    flipped[good.len() - 9] ^= 4;
    sandbox.write(path, flipped);
    sandbox.refuses("eval runs/tiny", &["checksum"]);
    sandbox.text("train-prop tiny.toml --overwrite");
}
