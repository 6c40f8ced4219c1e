//! Tests through the binary. They are one program, since each links the whole crate's dependencies.

mod ablations;
mod bad_input;
mod context;
mod devices;
mod formats;
mod generate;
mod own_data;
mod pipeline;
mod resume;
mod smoke;
mod support;
