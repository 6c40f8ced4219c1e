//! Compares a device's kernels, forward and backward, with the ops' definitions on the CPU.

use burn::Tensor;
use burn::tensor::{DType, Device};

use super::update::Slot;
use super::*;
use crate::grid::Boundary::{self, Periodic, Wall};
use crate::grid::three_axes;
use crate::metrics::relative_error;
use crate::random::{Random, noise};

/// One use of an op.
#[derive(Clone, Debug)]
pub enum Case {
    Conv {
        shape: [usize; 5],
        outputs: usize,
        axes: [ConvAxis; 3],
        biased: bool,
        residual: bool,
    },
    /// Three convolutions to the same width, with activations between them.
    Chain {
        shape: [usize; 5],
        axes: [ConvAxis; 3],
        activation: Activation,
    },
    /// With no groups, the activation alone.
    Norm {
        shape: [usize; 5],
        groups: Option<usize>,
        affine: bool,
        activation: Activation,
        residual: bool,
    },
    Spectral {
        shape: [usize; 5],
        outputs: usize,
        modes: [usize; 3],
        residual: bool,
    },
    Cells {
        shape: [usize; 5],
    },
    Fold {
        shape: [usize; 5],
        factors: [usize; 3],
        back: bool,
    },
    Warp {
        shape: [usize; 5],
        boundary: Vec<Boundary>,
    },
    /// `[batch, head, m, k]` by the transpose of `[batch, head, n, k]`.
    Matmul {
        shape: [usize; 4],
        n: usize,
    },
    Loss {
        shape: [usize; 5],
        relative: bool,
    },
    /// Three steps on parameters of these `[inputs, outputs]`, every other one under Muon.
    Update {
        shapes: Vec<[usize; 2]>,
        settings: UpdateSettings,
    },
}

/// Cases that reach every kernel and every way to load and store, in 2D and 3D, with sizes that fill no tile.
pub fn cases() -> Vec<Case> {
    let axes = |[kernel, stride, dilation, upsample]: [usize; 4], boundary: &[Boundary]| {
        let axes: Vec<_> =
            boundary.iter().map(|&boundary| ConvAxis { kernel, stride, dilation, upsample, boundary }).collect();
        three_axes(&axes, ConvAxis::POINT)
    };
    let conv = |shape, outputs, motion, boundary: &[Boundary], extras: bool| Case::Conv {
        shape,
        outputs,
        axes: axes(motion, boundary),
        biased: extras,
        residual: extras,
    };
    let norm = |shape, groups, affine, activation, residual| Case::Norm { shape, groups, affine, activation, residual };
    let settings =
        UpdateSettings { step: 1, adam_rate: 0.1, muon_rate: 1.0, betas: [0.9, 0.99], weight_decay: 0.1, clip: 1.0 };
    vec![
        conv([3, 1, 9, 14, 24], 40, [3, 1, 2, 1], &[Periodic, Wall], true),
        conv([2, 3, 5, 6, 3], 5, [3, 1, 1, 1], &[Wall, Periodic, Wall], true),
        conv([2, 4, 7, 6, 8], 16, [3, 2, 1, 1], &[Periodic, Wall, Wall], false),
        conv([2, 1, 5, 7, 16], 72, [3, 1, 1, 2], &[Wall, Periodic], true),
        conv([5, 1, 61, 60, 64], 128, [1, 1, 1, 1], &[Wall, Wall], true),
        Case::Chain {
            shape: [3, 1, 8, 16, 64],
            axes: axes([3, 1, 1, 1], &[Wall, Periodic]),
            activation: Activation::Gelu,
        },
        norm([3, 1, 9, 14, 24], Some(3), true, Activation::Silu, true),
        norm([2, 11, 17, 19, 15], Some(1), true, Activation::Gelu, false),
        norm([2, 3, 5, 6, 16], Some(16), false, Activation::Identity, false),
        norm([3, 1, 9, 14, 24], None, false, Activation::Gelu, true),
        Case::Spectral { shape: [3, 1, 13, 18, 16], outputs: 24, modes: [1, 3, 5], residual: true },
        Case::Spectral { shape: [2, 5, 6, 7, 3], outputs: 2, modes: [2, 1, 4], residual: false },
        Case::Cells { shape: [3, 1, 9, 14, 6] },
        Case::Fold { shape: [2, 4, 9, 10, 3], factors: [2, 3, 2], back: false },
        Case::Warp { shape: [2, 1, 19, 21, 30], boundary: vec![Wall, Periodic] },
        Case::Warp { shape: [3, 2, 5, 4, 22], boundary: vec![Periodic, Periodic, Wall] },
        Case::Matmul { shape: [2, 3, 21, 72], n: 40 },
        Case::Loss { shape: [3, 1, 61, 60, 2], relative: true },
        Case::Loss { shape: [2, 3, 5, 7, 3], relative: false },
        Case::Update { shapes: vec![[4999, 3], [90, 21], [1, 7], [12, 35]], settings },
    ]
}

