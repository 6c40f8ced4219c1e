//! Work that is done again and again on new inputs of one shape.

use burn::Tensor;
use burn::tensor::Device;

use super::table::Selection;
use super::{Field, on_gpu, tensor};

/// Several fields.
#[derive(Clone)]
pub enum Inputs {
    Values(Vec<Vec<f32>>),
    Selection(Box<Selection>),
}

/// On a GPU the inputs stay in place, and the work's launches are recorded once and replayed as a graph.
pub struct Replay {
    device: Device,
    shape: [usize; 5],
    inputs: Vec<Field>,
    #[cfg(feature = "gpu")]
    graph: Option<super::gpu::Graph>,
}

impl Replay {
    pub fn new(shape: [usize; 5], device: &Device) -> Self {
        Self {
            device: device.clone(),
            shape,
            inputs: Vec::new(),
            #[cfg(feature = "gpu")]
            graph: None,
        }
    }

    pub fn feed(&mut self, inputs: Inputs) {
        // Flat at first, since a GPU pads the rows of a tensor that is made with its shape.
        let len = self.shape.iter().product();
        match inputs {
            #[cfg(feature = "gpu")]
            Inputs::Values(fields) if self.graph.is_some() => {
                self.inputs.iter().zip(fields).for_each(|(input, values)| super::gpu::overwrite(input, 0, values));
            }
            Inputs::Values(fields) => {
                self.inputs =
                    fields.into_iter().map(|values| tensor(values, [len], &self.device).reshape(self.shape)).collect();
            }
            Inputs::Selection(selection) => {
                self.inputs
                    .resize_with(selection.fields(), || Tensor::<1>::empty([len], &self.device).reshape(self.shape));
                selection.write(&self.inputs);
            }
        }
    }

    pub fn can_record(&self) -> bool {
        !super::is_cpu(&self.device)
    }

    /// Records `work`, which also rehearses it: the caller undoes what that did.
    ///
    /// From then on `run` does this same work on the same buffers, so its results must be written in place.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub fn record(&mut self, work: impl Fn(&[Field])) -> anyhow::Result<()> {
        #[cfg(feature = "gpu")]
        {
            self.graph = Some(super::gpu::Graph::record(&self.device, || work(&self.inputs))?);
        }
        Ok(())
    }

    pub fn run(&self, work: impl Fn(&[Field])) {
        #[cfg(feature = "gpu")]
        if let Some(graph) = &self.graph {
            return graph.replay();
        }
        work(&self.inputs);
    }
}

/// What `decode` makes of each state after `start`, without end. Each is valid until the next is asked for.
pub fn iterate<'a>(
    start: Field,
    step: impl Fn(Field) -> Field + Sync + 'a,
    decode: impl Fn(Field) -> Field + Sync + 'a,
) -> Box<dyn Iterator<Item = Field> + 'a> {
    on_gpu!(start.device(), Box::new(gpu::iterate(start, step, decode)));
    // A step ahead, since at a small batch neither network alone keeps the threads busy.
    let mut state = step(start);
    Box::new(std::iter::repeat_with(move || {
        let output;
        (state, output) = rayon::join(|| step(state.clone()), || decode(state.clone()));
        output
    }))
}
