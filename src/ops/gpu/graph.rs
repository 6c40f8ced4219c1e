//! A recording of launches, which the device runs without the host.

use burn::tensor::Device;
use cubecl::server::ServerError;

use super::runtime::client;

/// The first compiles and fills the caches. The second asks for just the memory that the recording will.
const REHEARSALS: usize = 2;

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
