//! The processes of an MPI job. Without one, this process is the only rank and every exchange is a no-op.
//!
//! All ranks do the same work in the same order, and must reach each exchange together. Only the leader writes.

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::Pod;
#[cfg(feature = "mpi")]
use mpi::{collective::SystemOperation, topology::SimpleCommunicator, traits::*};

/// Values in one message: few enough for MPI's 32-bit counts and its scratch memory, enough to fill a link.
#[cfg(feature = "mpi")]
const BUCKET: usize = 1 << 23;

#[derive(Clone, Copy)]
pub struct Place {
    pub rank: usize,
    pub count: usize,
    /// Among the ranks on this machine.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub local: usize,
}

static PLACE: OnceLock<Place> = OnceLock::new();

pub fn place() -> Place {
    PLACE.get().copied().unwrap_or(Place { rank: 0, count: 1, local: 0 })
}

pub fn leads() -> bool {
    place().rank == 0
}

/// This rank's part of `total` things.
pub fn share_of(total: usize) -> Range<usize> {
    let Place { rank, count, .. } = place();
    total * rank / count..total * (rank + 1) / count
}

/// Runs `work` as part of the job, if a launcher started this process. A status other than 0 ends all ranks.
pub fn within_job(work: impl FnOnce() -> u8) -> u8 {
    #[cfg(feature = "mpi")]
    if ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"].iter().any(|name| std::env::var_os(name).is_some())
        && let Some((universe, _)) = mpi::initialize_with_threading(mpi::Threading::Serialized)
    {
        let world = universe.world();
        let [rank, count, local] = [world.rank(), world.size(), world.split_shared(0).rank()].map(|n| n as usize);
        PLACE.get_or_init(|| Place { rank, count, local });
        return match work() {
            status if status != 0 && count > 1 => world.abort(status.into()),
            status => status,
        };
    }
    work()
}

/// Each rank's value, the leader's first. It also waits for all of them.
pub fn all<T: Pod>(own: T) -> Vec<T> {
    #[cfg_attr(not(feature = "mpi"), expect(unused_mut))]
    let mut values = vec![own; place().count];
    #[cfg(feature = "mpi")]
    if values.len() > 1 {
        SimpleCommunicator::world()
            .all_gather_into(bytemuck::bytes_of(&own), bytemuck::cast_slice_mut::<T, u8>(&mut values));
    }
    values
}

/// The leader's answer, for a question that depends on a clock.
pub fn agree(answer: bool) -> bool {
    all(u8::from(answer))[0] > 0
}

/// Has the leader alone do `work`, while the others wait.
pub fn lead(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    if leads() {
        work()?;
    }
    all(0_u8);
    Ok(())
}

/// Replaces each value by its sum over the ranks.
#[cfg_attr(not(feature = "mpi"), expect(unused_variables))]
pub fn sum(values: &mut [f32]) {
    #[cfg(feature = "mpi")]
    if place().count > 1 {
        for bucket in values.chunks_mut(BUCKET) {
            SimpleCommunicator::world().all_reduce_into(&bucket.to_vec(), bucket, SystemOperation::sum());
        }
    }
}

/// Brings `len` values from the rank `owner`, which has them in `values`, to the leader. The others get none.
#[cfg_attr(not(feature = "mpi"), expect(unused_variables))]
pub fn to_leader(owner: usize, values: Vec<f32>, len: usize) -> Vec<f32> {
    #[cfg(feature = "mpi")]
    if owner != 0 {
        let (world, mut received) = (SimpleCommunicator::world(), vec![0.0; if leads() { len } else { 0 }]);
        values.chunks(BUCKET).for_each(|bucket| world.process_at_rank(0).send(bucket));
        received.chunks_mut(BUCKET).for_each(|bucket| _ = world.process_at_rank(owner as i32).receive_into(bucket));
        return received;
    }
    values
}
