//! How long jobs report to whoever started them, and learn that they should stop.

use std::fmt;

pub trait Progress: Sync {
    /// A new job starts, of which `done` (0 to 1) was finished earlier.
    fn begin(&self, job: &str, done: f64);
    fn advance(&self, done: f64, detail: &str);
    /// Why the job is not advancing just now.
    fn status(&self, text: &str);
    /// Something the user should be able to read afterwards.
    fn note(&self, text: &str);
    fn stop_requested(&self) -> bool;

    fn check_stop(&self) -> Result<(), Interrupted> {
        if self.stop_requested() { Err(Interrupted) } else { Ok(()) }
    }
}

/// The error that a job returns after it has saved its state on request.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted; run the same command again, without --overwrite, to carry on")
    }
}

impl std::error::Error for Interrupted {}
