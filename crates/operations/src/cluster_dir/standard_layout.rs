//! The layout that `members bootstrap` gives a member: `etcd.env`, `etcd.service` and `pki/`.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use host::Host;
use member_config::{MemberConfig, SettingsFiles, Side, Storage, ValueKind, first_unportable_line};
use net::{Endpoint, UrlHost};

use super::address::listen_host;
use super::{
    ClusterOptions, DirectoryError, FileSet, Layout, MemberName, MemberSettings, MemberUrls,
    Placement,
};
use crate::runtime::systemd;

pub(super) const ENV_FILE: &str = "etcd.env";
pub(super) const UNIT_FILE: &str = "etcd.service";
pub(super) const TRUSTED_FILE: &str = "pki/ca.crt";
pub(super) const PEER_TRUSTED_FILE: &str = "pki/peer-ca.crt";

/// These say how a member was started once, and must not act at its next start without data.
pub(super) const FIRST_START_ONLY: [&str; 4] = [
    "force-new-cluster",
    "discovery",
    "discovery-srv",
    "discovery-endpoints",
];

/// These are flags' names and their values, in the order in which they are written.
pub(super) type SettingList = Vec<(String, String)>;

pub(super) fn unit_name(placement: &Placement) -> String {
    format!("{}.service", placement.unit)
}

pub(super) fn unit_path(placement: &Placement) -> PathBuf {
    Path::new("/etc/systemd/system").join(unit_name(placement))
}

pub(super) fn env_path(placement: &Placement) -> PathBuf {
    placement.install_dir.as_path().join(ENV_FILE)
}

pub(super) fn unit_text(placement: &Placement, options: &ClusterOptions) -> String {
    let env_file = placement.install_dir.join(ENV_FILE);
    systemd::unit_text(
        &placement.name,
        &placement.unit,
        &env_file,
        &options.etcd_binary,
        options.service_user.as_deref(),
    )
}

/// Returns where the member's part of the cluster directory keeps a file of its host.
pub(super) fn copy_of(on_host: &Path, placement: &Placement, directory: &Path) -> PathBuf {
    match on_host.strip_prefix(placement.install_dir.as_path()) {
        Ok(inside) if on_host != unit_path(placement) => directory.join(inside),
        _ => directory.join(UNIT_FILE),
    }
}

pub(super) fn read_settings(
    host: &dyn Host,
    directory: &Path,
    placement: &Placement,
) -> Result<MemberSettings, DirectoryError> {
    let path = directory.join(ENV_FILE);
    let env = host
        .text_if_present(&path)?
        .ok_or(DirectoryError::SettingsMissing(path))?;
    if let Some(line) = first_unportable_line(env.text()) {
        return Err(DirectoryError::UnportableLine(env.locate(line)));
    }
    let unit = host.text_if_present(&directory.join(UNIT_FILE))?;
    settings(
        placement,
        env.text().to_owned(),
        unit.map(|unit| unit.text().to_owned()),
    )
}

/// The settings are read through the unit, unless that leads to programs or files that only the
/// host has.
pub(super) fn settings(
    placement: &Placement,
    env: String,
    unit: Option<String>,
) -> Result<MemberSettings, DirectoryError> {
    let mut texts = FileSet::from([(env_path(placement), env)]);
    texts.extend(unit.map(|unit| (unit_path(placement), unit)));
    let starting_at = |first: PathBuf| {
        let files = SettingsFiles {
            paths: vec![first],
            shell: false,
            host_name: None,
            release: None,
            texts: texts.clone(),
            is_portable: true,
        };
        MemberSettings::new(&placement.name, files)
    };
    match starting_at(unit_path(placement)) {
        Ok(settings) if settings.config().unread.is_empty() && settings.get("name").is_some() => {
            Ok(settings)
        }
        _ => starting_at(env_path(placement)),
    }
}

/// Returns what tells one member from another: its name, its data and its URLs.
pub(super) fn identity(
    name: &MemberName,
    address: &MemberUrls,
    options: &ClusterOptions,
) -> SettingList {
    let mut settings = vec![
        ("name", name.to_string()),
        ("data-dir", options.layout.data_dir(name).to_string()),
    ];
    for (side, url) in [(Side::Client, &address.client), (Side::Peer, &address.peer)] {
        let host = listen_host(&url.host);
        let lacks_loopback = !host.is_loopback() && !host.is_unspecified();
        let mut listened = Endpoint {
            host,
            ..url.clone()
        }
        .to_string();
        // etcdctl calls the loopback address unless it is told otherwise.
        if side == Side::Client
            && lacks_loopback
            && matches!(options.layout, Layout::Installed { .. })
        {
            listened += &format!(
                ",{}",
                Endpoint {
                    host: UrlHost::Ip(Ipv4Addr::LOCALHOST.into()),
                    ..url.clone()
                }
            );
        }
        settings.extend([
            (side.flags().listen, listened),
            (side.flags().advertise, url.to_string()),
        ]);
    }
    settings
        .into_iter()
        .map(|(flag, value)| (flag.to_owned(), value))
        .collect()
}

/// This says why a setting cannot be written into an `etcd.env`.
pub(super) enum Unconvertible {
    UnknownValue(&'static str),
    UnknownPlace(&'static str),
}

/// Returns another layout's settings for an `etcd.env`, without its certificate files. The standard
/// unit runs outside any container, so each path becomes the host's.
pub(super) fn converted(
    config: &MemberConfig,
    uses_tls: impl Fn(Side) -> bool,
) -> Result<SettingList, Unconvertible> {
    let is_replaced = |flag: &str, side: Side| {
        let flags = side.flags();
        let is_switch = [flags.demands_certificate, flags.auto_tls].contains(&flag);
        [flags.certificate, flags.key, flags.ca].contains(&flag) || (is_switch && !uses_tls(side))
    };
    // These are written out even where the member relies on etcd's default.
    let urls = Side::BOTH
        .into_iter()
        .flat_map(|side| [side.flags().listen, side.flags().advertise]);
    let explicit = ["name", "data-dir"].into_iter().chain(urls);
    let given = config
        .effective
        .given()
        .filter(|setting| !setting.text.is_empty())
        .map(|setting| setting.flag.name);

    let mut settings = SettingList::new();
    for flag in text::distinct(explicit.chain(given)) {
        if flag != "config-file"
            && !FIRST_START_ONLY.contains(&flag)
            && !Side::BOTH.into_iter().any(|side| is_replaced(flag, side))
        {
            settings.push((flag.to_owned(), value_on_host(config, flag)?));
        }
    }
    Ok(settings)
}

fn value_on_host(config: &MemberConfig, flag: &'static str) -> Result<String, Unconvertible> {
    let value = config
        .effective
        .text(flag)
        .filter(|text| !text.is_empty() && !text.contains(char::is_control));
    let value = value.ok_or(Unconvertible::UnknownValue(flag))?;
    if member_config::Flag::named(flag).is_none_or(|flag| flag.kind != ValueKind::Path) {
        return Ok(value.into_owned());
    }
    let path = match config.execution.storage(&value) {
        Storage::Host(path) => Some(path),
        Storage::Local(path) => std::path::absolute(path).ok(),
        Storage::Opaque | Storage::Scratch | Storage::Image => None,
    };
    path.map(|path| path.display().to_string())
        .ok_or(Unconvertible::UnknownPlace(flag))
}

pub(super) fn env_text(settings: &SettingList) -> String {
    member_config::environment_file(
        settings
            .iter()
            .map(|(flag, value)| (flag.as_str(), value.as_str())),
    )
}
