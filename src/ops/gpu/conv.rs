//! Convolution as a product of gathered cells and weights. Nothing is padded, upsampled or unfolded in memory.

use burn::backend::Cube;
use burn::tensor::DType;

use super::memory::{CubeTensor, constant, empty, empty_like, len, storage};
use super::phases::Phases;
use super::product::{Extras, Layout, Matrix, Partner, Product, Steps};
use super::sum::Rows;
use crate::ops::autodiff::{InputGradient, Operation};
use crate::ops::{Activation, ConvAxis, Convolution, Weight};

/// One convolution, on an input of a known shape.
#[derive(Debug)]
struct Conv {
    batch: usize,
    extent: [usize; 3],
    weight: Weight<3>,
    bias: Option<Weight<1>>,
    axes: [ConvAxis; 3],
}

impl Conv {
    fn output_extent(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.axes[axis].output_len(self.extent[axis]))
    }

    fn empty_output(&self, input: &CubeTensor) -> CubeTensor {
        let [nx, ny, nz] = self.output_extent();
        empty(input, [self.batch, nx, ny, nz, self.weight.shape[2]], input.dtype)
    }

    fn output(&self, input: &CubeTensor, extras: Extras) -> CubeTensor {
        let ([_, inputs, outputs], phases) = (self.weight.shape, Phases::new(self.axes, self.extent, false));
        let ((weights, start), terms) = (self.weights(&phases), phases.taps() * inputs);
        let (output, exact) = (self.empty_output(input), self.weight.exact());
        let bias = self.bias.as_ref().map(|bias| (&exact, bias.range.start));
        Product {
            left: Matrix::new(input, 0, phases.read(inputs)),
            right: Matrix::new(&weights, start, Layout::dense(terms, outputs)),
            size: [self.batch * phases.positions(), outputs, terms],
            batches: phases.count(),
        }
        .write(Matrix::new(&output, 0, phases.write(outputs)), Extras { bias, ..extras });
        output
    }

    fn mix(&self, phases: &Phases, dtype: DType) -> Option<CubeTensor> {
        let (mix, taps) = (phases.mix()?, self.weight.shape[0]);
        let shape = [mix.len() / taps, taps];
        Some(storage(&constant(mix, shape, dtype, &self.weight.store.device())))
    }

    /// A buffer with `[phase, tap, in, out]`, and where that starts.
    fn weights(&self, phases: &Phases) -> (CubeTensor, usize) {
        let ([taps, inputs, outputs], weights, start) =
            (self.weight.shape, self.weight.rounded(), self.weight.range.start);
        let Some(mix) = self.mix(phases, weights.dtype) else { return (weights, start) };
        let (slots, entries) = (len(&mix) / taps, inputs * outputs);
        let mixed = empty(&weights, [slots, entries], weights.dtype);
        let (left, right) =
            (Matrix::dense(&mix, slots, taps), Matrix::new(&weights, start, Layout::dense(taps, entries)));
        Product { left, right, size: [slots, entries, taps], batches: 1 }
            .write(Matrix::dense(&mixed, slots, entries), Extras::default());
        (mixed, 0)
    }

    fn input_gradient(&self, input: &CubeTensor, grad: &CubeTensor, extras: Extras) -> CubeTensor {
        let ([_, inputs, outputs], phases) = (self.weight.shape, Phases::new(self.axes, self.extent, true));
        let ((weights, start), terms, result) = (self.weights(&phases), phases.taps() * outputs, empty_like(input));
        let by_input =
            [Steps::even(terms * inputs), Steps::even(outputs), Steps::nested(outputs, 1, (inputs * outputs) as isize)];
        Product {
            left: Matrix::new(grad, 0, phases.read(outputs)),
            right: Matrix::new(&weights, start, Layout::Strided(by_input)).transposed(),
            size: [self.batch * phases.positions(), inputs, terms],
            batches: phases.count(),
        }
        .write(Matrix::new(&result, 0, phases.write(inputs)), extras);
        result
    }

    fn add_weight_gradients(&self, input: &CubeTensor, grad: &CubeTensor) {
        let Some(total) = &self.weight.gradient() else { return };
        let ([taps, inputs, outputs], phases) = (self.weight.shape, Phases::new(self.axes, self.extent, false));
        let parts = Product {
            left: Matrix::new(input, 0, phases.read(inputs)).transposed(),
            right: Matrix::new(grad, 0, phases.write(outputs)),
            size: [phases.taps() * inputs, outputs, self.batch * phases.positions()],
            batches: phases.count(),
        }
        .in_parts(self.bias.is_some());
        let bias = self.bias.as_ref().map_or((0, 0), |bias| (bias.range.start, outputs));
        let (entries, start) = (inputs * outputs, self.weight.range.start);
        let phase_len = phases.taps() * entries + bias.1;
        let stride = phases.count() * phase_len;
        let rows = Rows { source: &parts, start: 0, count: len(&parts) / stride, stride };
        let Some(mix) = self.mix(&phases, DType::F32) else {
            return rows.add_to(total, [(start, taps * entries), bias]);
        };

        let (sums, slots) = (empty(total, [stride], DType::F32), len(&mix) / taps);
        rows.write_to(&sums, stride);
        let by_slot =
            [Steps::even(0), Steps::nested(phases.taps(), entries as isize, phase_len as isize), Steps::even(1)];
        Product {
            left: Matrix::dense(&mix, slots, taps).transposed(),
            right: Matrix::new(&sums, 0, Layout::Strided(by_slot)),
            size: [taps, entries, slots],
            batches: 1,
        }
        .add_to(Matrix::new(total, start, Layout::dense(taps, entries)));
        if self.bias.is_some() {
            Rows { source: &sums, start: phase_len - outputs, count: phases.count(), stride: phase_len }
                .add_to(total, [bias, (0, 0)]);
        }
    }
}

