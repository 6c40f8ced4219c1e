//! A model's layers and parts as graphs, step for step as `crate::nn` and `crate::model` run them.

use super::field::Field;
use super::graph::Name;
use crate::grid::three_axes;
use crate::model::{Model, Network, Part};
use crate::nn::{
    Attention, FactorizedAttention, HEAD_WIDTH, HEADS, KERNEL_WIDTH, Layer, ParameterId, coordinates, rotations,
};

pub struct Translator<'m> {
    network: &'m Network,
    weights: Vec<Vec<f32>>,
}

impl<'m> Translator<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self { network: &model.network, weights: model.weights.store.parameters() }
    }

    /// The state's own channels, and its context if it has any.
    fn split<'a>(&self, x: &Field<'a>) -> (Field<'a>, Option<Field<'a>>) {
        match self.network.input.context {
            0 => (x.clone(), None),
            context => (x.narrow(0, x.channels - context), Some(x.narrow(x.channels - context, context))),
        }
    }

    pub fn forward<'a>(&self, x: &Field<'a>) -> Field<'a> {
        let y = Part::ALL.into_iter().fold(x.clone(), |x, part| self.part(part, &x));
        let (own, Some(given)) = self.split(x) else { return y };
        let y = y.narrow(0, own.channels);
        if self.network.masked { y.by("Mul", &given.narrow(0, own.channels).name) } else { y }.join(&given)
    }

    pub fn part<'a>(&self, part: Part, x: &Field<'a>) -> Field<'a> {
        let Some(layer) = &self.network.parts[part as usize] else { return x.clone() };
        match (part, self.split(x)) {
            (Part::Encoder, (own, Some(given))) => {
                let Network { latent, factors, .. } = self.network;
                self.layer(layer, &own)
                    .join(&given.resize(&latent.grid.refined(factors)).block_means(three_axes(factors, 1)))
            }
            (Part::Stepper, (_, Some(given))) => self.layer(layer, x).join(&given),
            (_, (own, _)) => self.layer(layer, &own),
        }
    }

    fn layer<'a>(&self, layer: &Layer, x: &Field<'a>) -> Field<'a> {
        let values = |id: &ParameterId| &self.weights[id.0][..];
        let by_each = |x: Field<'a>, op: &str, id: &ParameterId| x.by(op, &x.graph.floats(values(id), &[x.channels]));
        let table = |values: &[f32]| x.graph.floats(values, &[&x.shape[..], &[values.len() / x.cells()]].concat());
        match layer {
            Layer::Convs(convs, activation) => convs.iter().enumerate().fold(x.clone(), |x, (index, conv)| {
                let y = if index > 0 { x.activate(*activation) } else { x }.convolve(values(&conv.weight), &conv.axes);
                conv.bias.iter().fold(y, |y, bias| by_each(y, "Add", bias))
            }),
            Layer::Norm { groups, affine, activation } => {
                let terms = ["Mul", "Add"].into_iter().zip(affine.iter().flatten());
                terms.fold(x.standardise(*groups), |y, (op, id)| by_each(y, op, id)).activate(*activation)
            }
            Layer::Activate(activation) => x.activate(*activation),
            Layer::Spectral { weight, modes, pointwise } => {
                x.spectral(values(weight), *modes).by("Add", &self.layer(pointwise, x).name)
            }
            Layer::Attention(attention) => self.attention(attention, x),
            Layer::FactorizedAttention(attention) => self.factorized_attention(attention, x),
            Layer::CellBias(bias) => x.by("Add", &table(values(bias))),
            Layer::Coordinates(dims) => x.join_spread(&table(&coordinates(three_axes(&x.shape, 1), *dims)), *dims),
            Layer::Fold(factors) => x.fold(*factors, false),
            Layer::Unfold(factors) => x.fold(*factors, true),
            Layer::Resize(grid) => x.resize(grid),
            Layer::Warp(boundary) => x.warp(boundary),
            Layer::WithMeans(factors, layer) => x.block_means(*factors).join(&self.layer(layer, x)),
            Layer::Leading(count) => x.narrow(0, *count),
            Layer::Sequence(layers) => layers.iter().fold(x.clone(), |x, layer| self.layer(layer, &x)),
            Layer::Rounded(body) => self.layer(body, x),
            Layer::Residual { body, skip } => {
                self.layer(body, x).by("Add", &skip.iter().fold(x.clone(), |x, skip| self.layer(skip, &x)).name)
            }
        }
    }

    fn attention<'a>(&self, attention: &Attention, x: &Field<'a>) -> Field<'a> {
        let (graph, each_cell) = (x.graph, x.shaped(&x.name, &vec![1; x.shape.len()], x.channels));
        let normalised = x.shaped(&self.layer(&attention.norm, &each_cell).name, &x.shape, x.channels);
        let qkv = self.layer(&attention.to_qkv, &self.layer(&attention.position, &normalised));
        let qkv = graph.permute(&graph.reshape(&qkv.name, &[x.cells(), 3 * HEADS, HEAD_WIDTH]), &[0, 2, 1, 3]);
        let scores = graph.op("Div", &[&likeness(x, &qkv), &graph.scalar((HEAD_WIDTH as f32).sqrt())]);
        let mixed = graph.op("MatMul", &[&graph.op("Softmax", &[&scores]), &graph.narrow(&qkv, 1, 2 * HEADS, HEADS)]);
        self.layer(&attention.to_output, &x.shaped(&graph.permute(&mixed, &[0, 2, 1, 3]), &x.shape, HEADS * HEAD_WIDTH))
    }

    fn factorized_attention<'a>(&self, attention: &FactorizedAttention, x: &Field<'a>) -> Field<'a> {
        let (graph, dims, cells, x) = (x.graph, x.shape.len(), x.cells(), self.layer(&attention.norm, x));
        let values = graph.reshape(&self.layer(&attention.to_values, &x).name, &[cells, HEADS, HEAD_WIDTH]);
        let mut values = graph.permute(&values, &[0, 2, 1, 3]);
        for (axis, (to_kernel, &len)) in attention.to_kernels.iter().zip(&x.shape).enumerate() {
            let others = Vec::from_iter((1..=dims).filter(|&other| other != axis + 1));
            let means = x.shaped(&graph.mean(&x.name, &others), &vec![1; dims], x.channels);
            let pairs = self.layer(to_kernel, &self.layer(&attention.to_summary, &means));
            let (pairs, half) = (graph.reshape(&pairs.name, &[len, 2 * HEADS, KERNEL_WIDTH]), KERNEL_WIDTH / 2);
            let partners = graph.join(&[&graph.narrow(&pairs, 3, half, half), &graph.narrow(&pairs, 3, 0, half)]);
            let [cosines, sines] = rotations(len).map(|table| graph.floats(&table, &[len, 1, KERNEL_WIDTH]));
            let turned =
                graph.op("Add", &[&graph.op("Mul", &[&pairs, &cosines]), &graph.op("Mul", &[&partners, &sines])]);
            let kernel = likeness(&x, &graph.permute(&turned, &[0, 2, 1, 3]));
            let mixed =
                graph.op("MatMul", &[&kernel, &graph.reshape(&values, &[HEADS, len, cells / len * HEAD_WIDTH])]);
            values = graph.permute(&graph.reshape(&mixed, &[HEADS, len, cells / len, HEAD_WIDTH]), &[0, 1, 3, 2, 4]);
        }
        let values = graph.permute(&graph.reshape(&values, &[HEADS, cells, HEAD_WIDTH]), &[0, 2, 1, 3]);
        self.layer(&attention.to_output, &x.shaped(&values, &x.shape, HEADS * HEAD_WIDTH))
    }
}

/// The products of the queries with the keys, which are the first heads of `[batch, head, place, channel]` and the next.
fn likeness(Field { graph, .. }: &Field, heads: &Name) -> Name {
    let keys = graph.permute(&graph.narrow(heads, 1, HEADS, HEADS), &[0, 1, 3, 2]);
    graph.op("MatMul", &[&graph.narrow(heads, 1, 0, HEADS), &keys])
}
