//! Softmax self-attention over all cells, with a learned position table.

use burn::tensor::activation::softmax;

use super::weights::Init;
use super::{Builder, ConvSpec, Layer, Weights};
use crate::ops::{Activation, Field, matmul};

pub const HEADS: usize = 8;
pub const HEAD_WIDTH: usize = 64;

pub struct Attention {
    pub position: Layer,
    pub norm: Layer,
    pub to_qkv: Layer,
    pub to_output: Layer,
}

impl Builder {
    pub fn attention_block(&mut self) -> Layer {
        let width = self.channels;
        let (position, norm) = (self.cell_table(Init::Normal(0.02)), self.norm(1, Activation::Identity));
        let to_qkv = self.conv(ConvSpec::new(3 * HEADS * HEAD_WIDTH, 1));
        self.channels = HEADS * HEAD_WIDTH;
        self.keep(2.0 * HEADS as f64 * (self.grid.cells() as f64).powi(2));
        let to_output = self.conv(ConvSpec::new(width, 1));
        Layer::residual(vec![Layer::Attention(Box::new(Attention { position, norm, to_qkv, to_output }))], None)
    }
}

impl Attention {
    pub(super) fn forward(&self, weights: &Weights, x: Field, addend: Option<Field>) -> Field {
        let shape @ [batch, nx, ny, nz, width] = x.dims();
        let cells = nx * ny * nz;
        // With each cell as a sample of its own, a group norm is a layer norm.
        let normalised = self.norm.forward(weights, x.reshape([batch * cells, 1, 1, 1, width])).reshape(shape);
        let qkv = self.to_qkv.forward(weights, self.position.forward(weights, normalised));
        let qkv = qkv.reshape([batch, cells, 3 * HEADS, HEAD_WIDTH]).swap_dims(1, 2);
        let [query, key, value] = [0, 1, 2].map(|part| qkv.clone().narrow(1, part * HEADS, HEADS));
        let shares = softmax(matmul(query, key.transpose()) / (HEAD_WIDTH as f32).sqrt(), 3);
        let mixed = matmul(shares, value).swap_dims(1, 2).reshape([batch, nx, ny, nz, HEADS * HEAD_WIDTH]);
        self.to_output.forward_plus(weights, mixed, addend)
    }
}
