//! Parses the command line, starts the job, and ends with its result or its error. Nothing else prints.

mod arguments;
mod commands;
mod devices;
mod inspection;
mod tables;
mod terminal;

use std::io::{ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

use burn::tensor::ExecutionError;
use clap::Parser;
use serde_json::Value;

use self::arguments::Arguments;
use self::commands::dispatch;
use self::terminal::{Terminal, say};
use crate::progress::Interrupted;
use crate::{device, ranks};

const FAILED: u8 = 1;
const INTERRUPTED: u8 = 130;
const LEADER_FIRST: Duration = Duration::from_secs(3);

/// A result, for people and for programs.
#[derive(Default)]
struct Output {
    text: String,
    json: Value,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    ranks::within_job(|| if ranks::leads() || arguments.command.is_shared() { status_of(&arguments) } else { 0 }).into()
}

fn status_of(arguments: &Arguments) -> u8 {
    let terminal = Terminal::default();
    // The GPU runtimes report a lost device or exhausted memory by panicking.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!(" (at {place})")).unwrap_or_default();
        let cause = panic.payload_as_str().unwrap_or("unknown cause");
        say(&format!(
            "error: {}",
            device::exhaustion(cause).map_or_else(|| format!("internal failure{place}: {cause}"), String::from)
        ));
    }));
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        Terminal::catch_interrupts()?;
        let output = dispatch(arguments, &terminal)?;
        if !ranks::leads() {
            return Ok(());
        }
        terminal.clear();
        let text = if arguments.json { serde_json::to_string_pretty(&output.json)? } else { output.text };
        match writeln!(std::io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => anyhow::Ok(()),
        }
    }));
    terminal.clear();
    match outcome {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            // Most errors are the same on every rank, and the leader's then ends the job first.
            if !ranks::leads() {
                std::thread::sleep(LEADER_FIRST);
            }
            let message = format!("{error:#}");
            say(&format!(
                "error: {}",
                device::exhaustion(&message).filter(|_| error.is::<ExecutionError>()).unwrap_or(&message)
            ));
            if error.is::<Interrupted>() { INTERRUPTED } else { FAILED }
        }
        Err(_) => FAILED,
    }
}
