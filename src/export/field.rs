//! A batch of fields in a graph, `[batch, x, y(, z), channel]`, and the ops of `crate::ops` on it.

use std::f32::consts::FRAC_1_SQRT_2;

use super::graph::{Graph, INT64, Name, Setting};
use crate::data::transposed;
use crate::grid::{Boundary, Grid, three_axes, unravel};
use crate::ops::{Activation, ConvAxis, EPSILON, HEAD, Heads, Pass, REACH, passes};

#[derive(Clone)]
pub struct Field<'a> {
    pub graph: &'a Graph,
    pub name: Name,
    pub shape: Vec<usize>,
    pub channels: usize,
}

impl<'a> Field<'a> {
    /// An input, which has its channels first.
    pub fn input(graph: &'a Graph, name: &str, shape: &[usize], channels: usize) -> Self {
        let name = graph.input(name, &[&[channels], shape].concat());
        Self { graph, name, shape: shape.into(), channels }.channels_last()
    }

    fn channels_last(&self) -> Self {
        self.with(
            self.graph.permute(&self.name, &Vec::from_iter([0].into_iter().chain(2..self.shape.len() + 2).chain([1]))),
        )
    }

    pub fn channels_first(&self) -> Name {
        let last = self.shape.len() + 1;
        self.graph.permute(&self.name, &Vec::from_iter([0, last].into_iter().chain(1..last)))
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().product()
    }

    /// Another tensor of the same shape.
    pub fn with(&self, name: Name) -> Self {
        Self { name, ..self.clone() }
    }

    /// Any tensor, as a field of this shape.
    pub fn shaped(&self, name: &Name, shape: &[usize], channels: usize) -> Self {
        Self {
            graph: self.graph,
            name: self.graph.reshape(name, &[shape, &[channels]].concat()),
            shape: shape.into(),
            channels,
        }
    }

    pub fn by(&self, op: &str, other: &Name) -> Self {
        self.with(self.graph.op(op, &[&self.name, other]))
    }

    /// With one value for each channel.
    pub fn by_each(&self, op: &str, values: &[f64]) -> Self {
        let values: Vec<f32> = values.iter().map(|&value| value as f32).collect();
        self.by(op, &self.graph.floats(&values, &[self.channels]))
    }

    pub fn narrow(&self, start: usize, channels: usize) -> Self {
        Self { channels, ..self.with(self.graph.narrow(&self.name, self.shape.len() + 1, start, channels)) }
    }

    pub fn join(&self, other: &Self) -> Self {
        Self { channels: self.channels + other.channels, ..self.with(self.graph.join(&[&self.name, &other.name])) }
    }

    /// Joins a tensor that is the same along the axes where it has one entry.
    pub fn join_spread(&self, name: &Name, channels: usize) -> Self {
        let shape = self.graph.op("Shape", &[&self.narrow(0, 1).name]);
        self.join(&Self { channels, ..self.with(self.graph.op("Expand", &[name, &shape])) })
    }

    fn gather(&self, axis: usize, cells: &[usize]) -> Self {
        if cells.iter().copied().eq(0..self.shape[axis]) {
            return self.clone();
        }
        let mut gathered = self.with(self.graph.gather(&self.name, axis + 1, cells));
        gathered.shape[axis] = cells.len();
        gathered
    }

    pub fn resize(&self, grid: &Grid) -> Self {
        (0..grid.dims()).fold(self.clone(), |x, axis| {
            let cell =
                |place: usize| grid.boundary[axis].cell(place as isize, x.shape[axis]).unwrap_or(x.shape[axis] - 1);
            x.gather(axis, &Vec::from_iter((0..grid.shape[axis]).map(cell)))
        })
    }

    pub fn fold(&self, factors: [usize; 3], back: bool) -> Self {
        let (dims, size) = (self.shape.len(), factors.iter().product::<usize>());
        let ([fx, fy, fz], axes) = (factors, self.shape.iter().zip(&factors[3 - dims..]));
        let shape: Vec<usize> = axes.map(|(len, factor)| if back { len * factor } else { len / factor }).collect();
        let [nx, ny, nz] = three_axes(if back { &self.shape } else { &shape }, 1);
        let (cut, order, channels) = match back {
            true => ([nx, ny, nz, fx, fy, fz * self.channels / size], [0, 1, 4, 2, 5, 3, 6], self.channels / size),
            false => ([nx, fx, ny, fy, nz, fz * self.channels], [0, 1, 3, 5, 2, 4, 6], self.channels * size),
        };
        self.shaped(&self.graph.permute(&self.graph.reshape(&self.name, &cut), &order), &shape, channels)
    }

