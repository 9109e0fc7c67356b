//! What a command is doing now, on standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use text::size;

use super::printable;
use super::secrets::hide_logins;
use crate::layout;

static VERBOSE: AtomicBool = AtomicBool::new(false);

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

pub(crate) fn is_verbose() -> bool {
    VERBOSE.load(Ordering::Relaxed)
}

/// Shows a step of a long procedure, with or without `-v`.
pub fn step(text: impl Display) {
    let text = layout::fitted(&shown(text), layout::width());
    if cfg!(test) {
        // Only this macro's output is held back unless a test fails.
        return eprintln!("{text}");
    }
    // A closed standard error must not stop the work.
    let _ = writeln!(stderr(), "{text}");
}

fn shown(text: impl Display) -> String {
    let mut text = text.to_string();
    hide_logins(&mut text);
    printable(&text).into_owned()
}

/// Shows a line only under `-v`.
pub fn detail(text: impl Display) {
    if is_verbose() {
        step(text);
    }
}

/// Shows how far a transfer is: ten times a second on a terminal, and otherwise every ten seconds.
pub struct Transfer {
    done: u64,
    shown: Instant,
    is_terminal: bool,
}

impl Transfer {
    pub fn start() -> Self {
        Self {
            done: 0,
            shown: Instant::now(),
            is_terminal: stderr().is_terminal(),
        }
    }

    pub fn advance(&mut self, bytes: usize, remaining: u64) {
        self.done += bytes as u64;
        if self.shown.elapsed() > Duration::from_millis(if self.is_terminal { 100 } else { 10_000 })
        {
            let done = size(self.done);
            let whole = size(self.done.saturating_add(remaining));
            let _ = write!(
                stderr(),
                "  {done} of {whole}{}",
                if self.is_terminal { "\x1b[K\r" } else { "\n" }
            );
            self.shown = Instant::now();
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if self.is_terminal {
            let _ = write!(stderr(), "\x1b[K");
        }
    }
}

/// Shows a running count of seconds on a terminal, until dropped. Quick work shows nothing.
#[must_use]
pub struct Waiting(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

pub fn waiting(what: impl Display) -> Waiting {
    const COUNTER_COLUMNS: usize = " (1000 s) ".len();
    const TICK: Duration = Duration::from_millis(500);
    detail(&what);
    if !stderr().is_terminal() {
        return Waiting(None);
    }
    // A carriage return goes back only to the start of the last row, so the line must fit one.
    let what: String = shown(what)
        .chars()
        .take(layout::width().saturating_sub(COUNTER_COLUMNS))
        .collect();
    let start = Instant::now();
    let (stop, stopped) = mpsc::channel();
    let ticker = thread::Builder::new().spawn(move || {
        let mut shown = false;
        while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            shown = write!(stderr(), "\r{what} ({} s)", start.elapsed().as_secs()).is_ok();
        }
        if shown {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    });
    Waiting(ticker.ok().map(|ticker| (stop, ticker)))
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.0.take() {
            drop(stop);
            let _ = ticker.join();
        }
    }
}
