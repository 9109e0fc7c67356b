//! Kills a run, or fills its disk, at each of its writes in turn.

use super::{Lab, Run};

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Interrupted,
    /// The same command has been run again.
    Finished,
}

/// Builds the library that, preloaded, disturbs a program as faults.c describes.
pub fn library(lab: &Lab) -> String {
    lab.write("faults.c", include_str!("faults.c"));
    lab.sh("cc -shared -fPIC -o faults.so faults.c -ldl");
    lab.at("faults.so")
}

/// Disturbs the command, sees that nothing in `directory` is lost, and runs it again. Each round
/// has the same start.
pub fn at_every_write(lab: &Lab, directory: &str, arguments: &str, mut inspect: impl FnMut(Stage)) {
    let library = library(lab);
    let before = lab.files(directory);
    lab.sh(&format!(
        "mkdir -p {directory}; cp -a {directory} at-the-start"
    ));
    let assert_nothing_is_lost = |when: &str| {
        let now = lab.files(directory);
        for (name, (_, content)) in &before {
            assert!(
                now.contains_key(name) && now.values().any(|(_, kept)| kept == content),
                "{name} was lost {when}"
            );
        }
        let is_open_key = |(mode, content): &(u32, Vec<u8>)| {
            mode & 0o077 != 0 && String::from_utf8_lossy(content).contains("PRIVATE KEY")
        };
        assert!(
            !now.values().any(is_open_key),
            "a key is open to others {when}"
        );
    };
    for fault in ["KILL_AT", "FULL_FROM"] {
        for count in 1.. {
            lab.sh(&format!(
                "rm -r {directory}; cp -a at-the-start {directory}"
            ));
            let mut command = lab.command(crate::program(), &format!("{arguments} -o json"));
            let run = Run::of(
                command
                    .env("LD_PRELOAD", &library)
                    .env(fault, count.to_string()),
            );
            match run.status {
                Some(0) if count > 5 => break,
                Some(0) => panic!("the faults never took hold"),
                None => assert_eq!(fault, "KILL_AT", "{run}"),
                _ => drop(run.fails_only_with("write-failed")),
            }
            let when = format!("after {fault}={count}");
            assert_nothing_is_lost(&when);
            inspect(Stage::Interrupted);
            lab.json(arguments).succeeds();
            assert_nothing_is_lost(&when);
            assert!(
                !lab.files(directory)
                    .keys()
                    .any(|name| name.contains(".kubeadm-etcd")),
                "litter {when}"
            );
            inspect(Stage::Finished);
        }
    }
}
