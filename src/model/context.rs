//! Masks, static fields and parameters ride through a network as the last channels of its state.

use burn::Tensor;

use crate::grid::{Grid, three_axes};
use crate::nn::{block_means, resize};
use crate::ops::Field;

/// The state's own channels, and the last `context`, which take no gradient.
pub fn split(state: Field, context: usize) -> (Field, Field) {
    let own = state.dims()[4] - context;
    (state.clone().narrow(4, 0, own), state.without_autodiff().narrow(4, own, context))
}

pub fn join(own: Field, context: Field) -> Field {
    Tensor::cat(vec![own, context], 4)
}

/// Zeroes the cells that are missing, by the masks that start the context.
pub fn masked(fields: Field, context: Field) -> Field {
    let count = fields.dims()[4];
    fields * context.narrow(4, 0, count)
}

/// The mean over each latent cell, which is `factors` cells of the padded grid.
pub fn pooled(context: Field, latent: &Grid, factors: &[usize]) -> Field {
    block_means(resize(context, &latent.refined(factors)), three_axes(factors, 1))
}
