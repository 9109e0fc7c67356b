//! Finds and loads the certificate files that are a member's own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use host::Host;
use kubeadm_config::certs::{PemFile, load_pair};
use member_config::{Settings, Side, Storage, shown};
use net::{Scheme, UrlHost};
use pki::Certificate;
use report::codes::cert;
use report::{Located, value_or_report};

use super::{Locality, MemberHost, Names};
use crate::members::loaded::{Loaded, Pki, PortFiles};

type Paths = HashMap<&'static str, Located<PathBuf>>;

/// The members of a cluster mostly name the same paths, each on its own host. Only one of them is
/// this machine's.
pub fn attach(members: &mut [MemberHost], names: &Names, host: &dyn Host) {
    let named: Vec<_> = members
        .iter()
        .map(|member| named_paths(member, host))
        .collect();
    let leaves: Vec<_> = named
        .iter()
        .map(|paths| {
            PemFile::read(host, main_path(paths)?)
                .certificates()
                .ok()?
                .into_iter()
                .next()
        })
        .collect();
    let fits = |index: usize| {
        leaves[index]
            .as_ref()
            .is_some_and(|leaf| is_for(leaf, members[index].settings()))
    };
    let mut claims: HashMap<&Path, Claim> = HashMap::new();
    for (index, path) in named
        .iter()
        .enumerate()
        .filter_map(|(index, paths)| Some((index, main_path(paths)?)))
    {
        let claim = claims.entry(path).or_default();
        claim.count += 1;
        claim.is_settled |= fits(index) || members[index].locality == Locality::Here;
    }
    let choose = |(index, paths): (usize, &Paths)| {
        let (member, Some(claim)) = (
            &members[index],
            main_path(paths).and_then(|path| claims.get(path)),
        ) else {
            return Some((paths.clone(), true));
        };
        let exists = paths.values().any(|path| !host.is_absent(&path.value));
        let is_here = member.locality == Locality::Here;
        if let Some(copies) = beside(member, paths, host)
            && !(exists && is_here)
        {
            return Some((copies, false));
        }
        let is_a_neighbours = || {
            leaves[index]
                .as_ref()
                .is_some_and(|leaf| is_for_this_machine(leaf, member, names, host))
        };
        let is_unclaimed = if claim.count == 1 {
            !is_a_neighbours()
        } else {
            exists && !claim.is_settled
        };
        (is_here || fits(index) || is_unclaimed).then(|| (paths.clone(), true))
    };
    let chosen: Vec<_> = named.iter().enumerate().map(choose).collect();
    for (member, chosen) in members.iter_mut().zip(chosen) {
        let elsewhere =
            "they are on its own host; run the check there, or put copies in pki/ beside its file";
        member.pki = match chosen {
            Some((paths, is_in_place)) => {
                load(member, &paths, is_in_place && !paths.is_empty(), host)
            }
            None => Pki {
                unread: Some(elsewhere),
                ..Pki::default()
            },
        };
    }
}

#[derive(Default)]
struct Claim {
    count: usize,
    /// This tells whether one of the members is known to own the file.
    is_settled: bool,
}

/// Returns the file settings that etcd opens. It loads the peer files for its own calls even if it
/// listens on http.
fn flags_in_use(settings: &Settings) -> impl Iterator<Item = &'static str> {
    let for_metrics = settings
        .known_urls("listen-metrics-urls")
        .iter()
        .any(|url| url.scheme == Scheme::Https);
    let is_used = move |side: &Side| {
        *side == Side::Peer || for_metrics || settings.serves_tls(*side) != Some(false)
    };
    Side::BOTH
        .into_iter()
        .filter(is_used)
        .flat_map(|side| side.flags().files())
        .filter(|flag| settings.has(flag))
}

fn named_paths(member: &MemberHost, host: &dyn Host) -> Paths {
    flags_in_use(member.settings())
        .filter_map(|flag| Some((flag, member.config.host_path(flag, host)?)))
        .collect()
}

