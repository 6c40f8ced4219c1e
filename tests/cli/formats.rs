use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Sandbox, WAVES, array, fixture, load, wave};

fn same(actual: &[f32], expected: &[f32], tolerance: f32) -> bool {
    let agree = |(a, e): (&f32, &f32)| (a - e).abs() <= tolerance || (a.is_nan() && e.is_nan());
    actual.len() == expected.len() && actual.iter().zip(expected).all(agree)
}

/// `LATENTPDE_FORMATS` names another folder from `make_formats.py`.
#[test]
fn each_layout_is_read_as_its_own_library_wrote_it() {
    let (sandbox, folder) =
        (Sandbox::new(), std::env::var_os("LATENTPDE_FORMATS").map_or(fixture("formats"), PathBuf::from));
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(folder.join("cases.json")).unwrap()).unwrap();
    assert!(cases.len() >= 26);
    for case in cases {
        let run = |command: &str, output: Option<&str>| {
            let sets = case["set"].as_object().unwrap().iter().map(|(key, value)| format!("--set=data.{key}={value}"));
            let mut command = sandbox.command(command);
            command
                .current_dir(&folder)
                .arg(case["source"].as_str().unwrap())
                .args(output.map(|name| sandbox.path(name)));
            let output = command.args(sets).output().unwrap();
            (output.status.code(), output.stdout, String::from_utf8(output.stderr).unwrap())
        };
        let (status, _, message) = run("convert --overwrite", Some("out.npy"));
        if let Some(words) = case["refuse"].as_array() {
            assert!(
                status == Some(1) && words.iter().any(|word| message.contains(word.as_str().unwrap())),
                "{case}: {message}"
            );
            continue;
        }
        assert_eq!(status, Some(0), "{case}: {message}");
        let ((shape, values), expected) =
            (sandbox.load("out.npy"), load(&folder.join(case["expected"].as_str().unwrap())));
        assert!(
            shape == expected.0 && same(&values, &expected.1, case["tolerance"].as_f64().unwrap() as f32),
            "{case}: {shape:?}"
        );

        let report: Value = serde_json::from_slice(&run("inspect --json", None).1).unwrap();
        for (key, fact) in case["inspect"].as_object().into_iter().flatten() {
            assert_eq!(&report[key], fact, "{case}");
        }
        // What we write is read back with no settings.
        for name in ["out.h5", "out.zarr"] {
            assert_eq!(run("convert --overwrite", Some(name)).0, Some(0), "{case}");
            sandbox.text(&format!("convert {name} back.npy --overwrite"));
            let back = sandbox.json("inspect back.npy");
            assert!(same(&sandbox.load("back.npy").1, &values, 0.0), "{case} through {name}");
            assert!(
                ["fields", "statics", "parameter_ranges", "grid"].iter().all(|key| back[key] == report[key]),
                "{case}: {back}"
            );
        }
    }
}

#[test]
fn damaged_files_end_in_a_result_or_an_error() {
    let sandbox = Sandbox::new();
    for name in ["fno_v5.mat", "fno_v7.MAT", "lns.npz", "classic.nc", "packed.nc", "pdebench_groups.h5", "well.hdf5"] {
        let whole = std::fs::read(fixture("formats").join(name)).unwrap();
        for trial in 0..20_usize {
            let mut bytes = whole.clone();
            let place = trial.wrapping_mul(2_654_435_761) % if trial % 2 == 0 { bytes.len() } else { 400 };
            bytes[place] ^= 0x7f << (trial % 4 / 2);
            sandbox.write(name, bytes);
            let (status, _, message) = sandbox.attempt(&format!("inspect {name}"));
            assert!(
                matches!(status, Some(0 | 1)) && !message.contains("internal"),
                "{name} at {place}: {status:?} {message}"
            );
        }
    }
}

#[test]
fn a_source_whose_frames_lie_apart_trains_the_same_weights() {
    let (sandbox, shape @ [n, t, x, y, c]) = (Sandbox::new(), WAVES);
    sandbox.save("own.npy", &shape, &array(shape, wave));
    sandbox.save("last.npy", &[x, y, c, t, n], &array([x, y, c, t, n], |[x, y, c, t, n]| wave([n, t, x, y, c])));
    let last = "own.toml --set data.path=last.npy --set data.axes=xyctn --set run=last";
    let disk = |config| sandbox.json(&format!("inspect {config}"))["needs"]["disk_bytes"].as_u64().unwrap();
    assert_eq!(disk(last) - disk("own.toml"), 4 * shape.iter().product::<usize>() as u64, "the cache");
    let [plain, cached] =
        ["own.toml", last].map(|config| sandbox.json(&format!("run {config}"))["models"]["latent"]["rel_l2"].take());
    assert!(plain == cached && sandbox.weights("last", "propagator") == sandbox.weights("runs/own", "propagator"));
}

