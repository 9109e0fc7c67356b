//! Gets requests signed by a CA whose key is elsewhere: through a directory, a program, or both.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use host::files::{Batch, FileMode, LockMode};
use host::{Host, filter};
use jiff::Timestamp;
use kubeadm_config::certs::{Leaf, PemFile, Request, RequestDirectory, Signatures};
use operations::cluster_dir::ClusterDirectory;
use operations::round_trip::{RoundTrip, Signed, how_to_go_on};
use pki::Certificate;
use report::codes::change;
use report::{Failure, Finding, Findings, Location, Report, progress};
use serde_json::json;

/// The signer may ask for a password or a second factor.
const SIGNING_TIME: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default)]
pub struct Signing {
    pub directory: Option<PathBuf>,
    pub program: Option<PathBuf>,
}

pub struct Round<'a> {
    pub signatures: &'a Signatures,
    pub host: &'a dyn Host,
    /// This is the lifetime that a program is asked for.
    pub validity_hours: u32,
    pub dry_run: bool,
}

impl Signing {
    /// Returns None if no signer is named.
    pub fn begin(&self, host: &dyn Host) -> Result<Option<Rc<Signatures>>, Finding> {
        let keys = self
            .request_directory(host)?
            .map(|directory| directory.keys(host))
            .transpose()?;
        Ok((keys.is_some() || self.program.is_some()).then(|| Rc::new(Signatures::new(keys))))
    }

    fn request_directory(&self, host: &dyn Host) -> Result<Option<RequestDirectory>, Finding> {
        self.directory
            .as_ref()
            .map(|path| RequestDirectory::read(host, path))
            .transpose()
    }

    /// Returns true once every open request has a valid answer. Otherwise the report says what is
    /// awaited.
    pub fn obtain(
        &self,
        round: &Round,
        now: impl Fn() -> Timestamp,
        report: &mut Report,
    ) -> Result<bool, Failure> {
        let Round {
            signatures,
            host,
            dry_run,
            ..
        } = *round;
        let requests = signatures.open_requests();
        let directory = self.request_directory(host)?;
        let mut batch = Batch::default();
        let mut awaited = Vec::new();
        let mut found = Findings::default();
        for request in &requests {
            let Some(answer) = self.answer_to(request, directory.as_ref(), round, &mut batch)?
            else {
                awaited.push(request);
                continue;
            };
            match Signed::check(&answer, request, &requests, now()) {
                Ok(Signed { identity, findings }) => {
                    found.add(findings);
                    signatures.accept(&request.name, identity);
                }
                Err(fault) => found.add(fault.fatal()),
            }
        }
        report.accept(found)?;

        if let Some(directory) = &directory {
            let lock = if dry_run {
                None
            } else {
                Some(host.lock(&directory.path, LockMode::Refuse)?)
            };
            let changes = host.compare(&batch, now())?;
            if let Some(lock) = &lock {
                host.write(&changes, lock.directory())?;
            }
            report.act(changes.actions(), dry_run);
        }
        if !awaited.is_empty() {
            self.tell_awaited(&awaited, directory.as_ref(), report);
        }
        Ok(awaited.is_empty())
    }

    /// An answer in the directory comes first. The program's answer is kept there too, so that a
    /// rerun finds it.
    fn answer_to(
        &self,
        request: &Request,
        directory: Option<&RequestDirectory>,
        round: &Round,
        batch: &mut Batch,
    ) -> Result<Option<PemFile>, Finding> {
        let text = match directory {
            Some(directory) => {
                let trip = RoundTrip {
                    host: round.host,
                    directory,
                };
                let text = trip.send(request, batch)?;
                if let Some(answer) = trip.answer(request)? {
                    return Ok(Some(answer));
                }
                text
            }
            None => pki::signing_request(&request.profile, &request.key, None)?,
        };
        let Some(program) = &self.program else {
            return Ok(None);
        };
        if round.dry_run {
            return Ok(None);
        }
        let chain = sign(program, request, &text, round.validity_hours)?;
        if let Some(directory) = directory {
            batch.write(
                directory.named(&request.name, "crt"),
                chain.clone(),
                FileMode::Public,
            );
        }
        let title = format!(
            "the certificate that {} made for {}",
            program.display(),
            request.name
        );
        Ok(Some(PemFile::in_memory(program, chain).titled(title)))
    }

    fn tell_awaited(
        &self,
        awaited: &[&Request],
        directory: Option<&RequestDirectory>,
        report: &mut Report,
    ) {
        let names = text::list(awaited.iter().map(|request| &request.name));
        let message = format!(
            "waiting for signatures for {names}; the cluster and its directory are unchanged"
        );
        if let Some(program) = &self.program {
            report.add(change::AWAITING.finding(
                message,
                format!("without --dry-run, {} signs them", program.display()),
            ));
        } else if let Some(directory) = directory {
            report.add(
                change::AWAITING
                    .finding(message, how_to_go_on(directory))
                    .at(&Location::of_file(&directory.path)),
            );
        }
        let entry = |Request {
                         name, profile, cas, ..
                     }: &&Request| {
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

    /// Ends the round trip of each certificate that the cluster directory or a control plane now
    /// holds.
    pub fn clear(&self, cluster_dir: &ClusterDirectory, host: &dyn Host) -> Result<(), Finding> {
        let Some(directory) = self.request_directory(host)? else {
            return Ok(());
        };
        let is_in_use = |certificate: &Certificate| {
            cluster_dir.known.has_held(certificate)
                || cluster_dir
                    .control_plane
                    .client
                    .as_ref()
                    .is_some_and(|pair| pair.leaf == *certificate)
        };
        for name in directory.names() {
            let Ok(chain) = PemFile::read(host, &directory.named(&name, "crt")).certificates()
            else {
                continue;
            };
            let is_a_nodes = cluster_dir
                .control_planes
                .iter()
                .any(|node| name == format!("{}-{node}", Leaf::EtcdClient.name()));
            if is_a_nodes || chain.iter().any(is_in_use) {
                RoundTrip {
                    host,
                    directory: &directory,
                }
                .clear(&name)?;
            }
        }
        Ok(())
    }
}

fn sign(program: &Path, request: &Request, text: &[u8], hours: u32) -> Result<Vec<u8>, Finding> {
    let name = &request.name;
    progress::step(format!("running --sign-with for {name}"));
    let usages = Vec::from_iter(request.profile.usages.iter().map(ToString::to_string)).join(",");
    let variables = [
        ("CSR_NAME", name.clone()),
        ("CSR_USAGES", usages),
        ("CSR_HOURS", hours.to_string()),
    ];
    filter(program, &variables, text, SIGNING_TIME).map_err(|why| {
        change::SIGNER_FAILED.finding(
            format!(
                "{} did not sign the request for {name}: {why}",
                program.display()
            ),
            "read the program's output above, fix the cause, and run the same command again",
        )
    })
}
