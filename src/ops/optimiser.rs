//! The optimiser's state, and the count of losses, both of which stay on the device.

use burn::Tensor;

use super::store::Training;
use super::update::Segment;
use super::{Field, Format, Rule, Store, UpdateSettings, cpu, on_gpu, values};
use crate::ranks;

/// What the steps since the last look came to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// The sum of their losses.
    pub loss: f64,
    /// The first whose loss or gradient was not finite. The weights are as they were before it.
    pub diverged: Option<usize>,
}

pub struct Optimiser {
    training: Training,
    segments: Vec<Segment>,
    moments: [Store; 2],
    status: Status,
}

enum Status {
    Cpu(std::cell::Cell<Tally>),
    #[cfg(feature = "gpu")]
    Gpu(Box<super::gpu::Updater>),
}

/// A GPU's goes through the host, so that MPI need not know of GPUs.
fn sum_over_ranks(gradient: &mut Tensor<1>) {
    on_gpu!(gradient.device(), {
        let mut sums = values(gradient.clone());
        ranks::sum(&mut sums);
        gpu::overwrite(gradient, 0, sums)
    });
    cpu::edit(gradient, ranks::sum);
}

impl Optimiser {
    /// With a rule for each parameter of `store`, and running averages of zero unless `moments` has them.
    pub fn new(store: &Store, rules: &[Rule], format: Format, moments: Option<[Vec<Vec<f32>>; 2]>) -> Self {
        let segments: Vec<Segment> = store.ranges.iter().cloned().zip(rules.iter().copied()).collect();
        let moments = match moments {
            Some(moments) => moments.map(|values| Store::new(values, &store.device())),
            None => [(); 2].map(|()| Store { values: store.values.zeros_like(), ..store.clone() }),
        };
        let status = match store.device() {
            #[cfg(feature = "gpu")]
            device if !super::is_cpu(&device) => {
                Status::Gpu(Box::new(super::gpu::Updater::new(&segments, format, &device)))
            }
            _ => Status::Cpu(Default::default()),
        };
        Self { training: Training::new(store, format), segments, moments, status }
    }

    /// `store` as a pass that is to be learnt from reads it.
    pub fn learning(&self, store: &Store) -> Store {
        Store { training: Some(self.training.clone()), ..store.clone() }
    }

    /// Adds the sum of `losses` to the tally, and its gradient to the one that the next step takes.
    pub fn learn(&self, losses: Field) {
        let objective = match &self.status {
            Status::Cpu(tally) => {
                let loss: f64 = values(losses.clone()).into_iter().map(f64::from).sum();
                tally.update(|tally| Tally { loss: tally.loss + loss, ..tally });
                losses
            }
            #[cfg(feature = "gpu")]
            Status::Gpu(updater) => updater.count_and_scale(losses),
        };
        objective.backward();
    }

    /// Changes `store` in place. On a GPU its clones change with it.
    pub fn step(&mut self, store: &mut Store, settings: &UpdateSettings) {
        store.prepared = Default::default();
        if ranks::place().count > 1 {
            sum_over_ranks(&mut self.training.gradient());
        }
        let [first, second] = self.moments.each_mut().map(|moment| &mut moment.values);
        let tensors: [&mut Tensor<1>; 4] = [&mut self.training.gradient(), &mut store.values, first, second];
        match &mut self.status {
            Status::Cpu(tally) => {
                let Tally { loss, diverged } = tally.get_mut();
                if diverged.is_none() && !(loss.is_finite() && cpu::update(&self.segments, tensors, settings)) {
                    *diverged = Some(settings.step);
                }
            }
            #[cfg(feature = "gpu")]
            Status::Gpu(updater) => {
                updater.step(tensors.map(|tensor| &*tensor), self.training.rounded.as_ref(), settings)
            }
        }
    }

    /// Drops what `learn` has added since the last step.
    pub fn forget_rehearsal(&self) {
        #[cfg(feature = "gpu")]
        if let Status::Gpu(updater) = &self.status {
            updater.forget(&self.training.gradient());
        }
    }

    /// Waits for the device.
    pub fn take_tally(&mut self) -> Tally {
        match &mut self.status {
            Status::Cpu(tally) => tally.replace(Tally { loss: 0.0, ..tally.get() }),
            #[cfg(feature = "gpu")]
            Status::Gpu(updater) => updater.take_tally(),
        }
    }

    /// Each parameter's first running average, then each one's second.
    pub fn moments(&self) -> [Vec<Vec<f32>>; 2] {
        self.moments.each_ref().map(Store::parameters)
    }
}
