//! Makes layers one after another, keeping track of the field's shape and of the parameters.

use anyhow::{Result, ensure};

use super::weights::{Init, Parameter, ParameterId};
use super::{Conv, Layer};
use crate::grid::{Grid, three_axes};
use crate::ops::{Activation, ConvAxis, HEAD, kept_modes};

#[derive(Clone, Copy)]
pub struct ConvSpec {
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub upsample: usize,
    pub bias: bool,
    /// Starts at zero, so that the branch which it ends starts as nothing.
    pub zero: bool,
    /// Reads the network's input or writes its output.
    pub outer: bool,
}

impl ConvSpec {
    pub fn new(outputs: usize, kernel: usize) -> Self {
        Self { outputs, kernel, stride: 1, dilation: 1, upsample: 1, bias: true, zero: false, outer: false }
    }

    pub fn outer(outputs: usize, kernel: usize) -> Self {
        Self { outer: true, ..Self::new(outputs, kernel) }
    }
}

pub struct Builder {
    /// The shape of the field after the layers so far.
    pub grid: Grid,
    pub channels: usize,
    pub parameters: Vec<Parameter>,
    /// Values per sample that the layers so far keep for the backward pass.
    pub activations: f64,
    /// The most of those in one field.
    pub widest: f64,
    scope: &'static str,
    layers: usize,
}

impl Builder {
    pub fn new(grid: &Grid, channels: usize) -> Self {
        Self {
            grid: grid.clone(),
            channels,
            parameters: Vec::new(),
            activations: 0.0,
            widest: 0.0,
            scope: "",
            layers: 0,
        }
    }

    /// Names the parameters from here on.
    pub fn enter(&mut self, scope: &'static str) {
        (self.scope, self.layers) = (scope, 0);
    }

    /// Counts a field of this many values per sample.
    pub(super) fn keep(&mut self, values: f64) {
        (self.activations, self.widest) = (self.activations + values, self.widest.max(values));
    }

    /// Counts a layer that writes a field of the present shape.
    pub(super) fn finish(&mut self, layer: Layer) -> Layer {
        self.keep(self.grid.cells() as f64 * self.channels as f64);
        self.layers += 1;
        layer
    }

    pub(super) fn parameter(&mut self, role: &str, shape: &[usize], init: Init, inner: bool) -> ParameterId {
        self.parameters.push(Parameter {
            name: format!("{}.{}.{role}", self.scope, self.layers),
            shape: shape.to_vec(),
            inner,
            init,
        });
        ParameterId(self.parameters.len() - 1)
    }

    pub fn conv(&mut self, spec: ConvSpec) -> Layer {
        let ConvSpec { outputs, kernel, stride, dilation, upsample, .. } = spec;
        let axes: Vec<_> = self
            .grid
            .boundary
            .iter()
            .map(|&boundary| ConvAxis { kernel, stride, dilation, upsample, boundary })
            .collect();
        let taps = kernel.pow(axes.len() as u32);
        let bound = ((taps * self.channels) as f32).sqrt().recip();
        let init = if spec.zero { Init::Constant(0.0) } else { Init::Uniform(-bound, bound) };
        let weight = self.parameter("weight", &[taps, self.channels, outputs], init, !spec.outer);
        let bias = spec.bias.then(|| self.parameter("bias", &[outputs], init, false));
        (self.grid, self.channels) = (self.grid.resized(|len| axes[0].output_len(len)), outputs);
        self.finish(Layer::Convs(
            vec![Conv { weight, bias, axes: three_axes(&axes, ConvAxis::POINT) }],
            Activation::Identity,
        ))
    }

    /// With as many groups, up to `most_groups`, as divide the channels.
    pub fn norm(&mut self, most_groups: usize, activation: Activation) -> Layer {
        let groups = (1..=most_groups).rev().find(|&groups| self.channels.is_multiple_of(groups)).unwrap_or(1);
        let scale = self.parameter("scale", &[self.channels], Init::Constant(1.0), false);
        let shift = self.parameter("shift", &[self.channels], Init::Constant(0.0), false);
        self.finish(Layer::Norm { groups, affine: Some([scale, shift]), activation })
    }

