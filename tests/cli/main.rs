//! Tests through the binary. They are one program, since each links the whole crate's dependencies.

mod ablations;
mod bad_input;
mod context;
mod devices;
mod formats;
mod generate;
#[cfg(unix)]
mod mutations;
mod own_data;
mod pipeline;
#[cfg(feature = "mpi")]
mod ranks;
mod resume;
mod smoke;
mod support;
mod trust;
