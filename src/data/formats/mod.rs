//! File formats, each read as a list of named arrays from which boxes can be taken.

mod hdf5;
mod matlab;
mod netcdf;
mod number;
mod numpy;
mod strided;
mod zarr;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub use number::{Packing, View};
pub use zarr::is_store;

use crate::mapped::Mapped;

/// Of the files that are taken from a folder.
pub const EXTENSIONS: [&str; 11] = ["npy", "npz", "h5", "hdf5", "hdf", "he5", "mat", "nc", "nc4", "cdf", "netcdf"];
/// What the array of a file that has only one, and no name for it, is called.
pub const LONE_ARRAY: &str = "the array";
/// Coordinates and parameters are read whole, up to this many values.
const MOST_READ_WHOLE: usize = 1 << 27;

pub type Attributes = serde_json::Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Npy,
    Npz,
    Matlab,
    Netcdf,
    Hdf5,
    Zarr,
}

/// A file, or a Zarr store.
pub struct Container {
    pub path: PathBuf,
    pub format: Format,
    /// Those that hold real numbers.
    pub variables: Vec<Arc<Variable>>,
    /// By the path of their group, which for the root is empty.
    pub attributes: BTreeMap<String, Attributes>,
}

pub struct Variable {
    /// With its groups.
    pub path: String,
    pub shape: Vec<usize>,
    pub dims: Option<Vec<String>>,
    pub attributes: Attributes,
    pub storage: Box<dyn Storage>,
}

pub trait Storage: Send + Sync {
    /// The values in a box.
    fn read(&self, ranges: &[Range<usize>]) -> Result<View>;

    /// The box that costs about as much to read as any one of its values.
    fn grain(&self) -> Vec<usize>;

    /// Refuses a shape that the file cannot hold.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// The bytes of an array, or `usize::MAX`.
fn byte_count(shape: &[usize], size: usize) -> usize {
    shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len))
}

fn truncated(detail: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(Damage(format!("is truncated{detail}; copy or write it again")))
}

/// What is wrong with a file, to follow its name.
#[derive(Debug)]
struct Damage(String);

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Container {
    /// By its first bytes, whatever it is called.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        ensure!(path.exists(), "{name} does not exist; check the path, which starts at the working directory");
        let read = || {
            if is_store(path) {
                return zarr::open(path);
            }
            ensure!(path.is_file(), "it is not a file");
            let (file, mut first) = (File::open(path)?, Vec::new());
            (&file).take(16).read_to_end(&mut first)?;
            let starts = |magic: &[u8]| first.iter().zip(magic).all(|(a, b)| a == b);
            let mapped = || Mapped::new(&file).map(Arc::new);
            match () {
                () if starts(numpy::MAGIC) => numpy::open_array(path, mapped()?),
                () if starts(b"PK") => numpy::open_archive(path, mapped()?),
                () if starts(b"CDF") => netcdf::open(path, mapped()?),
                () if hdf5::is_in(&file) => hdf5::open(path, starts(b"MATLAB")),
                () if starts(b"MATLAB") => matlab::open(path, mapped()?),
                () => bail!(Damage("is not a .npy, .npz, HDF5, MATLAB (v5 or later) or netCDF file".into())),
            }
        };
        read().map_err(|error| match error.downcast_ref::<Damage>() {
            Some(damage) => anyhow::anyhow!("{name} {damage}"),
            None => error.context(format!("cannot read {name}")),
        })
    }

    fn new(path: &Path, format: Format, variables: Vec<Variable>) -> Self {
        let variables = variables.into_iter().map(Arc::new).collect();
        Self { path: path.into(), format, variables, attributes: BTreeMap::new() }
    }

    pub fn get(&self, path: &str) -> Option<&Arc<Variable>> {
        self.variables.iter().find(|variable| variable.path == path)
    }

    /// The variables that are directly in a group.
    pub fn members<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Arc<Variable>> {
        self.variables.iter().filter(move |variable| variable.group() == group)
    }

    pub fn attribute(&self, group: &str, name: &str) -> Option<&Value> {
        self.attributes.get(group)?.get(name)
    }

    /// For messages: each variable with its shape.
    pub fn outline(&self) -> String {
        const SHOWN: usize = 12;
        let describe = |variable: &Arc<Variable>| format!("{} {:?}", variable.path, variable.shape);
        match &self.variables[..] {
            [lone] if lone.path == LONE_ARRAY => format!("the shape {:?}", lone.shape),
            [] => "no arrays of real numbers".into(),
            _ => {
                let shown: Vec<_> = self.variables.iter().take(SHOWN).map(describe).collect();
                format!("the arrays {}{}", shown.join(", "), if self.variables.len() > SHOWN { ", ..." } else { "" })
            }
        }
    }
}

impl Variable {
    fn new(path: impl Into<String>, shape: Vec<usize>, storage: impl Storage + 'static) -> Self {
        Self { path: path.into(), shape, dims: None, attributes: Attributes::new(), storage: Box::new(storage) }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(group, _)| group)
    }

    pub fn count(&self) -> usize {
        byte_count(&self.shape, 1)
    }

    pub fn text(&self, attribute: &str) -> Option<&str> {
        texts(self.attributes.get(attribute)?).into_iter().next()
    }

    /// All values, unpacked, in C order.
    pub fn read_whole(&self) -> Result<Vec<f64>> {
        ensure!(self.count() <= MOST_READ_WHOLE, "{} is too large for a coordinate or a parameter", self.path);
        let read = || {
            self.storage.check()?;
            let view = self.storage.read(&self.shape.iter().map(|&len| 0..len).collect::<Vec<_>>())?;
            anyhow::Ok(view.all(&self.shape, &Packing::of(&self.attributes)))
        };
        if self.count() == 0 { Ok(Vec::new()) } else { read().with_context(|| format!("cannot read {}", self.path)) }
    }
}

/// An attribute that is one value or a list, as a list.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn texts(value: &Value) -> Vec<&str> {
    items(value).iter().filter_map(Value::as_str).collect()
}

pub fn numbers(value: &Value) -> Vec<f64> {
    items(value).iter().filter_map(|item| item.as_f64().or(item.as_bool().map(f64::from))).collect()
}

/// A list of one becomes its value, as writers of every format mean it.
fn attribute<T: Into<Value>>(mut values: Vec<T>) -> Value {
    if values.len() == 1 { values.remove(0).into() } else { values.into() }
}
