//! The `devices` command.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use serde_json::{Value, json};

use super::Output;
use super::tables::table;
use crate::config::{Assignment, Config, DeviceChoice, Overrides};
use crate::device::{self, Chosen};
use crate::ops::{Format, check};
use crate::progress::Progress;
use crate::random;

/// `--set device=NAME` narrows the list to one.
pub fn list(sets: &[Assignment], check: bool, progress: &dyn Progress) -> Result<Output> {
    let mut overrides = Overrides::default();
    overrides.add(sets.to_vec())?;
    let Config { device, precision, .. } = overrides.apply_to(&Config::placeholder("devices"))?;
    let devices = match device {
        DeviceChoice::Auto => device::list(),
        named => vec![(named, Ok(device::open(named, precision)?))],
    };
    let (mut paragraphs, mut entries, mut failed) = (Vec::new(), Vec::new(), false);
    for (choice, found) in devices {
        let key = String::from(choice);
        let device = match found {
            Ok(device) => device,
            Err(error) => {
                paragraphs.push(format!("{key}: absent ({error})"));
                entries.push(json!({ "device": key, "absent": error.to_string() }));
                continue;
            }
        };
        let memory = device.memory().map(|bytes| format!(", {}", DecimalBytes(bytes))).unwrap_or_default();
        paragraphs.push(format!("{key}: {}{memory}, training in {}", device.name, device.format));
        let mut entry = json!({ "device": key, "name": device.name, "memory_bytes": device.memory(), "precision": device.format.to_string() });
        if check {
            let errors = errors(&device, progress)?;
            let rows = errors.iter().map(|&(op, format, error)| {
                let passed = error <= check::tolerance(format);
                failed |= !passed;
                [op.into(), format.to_string(), format!("{error:.1e}"), if passed { "ok" } else { "WRONG" }.into()]
            });
            paragraphs.push(table(["op", "format", "relative error", ""], rows) + "\n");
            let describe = |&(op, format, error): &(&str, Format, f64)| json!({ "op": op, "format": format.to_string(), "error": error });
            entry["checks"] = errors.iter().map(describe).collect::<Value>();
        }
        entries.push(entry);
    }
    let text = paragraphs.join("\n");
    ensure!(!failed, "a kernel gives wrong results; do not train on that device in that format\n{text}");
    Ok(Output { text, json: json!({ "devices": entries }) })
}

/// The largest error of each op, in each format that the device can train in.
fn errors(device: &Chosen, progress: &dyn Progress) -> Result<Vec<(&'static str, Format, f64)>> {
    let (mut errors, cases) = (Vec::new(), check::cases());
    for format in [Format::F32].into_iter().chain(device.matrix_format) {
        progress.begin(&format!("check {format}"), 0.0);
        let mut worst = BTreeMap::new();
        for (index, case) in cases.iter().enumerate() {
            progress.check_stop()?;
            progress.advance(index as f64 / cases.len() as f64, case.op());
            let error = case.error(&device.device, format, &mut random::generator(0, "check", index));
            let worst: &mut f64 = worst.entry(case.op()).or_default();
            *worst = worst.max(error);
        }
        errors.extend(worst.into_iter().map(|(op, error)| (op, format, error)));
    }
    Ok(errors)
}
