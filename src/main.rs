//! latentpde trains latent neural PDE surrogates. `docs/architecture.md` has the layers of these modules.

mod cli;
mod config;
mod data;
mod device;
mod evaluate;
mod experiment;
mod export;
mod files;
mod grid;
mod mapped;
mod memory;
mod metrics;
mod model;
mod nn;
mod ops;
mod pde;
mod progress;
mod random;
mod ranks;
mod report;
mod run;
mod spool;
#[cfg(test)]
mod testing;
mod threads;
mod train;

fn main() -> std::process::ExitCode {
    cli::main()
}
