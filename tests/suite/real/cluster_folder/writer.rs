//! A steady writer beside a change.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Ends the writer, also when the test fails.
pub struct Finish<'a>(pub &'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns the numbers of the writes that were acknowledged, of which there must be some.
pub fn under_writes(write: impl Fn(usize) -> bool + Sync, change: impl FnOnce()) -> Vec<usize> {
    let is_finished = AtomicBool::new(false);
    let acknowledged = std::thread::scope(|scope| {
        let finish = Finish(&is_finished);
        let writer = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !is_finished.load(Ordering::Relaxed));
            Vec::from_iter(
                numbers.inspect(|_| std::thread::sleep(Duration::from_millis(200))).filter(|number| write(*number)),
            )
        });
        change();
        drop(finish);
        writer.join().unwrap()
    });
    assert!(!acknowledged.is_empty());
    acknowledged
}