/// Convolutions with an activation between each and the next, which their products apply on the way out.
#[derive(Debug)]
pub struct Chain {
    convs: Vec<Conv>,
    activation: Activation,
}

impl Chain {
    pub fn new([batch, nx, ny, nz, _]: [usize; 5], convolutions: Vec<Convolution>, activation: Activation) -> Self {
        let convs = convolutions.into_iter().scan([nx, ny, nz], |extent, Convolution { weight, bias, axes }| {
            let conv = Conv { batch, extent: *extent, weight, bias, axes };
            *extent = conv.output_extent();
            Some(conv)
        });
        Self { convs: convs.collect(), activation }
    }
}

impl Operation<Cube> for Chain {
    /// The fields in between, before and after the activation.
    type Saved = Vec<[CubeTensor; 2]>;

    fn learns(&self) -> bool {
        self.convs.iter().any(|conv| conv.weight.learns())
    }

    fn forward(&self, input: &CubeTensor, addend: Option<&CubeTensor>) -> (CubeTensor, Self::Saved) {
        let (last, earlier) = self.convs.split_last().expect("a chain has a convolution");
        let (mut field, mut saved) = (input.clone(), Vec::new());
        for conv in earlier {
            let after = conv.empty_output(&field);
            let before =
                conv.output(&field, Extras { activated: Some((self.activation, &after)), ..Extras::default() });
            field = after.clone();
            saved.push([before, after]);
        }
        (last.output(&field, Extras::adding(addend)), saved)
    }

    fn backward(
        &self,
        input: &CubeTensor,
        saved: &Self::Saved,
        grad: &CubeTensor,
        wanted: InputGradient<CubeTensor>,
    ) -> Option<CubeTensor> {
        let grad = self.convs[1..].iter().zip(saved).rev().fold(grad.clone(), |grad, (conv, [before, after])| {
            conv.add_weight_gradients(after, &grad);
            conv.input_gradient(
                after,
                &grad,
                Extras { partner: Some((Partner::Slope(self.activation), before)), ..Extras::default() },
            )
        });
        self.convs[0].add_weight_gradients(input, &grad);
        let InputGradient::AddedTo(earlier) = wanted else { return None };
        Some(self.convs[0].input_gradient(input, &grad, Extras::adding(earlier.as_ref())))
    }
}
