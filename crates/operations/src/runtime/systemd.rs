//! A member that a systemd unit runs.

use std::time::Duration;

use host::{HostError, Ssh};
use text::shell;

use super::service_manager::ServiceManager;
use super::{Activation, RuntimeError};

pub(super) struct Systemd<'a> {
    pub unit: &'a str,
}

impl ServiceManager for Systemd<'_> {
    fn sign_of_use(&self, ssh: &Ssh) -> Result<Option<String>, HostError> {
        let state = self.property(ssh, "ActiveState")?;
        let is_active = !["inactive", "failed"].contains(&state.as_str());
        Ok(is_active.then(|| format!("{} runs", self.unit)))
    }

    fn activate(
        &self,
        ssh: &Ssh,
        activation: Activation,
        timeout: Duration,
        write_files: &dyn Fn() -> Result<(), RuntimeError>,
    ) -> Result<(), RuntimeError> {
        write_files()?;
        let unit = shell(self.unit);
        // systemd stops a unit that depends on etcd together with it, and does not start it again.
        let dependents = match activation {
            Activation::Start => self.dependents(ssh, "is-enabled")?,
            Activation::Restart => self.dependents(ssh, "is-active")?,
            Activation::Reload => String::new(),
        };
        let prepare = match activation {
            Activation::Start => {
                format!("systemctl enable --quiet --no-reload -- {unit}; systemctl daemon-reload")
            }
            Activation::Restart => format!("systemctl daemon-reload; systemctl stop -- {unit}"),
            Activation::Reload => ":".to_owned(),
        };
        // A plain start would block until the member has a quorum, and the engine does that
        // waiting.
        let script = format!(
            "trap '' HUP PIPE; {prepare}; systemctl start --no-block -- {dependents} \
                     {unit}"
        );
        ssh.sh_within(&format!("start {}", self.unit), &script, timeout)?;
        Ok(())
    }

    fn stop(&self, ssh: &Ssh, timeout: Duration) -> Result<(), RuntimeError> {
        // A host that was installed again has no unit to stop.
        if self.property(ssh, "LoadState")? != "not-found" {
            let script = format!("systemctl disable --now -- {}", shell(self.unit));
            ssh.sh_within(&format!("stop {}", self.unit), &script, timeout)?;
        }
        Ok(())
    }

    fn start_by_hand(&self, activation: Activation) -> String {
        let verb = if activation == Activation::Start {
            "start"
        } else {
            "restart"
        };
        format!(
            "systemctl daemon-reload && systemctl enable {0} && systemctl {verb} {0}",
            shell(self.unit)
        )
    }

    fn stop_by_hand(&self) -> String {
        format!("systemctl disable --now {}", shell(self.unit))
    }
}

impl Systemd<'_> {
    /// Unlike `systemctl is-active`, this fails if systemd does not answer.
    fn property(&self, ssh: &Ssh, name: &str) -> Result<String, HostError> {
        let script = format!("systemctl show --property={name} -- {}", shell(self.unit));
        let action = format!("ask systemd about {}", self.unit);
        let output = ssh.sh(&action, &script)?;
        let value = output
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value
            .map(str::to_owned)
            .ok_or_else(|| HostError::failed(action, format!("it gave no {name}")))
    }

    /// Returns the services that are stopped with this one and pass a test of `systemctl`, quoted
    /// for a shell.
    fn dependents(&self, ssh: &Ssh, test: &str) -> Result<String, HostError> {
        let script = format!(
            r#"set -f; for unit in $(systemctl show --property=RequiredBy,BoundBy,ConsistsOf -- {} |
  sed -n 's/^\(RequiredBy\|BoundBy\|ConsistsOf\)=//p')
do case $unit in *.service) if systemctl {test} --quiet -- "$unit"; then echo "$unit"; fi ;; esac; done"#,
            shell(self.unit)
        );
        let units = ssh.sh(&format!("ask systemd about {}", self.unit), &script)?;
        Ok(units.lines().map(shell).collect::<Vec<_>>().join(" "))
    }
}

/// Returns the unit of a member in the standard layout.
pub fn unit_text(
    name: &str,
    unit: &str,
    env_file: &str,
    program: &str,
    user: Option<&str>,
) -> String {
    let env_file = env_file.replace('%', "%%");
    let program = program.replace('%', "%%");
    let needs_quotes = program.contains([' ', '"', '\'', ';']);
    let program = if needs_quotes {
        format!("\"{}\"", program.replace('"', "\\\""))
    } else {
        program
    };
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
