//! Finds and loads the certificate files that are a member's own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Subject;
use super::network::{Locality, Names, is_own_address};
use crate::checks::certificates::{PemFile, load_pair};
use crate::codes::cert;
use crate::context::Context;
use crate::etcd::{Host, Identity, Scheme};
use crate::members::settings::{Settings, Side, Storage, shown};
use crate::pki::{Certificate, PrivateKey};
use crate::report::{Finding, Located, Report};

/// A certificate file or a CA file that could be loaded.
pub struct Loaded {
    pub file: PemFile,
    /// Never empty.
    pub certificates: Vec<Certificate>,
    key: Option<PrivateKey>,
}

impl Loaded {
    pub fn leaf(&self) -> &Certificate {
        &self.certificates[0]
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(Identity { chain: self.certificates.clone(), key: self.key.clone()? })
    }
}

#[derive(Default)]
pub struct PortFiles {
    pub serving: Option<Loaded>,
    /// Only where it is not the serving pair.
    pub calling: Option<Loaded>,
    pub ca: Option<Loaded>,
}

impl PortFiles {
    pub fn caller(&self) -> Option<&Loaded> {
        self.calling.as_ref().or(self.serving.as_ref())
    }
}

#[derive(Default)]
pub struct Pki {
    pub client: PortFiles,
    pub peer: PortFiles,
    /// Why files did not load.
    pub faults: Vec<Finding>,
    /// Whether they were read from the paths that etcd will open.
    pub is_in_place: bool,
}

impl Pki {
    pub fn of(&self, side: Side) -> &PortFiles {
        if side == Side::Client { &self.client } else { &self.peer }
    }
}

type Paths = HashMap<&'static str, Located<PathBuf>>;

/// The members of a cluster mostly name the same paths, each on its own host. Only one of them is this machine's.
pub fn attach(subjects: &mut [Subject], names: &Names, context: &Context, report: &mut Report) {
    let named: Vec<_> = subjects.iter().map(|subject| named_paths(subject, context)).collect();
    let leaves: Vec<_> =
        named.iter().map(|paths| PemFile::read(main_path(paths)?).certificates().ok()?.into_iter().next()).collect();
    let fits = |index: usize| leaves[index].as_ref().is_some_and(|leaf| is_for(leaf, subjects[index].settings));
    let mut claims: HashMap<&Path, Claim> = HashMap::new();
    for (index, path) in named.iter().enumerate().filter_map(|(index, paths)| Some((index, main_path(paths)?))) {
        let claim = claims.entry(path).or_default();
        claim.count += 1;
        claim.is_settled |= fits(index) || subjects[index].locality == Locality::Here;
    }
    let choose = |(index, paths): (usize, &Paths)| {
        let (subject, Some(claim)) = (&subjects[index], main_path(paths).and_then(|path| claims.get(path))) else {
            return Some((paths.clone(), true));
        };
        let exists = paths.values().any(|path| path.value.symlink_metadata().is_ok());
        let is_here = subject.locality == Locality::Here;
        if let Some(copies) = beside(subject, paths).filter(|_| !(exists && is_here)) {
            return Some((copies, false));
        }
        let is_a_neighbours = || leaves[index].as_ref().is_some_and(|leaf| is_for_this_machine(leaf, subject, names));
        let is_unclaimed = if claim.count == 1 { !is_a_neighbours() } else { exists && !claim.is_settled };
        (is_here || fits(index) || is_unclaimed).then(|| (paths.clone(), true))
    };
    let chosen: Vec<_> = named.iter().enumerate().map(choose).collect();
    for (subject, chosen) in subjects.iter_mut().zip(chosen) {
        let check = format!("the certificates of {}", subject.label);
        match chosen {
            Some((paths, is_in_place)) => {
                subject.pki = load(subject, &paths, is_in_place && !paths.is_empty(), &check, report)
            }
            None => report
                .skip(check, "they are on its own host; run the check there, or put copies in pki/ beside its file"),
        }
    }
}

#[derive(Default)]
struct Claim {
    count: usize,
    /// Whether one of the members is known to own the file.
    is_settled: bool,
}

