//! Runs a program so that a timeout or Ctrl-C ends all that it has started.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

const SHORTEST_POLL: Duration = Duration::from_micros(250);
const LONGEST_POLL: Duration = Duration::from_millis(20);

/// While no program runs, these signals end us at once, as they do by default.
struct Signals {
    is_idle: Arc<AtomicBool>,
    caught: Arc<AtomicUsize>,
}

static SIGNALS: LazyLock<io::Result<Signals>> = LazyLock::new(|| {
    let signals = Signals {
        is_idle: Arc::new(true.into()),
        caught: Arc::default(),
    };
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, signals.is_idle.clone())?;
        flag::register_usize(
            signal,
            signals.caught.clone(),
            signal.unsigned_abs() as usize,
        )?;
    }
    Ok(signals)
});

/// Returns what a program on this machine prints for this input, or else why it failed.
pub fn filter(
    program: &Path,
    variables: &[(&str, String)],
    input: &[u8],
    timeout: Duration,
) -> Result<Vec<u8>, String> {
    const MOST_BYTES: u64 = 1 << 20;
    let exchange = || {
        let mut given = tempfile::tempfile()?;
        let mut printed = tempfile::tempfile()?;
        let mut output = Vec::new();
        given.write_all(input).and_then(|()| given.rewind())?;
        let mut command = Command::new(program);
        command
            .envs(variables.iter().cloned())
            .stdin(given)
            .stdout(printed.try_clone()?);
        let is_too_long = || printed.metadata().is_ok_and(|file| file.len() > MOST_BYTES);
        let status = run_until(&mut command, timeout, &is_too_long)?;
        if is_too_long() {
            return Err(io::Error::other(format!(
                "it printed more than the limit of {} MiB",
                MOST_BYTES >> 20
            )));
        }
        printed
            .rewind()
            .and_then(|()| printed.take(MOST_BYTES).read_to_end(&mut output))?;
        io::Result::Ok((status, output))
    };
    match exchange().map_err(|error| error.to_string())? {
        (Some(status), output) if status.success() => Ok(output),
        (Some(status), _) => Err(status.to_string()),
        (None, _) => Err(format!(
            "it did not finish within {} seconds, and was killed",
            timeout.as_secs()
        )),
    }
}

/// Returns None if it was killed at the timeout.
pub(super) fn run(command: &mut Command, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    run_until(command, timeout, &|| false)
}

/// Also kills the program once `must_end` holds.
fn run_until(
    command: &mut Command,
    timeout: Duration,
    must_end: &dyn Fn() -> bool,
) -> io::Result<Option<ExitStatus>> {
    let signals = SIGNALS
        .as_ref()
        .map_err(|error| io::Error::from(error.kind()))?;
    signals.is_idle.store(false, Ordering::SeqCst);
    let outcome = command.process_group(0).spawn().and_then(|child| {
        supervise(child, timeout, &|| {
            must_end() || signals.caught.load(Ordering::SeqCst) != 0
        })
    });
    signals.is_idle.store(true, Ordering::SeqCst);
    // While the program has the terminal, Ctrl-C goes to it alone.
    let passed_on = outcome
        .as_ref()
        .ok()
        .and_then(|status| (*status)?.signal())
        .filter(|signal| *signal == SIGINT);
    let caught = i32::try_from(signals.caught.load(Ordering::SeqCst))
        .ok()
        .filter(|signal| *signal != 0);
    caught
        .or(passed_on)
        .map_or(Ok(()), low_level::emulate_default_handler)
        .and(outcome)
}

fn supervise(
    mut child: Child,
    timeout: Duration,
    must_end: &dyn Fn() -> bool,
) -> io::Result<Option<ExitStatus>> {
    let group = Pid::from_raw(child.id().cast_signed());
    let deadline = Instant::now() + timeout;
    // It may ask for a password, which only the terminal's foreground group can.
    let terminal = File::open("/dev/tty")
        .ok()
        .filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
    if terminal
        .as_ref()
        .is_some_and(|terminal| tcsetpgrp(terminal, group).is_ok())
    {
        let _ = killpg(group, Signal::SIGCONT);
    }
    let mut ended = child.try_wait();
    let started = Instant::now();
    while matches!(ended, Ok(None)) && Instant::now() < deadline && !must_end() {
        // Most scripts end within milliseconds, so the pause grows with the time that has passed.
        std::thread::sleep((started.elapsed() / 8).clamp(SHORTEST_POLL, LONGEST_POLL));
        ended = child.try_wait();
    }
    // What a program leaves running when it exits by itself is meant to run: it may be etcd.
    if !matches!(&ended, Ok(Some(status)) if status.signal().is_none()) {
        let _ = killpg(group, Signal::SIGKILL);
        let _ = child.wait();
    }
    if let Some(terminal) = terminal {
        let stop_on_write = SigSet::from(Signal::SIGTTOU);
        let _ = stop_on_write
            .thread_block()
            .and_then(|()| tcsetpgrp(terminal, getpgrp()));
        let _ = stop_on_write.thread_unblock();
    }
    ended
}
