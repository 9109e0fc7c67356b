//! The program's own `--help`: one screen, with the commands by task. Each command's help has the
//! rest.

/// Each row has a task, and its commands with a summary that fits the line.
const TASKS: [(&str, &[(&str, &str)]); 4] = [
    (
        "Set up or join a control-plane node",
        &[
            (
                "prepare",
                "Check etcd and the certificates, and make what is missing",
            ),
            (
                "check",
                "Check a config, or this node as it runs; change nothing",
            ),
            (
                "upload-certs",
                "Put the shared certificates into the kubeadm-certs Secret",
            ),
            ("download-certs", "Fetch them from that Secret"),
            (
                "init, join, certs",
                "The same in kubeadm's words, such as init phase certs all",
            ),
        ],
    ),
    (
        "Keep it running",
        &[
            (
                "check-expiration",
                "List when each certificate expires, etcd's included",
            ),
            ("renew", "Renew this node's certificates"),
            (
                "sync-endpoints",
                "Point the API server at etcd's present members",
            ),
        ],
    ),
    (
        "Look after etcd",
        &[
            ("members", "Check, set up, change and repair the members"),
            (
                "snapshot",
                "Save and verify backups, and restore objects from them",
            ),
        ],
    ),
    (
        "Look things up",
        &[
            ("explain", "What a finding's code means, and its fix"),
            ("generate", "Shell completions and man pages"),
        ],
    ),
];

pub fn text() -> String {
    let task = |(task, commands): &(&str, &[(&str, &str)])| {
        let lines: String = commands
            .iter()
            .map(|(names, summary)| format!("  {names:<19}{summary}\n"))
            .collect();
        format!("{task}:\n{lines}")
    };
    format!(
        "\
A companion to kubeadm for clusters whose etcd is external.

Usage: kubeadm-etcd COMMAND [OPTIONS]

{}
Start with: kubeadm-etcd prepare --config kubeadm.yaml
COMMAND --help has its options and examples; --version names this release.
Exit status: 0 no error; 1 an error finding; 2 a wrong call or unreadable input.
",
        TASKS.iter().map(task).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Arguments;

    #[test]
    fn the_help_fits_one_screen() {
        for help in [
            Arguments::command().render_help(),
            Arguments::command().render_long_help(),
        ] {
            let help = help.to_string();
            assert!(
                help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80),
                "{help}"
            );
        }
    }

    #[test]
    fn the_help_names_every_command_once() {
        let program = Arguments::command();
        let mut defined: Vec<_> = program
            .get_subcommands()
            .map(clap::Command::get_name)
            .collect();
        let mut listed: Vec<_> = TASKS
            .iter()
            .flat_map(|(_, commands)| *commands)
            .flat_map(|(names, _)| names.split(", "))
            .collect();
        defined.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, defined);
    }

    #[test]
    fn each_command_shows_the_options_of_every_command() {
        let mut program = Arguments::command().disable_help_subcommand(true);
        program.build();
        for command in program.get_subcommands_mut() {
            assert!(
                command.render_help().to_string().contains("--rootfs"),
                "{command}"
            );
        }
    }
}