/// The file settings that etcd opens. It loads the peer files for its own calls even if it listens on http.
fn flags_in_use(settings: &Settings) -> impl Iterator<Item = &'static str> {
    let for_metrics =
        settings.urls("listen-metrics-urls").unwrap_or_default().iter().any(|url| url.scheme == Scheme::Https);
    let is_used = move |side: &Side| *side == Side::Peer || for_metrics || settings.serves_tls(*side) != Some(false);
    Side::BOTH.into_iter().filter(is_used).flat_map(|side| side.flags().files()).filter(|flag| settings.has(flag))
}

fn named_paths(subject: &Subject, context: &Context) -> Paths {
    flags_in_use(subject.settings)
        .filter_map(|flag| Some((flag, subject.config.host_path(flag, &context.root)?)))
        .collect()
}

/// The certificate that tells best whose the files are.
fn main_path(paths: &Paths) -> Option<&Path> {
    [Side::Peer, Side::Client]
        .into_iter()
        .find_map(|side| paths.get(side.flags().certificate))
        .map(|path| path.value.as_path())
}

fn is_for(leaf: &Certificate, settings: &Settings) -> bool {
    settings.advertise(Side::Peer).unwrap_or_default().iter().any(|url| leaf.covers(&url.host.san()))
}

/// Whether a member elsewhere has a peer on this machine, whose certificate this is.
fn is_for_this_machine(leaf: &Certificate, subject: &Subject, names: &Names) -> bool {
    let is_own = |host: &Host| leaf.covers(&host.san()) && names.addresses(host).into_iter().any(is_own_address);
    let mut peers = subject.settings.initial_cluster().unwrap_or_default().into_iter().flat_map(|peer| peer.urls);
    subject.locality == Locality::Elsewhere && peers.any(|url| is_own(&url.host))
}

/// Copies in `pki/` beside the member's file, as a cluster folder has them.
fn beside(subject: &Subject, paths: &Paths) -> Option<Paths> {
    let folder = subject.config.folder().join("pki");
    let copy = |(flag, path): (&&'static str, &Located<PathBuf>)| {
        Some((*flag, Located::new(folder.join(path.value.file_name()?), &path.location)))
    };
    let copies: Paths = paths.iter().filter_map(copy).collect();
    let (copy, named) = (main_path(&copies)?.canonicalize().ok()?, main_path(paths)?.canonicalize().ok());
    (Some(copy) != named).then_some(copies)
}

fn load(subject: &Subject, paths: &Paths, is_in_place: bool, check: &str, report: &mut Report) -> Pki {
    let (settings, mut faults) = (subject.settings, Vec::new());
    for flag in flags_in_use(settings).filter(|flag| !paths.contains_key(flag)) {
        match settings.text(flag).map(|path| (subject.config.runtime.storage(&path), path)) {
            Some((Storage::Image, path)) => {
                let message = format!("{} {} is on none of the container's mounts", settings.spell(flag), shown(&path));
                faults.push(
                    cert::FILE_MISSING.finding(message, "mount the folder that holds it").at(settings.place(flag)),
                );
            }
            _ => report.skip(check, "some are in a volume or a Secret, or their path is not known from the files"),
        }
    }
    let open = |flag: &str| {
        paths.get(flag).map(|path| PemFile::read(&path.value).named_by(&settings.spell(flag), &path.location))
    };
    let mut port = |side: Side| {
        let flags = side.flags();
        let mut pair = |certificate: &str, key: &str| {
            let (file, key_file) = (open(certificate)?, open(key)?);
            let (certificates, key) = load_pair(&file, &key_file, &mut faults);
            Some(Loaded { file, certificates: certificates?, key })
        };
        let (serving, calling) = (pair(flags.certificate, flags.key), pair(flags.caller_certificate, flags.caller_key));
        let ca = open(flags.ca).and_then(|file| {
            let certificates = file.ca_bundle().map_err(|finding| faults.push(finding)).ok()?;
            Some(Loaded { file, certificates, key: None })
        });
        faults.extend(open(flags.revocations).and_then(|file| file.bytes().err()));
        PortFiles { serving, calling, ca }
    };
    Pki { client: port(Side::Client), peer: port(Side::Peer), faults, is_in_place }
}
