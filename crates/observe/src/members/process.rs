//! The settings that a member's process was started with. Its files may have been edited since.

use std::path::PathBuf;

use host::files::FileMode;
use host::{Context, HostError, Memory, Process};
use member_config::{MemberConfig, ReadOptions, Settings, Side, read_all};
use text::shell;

/// Returns None if no process is this member's, or if its settings cannot be told from outside.
pub(super) fn running_settings(
    config: &MemberConfig,
    context: &Context,
) -> Result<Option<Settings>, HostError> {
    let files = &config.effective;
    let is_the_member = |running: &Settings| {
        let is_same = |flag| files.text(flag).is_some() && files.text(flag) == running.text(flag);
        is_same(Side::Peer.flags().listen) && (is_same("name") || is_same("data-dir"))
    };

    let processes = context.host.processes("etcd")?;
    Ok(processes
        .iter()
        .filter_map(|process| settings_of(process, files, context))
        .find(is_the_member))
}

/// The process is written as the script that would start it, so the usual reader applies etcd's
/// order of precedence.
fn settings_of(process: &Process, files: &Settings, context: &Context) -> Option<Settings> {
    // With a config file, etcd ignores both its flags and its variables.
    let has_config_file = process
        .arguments
        .iter()
        .chain(process.etcd_variables.iter().flatten())
        .any(|word| word.contains("-config-file") || word.starts_with("ETCD_CONFIG_FILE="));
    if has_config_file {
        return None;
    }

    let mut script = "#!/bin/sh\n".to_owned();
    for variable in process.etcd_variables.as_ref()? {
        let (name, value) = variable.split_once('=')?;
        script += &format!("export {name}={}\n", shell(value));
    }
    let arguments: Vec<_> = process.arguments.iter().skip(1).map(shell).collect();
    script += &format!("exec etcd {}\n", arguments.join(" "));

    let path = PathBuf::from("/process.sh");
    let host = Memory::default();
    host.put(&path, script, FileMode::Private);
    let options = ReadOptions {
        release: Some(files.release),
        ..ReadOptions::default()
    };
    let config = read_all(&[path], options, &Context::in_memory(host, context.now))
        .members
        .pop()?;

    Some(config.effective)
}
