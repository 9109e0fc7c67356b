//! The commands and links in the README, the manual and `--help`.

use std::path::PathBuf;

use lab::{Ca, Lab, Leaf, project_file};

fn pages() -> Vec<(PathBuf, String)> {
    let listed = ["docs/guides", "docs/reference", "docs/development"]
        .iter()
        .flat_map(|directory| std::fs::read_dir(project_file(directory)).unwrap());
    let paths = listed
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .chain(
            [
                "README.md",
                "CHANGELOG.md",
                "CONTRIBUTING.md",
                "SECURITY.md",
            ]
            .map(project_file),
        );
    paths
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// The arguments of each line that starts with our name, up to any comment, pipe or redirection.
fn commands_in(text: &str) -> Vec<String> {
    let joined = text.replace("\\\n", " ");
    let lines = joined.lines().filter_map(|line| {
        line.trim_start_matches([' ', '$'])
            .strip_prefix("kubeadm-etcd ")
    });
    lines
        .map(|line| {
            [" #", " |", " >", " &&"]
                .iter()
                .fold(line, |line, end| line.split(end).next().unwrap())
                .to_owned()
        })
        .collect()
}

fn commands_in_the_manual() -> Vec<String> {
    let code_blocks = |text: &str| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .flat_map(commands_in)
            .collect::<Vec<_>>()
    };
    pages()
        .iter()
        .flat_map(|(_, text)| code_blocks(text))
        .collect()
}

/// Returns the commands that sentences and tables show in code spans.
fn commands_in_prose() -> Vec<String> {
    let spans = |prose: &str| {
        let joined = prose.replace('\n', " ").replace("\\|", "|");
        joined
            .split('`')
            .skip(1)
            .step_by(2)
            .flat_map(commands_in)
            .collect::<Vec<_>>()
    };
    // A sentence may also just name a command, and is then not meant to be typed.
    let has_arguments = |command: &String| {
        !command
            .chars()
            .all(|c| c.is_ascii_lowercase() || c == ' ' || c == '-')
            || command.contains(" -")
            || command.split(' ').count() > 2
    };
    pages()
        .iter()
        .flat_map(|(_, text)| text.split("```").step_by(2).flat_map(spans))
        .filter(has_arguments)
        .collect()
}

/// Parses a command to its end, so that a missing or conflicting argument shows too.
fn parse(command: &str) -> Result<(), clap::Error> {
    let command = command
        .replace("sha256:HASH", &format!("sha256:{}", "0".repeat(64)))
        .replace("$HASH", &format!("sha256:{}", "0".repeat(64)))
        .replace("$VERSION", "3.5.30")
        .replace("explain CODE", "explain usage")
        .replace("--allow CODE", "--allow usage");
    let mut words =
        shlex::split(&format!("kubeadm-etcd {command}")).unwrap_or_else(|| panic!("{command}"));
    // These flags take only a program or a directory that exists.
    for index in 1..words.len() {
        match words[index - 1].as_str() {
            "--apply" | "--sign-with" => words[index] = "/bin/true".to_owned(),
            "--rootfs" => words[index] = "/".to_owned(),
            _ => {}
        }
    }
    match kubeadm_etcd::check_syntax(&words) {
        Err(error) if !error.use_stderr() => Ok(()),
        outcome => outcome,
    }
}

fn commands_in_help(lab: &Lab, command: &str) -> Vec<String> {
    let mut call = lab.command(lab::program(), &format!("{command} --help"));
    let help = lab::Run::of(call.env("COLUMNS", "80")).succeeds().stdout;
    assert!(
        help.lines()
            .all(|line| line.chars().count() <= 80 || line.starts_with("Usage:")),
        "{help}"
    );
    let (head, examples) = help
        .split_once("Examples:\n")
        .unwrap_or_else(|| panic!("{command} --help has no examples"));
    let examples = examples.split("\n\n").next().unwrap();
    assert!(
        examples
            .lines()
            .all(|line| line.starts_with("    ") || line.contains("kubeadm-etcd")),
        "an example is wrapped:\n{examples}"
    );
    let listing = head
        .split_once("Commands:\n")
        .map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
    let names = listing
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    names
        .flat_map(|name| commands_in_help(lab, &format!("{command} {name}")))
        .chain(commands_in(examples))
        .collect()
}

/// The program's own help lists them by task, some on one line.
fn top_commands(lab: &Lab) -> Vec<String> {
    let help = lab.run("--help").succeeds().stdout;
    let listed = help
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split("  ").next());
    listed
        .flat_map(|names| names.split(", "))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_command_shown_is_whole_and_has_flags_that_exist() {
    let lab = Lab::new();
    let in_help = top_commands(&lab)
        .into_iter()
        .flat_map(|command| commands_in_help(&lab, &command));
    let commands: Vec<_> = commands_in_the_manual()
        .into_iter()
        .chain(in_help)
        .chain(commands_in_prose())
        .collect();
    assert!(commands.len() > 100);
    let refusal = |command: &String| Some(format!("{command}\n{}", parse(command).err()?));
    let refusals: Vec<_> = commands.iter().filter_map(refusal).collect();
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
}

#[test]
fn the_commands_that_need_no_network_run_on_the_example_configs() {
    let lab = Lab::new();
    let ca = Ca::new("etcd-ca");
    for (name, example) in [
        ("kubeadm.yaml", "kubeadm-configs/three-members.yaml"),
        ("join.yaml", "kubeadm-configs/join.yaml"),
        (
            "configmap.yaml",
            "tests/cases/k13-drift/kubeadm-config-configmap.yaml",
        ),
        (
            "kube-apiserver.yaml",
            "tests/cases/k13-drift/kube-apiserver.yaml",
        ),
    ] {
        lab.write(name, std::fs::read(project_file(example)).unwrap());
    }
    lab.write("etc/kubernetes/pki/etcd/ca.crt", ca.pem());
    ca.issue(Leaf::client("client"))
        .write(&lab, "etc/kubernetes/pki/apiserver-etcd-client");
    lab.run("prepare --config kubeadm.yaml --offline --rootfs .")
        .succeeds();
    let needs_no_network = |command: &&String| {
        let is_local = [
            "--offline",
            "--config-only",
            "explain",
            "renew apiserver --",
            "bootstrap",
        ]
        .iter()
        .any(|sign| command.contains(sign));
        is_local
            && !command.starts_with("members check")
            && !command.contains("--ca-")
            && !command.contains("--ssh")
    };
    let commands = commands_in_the_manual();
    assert!(commands.iter().filter(needs_no_network).count() > 8);
    for command in commands.iter().filter(needs_no_network) {
        lab.run(&format!("{command} --rootfs .")).succeeds();
    }
}

#[test]
fn links_lead_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(['`', ',', ':', '\'', '.'], "")
    };
    for (page, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            assert!(target.exists(), "{}: {link}", page.display());
            let has_section = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == section)
            };
            assert!(
                section.is_empty() || has_section(),
                "{}: {link}",
                page.display()
            );
        }
    }
}
