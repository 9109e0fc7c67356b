//! A member's systemd unit.

pub fn unit_text(name: &str, unit: &str, env_file: &str, program: &str, user: Option<&str>) -> String {
    let (env_file, program) = (env_file.replace('%', "%%"), program.replace('%', "%%"));
    let needs_quotes = program.contains([' ', '"', '\'', ';']);
    let program = if needs_quotes { format!("\"{}\"", program.replace('"', "\\\"")) } else { program };
    let user = user.map_or(String::new(), |user| format!("User={user}\n"));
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