/// Returns the certificate that tells best whose the files are.
fn main_path(paths: &Paths) -> Option<&Path> {
    [Side::Peer, Side::Client]
        .into_iter()
        .find_map(|side| paths.get(side.flags().certificate))
        .map(|path| path.value.as_path())
}

fn is_for(leaf: &Certificate, settings: &Settings) -> bool {
    settings
        .advertised(Side::Peer)
        .iter()
        .any(|url| leaf.covers(&url.host.san()))
}

/// Tells whether a member elsewhere has a peer on this machine, whose certificate this is.
fn is_for_this_machine(
    leaf: &Certificate,
    member: &MemberHost,
    names: &Names,
    machine: &dyn Host,
) -> bool {
    let is_own = |host: &UrlHost| {
        leaf.covers(&host.san())
            && names
                .addresses(host)
                .into_iter()
                .any(|address| machine.has_address(address) == Ok(true))
    };
    let mut peers = member.settings().listed_peer_urls();
    member.locality == Locality::Elsewhere && peers.any(|url| is_own(&url.host))
}

/// Copies in `pki/` beside the member's file, as a cluster directory has them.
fn beside(member: &MemberHost, paths: &Paths, host: &dyn Host) -> Option<Paths> {
    let directory = member.config.directory().join("pki");
    let copy = |(flag, path): (&&'static str, &Located<PathBuf>)| {
        Some((
            *flag,
            Located::new(directory.join(path.value.file_name()?), &path.location),
        ))
    };
    let copies: Paths = paths.iter().filter_map(copy).collect();
    let copy = host.real_path(main_path(&copies)?);
    // Copies that cannot be looked at are chosen too, so that loading them reports why.
    (copy != Ok(None) && copy != host.real_path(main_path(paths)?)).then_some(copies)
}

fn load(member: &MemberHost, paths: &Paths, is_in_place: bool, host: &dyn Host) -> Pki {
    let settings = member.settings();
    let mut faults = Vec::new();
    let mut unread = None;
    for flag in flags_in_use(settings).filter(|flag| !paths.contains_key(flag)) {
        match settings
            .text(flag)
            .map(|path| (member.config.execution.storage(&path), path))
        {
            Some((Storage::Image, path)) => {
                let message = format!(
                    "{} {} is on none of the container's mounts",
                    settings.spell(flag),
                    shown(&path)
                );
                faults.push(
                    cert::FILE_MISSING
                        .finding(message, "mount the directory that holds it")
                        .at(settings.place(flag)),
                );
            }
            _ => {
                unread = Some(
                    "some are in a volume or a Secret, or their path is not known from the files",
                )
            }
        }
    }
    let open = |flag: &str| {
        paths.get(flag).map(|path| {
            PemFile::read(host, &path.value).named_by(&settings.spell(flag), &path.location)
        })
    };
    let mut port = |side: Side| {
        let flags = side.flags();
        let mut pair = |certificate: &str, key: &str| {
            let file = open(certificate)?;
            let key_file = open(key)?;
            let (certificates, key) = load_pair(&file, &key_file, &mut faults);
            Some(Loaded {
                file,
                certificates: certificates?,
                key,
                key_path: Some(key_file.path),
            })
        };
        let serving = pair(flags.certificate, flags.key);
        let calling = pair(flags.caller_certificate, flags.caller_key);
        let ca = open(flags.ca).and_then(|file| {
            let certificates = value_or_report(file.ca_bundle(), &mut faults)?;
            Some(Loaded {
                file,
                certificates,
                key: None,
                key_path: None,
            })
        });
        faults.extend(open(flags.revocations).and_then(|file| file.bytes().err()));
        PortFiles {
            serving,
            calling,
            ca,
        }
    };
    let client = port(Side::Client);
    let peer = port(Side::Peer);
    let system_roots = if peer.serving.is_some() && settings.lacks(Side::Peer.flags().ca) {
        pki::system_roots()
    } else {
        Vec::new()
    };
    Pki {
        client,
        peer,
        faults,
        is_in_place,
        unread,
        system_roots,
    }
}
