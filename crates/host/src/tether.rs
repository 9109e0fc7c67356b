//! Cleans up after this process however it ends, even by `kill -9`.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use text::shell;

/// This is a shell that waits on a pipe from us. The pipe closes when we drop this or die.
pub struct Tether(Child);

impl Tether {
    /// Runs `start` now, and `end` at our end.
    pub fn new(start: &str, end: &str) -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", &format!("{start}\nread -r _\n{end}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C goes to our own group, and must not end the shell too.
            .process_group(0)
            .spawn()
            .map(Self)
    }

    /// Removes a directory of copies at our end.
    pub fn removing(directory: &Path) -> io::Result<Self> {
        Self::new(":", &format!("rm -rf -- {}", shell(directory.display())))
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}