/// The largest error that rounding explains.
pub fn tolerance(format: Format) -> f64 {
    match format {
        Format::F32 => 1e-4,
        Format::Bf16 => 1.5e-2,
        // Winograd's transforms magnify the rounding of gradients.
        Format::Bf16Products => 1e-1,
        Format::F16 => 2e-3,
    }
}

/// One side of a comparison: the kernels with a store, or the definitions with tensors.
struct Side {
    fields: Vec<Field>,
    store: Option<Store>,
    tensors: Vec<Tensor<1>>,
}

impl Case {
    pub fn op(&self) -> &'static str {
        match self {
            Self::Conv { .. } | Self::Chain { .. } => "convolution",
            Self::Norm { groups: Some(_), .. } => "norm",
            Self::Norm { .. } => "activation",
            Self::Spectral { .. } => "spectral",
            Self::Cells { .. } => "cell bias",
            Self::Fold { .. } => "fold",
            Self::Warp { .. } => "warp",
            Self::Matmul { .. } => "matmul",
            Self::Loss { .. } => "loss",
            Self::Update { .. } => "update",
        }
    }

    /// The shapes of the fields that it takes, and the lengths of its weights.
    fn operands(&self) -> (Vec<[usize; 5]>, Vec<usize>) {
        let fields = |input, output, residual: bool| [input].into_iter().chain(residual.then_some(output)).collect();
        match *self {
            Self::Conv { shape, outputs, axes, biased, residual } => {
                let [nx, ny, nz] = [0, 1, 2].map(|axis| axes[axis].output_len(shape[axis + 1]));
                let weight = axes.iter().map(|axis| axis.kernel).product::<usize>() * shape[4] * outputs;
                (
                    fields(shape, [shape[0], nx, ny, nz, outputs], residual),
                    [weight].into_iter().chain(biased.then_some(outputs)).collect(),
                )
            }
            Self::Chain { shape, axes, .. } => {
                (vec![shape; 2], vec![axes.iter().map(|axis| axis.kernel).product::<usize>() * shape[4] * shape[4]; 3])
            }
            Self::Norm { shape, groups, affine, residual, .. } => {
                (fields(shape, shape, residual), vec![shape[4]; 2 * usize::from(affine && groups.is_some())])
            }
            Self::Spectral { shape: shape @ [batch, nx, ny, nz, inputs], outputs, modes, residual } => {
                let kept: usize = kept_modes([nx, ny, nz], modes).iter().product();
                (fields(shape, [batch, nx, ny, nz, outputs], residual), vec![kept * inputs * 2 * outputs])
            }
            Self::Cells { shape } => (vec![shape], vec![shape[1..].iter().product()]),
            Self::Matmul { shape: [batch, heads, m, k], n } => {
                (vec![[1, batch, heads, m, k], [1, batch, heads, n, k]], Vec::new())
            }
            Self::Loss { shape, .. } | Self::Fold { shape, .. } | Self::Warp { shape, .. } => (vec![shape], Vec::new()),
            Self::Update { .. } => unreachable!("an update takes no field"),
        }
    }

    fn apply(&self, Side { fields, store, tensors }: &Side) -> Field {
        let (x, second) = (fields[0].clone(), fields.get(1).cloned());
        let ([.., channels], lens) = (x.dims(), self.operands().1);
        let weight = |store: &Store, index: usize| store.weight(index, [lens[index]]);
        match (self, store) {
            (&Self::Conv { outputs, axes, biased, .. }, _) => {
                let shape = [lens[0] / (channels * outputs), channels, outputs];
                match store {
                    Some(store) => {
                        let convolution = Convolution {
                            weight: store.weight(0, shape),
                            bias: biased.then(|| weight(store, 1)),
                            axes,
                        };
                        conv(x, vec![convolution], Activation::Identity, second)
                    }
                    None => {
                        conv::definition(x, tensors[0].clone().reshape(shape), tensors.get(1).cloned(), second, axes)
                    }
                }
            }
            (&Self::Chain { axes, activation, .. }, _) => {
                let shape = [lens[0] / (channels * channels), channels, channels];
                let Some(store) = store else {
                    let convolve =
                        |x, index: usize| conv::definition(x, tensors[index].clone().reshape(shape), None, None, axes);
                    return plus(
                        (1..3).fold(convolve(x, 0), |x, index| {
                            convolve(norm::definition(x, None, activation, None), index)
                        }),
                        second,
                    );
                };
                conv(
                    x,
                    (0..3).map(|index| Convolution { weight: store.weight(index, shape), bias: None, axes }).collect(),
                    activation,
                    second,
                )
            }
            (&Self::Norm { groups, affine, activation, .. }, Some(store)) => {
                let norm = groups.map(|groups| GroupNorm {
                    groups,
                    affine: affine.then(|| [0, 1].map(|index| weight(store, index))),
                });
                norm_act(x, norm, activation, second)
            }
            (&Self::Norm { groups, activation, .. }, None) => {
                let norm = groups.map(|groups| GroupNorm { groups, affine: tensors.clone().try_into().ok() });
                norm::definition(x, norm, activation, second)
            }
            (&Self::Spectral { outputs, modes, .. }, _) => {
                let shape = [lens[0] / (channels * 2 * outputs), channels, 2 * outputs];
                match store {
                    Some(store) => spectral_conv(x, store.weight(0, shape), modes, second),
                    None => spectral::definition(x, tensors[0].clone().reshape(shape), modes, second),
                }
            }
            (&Self::Cells { shape: [_, nx, ny, nz, _] }, _) => match store {
                Some(store) => add_cells(x, store.weight(0, [1, nx, ny, nz, channels])),
                None => cells::definition(x, tensors[0].clone().reshape([1, nx, ny, nz, channels])),
            },
            (&Self::Fold { factors, back, .. }, _) => {
                if store.is_some() {
                    fold(x, factors, back)
                } else {
                    fold::definition(x, factors, back)
                }
            }
            (Self::Warp { boundary, .. }, Some(_)) => warp(x, boundary),
            (Self::Warp { boundary, .. }, None) => warp::definition(x, boundary),
            (Self::Matmul { .. }, _) => {
                matmul(x.squeeze_dim(0), fields[1].clone().squeeze_dim::<4>(0).transpose()).unsqueeze()
            }
            (&Self::Loss { relative, .. }, _) => {
                let (x, op) = (x.cast(DType::F32), if store.is_some() { loss } else { loss::definition });
                op(x.clone(), x.detach().flip([3]) * 0.5, relative, 30.0)
            }
            (Self::Update { .. }, _) => unreachable!("an update takes no field"),
        }
    }

    /// The largest relative error of the output and of the gradients. It is infinite if any value is NaN.
    pub fn error(&self, device: &Device, format: Format, random: &mut Random) -> f64 {
        let [actual, expected] = match self {
            Self::Update { shapes, settings } => updates(shapes, *settings, device, format, random),
            _ => [Some((device, format)), None].map(|kernels| self.results(kernels, &mut random.clone())),
        };
        let errors = actual.iter().zip(&expected).map(|(actual, expected)| relative_error(actual, expected));
        errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max)
    }

    pub(super) fn results(&self, kernels: Option<(&Device, Format)>, random: &mut Random) -> Vec<Vec<f32>> {
        let ((shapes, lens), cpu) = (self.operands(), Device::flex());
        let (device, format) = kernels.unwrap_or((&cpu, Format::F32));
        // A warp's slope jumps at whole cells, so its inputs lie between those, some past its reach, and exact in any format.
        let spread =
            |value: f32| if matches!(self, Self::Warp { .. }) { (32.0 * value).floor() / 8.0 + 0.0625 } else { value };
        let mut field = |shape: [usize; 5]| {
            tensor(noise(random, shape.iter().product()).into_iter().map(spread).collect(), shape, device)
        };
        let leaves: Vec<Field> =
            shapes.into_iter().map(|shape| (field(shape) + 0.5).autodiff().require_grad()).collect();
        // Activations are to be met where they bend. A store is never empty.
        let size = if matches!(self, Self::Chain { .. }) { 0.05 } else { 1.0 };
        let weights: Vec<_> = lens
            .iter()
            .chain([&1])
            .map(|&len| noise(random, len).iter().map(|value| value * size).collect::<Vec<_>>())
            .collect();
        let tensors = weights[..lens.len()]
            .iter()
            .map(|values| tensor(values.clone(), [values.len()], &cpu).autodiff().require_grad());
        let side = Side {
            fields: leaves.iter().map(|leaf| leaf.clone().cast(format.dtype())).collect(),
            tensors: tensors.collect(),
            store: kernels.map(|_| Store::new(weights, device).learning(format)),
        };
        // Twice, so that each gradient is also added to an earlier one.
        let output = self.apply(&side).cast(DType::F32) + self.apply(&side).cast(DType::F32) * 0.5;
        let cotangent = tensor(noise(random, output.dims().iter().product()), output.dims(), device);
        let graph = (output.clone() * cotangent).backward();
        let weight_gradients = match &side.store {
            Some(store) => store.gradients()[..lens.len()].to_vec(),
            None => side.tensors.iter().filter_map(|weight| weight.grad(&graph).map(values)).collect(),
        };
        let gradients = leaves.iter().map(|leaf| values(leaf.grad(&graph).expect("each field affects the output")));
        [values(output)].into_iter().chain(gradients).chain(weight_gradients).collect()
    }
}

