//! All of a network's parameters in one flat tensor, so that one pass updates them.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::Tensor;
use burn::tensor::{DType, Device};

use super::cpu::PreparedStore;
use super::{tensor, values};

/// Each parameter starts on a whole cache line. The gaps hold zeros.
const ALIGNMENT: usize = 16;

/// What fields and products are held in. Weights, sums and gradients of weights are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(not(feature = "gpu"), expect(dead_code))]
pub enum Format {
    F32,
    Bf16,
    /// Only the factors of products are bf16. On a CPU, nothing else gains from it.
    Bf16Products,
    /// Its range is too narrow for gradients, so the loss is scaled.
    F16,
}

impl Format {
    /// Of fields.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Bf16Products => DType::F32,
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Bf16Products { DType::BF16 } else { self.dtype() }.name())
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    pub(super) values: Tensor<1>,
    pub(super) ranges: Arc<[Range<usize>]>,
    pub(super) training: Option<Training>,
    /// It must be emptied when the values change.
    pub(super) prepared: PreparedStore,
}

/// What a store has while it learns.
#[derive(Clone, Debug)]
pub(super) struct Training {
    pub format: Format,
    /// The values in that format, unless it is f32.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub rounded: Option<Tensor<1>>,
    /// Backward rules add to it in place, so that neither unrolling nor a batch in parts takes another copy.
    gradient: Arc<Mutex<Tensor<1>>>,
    /// The pass is in the format of training, but is not learnt from.
    pub frozen: bool,
}

impl Training {
    pub fn new(store: &Store, format: Format) -> Self {
        let rounded = (format.dtype() != DType::F32).then(|| store.values.clone().cast(format.dtype()));
        Self { format, rounded, gradient: Arc::new(Mutex::new(store.values.zeros_like())), frozen: false }
    }

    pub fn gradient(&self) -> MutexGuard<'_, Tensor<1>> {
        self.gradient.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    pub fn new(parameters: Vec<Vec<f32>>, device: &Device) -> Self {
        let mut flat = Vec::with_capacity(parameters.iter().map(|values| values.len() + ALIGNMENT).sum());
        let place = |values: Vec<f32>| {
            let range = flat.len()..flat.len() + values.len();
            flat.extend(values);
            flat.resize(range.end.next_multiple_of(ALIGNMENT), 0.0);
            range
        };
        let (ranges, len) = (parameters.into_iter().map(place).collect(), flat.len());
        Self { values: tensor(flat, [len], device), ranges, training: None, prepared: PreparedStore::default() }
    }

    pub fn device(&self) -> Device {
        self.values.device()
    }

    pub fn format(&self) -> Format {
        self.training.as_ref().map_or(Format::F32, |training| training.format)
    }

    /// The same values, for which the backward pass adds up a gradient.
    pub fn learning(&self, format: Format) -> Self {
        Self { training: Some(Training::new(self, format)), ..self.clone() }
    }

    /// The same values and format, with no gradient.
    pub fn frozen(&self) -> Self {
        Self { training: self.training.clone().map(|training| Training { frozen: true, ..training }), ..self.clone() }
    }

    pub fn weight<const D: usize>(&self, index: usize, shape: [usize; D]) -> Weight<D> {
        Weight { store: self.clone(), range: self.ranges[index].clone(), shape }
    }

    /// Each parameter's values.
    pub fn parameters(&self) -> Vec<Vec<f32>> {
        self.split(self.values.clone())
    }

    /// Each parameter's gradient so far.
    pub fn gradients(&self) -> Vec<Vec<f32>> {
        self.training.as_ref().map(|training| self.split(training.gradient().clone())).unwrap_or_default()
    }

    fn split(&self, flat: Tensor<1>) -> Vec<Vec<f32>> {
        let flat = values(flat);
        self.ranges.iter().map(|range| flat[range.clone()].to_vec()).collect()
    }
}

/// One parameter of a store.
#[derive(Clone, Debug)]
pub struct Weight<const D: usize> {
    pub(super) store: Store,
    pub(super) range: Range<usize>,
    pub(super) shape: [usize; D],
}

impl<const D: usize> Weight<D> {
    pub(super) fn learns(&self) -> bool {
        self.store.training.as_ref().is_some_and(|training| !training.frozen)
    }

    pub(super) fn flat(self) -> Weight<1> {
        Weight { shape: [self.range.len()], store: self.store, range: self.range }
    }
}