    pub fn activate(&mut self, activation: Activation) -> Layer {
        self.finish(Layer::Activate(activation))
    }

    /// `key` is the setting that `modes` came from.
    pub fn spectral(&mut self, modes: &[usize], key: &str) -> Result<Layer> {
        let last = self.grid.dims() - 1;
        for (axis, (&count, &len)) in modes.iter().zip(&self.grid.shape).enumerate() {
            let most = (len / 2 + usize::from(axis == last)).max(1);
            ensure!(
                (1..=most).contains(&count),
                "{key} asks for {count} modes on a {} grid, whose axis of {len} cells has from 1 to {most}; change {key}",
                self.grid
            );
        }
        let (modes, width) = (three_axes(modes, 1), self.channels);
        let shape = [kept_modes(self.grid.extent(), modes).iter().product(), width, 2 * width];
        let weight = self.parameter("spectrum", &shape, Init::Uniform(0.0, (width as f32).powi(-2)), false);
        let pointwise = Box::new(self.conv(ConvSpec::new(width, 1)));
        Ok(self.finish(Layer::Spectral { weight, modes, pointwise }))
    }

    pub(super) fn cell_table(&mut self, init: Init) -> Layer {
        let [nx, ny, nz] = self.grid.extent();
        let table = self.parameter("cells", &[1, nx, ny, nz, self.channels], init, false);
        self.finish(Layer::CellBias(table))
    }

    pub fn cell_bias(&mut self) -> Layer {
        self.cell_table(Init::Constant(0.0))
    }

    pub fn coordinates(&mut self) -> Layer {
        self.channels += self.grid.dims();
        self.finish(Layer::Coordinates(self.grid.dims()))
    }

    pub fn fold(&mut self, factors: &[usize]) -> Layer {
        self.grid.shape.iter_mut().zip(factors).for_each(|(len, factor)| *len /= factor);
        self.channels *= factors.iter().product::<usize>();
        self.finish(Layer::Fold(three_axes(factors, 1)))
    }

    pub fn unfold(&mut self, factors: &[usize]) -> Layer {
        self.grid.shape.iter_mut().zip(factors).for_each(|(len, factor)| *len *= factor);
        self.channels /= factors.iter().product::<usize>();
        self.finish(Layer::Unfold(three_axes(factors, 1)))
    }

    /// Makes at least `width` values and their displacements, and moves the ones by the others.
    pub fn warp(&mut self, width: usize) -> [Layer; 2] {
        let heads = width.div_ceil(HEAD);
        let project = self.conv(ConvSpec::new(heads * (HEAD + self.grid.dims()), 1));
        self.channels = heads * HEAD;
        [project, self.finish(Layer::Warp(self.grid.boundary.clone()))]
    }

    pub fn resize(&mut self, grid: &Grid) -> Layer {
        self.grid = grid.clone();
        Layer::Resize(grid.clone())
    }

    /// Two convolutions, each after a norm and SiLU, beside a skip.
    pub fn residual_block(&mut self, width: usize, groups: usize, zero: bool) -> Layer {
        let inputs = self.channels;
        let body = vec![
            self.norm(groups, Activation::Silu),
            self.conv(ConvSpec::new(width, 3)),
            self.norm(groups, Activation::Silu),
            self.conv(ConvSpec { zero, ..ConvSpec::new(width, 3) }),
        ];
        let skip = (inputs != width).then(|| {
            self.channels = inputs;
            self.conv(ConvSpec::new(width, 1))
        });
        Layer::residual(body, skip)
    }

    pub fn spectral_block(&mut self, modes: &[usize], key: &str) -> Result<Layer> {
        Ok(Layer::residual(vec![self.spectral(modes, key)?, self.activate(Activation::Gelu)], None))
    }
}