/// Has the optimiser learn from the sum of each parameter times these values, which are then its gradient.
pub(super) fn set_gradients(optimiser: &Optimiser, store: &Store, gradients: Vec<Vec<f32>>) {
    for (index, gradient) in gradients.into_iter().enumerate() {
        let (shape, device) = ([1, 1, 1, 1, gradient.len()], store.device());
        let table = add_cells(Tensor::zeros(shape, &device), optimiser.learning(store).weight(index, shape));
        optimiser.learn((table * tensor(gradient, shape, &device)).sum_dim(4));
    }
}

/// The values and running averages after three steps, by the device and by the definition.
fn updates(
    shapes: &[[usize; 2]],
    mut settings: UpdateSettings,
    device: &Device,
    format: Format,
    random: &mut Random,
) -> [Vec<Vec<f32>>; 2] {
    let rules = shapes.iter().zip([false, true].into_iter().cycle());
    let rules: Vec<_> = rules
        .map(|(&[inputs, outputs], muon)| if muon { Rule::Muon { inputs, outputs } } else { Rule::AdamW })
        .collect();
    let mut draw = || shapes.iter().map(|[inputs, outputs]| noise(random, inputs * outputs)).collect::<Vec<_>>();
    let on_cpu = |values: &Vec<f32>| tensor(values.clone(), [values.len()], &Device::flex());
    let slot = |(value, &rule): (Tensor<1>, _)| Slot {
        rule,
        gradient: value.zeros_like(),
        moments: [value.zeros_like(), value.zeros_like()],
        value,
    };
    let mut slots: Vec<_> = draw().iter().map(|values| on_cpu(values) * 0.1).zip(&rules).map(slot).collect();
    let mut store = Store::new(slots.iter().map(|slot| values(slot.value.clone())).collect(), device);
    let mut optimiser = Optimiser::new(&store, &rules, format, None);
    for step in 1..=3 {
        let gradients = draw();
        slots.iter_mut().zip(&gradients).for_each(|(slot, gradient)| slot.gradient = on_cpu(gradient));
        set_gradients(&optimiser, &store, gradients);
        settings.step = step;
        optimiser.step(&mut store, &settings);
        update::definition(&mut slots, &settings);
    }
    let [first, second] = optimiser.moments();
    let expected = |part: fn(&Slot) -> &Tensor<1>| slots.iter().map(move |slot| values(part(slot).clone()));
    let expected =
        expected(|slot| &slot.value).chain(expected(|slot| &slot.moments[0])).chain(expected(|slot| &slot.moments[1]));
    [[store.parameters(), first, second].concat(), expected.collect()]
}
