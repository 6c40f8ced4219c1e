use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use ndarray_npy::npy::header::{Header, Layout};
use serde_json::Value;
use tempfile::TempDir;

/// Networks that train in a moment.
pub const SMALL_NETWORKS: &str = r#"
device = "cpu"

[autoencoder]
groups = 2
patch = [1, 2]
latent_channels = 16
encoder.widths = [16, 24]
decoder.widths = [16, 24]
train = { steps = 20, batch = 4 }

[propagator]
width = 16
blocks = 1
modes = 2
copies = 2
train = { steps = 20, batch = 4 }

[fno]
width = 6
layers = 2
projection = 8
train = { steps = 20, batch = 2 }
"#;

const SMALL_PROBLEM: &str = r#"
[generate]
trajectories = 10
frames = 6
grid = [16, 24]
solver_grid = [16, 24]
"#;

/// An empty working directory with `tiny.toml` (generated data) and `own.toml` (the data in `own.npy`).
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        sandbox.write("tiny.toml", format!("{SMALL_NETWORKS}{SMALL_PROBLEM}"));
        sandbox.write("own.toml", format!("data.path = 'own.npy'\ndata.axes = 'n t x y c'\n{SMALL_NETWORKS}"));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// A file or a folder.
    pub fn copy(&self, source: &Path, name: &str) {
        let Ok(entries) = source.read_dir() else {
            fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
            return self.write(name, fs::read(source).unwrap());
        };
        for entry in entries.map(Result::unwrap) {
            self.copy(&entry.path(), &format!("{name}/{}", entry.file_name().display()));
        }
    }

    /// Arguments are split at spaces, and `~` is a space within one.
    pub fn command(&self, arguments: &str) -> Command {
        self.through(&[], arguments)
    }

    /// The same, started by another program.
    pub fn through(&self, launcher: &[&str], arguments: &str) -> Command {
        let words = [launcher, &[env!("CARGO_BIN_EXE_latentpde")]].concat();
        let mut command = Command::new(words[0]);
        command.current_dir(self.0.path()).args(&words[1..]);
        command.args(arguments.split_whitespace().map(|argument| argument.replace('~', " ")));
        command
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, writer: &mut Child) {
        while !self.path(name).exists() {
            assert!(writer.try_wait().unwrap().is_none(), "{name} was never written");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// The exit status, stdout and stderr.
    pub fn attempt(&self, arguments: &str) -> (Option<i32>, String, String) {
        let output = self.command(arguments).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        let (status, stdout, stderr) = self.attempt(arguments);
        assert_eq!(status, Some(0), "{arguments}\n{stderr}");
        stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }

    /// The command must fail with one error that has all of `words`.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        let (status, stdout, stderr) = self.attempt(arguments);
        assert!(status == Some(1) && stdout.is_empty(), "{arguments}: status {status:?}\n{stdout}{stderr}");
        assert!(stderr.matches("error: ").count() == 1 && !stderr.contains("internal"), "{arguments}\n{stderr}");
        assert!(words.iter().all(|word| stderr.contains(word)), "{arguments}: expected {words:?} in\n{stderr}");
    }

    pub fn save(&self, name: &str, shape: &[usize], values: &[f32]) {
        self.save_bytes(name, "<f4", Layout::Standard, shape, bytemuck::cast_slice(values));
    }

    pub fn save_bytes(&self, name: &str, dtype: &str, layout: Layout, shape: &[usize], bytes: &[u8]) {
        let header = Header { type_descriptor: py_literal::Value::String(dtype.into()), layout, shape: shape.to_vec() };
        self.write(name, [&header.to_bytes().unwrap(), bytes].concat());
    }

    pub fn load(&self, name: &str) -> (Vec<usize>, Vec<f32>) {
        load(&self.path(name))
    }

    /// All of a stage's weights, in the order of their names.
    pub fn weights(&self, run: &str, stage: &str) -> Vec<f32> {
        let bytes = self.read(&format!("{run}/{stage}/weights.safetensors"));
        let mut tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
        tensors.sort_by(|a, b| a.0.cmp(&b.0));
        tensors.iter().flat_map(|(_, view)| bytemuck::pod_collect_to_vec::<u8, f32>(view.data())).collect()
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn load(path: &Path) -> (Vec<usize>, Vec<f32>) {
    let bytes = fs::read(path).unwrap();
    let mut rest = &bytes[..];
    let header = Header::from_reader(&mut rest).unwrap();
    assert!(header.type_descriptor.as_string().unwrap() == "<f4" && !header.layout.is_fortran());
    assert_eq!(rest.len(), 4 * header.shape.iter().product::<usize>());
    (header.shape, bytemuck::pod_collect_to_vec(rest))
}

/// An array in C order, from a function of the indices.
pub fn array<const N: usize>(shape: [usize; N], value: impl Fn([usize; N]) -> f32) -> Vec<f32> {
    let indices =
        |flat: usize| std::array::from_fn(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
    (0..shape.iter().product()).map(|flat| value(indices(flat))).collect()
}

pub const WAVES: [usize; 5] = [12, 7, 18, 13, 2];

/// Two channels of travelling waves, `[n, t, x, y, c]`, with a phase for each trajectory.
pub fn wave([n, t, x, y, c]: [usize; 5]) -> f32 {
    let phase = 2.4 * n as f32 + 0.5 * t as f32 + 0.35 * x as f32 + 0.2 * (y * (c + 1)) as f32;
    (1.0 + c as f32) * phase.sin()
}

pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    norm(&mut actual.iter().zip(expected).map(|(a, e)| a - e)) / norm(&mut expected.iter().copied())
}

pub fn score(report: &Value, model: &str, name: &str) -> f64 {
    report["models"][model][name].as_f64().unwrap_or_else(|| panic!("no {model}.{name} in {report}"))
}