    pub fn block_means(&self, factors: [usize; 3]) -> Self {
        let blocks = self.fold(factors, false);
        let cells = self.graph.reshape(&blocks.name, &[blocks.channels / self.channels, self.channels]);
        self.shaped(&self.graph.mean(&cells, &[1]), &blocks.shape, self.channels)
    }

    pub fn activate(&self, activation: Activation) -> Self {
        let graph = self.graph;
        match activation {
            Activation::Identity => self.clone(),
            Activation::Silu => self.by("Mul", &graph.op("Sigmoid", &[&self.name])),
            Activation::Gelu => {
                let erf = self.with(graph.op("Erf", &[&self.by("Mul", &graph.scalar(FRAC_1_SQRT_2)).name]));
                erf.by("Add", &graph.scalar(1.0)).by("Mul", &self.name).by("Mul", &graph.scalar(0.5))
            }
        }
    }

    pub fn standardise(&self, groups: usize) -> Self {
        let graph = self.graph;
        let grouped = graph.reshape(&self.name, &[self.cells(), groups, self.channels / groups]);
        let centred = graph.op("Sub", &[&grouped, &graph.mean(&grouped, &[1, 3])]);
        let variance = graph.mean(&graph.op("Mul", &[&centred, &centred]), &[1, 3]);
        let deviation = graph.op("Sqrt", &[&graph.op("Add", &[&variance, &graph.scalar(EPSILON)])]);
        self.shaped(&graph.op("Div", &[&centred, &deviation]), &self.shape, self.channels)
    }

    /// `weight` is `[tap, in, out]`.
    pub fn convolve(&self, weight: &[f32], axes: &[ConvAxis; 3]) -> Self {
        let (graph, axes) = (self.graph, &axes[3 - self.shape.len()..]);
        let each = |part: &dyn Fn(&ConvAxis) -> usize| axes.iter().map(part).collect::<Vec<_>>();
        let (kernel, taps) = (each(&|axis| axis.kernel), each(&|axis| axis.kernel).iter().product::<usize>());
        let outputs = weight.len() / (taps * self.channels);
        if axes.iter().all(|axis| [axis.kernel, axis.stride, axis.upsample] == [1; 3]) {
            return Self { channels: outputs, ..self.by("MatMul", &graph.floats(weight, &[self.channels, outputs])) };
        }
        // Gathering upsamples, and wraps a periodic axis. The convolution pads a wall.
        let padded = axes.iter().enumerate().fold(self.clone(), |x, (index, axis)| {
            let places = -axis.reach()..(x.shape[index] * axis.upsample) as isize + axis.reach();
            x.gather(index, &Vec::from_iter(places.filter_map(|place| axis.source(place, x.shape[index]))))
        });
        let pads = each(&|axis| if axis.boundary == Boundary::Wall { axis.reach() as usize } else { 0 }).repeat(2);
        let by_output = transposed(weight, taps * self.channels);
        let weight: Vec<f32> =
            by_output.chunks(taps * self.channels).flat_map(|output| transposed(output, taps)).collect();
        let weight = graph.floats(&weight, &[&[outputs, self.channels], &kernel[..]].concat());
        let (strides, dilations) = (each(&|axis| axis.stride), each(&|axis| axis.dilation));
        let settings = [("pads", &pads), ("strides", &strides), ("dilations", &dilations)]
            .map(|(name, values)| (name, Setting::Ints(values)));
        let name = graph.op_with("Conv", &[&padded.channels_first(), &weight], &settings);
        let shape = axes.iter().zip(&self.shape).map(|(axis, &len)| axis.output_len(len)).collect();
        Self { graph, name, shape, channels: outputs }.channels_last()
    }

