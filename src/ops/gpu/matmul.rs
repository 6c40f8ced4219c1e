//! The product of two tensors that both take a gradient, read through their strides.

use burn::Tensor;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::{Cube, TensorMetadata};
use burn_cubecl::ops::permute;

use super::memory::{CubeTensor, empty};
use super::product::{Extras, Layout, Matrix, Product, Steps};
use crate::ops::autodiff::{Native, Node};

pub fn matmul(left: Tensor<4>, right: Tensor<4>) -> Tensor<4> {
    let nodes = [left, right].map(Cube::node);
    let operands = nodes.each_ref().map(|node| node.primitive().clone());
    let output = multiply(&operands[0], &operands[1]);
    Cube::tensor(match Rule.prepare::<NoCheckpointing>(nodes.each_ref().map(Node::node)).compute_bound().stateful() {
        OpsKind::Tracked(step) => step.finish(operands, output),
        OpsKind::UnTracked(_) => Node::<Cube>::new(output),
    })
}

fn matrix(tensor: &CubeTensor) -> Matrix<'_> {
    let (inner, strides) = (tensor.meta.shape()[1], tensor.meta.strides());
    let batch = Steps::nested(inner, strides[1] as isize, strides[0] as isize);
    let stored = |rows, cols| Matrix::new(tensor, 0, Layout::Strided([batch, Steps::even(rows), Steps::even(cols)]));
    if strides[2] < strides[3] { stored(strides[3], strides[2]).transposed() } else { stored(strides[2], strides[3]) }
}

fn multiply(left: &CubeTensor, right: &CubeTensor) -> CubeTensor {
    let ([outer, inner, m, k], [.., n]) = (left.shape().dims::<4>(), right.shape().dims::<4>());
    let result = empty(left, [outer, inner, m, n], left.dtype);
    Product { left: matrix(left), right: matrix(right), size: [m, n, k], batches: outer * inner }
        .write(Matrix::dense(&result, m, n), Extras::default());
    result
}

#[derive(Debug)]
struct Rule;

impl Backward<Cube, 2> for Rule {
    type State = [CubeTensor; 2];

    fn backward(self, ops: Ops<Self::State, 2>, grads: &mut Gradients, _: &mut Checkpointer) {
        let ([left, right], grad) =
            (ops.state.map(|operand| permute(operand, &[0, 1, 3, 2])), grads.consume::<Cube>(&ops.node));
        for (parent, (first, second)) in ops.parents.into_iter().zip([(&grad, &right), (&left, &grad)]) {
            if let Some(parent) = parent {
                grads.register::<Cube>(parent.id, multiply(first, second));
            }
        }
    }
}
