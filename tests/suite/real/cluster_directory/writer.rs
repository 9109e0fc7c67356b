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

/// Returns the numbers of the writes that were acknowledged. A change that keeps the cluster in
/// service lets most through.
pub fn under_writes(write: impl Fn(usize) -> bool + Sync, change: impl FnOnce()) -> Vec<usize> {
    let is_finished = AtomicBool::new(false);
    let answers = std::thread::scope(|scope| {
        let finish = Finish(&is_finished);
        let writer = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !is_finished.load(Ordering::Relaxed));
            let attempt = |number| {
                std::thread::sleep(Duration::from_millis(200));
                write(number)
            };
            numbers.map(attempt).collect::<Vec<bool>>()
        });
        change();
        drop(finish);
        writer.join().unwrap()
    });
    let acknowledged: Vec<_> = (0..answers.len())
        .filter(|&number| answers[number])
        .collect();
    assert!(
        acknowledged.len() * 2 > answers.len(),
        "only these of {} writes went through: {acknowledged:?}",
        answers.len()
    );
    acknowledged
}
