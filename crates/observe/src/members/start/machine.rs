//! What a member's host gives it to start with: addresses, ports, room, and files.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use etcd_data::DataPaths;
use host::{Host, HostError, Room};
use member_config::{MemberConfig, Side, jwt_key_files};
use net::{Endpoint, UrlHost};
use report::Located;

use crate::members::MemberHost;

/// The kernel lists the listeners first, and this is room for thousands.
const TABLE_BYTES: u64 = 1 << 20;
const FIRST_OPEN_PORT: u16 = 1024;

pub struct Listener {
    pub flag: &'static str,
    pub url: Endpoint,
    pub is_foreign: bool,
    /// Only root may take its port.
    pub is_privileged: bool,
    /// This is the address of what listens in its way.
    pub taken_at: Option<String>,
}

/// This is a file or a directory that must be there before the start, and is not.
pub enum Missing {
    Program(Located<String>),
    WorkingDirectory(String),
    /// It comes with the setting that names it.
    File(&'static str, PathBuf),
}

#[derive(Default)]
pub struct Machine {
    /// This is empty unless the host runs, and the member has its network.
    pub listeners: Vec<Listener>,
    shows_ports: bool,
    /// There is one for the data directory, and one for a log that is kept apart.
    pub room: Vec<(&'static str, Room)>,
    pub missing: Vec<Missing>,
}

impl Machine {
    pub(super) fn read(
        member: &MemberHost,
        paths: Option<&DataPaths>,
        host: &dyn Host,
    ) -> Result<Self, HostError> {
        let mut machine = Self::default();
        if let Some(paths) = paths {
            machine.read_room("data-dir", &paths.top, host)?;
            if member.settings().has("wal-dir") {
                machine.read_room("wal-dir", &paths.log, host)?;
            }
        }
        if host.is_running() && member.config.execution.is_on_host_network() {
            machine.read_listeners(member, host)?;
        }
        Ok(machine)
    }

    fn read_room(
        &mut self,
        flag: &'static str,
        directory: &Path,
        host: &dyn Host,
    ) -> Result<(), HostError> {
        if let Some(existing) = host.nearest_existing(directory)? {
            self.room
                .extend(host.room(&existing)?.map(|room| (flag, room)));
        }
        Ok(())
    }

    fn read_listeners(&mut self, member: &MemberHost, host: &dyn Host) -> Result<(), HostError> {
        let sysctl = |name: &str| -> Result<Option<u16>, HostError> {
            let lines = host.system_table(&format!("/proc/sys/net/{name}"))?;
            Ok(lines.first().and_then(|value| value.parse().ok()))
        };
        let first_open = sysctl("ipv4/ip_unprivileged_port_start")?.unwrap_or(FIRST_OPEN_PORT);
        let mut open = Vec::new();
        for table in ["/proc/net/tcp", "/proc/net/tcp6"].map(Path::new) {
            if host.exists(table)? {
                self.shows_ports = true;
                open.extend(listening(&String::from_utf8_lossy(&host.read_range(
                    table,
                    0,
                    TABLE_BYTES,
                )?)));
            }
        }
        for (flag, url) in member.settings().listeners() {
            let address = match &url.host {
                UrlHost::Ip(address) => address.to_canonical(),
                UrlHost::Name(name) if name == "localhost" => Ipv4Addr::LOCALHOST.into(),
                UrlHost::Name(_) => continue,
            };
            let nonlocal_bind = if address.is_ipv4() {
                "ipv4/ip_nonlocal_bind"
            } else {
                "ipv6/ip_nonlocal_bind"
            };
            let is_everywhere =
                address.is_unspecified() || (address.is_ipv4() && address.is_loopback());
            let taken_at = open
                .iter()
                .find(|other| other.port() == url.dial_port() && overlap(other.ip(), address));
            self.listeners.push(Listener {
                flag,
                is_foreign: !is_everywhere
                    && !host.has_address(address)?
                    && sysctl(nonlocal_bind)? != Some(1),
                is_privileged: (1..first_open).contains(&url.dial_port()),
                taken_at: taken_at.map(ToString::to_string),
                url,
            });
        }
        Ok(())
    }

    /// Tells whether anything listens where that port of the member would. Returns None if that
    /// cannot be told.
    pub(super) fn listens(&self, side: Side) -> Option<bool> {
        let own = self
            .listeners
            .iter()
            .filter(|listener| self.shows_ports && listener.flag == side.flags().listen);
        own.map(|listener| listener.taken_at.is_some()).max()
    }
}

impl Missing {
    pub(super) fn find(config: &MemberConfig, host: &dyn Host) -> Vec<Self> {
        let execution = &config.execution;
        let settings = &config.intended;
        if !host.is_running() || execution.is_prepared() {
            return Vec::new();
        }
        let absent = |path: &str| {
            execution
                .storage(path)
                .on_disk(host)
                .filter(|path| host.is_absent(path))
        };
        let is_gone = |path: &str| {
            path.starts_with('/')
                && !path.contains('%')
                && host.is_absent(&host.resolve(Path::new(path)))
        };
        let program = execution
            .program
            .clone()
            .filter(|program| execution.container.is_none() && is_gone(&program.value));
        // A leading dash makes it optional.
        let directory = execution
            .service_values("WorkingDirectory")
            .last()
            .filter(|directory| is_gone(directory));
        let mut missing = Vec::from_iter(program.map(Self::Program));
        missing.extend(directory.map(|directory| Self::WorkingDirectory(directory.to_owned())));
        let token = settings.text("auth-token").unwrap_or_default();
        missing.extend(
            jwt_key_files(&token)
                .filter_map(absent)
                .map(|file| Self::File("auth-token", file)),
        );
        // With rotation, etcd makes the directory.
        let logs = if settings.is_on("enable-log-rotation") != Some(true) {
            settings.items("log-outputs")
        } else {
            None
        };
        let directories = logs
            .iter()
            .flatten()
            .filter_map(|file| file.rsplit_once('/'))
            .map(|(directory, _)| directory);
        let directories = directories
            .filter(|directory| directory.starts_with('/'))
            .filter_map(absent);
        missing.extend(directories.map(|directory| Self::File("log-outputs", directory)));
        missing
    }
}

/// Go listens on both families for either unspecified address. Another program's `::` is taken to
/// do the same.
fn overlap(theirs: IpAddr, ours: IpAddr) -> bool {
    theirs == ours
        || ours.is_unspecified()
        || (theirs.is_unspecified() && (theirs.is_ipv6() || ours.is_ipv4()))
}

/// Reads `/proc/net/tcp` or `tcp6`, which print an address as the machine's own 32-bit words.
fn listening(table: &str) -> Vec<SocketAddr> {
    const LISTEN: &str = "0A";
    let parse = |line: &str| {
        let [_, local, _, LISTEN, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (address, port) = local.split_once(':')?;
        let words = hex::decode(address).ok()?;
        let bytes: Vec<_> = words
            .as_chunks()
            .0
            .iter()
            .flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes())
            .collect();
        let address = <[u8; 4]>::try_from(&bytes[..])
            .map(IpAddr::from)
            .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
        Some(SocketAddr::new(
            address.ok()?.to_canonical(),
            u16::from_str_radix(port, 16).ok()?,
        ))
    };
    table.lines().filter_map(parse).collect()
}
