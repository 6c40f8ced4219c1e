//! What a CPU kernel is, in terms of slices, and how it becomes an operation on tensors.

use std::fmt::Debug;
use std::sync::LazyLock;

use burn::backend::flex::FlexTensor;
use burn::backend::{Flex, TensorMetadata};

use super::prepared::{Prepared, PreparedStore};
use super::products::Products;

use super::{Buffer, edit, floats};
use crate::ops::autodiff::{self, InputGradient, Operation, native, storage};
use crate::ops::{Field, Format, Weight};

native!(Flex, |tensor: FlexTensor| tensor.to_contiguous());

/// What a kernel reads. An operand that the op does not have is empty.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub input: &'a [f32],
    pub weight: &'a [f32],
    pub bias: &'a [f32],
    pub prepared: Prepared<'a>,
    pub products: Products,
}

/// `f(input, weight, bias) + addend`.
pub trait Kernel: Debug + Send + 'static {
    /// What the backward rule needs besides the operands.
    type Saved: Clone + Debug + Send + 'static;

    fn output_shape(&self) -> [usize; 5];

    fn forward(&self, operands: Operands, addend: Option<&[f32]>) -> (Buffer, Self::Saved);

    /// Adds the gradients of weight and bias to `totals`. Returns the input's, which it may leave out if unwanted.
    fn backward(
        &self,
        operands: Operands,
        saved: &Self::Saved,
        grad: &[f32],
        totals: Totals,
        wanted: Wanted,
    ) -> Option<Buffer>;
}

/// As long as the weight and the bias.
pub type Totals<'a> = [&'a mut [f32]; 2];

pub type Wanted<'a> = InputGradient<&'a [f32]>;

impl<'a> Wanted<'a> {
    /// What the input's gradient is to be added to.
    pub fn earlier(self) -> Option<&'a [f32]> {
        if let Self::AddedTo(earlier) = self { earlier } else { None }
    }
}

/// `weights` are the kernel's weight and bias, of one store.
pub fn apply(kernel: impl Kernel, input: Field, weights: [Option<Weight<1>>; 2], addend: Option<Field>) -> Field {
    autodiff::apply(Bound { kernel, weights }, input, addend)
}

#[derive(Debug)]
struct Bound<K> {
    kernel: K,
    weights: [Option<Weight<1>>; 2],
}

impl<K> Bound<K> {
    fn with_operands<T>(&self, input: &FlexTensor, work: impl FnOnce(Operands) -> T) -> T {
        let stores = (self.weights.each_ref()).map(|weight| {
            weight.as_ref().map(|weight| (storage::<Flex, 1>(weight.store.values.clone()), &weight.range))
        });
        let [weight, bias] = (stores.each_ref())
            .map(|store| store.as_ref().map_or(&[][..], |(values, range)| &floats(values)[range.start..range.end]));
        static NO_STORE: LazyLock<PreparedStore> = LazyLock::new(PreparedStore::default);
        let first = self.weights[0].as_ref();
        let prepared = Prepared {
            store: first.map_or(&NO_STORE, |weight| &weight.store.prepared),
            start: first.map_or(0, |weight| weight.range.start),
            training: first.is_some_and(|weight| weight.store.training.is_some()),
        };
        let rounds = first.is_some_and(|weight| weight.store.format() == Format::Bf16Products);
        let products = if rounds { Products::Bf16 } else { Products::F32 };
        work(Operands { input: floats(input), weight, bias, prepared, products })
    }
}

impl<K: Kernel> Operation<Flex> for Bound<K> {
    type Saved = K::Saved;

    fn learns(&self) -> bool {
        self.weights.iter().flatten().any(Weight::learns)
    }

    fn forward(&self, input: &FlexTensor, addend: Option<&FlexTensor>) -> (FlexTensor, K::Saved) {
        let (output, saved) = self.with_operands(input, |operands| self.kernel.forward(operands, addend.map(floats)));
        (output.into_tensor(self.kernel.output_shape()), saved)
    }

    fn backward(
        &self,
        input: &FlexTensor,
        saved: &K::Saved,
        grad: &FlexTensor,
        wanted: InputGradient<FlexTensor>,
    ) -> Option<FlexTensor> {
        let wanted = match &wanted {
            InputGradient::Unwanted => InputGradient::Unwanted,
            InputGradient::AddedTo(earlier) => InputGradient::AddedTo(earlier.as_ref().map(floats)),
        };
        let run = |totals: Totals| {
            self.with_operands(input, |operands| self.kernel.backward(operands, saved, floats(grad), totals, wanted))
        };
        let ranges = self.weights.each_ref().map(|weight| weight.as_ref().map_or(0..0, |weight| weight.range.clone()));
        let input_grad = match self.weights[0].as_ref().and_then(|weight| weight.store.training.as_ref()) {
            Some(training) => {
                edit(&mut training.gradient(), |flat| run(flat.get_disjoint_mut(ranges).expect("parameters are apart")))
            }
            None => run(ranges.map(|range| vec![0.0; range.len()]).each_mut().map(Vec::as_mut_slice)),
        };
        let InputGradient::AddedTo(_) = wanted else { return None };
        Some(input_grad?.into_tensor(input.shape()))
    }
}
