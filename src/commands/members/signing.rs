//! Gets requests signed by a CA whose key is elsewhere: through a folder, a program, or both.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use host::files::{Batch, FileMode, LockMode};
use host::{Host, filter};
use kubeadm_config::certs::{Leaf, PemFile, Request, RequestFolder, Signatures};
use operations::site::Site;
use report::codes::change;
use report::{Finding, Location, Report, progress};
use rules::signed;
use text::shell;

/// The signer may ask for a password or a second factor.
const SIGNING_TIME: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default)]
pub struct Signing {
    pub folder: Option<PathBuf>,
    pub program: Option<PathBuf>,
}

pub struct Round<'a> {
    pub signatures: &'a Signatures,
    pub host: &'a dyn Host,
    /// The lifetime that a program is asked for.
    pub validity_hours: u32,
    pub dry_run: bool,
}

impl Signing {
    /// None if no signer is named.
    pub fn begin(&self, host: &dyn Host) -> Result<Option<Rc<Signatures>>, Finding> {
        let keys = self.folder.as_ref().map(|folder| RequestFolder::read(host, folder).keys(host)).transpose()?;
        Ok((keys.is_some() || self.program.is_some()).then(|| Rc::new(Signatures::new(keys))))
    }

    /// True once every open request has a sound answer. Otherwise the report says what is awaited, or what is wrong.
    pub fn obtain(&self, round: &Round, now: impl Fn() -> Timestamp, report: &mut Report) -> Result<bool, Finding> {
        let Round { signatures, host, dry_run, .. } = *round;
        let (requests, mut batch, mut awaited) = (signatures.open_requests(), Batch::default(), Vec::new());
        let folder = RequestFolder::read(host, self.folder.as_deref().unwrap_or(Path::new("")));
        for request @ Request { name, .. } in &requests {
            let (path, text) = folder.request(name, &request.profile, &request.key)?;
            let is_current = self.folder.is_some() && host.read(&path).is_ok_and(|earlier| earlier == text);
            let is_previous = |file: &PemFile| {
                file.certificates().is_ok_and(|chain| request.previous.as_ref().is_some_and(|old| chain.contains(old)))
            };
            let returned = is_current.then(|| PemFile::read(host, &folder.named(name, "crt")));
            let answer = match (returned.filter(|file| !file.is_missing() && !is_previous(file)), &self.program) {
                (None, Some(program)) if !dry_run => {
                    let chain = sign(program, request, &text, round.validity_hours)?;
                    batch.write(folder.named(name, "crt"), chain.clone(), FileMode::Public);
                    let title = format!("the certificate that {} made for {name}", program.display());
                    Some(PemFile::in_memory(program, chain).titled(title))
                }
                (returned, _) => returned,
            };
            if request.has_new_key {
                batch.write(folder.named(name, "key"), request.key.pem(), FileMode::Private);
            }
            batch.write(&path, text, FileMode::Public);
            match answer.map(|file| signed::judge(&file, request, &requests, now())) {
                Some(Ok((identity, findings))) => {
                    report.add(findings);
                    signatures.accept(name, identity);
                }
                Some(Err(fault)) => report.add(fault.fatal()),
                None => awaited.push(request),
            }
        }
        if report.failed() {
            return Ok(false);
        }
        if let Some(path) = &self.folder {
            let lock = (!dry_run).then(|| host.lock(path, LockMode::Refuse)).transpose()?;
            let changes = host.compare(&batch, now())?;
            lock.map(|lock| host.write(&changes, lock.folder())).transpose()?;
            report.act(changes.actions(), dry_run);
        }
        if !awaited.is_empty() {
            self.tell_awaited(&awaited, &folder, report);
        }
        Ok(awaited.is_empty())
    }

    fn tell_awaited(&self, awaited: &[&Request], folder: &RequestFolder, report: &mut Report) {
        let names = text::list(awaited.iter().map(|request| &request.name));
        let message = format!("awaiting signatures for {names}; the cluster and its folder are unchanged");
        report.add(match &self.program {
            Some(program) => change::AWAITING.finding(message, format!("without --dry-run, {} signs them", program.display())),
            None => {
                let fix = format!(
                    "have each NAME.csr in {} signed, save the result beside it as NAME.crt, and run this command again",
                    shell(folder.path.display())
                );
                change::AWAITING.finding(message, fix).at(&Location::of_file(&folder.path))
            }
        });
        let entry = |Request { name, profile, cas, .. }: &&Request| {
            json!({
                "name": name,
                "ca": cas.first().map(|ca| ca.subject.text()),
                "sans": Vec::from_iter(profile.sans.iter().map(ToString::to_string)),
                "usages": Vec::from_iter(profile.usages.iter().map(ToString::to_string)),
            })
        };
        report.set("awaiting", awaited.iter().map(entry).collect::<Vec<_>>());
        report.set("done", false);
    }

    /// Removes the requests and keys that the cluster folder now holds, and moves their answers to `used/`.
    pub fn clear(&self, site: &Site, host: &dyn Host) -> Result<(), Finding> {
        let Some(folder) = self.folder.as_ref().map(|path| RequestFolder::read(host, path)) else { return Ok(()) };
        let client = Leaf::EtcdClient.name();
        for name in folder.names() {
            let answer = folder.named(&name, "crt");
            let Ok(chain) = PemFile::read(host, &answer).certificates() else { continue };
            let is_in_use = |certificate| {
                site.known.has_held(certificate)
                    || site.control_plane.client.as_ref().is_some_and(|pair| pair.leaf == *certificate)
            };
            let is_a_nodes = site.control_planes.iter().any(|node| name == format!("{client}-{node}"));
            if is_a_nodes || chain.iter().any(is_in_use) {
                ["csr", "key"].iter().try_for_each(|extension| host.remove(&folder.named(&name, extension)))?;
                host.rename(&answer, &host.unused_path(&folder.path.join("used").join(&name), ".crt"))?;
            }
        }
        Ok(())
    }
}

fn sign(program: &Path, request: &Request, text: &[u8], hours: u32) -> Result<Vec<u8>, Finding> {
    let name = &request.name;
    progress::step(format!("running --sign-with for {name}"));
    let usages = Vec::from_iter(request.profile.usages.iter().map(ToString::to_string)).join(",");
    let variables = [("CSR_NAME", name.clone()), ("CSR_USAGES", usages), ("CSR_HOURS", hours.to_string())];
    filter(program, &variables, text, SIGNING_TIME).map_err(|why| {
        change::SIGNER_FAILED.finding(
            format!("{} did not sign the request for {name}: {why}", program.display()),
            "read the program's output above, fix the cause, and run the same command again",
        )
    })
}