#[test]
fn a_rollout_keeps_the_names_the_times_and_the_holes_of_its_source() {
    let sandbox = Sandbox::new();
    sandbox.copy(&fixture("formats/xarray3.zarr"), "in.zarr");
    let shape = [6, 5, 2, 5, 6];
    sandbox.save("train.npy", &shape, &array(shape, |[n, t, c, x, y]| wave([n, t, x, y, c])));
    sandbox.text("run train.npy --set data.axes=ntcxy --set autoencoder.train.steps=2 --set propagator.train.steps=2");
    for name in ["out.npy", "out.zarr", "out.h5", "out.pvd"] {
        sandbox.text(&format!("rollout runs/train --input in.zarr --start 2 --steps 3 --output {name}"));
    }
    sandbox.text("convert in.zarr start.npy");
    let (start, predicted) = (sandbox.load("start.npy").1, sandbox.load("out.npy").1);
    assert!(predicted.iter().zip(&start).all(|(predicted, start)| predicted.is_nan() == start.is_nan()));
    for name in ["out.zarr", "out.h5"] {
        sandbox.text(&format!("convert {name} back.npy --overwrite"));
        assert!(same(&sandbox.load("back.npy").1, &predicted, 0.0));
        assert_eq!(sandbox.json(&format!("inspect {name}"))["dimensions"], serde_json::json!(["lat", "lon"]));
    }
    assert_eq!(bytemuck::pod_collect_to_vec::<u8, f64>(&sandbox.read("out.zarr/time/0")), [3.0, 4.0, 5.0]);
    assert!(String::from_utf8(sandbox.read("out.zarr/time/.zattrs")).unwrap().contains("days since 1999-12-30"));
    assert!(
        String::from_utf8(sandbox.read("out.pvd"))
            .unwrap()
            .contains("timestep=\"5\" part=\"0\" file=\"out.pvd.frames/0_000002.vtr\"")
    );
    // Longitude, the last axis, is VTK's fastest too.
    let frame = sandbox.read("out.pvd.frames/0_000000.vtr");
    let values = &frame[frame.windows(3).position(|bytes| bytes == b">\n_").unwrap() + 11..][..4 * 30];
    assert!(same(&bytemuck::pod_collect_to_vec(values), &predicted[..30], 0.0));

    sandbox.copy(&fixture("formats/daily"), "daily");
    let before = sandbox.json("inspect daily");
    sandbox.text("rollout runs/train --input daily --steps 2 --output daily/next.nc");
    assert_eq!(sandbox.json("inspect daily"), before, "a prediction is not more data");

    sandbox.refuses("convert in.zarr in.zarr --overwrite", &["is the source"]);
    sandbox
        .refuses("rollout runs/train --input in.zarr --steps 1 --output train.npy --overwrite", &["which is the data"]);
    sandbox.refuses("rollout runs/train --input in.zarr --steps 1 --output out.zarr", &["--overwrite"]);
    assert!(
        sandbox.path("").read_dir().unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .contains("partial"))
    );
}

#[test]
fn configs_as_people_save_them_mean_the_same() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("mes données")).unwrap();
    sandbox.save("mes données/série 1.npy", &WAVES, &array(WAVES, wave));
    let config = |steps: &str, device: &str, fields: &str| {
        format!(
            "device = '{device}'\n[data]\npath = 'mes données/série 1.npy'\naxes = 'n t x y c'\nfields = {fields}\n[fno.train]\nsteps = {steps}\n"
        )
    };
    sandbox.write("a.toml", config("100000", "cuda", "['c1']"));
    let clean = sandbox.json("config a.toml");
    let saved = format!("\u{feff}{}", config("1e5", "CUDA", "'c1'").replace('\n', "\r\n"));
    sandbox.write("a.toml", &saved);
    assert_eq!(sandbox.json("config a.toml"), clean);
    sandbox.write("a.toml", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    sandbox.refuses("config a.toml", &["a.toml", "UTF-8"]);
}