    /// `weight` is `[mode, in, 2 · out]`, with as many outputs as inputs.
    pub fn spectral(&self, weight: &[f32], modes: [usize; 3]) -> Self {
        let (graph, width, passes) = (self.graph, self.channels, passes(three_axes(&self.shape, 1), modes));
        let along = |(x, values): (Name, usize), pass: &Pass, back: bool| {
            let ([rows, cols], matrix) = match back {
                true => ([pass.cols, pass.rows], transposed(&pass.matrix, pass.rows)),
                false => ([pass.rows, pass.cols], pass.matrix.clone()),
            };
            let lines = graph.reshape(&x, &[cols, values / (pass.lines * cols)]);
            (graph.op("MatMul", &[&graph.floats(&matrix, &[rows, cols]), &lines]), values / cols * rows)
        };
        let (spectrum, values) =
            passes.iter().fold((self.name.clone(), self.cells() * width), |x, pass| along(x, pass, false));
        let kept = values / (2 * width);
        let by_mode = graph.permute(&graph.reshape(&spectrum, &[kept, width]), &[1, 0, 2]);
        let products = graph.op("MatMul", &[&by_mode, &graph.floats(weight, &[kept, width, 2 * width])]);
        let products = graph.reshape(&graph.permute(&products, &[1, 0, 2]), &[2, kept, 2 * width]);
        let part = |of: usize, by: usize| graph.narrow(&graph.narrow(&products, 1, of, 1), 3, by * width, width);
        let [real, imaginary] =
            [graph.op("Sub", &[&part(0, 0), &part(1, 1)]), graph.op("Add", &[&part(0, 1), &part(1, 0)])];
        let mixed = graph.op_with("Concat", &[&real, &imaginary], &[("axis", Setting::Int(1))]);
        self.shaped(&passes.iter().rev().fold((mixed, values), |x, pass| along(x, pass, true)).0, &self.shape, width)
    }

    pub fn warp(&self, boundary: &[Boundary]) -> Self {
        let (graph, dims, cells, extent @ [nx, ny, nz]) =
            (self.graph, self.shape.len(), self.cells(), three_axes(&self.shape, 1));
        let layout = Heads { shape: [1, nx, ny, nz, self.channels], boundary: boundary.into() };
        let by_head = |start: usize, len: usize| {
            graph.reshape(&self.narrow(start, layout.count() * len).name, &[cells, layout.count(), len])
        };
        let (values, reach) = (by_head(0, HEAD), REACH as f32);
        let moved =
            graph.op("Clip", &[&by_head(HEAD * layout.count(), dims), &graph.scalar(-reach), &graph.scalar(reach)]);
        // Along each axis, what the lower and the upper cell add to a corner's index, and the upper one's share.
        let axes = (0..dims).map(|axis| {
            let (moved, stride) = (graph.narrow(&moved, 3, axis, 1), self.shape[axis + 1..].iter().product::<usize>());
            let own = Vec::from_iter((0..cells).map(|cell| (unravel(cell, extent)[3 - dims + axis] + REACH) as f32));
            let whole = graph.op("Floor", &[&moved]);
            let place = graph.cast(&graph.op("Add", &[&whole, &graph.floats(&own, &[cells, 1, 1])]), INT64);
            let offsets = Vec::from_iter(layout.cells_along(axis).into_iter().map(|cell| cell * stride));
            (
                [0, 1].map(|next| graph.op("Gather", &[&graph.indices(&offsets[next..]), &place])),
                graph.op("Sub", &[&moved, &whole]),
            )
        });
        let axes: Vec<_> = axes.collect();
        let corner = |bits: usize| {
            let offsets = axes.iter().enumerate().map(|(axis, (offsets, _))| offsets[bits >> axis & 1].clone());
            let index = offsets.reduce(|sum, offset| graph.op("Add", &[&sum, &offset])).expect("a grid has axes");
            let indices = graph.op("Expand", &[&index, &graph.indices(&[HEAD])]);
            graph.op_with("GatherElements", &[&values, &indices], &[("axis", Setting::Int(1))])
        };
        let between = |pair: &[Name], share| {
            graph.op("Add", &[&pair[0], &graph.op("Mul", &[&graph.op("Sub", &[&pair[1], &pair[0]]), share])])
        };
        let corners = Vec::from_iter((0..1 << dims).map(corner));
        let result = axes
            .iter()
            .fold(corners, |corners, (_, share)| corners.chunks(2).map(|pair| between(pair, share)).collect());
        self.shaped(&result[0], &self.shape, HEAD * layout.count())
    }
}
