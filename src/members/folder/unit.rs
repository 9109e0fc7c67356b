//! A member's systemd unit.

use super::member::ENV_FILE;
use super::{Options, Placement};

pub(super) fn text(placement: &Placement, options: &Options) -> String {
    let Placement { name, install_dir, unit } = placement;
    let env_file = install_dir.join(ENV_FILE).replace('%', "%%");
    let program = options.etcd_binary.replace('%', "%%");
    let needs_quotes = program.contains([' ', '"', '\'', ';']);
    let program = if needs_quotes { format!("\"{}\"", program.replace('"', "\\\"")) } else { program };
    let user = options.service_user.as_ref().map(|user| format!("User={user}\n")).unwrap_or_default();
    format!(
        "\
# Install as /etc/systemd/system/{unit}.service
[Unit]
Description=etcd member {name}
Wants=network-online.target
After=network-online.target time-sync.target

[Service]
Type=notify
{user}EnvironmentFile={env_file}
ExecStart={program}
# etcd reports ready only once it has a quorum, which may take until the other members start.
TimeoutStartSec=0
Restart=on-failure
RestartSec=5
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
"
    )
}
