//! The time, and the one loop that waits for something. Tests replace the clock, so they never
//! sleep.

use std::time::{Duration, Instant};

use jiff::Timestamp;

/// etcd's elections and restarts take a multiple of this.
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub trait Clock {
    fn now(&self) -> Timestamp;
    /// Returns the time since some fixed moment. Unlike [`Self::now`], it never jumps.
    fn elapsed(&self) -> Duration;
    fn sleep(&self, duration: Duration);
}

pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

/// Repeats `attempt` until it succeeds, and at least once. After `limit` it returns the last
/// failure.
pub fn poll<Ready, Waiting>(
    clock: &dyn Clock,
    limit: Duration,
    interval: Duration,
    mut attempt: impl FnMut() -> Result<Ready, Waiting>,
) -> Result<Ready, Waiting> {
    let deadline = clock.elapsed().saturating_add(limit);
    loop {
        let outcome = attempt();
        if outcome.is_ok() || clock.elapsed() > deadline {
            return outcome;
        }
        clock.sleep(interval);
    }
}

/// Polls a condition that can fail to be read. Returns false if it does not hold within `limit`.
pub fn wait_until<Error>(
    clock: &dyn Clock,
    limit: Duration,
    interval: Duration,
    mut holds: impl FnMut() -> Result<bool, Error>,
) -> Result<bool, Error> {
    let attempt = || match holds() {
        Ok(false) => Err(()),
        decided => Ok(decided),
    };
    poll(clock, limit, interval, attempt).unwrap_or(Ok(false))
}
