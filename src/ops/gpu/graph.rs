//! A recording of launches, which the device runs without the host.

use std::cell::Cell;

use burn::Tensor;
use burn::backend::Cube;
use burn::tensor::Device;
use cubecl::server::ServerError;

use super::memory::{CubeTensor, empty_like, len, storage};
use super::runtime::client;
use super::sum::Rows;
use crate::ops::Field;

/// The first compiles and fills the caches. The second asks for just the memory that the recording will.
const REHEARSALS: usize = 2;

/// Steps. Recording costs a few, which a short rollout would not win back.
const WORTHWHILE_AFTER: usize = 32;

pub struct Graph(cubecl::client::Graph);

impl Graph {
    pub fn record(device: &Device, work: impl Fn()) -> Result<Self, ServerError> {
        let client = client(device);
        client.graph_prepare()?;
        for _ in 0..REHEARSALS {
            work();
            cubecl::future::block_on(client.sync())?;
        }
        client.start_capture()?;
        work();
        client.stop_capture().map(Self)
    }

    pub fn replay(&self) {
        // SAFETY: the graph keeps the memory that it touches, and all work is on one stream.
        unsafe { self.0.replay() }.expect("the device takes a graph that it made");
    }
}

/// A recorded step that feeds on its own state.
struct Loop {
    graph: Graph,
    state: CubeTensor,
    next: CubeTensor,
    output: Field,
}

fn copy(source: &CubeTensor, target: &CubeTensor) {
    Rows { source, start: 0, count: 1, stride: 0 }.write_to(target, len(source));
}

impl Loop {
    fn record(start: &Field, step: impl Fn(Field) -> (Field, Field)) -> Option<Self> {
        let (state, results) = (empty_like(&storage(start)), Cell::new(None));
        copy(&storage(start), &state);
        let work = || {
            // The last results go first, so that each rehearsal finds the same memory free.
            results.take();
            let (next, output) = step(Tensor::from_primitive::<Cube>(state.clone()));
            results.set(Some((storage(&next), Tensor::from_primitive::<Cube>(storage(&output)))));
        };
        let graph = Graph::record(&start.device(), work).ok()?;
        let (next, output) = results.take()?;
        Some(Self { graph, state, next, output })
    }

    fn advance(&self) -> Field {
        self.graph.replay();
        copy(&self.next, &self.state);
        self.output.clone()
    }
}

pub fn iterate(
    mut state: Field,
    step: impl Fn(Field) -> Field,
    decode: impl Fn(Field) -> Field,
) -> impl Iterator<Item = Field> {
    let both = move |state| {
        let next = step(state);
        (next.clone(), decode(next))
    };
    let mut recorded = None;
    (0_usize..).map(move |count| {
        if count == WORTHWHILE_AFTER {
            recorded = Loop::record(&state, &both);
        }
        if let Some(recorded) = &recorded {
            return recorded.advance();
        }
        let output;
        (state, output) = both(state.clone());
        output
    })
}
