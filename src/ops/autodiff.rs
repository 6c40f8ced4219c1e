//! Enters a CPU kernel and its backward rule into Burn's graph.

use std::fmt::Debug;

use burn::Tensor;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::flex::FlexTensor;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Flex, TensorMetadata};

use super::Field;
use super::cpu::{Buffer, floats, storage};

/// What a kernel reads. An operand that the op does not have is empty.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub input: &'a [f32],
    pub weight: &'a [f32],
    pub bias: &'a [f32],
}

/// `f(input, weight, bias) + addend` on the CPU.
pub trait Kernel: Debug + Send + 'static {
    /// What the backward rule needs besides the operands.
    type Saved: Clone + Debug + Send + 'static;

    fn output_shape(&self) -> [usize; 5];

    fn forward(&self, operands: Operands, addend: Option<&[f32]>) -> (Buffer, Self::Saved);

    /// The gradients of input, weight and bias. The first may be left out unless `input_wanted`.
    fn backward(
        &self,
        operands: Operands,
        saved: &Self::Saved,
        grad: &[f32],
        input_wanted: bool,
    ) -> [Option<Buffer>; 3];
}

type Node = FloatTensor<Autodiff<Flex>>;
type Stored = [Option<FlexTensor>; 3];

pub fn apply<K: Kernel, const W: usize>(
    kernel: K,
    input: Field,
    weight: Option<Tensor<W>>,
    bias: Option<Tensor<1>>,
    addend: Option<Field>,
) -> Field {
    let nodes = [Some(node(input)), weight.map(node), bias.map(node), addend.map(node)];
    let [input, weight, bias, addend] = nodes.each_ref().map(|node| Some(node.as_ref()?.primitive().to_contiguous()));
    let stored = [input, weight, bias];
    let (output, saved) = kernel.forward(operands(&stored), addend.as_ref().map(floats));
    let output = output.into_tensor(kernel.output_shape());
    if !nodes.iter().flatten().any(Node::is_tracked) {
        return Tensor::from_primitive::<Flex>(output);
    }
    // A rule has a fixed number of parents, so an untracked node stands in for a missing one.
    let absent = Node::new(output.clone());
    let parents = nodes.each_ref().map(|node| node.as_ref().unwrap_or(&absent).node());
    Tensor::from_primitive::<Autodiff<Flex>>(
        match Rule(kernel).prepare::<NoCheckpointing>(parents).compute_bound().stateful() {
            OpsKind::Tracked(step) => step.finish((stored, saved), output),
            OpsKind::UnTracked(step) => step.finish(output),
        },
    )
}

fn node<const D: usize>(tensor: Tensor<D>) -> Node {
    if tensor.is_autodiff() {
        tensor.try_into_primitive::<Autodiff<Flex>>().expect("operands are on one device")
    } else {
        Node::new(storage(tensor))
    }
}

fn operands(stored: &Stored) -> Operands<'_> {
    let [input, weight, bias] = stored.each_ref().map(|tensor| tensor.as_ref().map_or(&[][..], floats));
    Operands { input, weight, bias }
}

#[derive(Debug)]
struct Rule<K>(K);

impl<K: Kernel> Backward<Flex, 4> for Rule<K> {
    type State = (Stored, K::Saved);

    fn backward(self, ops: Ops<Self::State, 4>, grads: &mut Gradients, _: &mut Checkpointer) {
        let (stored, saved) = ops.state;
        let [parents @ .., addend] = ops.parents;
        let grad = grads.consume::<Flex>(&ops.node).to_contiguous();
        let results = self.0.backward(operands(&stored), &saved, floats(&grad), parents[0].is_some());
        for ((parent, operand), result) in parents.into_iter().zip(stored).zip(results) {
            if let (Some(parent), Some(operand), Some(result)) = (parent, operand, result) {
                grads.register::<Flex>(parent.id, result.into_tensor(operand.shape()));
            }
        }
        if let Some(addend) = addend {
            grads.register::<Flex>(addend.id, grad);
        }
    }
}
