//! Progress on stderr: a bar on a terminal, and a line now and then in a log file.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{FormattedDuration, ProgressBar, ProgressStyle};

use super::INTERRUPTED;
use crate::progress::Progress;
use crate::ranks;

const TICKS: f64 = 1000.0;
const LINE_INTERVAL: Duration = Duration::from_secs(15);

static STOP: AtomicBool = AtomicBool::new(false);

struct Job {
    bar: ProgressBar,
    started: Instant,
    done_at_start: f64,
    last_line: Instant,
}

#[derive(Default)]
pub struct Terminal(Mutex<Option<Job>>);

/// A closed stderr is no reason to stop training.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// Reading a mapped file that another program has cut short ends the process with this signal.
#[cfg(unix)]
fn explain_bus_errors() {
    extern "C" fn explain(_: libc::c_int) {
        let message = "error: a data file was cut short or became unreadable while in use; restore it, and run the same command again\n";
        // SAFETY: a signal handler may call both.
        unsafe {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(super::FAILED.into());
        }
    }
    // SAFETY: the handler never returns.
    unsafe { libc::signal(libc::SIGBUS, explain as *const () as libc::sighandler_t) };
}

impl Terminal {
    /// The first SIGINT or SIGTERM asks the job to save and stop. The second stops at once.
    pub fn catch_interrupts() -> Result<(), ctrlc::Error> {
        #[cfg(unix)]
        explain_bus_errors();
        ctrlc::set_handler(|| {
            if STOP.swap(true, Ordering::Relaxed) {
                std::process::exit(INTERRUPTED.into());
            }
        })
    }

    fn job(&self) -> MutexGuard<'_, Option<Job>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear(&self) {
        if let Some(job) = self.job().take() {
            job.bar.finish_and_clear();
        }
    }
}

impl Progress for Terminal {
    fn begin(&self, job: &str, done: f64) {
        if !ranks::leads() {
            return;
        }
        self.clear();
        let style = ProgressStyle::with_template("{prefix:11} {bar:20} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(TICKS as u64).with_style(style).with_prefix(job.to_owned());
        bar.set_position((done * TICKS) as u64);
        *self.job() = Some(Job { bar, started: Instant::now(), done_at_start: done, last_line: Instant::now() });
    }

    fn advance(&self, done: f64, detail: &str) {
        let Some(job) = &mut *self.job() else { return };
        let mut message = detail.to_owned();
        if done > job.done_at_start {
            let left = job.started.elapsed().mul_f64((1.0 - done).max(0.0) / (done - job.done_at_start));
            message = format!("{} left, {detail}", FormattedDuration(left));
        }
        if !job.bar.is_hidden() {
            job.bar.set_position((done * TICKS) as u64);
            job.bar.set_message(message);
        } else if job.last_line.elapsed() >= LINE_INTERVAL {
            job.last_line = Instant::now();
            say(&format!("{} {:.0}%: {message}", job.bar.prefix(), 100.0 * done));
        }
    }

    fn status(&self, text: &str) {
        match &*self.job() {
            Some(job) if job.bar.is_hidden() => say(&format!("{}: {text}", job.bar.prefix())),
            Some(job) => job.bar.set_message(text.to_owned()),
            None => (),
        }
    }

    fn note(&self, text: &str) {
        match &*self.job() {
            _ if !ranks::leads() => (),
            Some(job) if job.bar.position() < TICKS as u64 => job.bar.suspend(|| say(text)),
            job => {
                job.iter().for_each(|job| job.bar.finish_and_clear());
                say(text);
            }
        }
    }

    fn stop_requested(&self) -> bool {
        STOP.load(Ordering::Relaxed)
    }
}
