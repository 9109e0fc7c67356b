//! Where the project and its program are.

use std::path::{Path, PathBuf};

/// Returns the path of the program under test. Cargo builds it one level above the tests and
/// benchmarks.
pub fn program() -> &'static str {
    static PATH: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let test = std::env::current_exe().unwrap();
        test.ancestors()
            .nth(2)
            .unwrap()
            .join("kubeadm-etcd")
            .to_str()
            .unwrap()
            .to_owned()
    });
    &PATH
}

/// Returns a file of the repository.
pub fn project_file(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
        .join(relative)
}
