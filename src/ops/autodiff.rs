//! Enters a kernel and its backward rule into Burn's graph.

use std::fmt::Debug;

use burn::Tensor;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend};

use super::Field;

/// A tensor of the backend `B`, with its place in the graph.
pub type Node<B> = FloatTensor<Autodiff<B>>;

/// A backend that we have kernels for.
pub trait Native: Backend {
    fn node<const D: usize>(tensor: Tensor<D>) -> Node<Self>;
    fn tensor<const D: usize>(node: Node<Self>) -> Tensor<D>;
    fn contiguous(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
}

/// Burn's conversions take a backend by name.
macro_rules! native {
    ($backend:ty, $contiguous:expr) => {
        impl $crate::ops::autodiff::Native for $backend {
            fn node<const D: usize>(tensor: burn::Tensor<D>) -> $crate::ops::autodiff::Node<Self> {
                let node = match tensor.is_autodiff() {
                    true => tensor.try_into_primitive::<burn::backend::Autodiff<Self>>(),
                    false => tensor.try_into_primitive::<Self>().map($crate::ops::autodiff::Node::<Self>::new),
                };
                node.expect("operands are on one device")
            }

            fn tensor<const D: usize>(node: $crate::ops::autodiff::Node<Self>) -> burn::Tensor<D> {
                match node.is_tracked() {
                    true => burn::Tensor::from_primitive::<burn::backend::Autodiff<Self>>(node),
                    false => burn::Tensor::from_primitive::<Self>(node.into_primitive()),
                }
            }

            fn contiguous(tensor: Self::FloatTensorPrimitive) -> Self::FloatTensorPrimitive {
                $contiguous(tensor)
            }
        }
    };
}
pub(super) use native;

/// The contiguous storage of a tensor.
pub fn storage<B: Native, const D: usize>(tensor: Tensor<D>) -> FloatTensor<B> {
    B::contiguous(B::node(tensor).into_primitive())
}

/// What a backward rule is to do about its input.
#[derive(Clone, Copy)]
pub enum InputGradient<T> {
    Unwanted,
    /// Added to what other uses of the input have given, which spares a pass wherever a field forks.
    AddedTo(Option<T>),
}

/// `f(input) + addend`, where `f` may have weights. Every tensor is contiguous.
pub trait Operation<B: Backend>: Debug + Send + 'static {
    /// What the backward rule needs besides the input.
    type Saved: Clone + Debug + Send + 'static;

    /// Whether its weights take a gradient.
    fn learns(&self) -> bool;

    fn forward(&self, input: &FloatTensor<B>, addend: Option<&FloatTensor<B>>) -> (FloatTensor<B>, Self::Saved);

    /// Adds the weights' gradients to their store, and returns the input's.
    fn backward(
        &self,
        input: &FloatTensor<B>,
        saved: &Self::Saved,
        grad: &FloatTensor<B>,
        wanted: InputGradient<FloatTensor<B>>,
    ) -> Option<FloatTensor<B>>;
}

pub fn apply<B: Native, O: Operation<B>>(operation: O, input: Field, addend: Option<Field>) -> Field {
    let (input, addend) = (B::node(input), addend.map(B::node));
    let stored = B::contiguous(input.primitive().clone());
    let added = addend.as_ref().map(|addend| B::contiguous(addend.primitive().clone()));
    let (output, saved) = operation.forward(&stored, added.as_ref());
    // A rule has a fixed number of parents. Weights are not in the graph, so a spare leaf stands for them.
    let absent = Node::<B>::new(output.clone());
    let weights = Node::<B>::new(output.clone());
    let weights = if operation.learns() { weights.require_grad() } else { weights };
    let parents = [input.node(), addend.as_ref().unwrap_or(&absent).node(), weights.node()];
    B::tensor(match Rule(operation).prepare::<NoCheckpointing>(parents).compute_bound().stateful() {
        OpsKind::Tracked(step) => step.finish((input, stored, saved), output),
        OpsKind::UnTracked(_) => absent,
    })
}

#[derive(Debug)]
struct Rule<O>(O);

impl<B: Native, O: Operation<B>> Backward<B, 3> for Rule<O> {
    /// Holding the input's node lets the rule take its gradient. It also keeps Burn from freeing a graph that is
    /// dropped unused, so a pass that is not learnt from must be made on a frozen store.
    type State = (Node<B>, FloatTensor<B>, O::Saved);

    fn backward(self, ops: Ops<Self::State, 3>, grads: &mut Gradients, _: &mut Checkpointer) {
        let ((input, stored, saved), [tracked, addend, _]) = (ops.state, ops.parents);
        let grad = B::contiguous(grads.consume::<B>(&ops.node));
        if let Some(addend) = addend {
            grads.register::<B>(addend.id, grad.clone());
        }
        let wanted = match tracked {
            Some(_) => InputGradient::AddedTo(grads.remove(&input).map(B::contiguous)),
            None => InputGradient::Unwanted,
        };
        if let Some(result) = self.0.backward(&stored, &saved, &grad, wanted) {
            grads.register::<B>(input.id(), result);
        }
    }
}
