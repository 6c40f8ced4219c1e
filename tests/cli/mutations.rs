//! Seeded damage to configs, data and checkpoints, under a cap on memory and time. `LATENTPDE_MUTATIONS` says how many.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::Value;

use crate::support::{Sandbox, fixture};

const CAPPED: [&str; 4] = ["sh", "-c", "ulimit -v 4000000; exec timeout -s KILL 60 \"$@\"", "sh"];
const VALUES: [&str; 14] = [
    "0",
    "-1",
    "1",
    "3",
    "1e-30",
    "1e30",
    "4294967296",
    "18446744073709551615",
    "nan",
    "\"\"",
    "[]",
    "[0]",
    "true",
    "null",
];
const QUICK: &str = "--set threads=1 --set autoencoder.train.steps=2 --set propagator.train.steps=2";

/// One change, mostly within the first `header` bytes.
fn mutate(bytes: &mut Vec<u8>, header: usize, random: &mut ChaCha8Rng) {
    let end = if random.random_bool(0.8) { header.min(bytes.len()) } else { bytes.len() };
    let (at, len) = (random.random_range(0..end), bytes.len());
    match random.random_range(0..8) {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << random.random_range(0..8),
        2 => bytes[at] = random.random(),
        3 => bytes[at..len.min(at + 4)].fill(*[0, 0x7f, 0xff].choose(random).unwrap()),
        4 => _ = bytes.remove(at),
        _ => match bytes[at..end].iter().position(u8::is_ascii_digit) {
            Some(skipped) if bytes[..end].is_ascii() || random.random() => {
                let digits = bytes[at + skipped..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                bytes.splice(at + skipped..at + skipped + digits, VALUES.choose(random).unwrap().bytes());
            }
            // Sizes and offsets are where the bytes are not zero.
            _ => {
                let at = bytes[at..].iter().position(|&byte| byte > 0).map_or(at, |skipped| at + skipped);
                bytes[at] = *[0, 1, 2, 0x80, 0xff].choose(random).unwrap();
            }
        },
    }
}

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn damaged_input_ends_in_a_result_or_a_clear_error() {
    let original = Sandbox::new();
    let resume = "run tiny.toml --set threads=1 --set propagator.train.steps=400";
    let mut child = original.command(resume).spawn().unwrap();
    original.wait_for("runs/tiny/propagator/checkpoint.safetensors", &mut child);
    child.kill().and_then(|()| child.wait()).unwrap();
    let config = original.text("config tiny.toml");
    let mut sources: Vec<Value> =
        serde_json::from_slice(&std::fs::read(fixture("formats/cases.json")).unwrap()).unwrap();
    sources
        .retain(|case| case["refuse"].is_null() && fixture("formats").join(case["source"].as_str().unwrap()).exists());

    let results = [0; 3].map(AtomicUsize::new);
    let attempt = |seed: u64| {
        let (sandbox, random) = (Sandbox::new(), &mut ChaCha8Rng::seed_from_u64(seed));
        let (victim, header, arguments, sets) = match seed % 10 {
            0..3 => {
                sandbox.write("tiny.toml", &config);
                ("tiny.toml", usize::MAX, format!("run tiny.toml {QUICK}"), Vec::new())
            }
            3 => {
                ["runs", "data"].into_iter().for_each(|name| sandbox.copy(&original.path(name), name));
                let victims = [
                    "runs/tiny/propagator/checkpoint.safetensors",
                    "runs/tiny/autoencoder/weights.safetensors",
                    "data/tiny.npy.json",
                ];
                (*victims.choose(random).unwrap(), 12_000, resume.into(), Vec::new())
            }
            _ => {
                let case = sources.choose(random).unwrap();
                let name = case["source"].as_str().unwrap();
                sandbox.copy(&fixture("formats/nu.npy"), "nu.npy");
                sandbox.copy(&fixture("formats").join(name), name);
                let sets =
                    case["set"].as_object().unwrap().iter().map(|(key, value)| format!("--set=data.{key}={value}"));
                (name, 4096, format!("convert {} out.npy --set threads=1", name.replace(' ', "~")), sets.collect())
            }
        };
        let mut victims = files(&sandbox.path(victim));
        victims.sort();
        let victim = victims.choose(random).unwrap();
        let mut bytes = std::fs::read(victim).unwrap();
        mutate(&mut bytes, header, random);
        std::fs::write(victim, bytes).unwrap();
        let output = sandbox.through(&CAPPED, &arguments).args(sets).output().unwrap();
        let (status, message) = (output.status.code(), String::from_utf8_lossy(&output.stderr));
        results[[0, 0, 0, 1].get(seed as usize % 10).copied().unwrap_or(2)]
            .fetch_add(usize::from(status == Some(0)), Relaxed);
        let is_clear = status == Some(1) && message.contains("error: ") && !message.contains("internal failure");
        (status != Some(0) && !is_clear).then(|| {
            format!("seed {seed}, {}, status {status:?}: {}", victim.display(), message.lines().last().unwrap_or(""))
        })
    };
    let count = std::env::var("LATENTPDE_MUTATIONS").map_or(300, |count| count.parse().unwrap());
    let failures: Vec<String> = (0..count).into_par_iter().filter_map(attempt).collect();
    // Were every attempt of a kind refused, it would not have reached the damage.
    println!("results from configs, runs and data: {results:?}");
    assert!(results.iter().all(|count| count.load(Relaxed) > 0));
    assert!(failures.is_empty(), "{} of {count}:\n{}", failures.len(), failures.join("\n"));
}
