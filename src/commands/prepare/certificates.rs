//! Finds what `certificatesDir` lacks, and issues it.

use host::files::{Batch, Changes, Lock};
use host::{Context, Depth, Host};
use kubeadm_config::certs::{Ca, CaState, CertificateWriter, Plan, RequestDirectory};
use kubeadm_config::kubeadm::config_argument;
use kubeadm_config::kubeadm::{ClusterConfig, NodeRole};
use observe::node_pki::NodePki;
use report::codes::cert;
use report::{Failure, Finding, Findings, Location, Report, Severity, Verb, Verdict};
use rules::node_pki;
use text::shell;

use super::preparation::PlannedNode;
use super::{Extent, Preparation};
use crate::commands::this_node::foreign_kubeconfigs;
use crate::commands::{Mode, apply};

const CHECK_NAME: &str = "the Kubernetes certificates";

/// This is what a node lacks. It exists only if every check has passed.
pub(super) struct Missing {
    plan: Plan,
    /// These are the files that were downloaded or have come back from a CA, and the requests that
    /// go out.
    new_files: Batch,
    awaits_kubeconfigs: bool,
    /// This is false if `--allow` has lifted an error in the directory.
    is_valid: bool,
}

impl Preparation<'_> {
    /// Checks `certificatesDir` as it will be with the new files. `verdict` is that of the earlier
    /// checks. Returns None if the directory is not looked at.
    pub(super) fn find_missing_certificates(
        &self,
        node: &PlannedNode,
        mut new_files: Batch,
        verdict: Verdict,
        report: &mut Report,
    ) -> Result<Option<Missing>, Failure> {
        let Context {
            host, depth, now, ..
        } = self.context;
        if *depth < Depth::Offline {
            report.add(depth.skips(Depth::Offline, CHECK_NAME));
            return verdict.require().map(|()| None);
        }
        if !self.config.is_valid {
            report.add(Findings::skipped(CHECK_NAME, "the config has errors"));
            return verdict.require().map(|()| None);
        }
        let facts = node.config.on(&**host);
        let after = self.context.after(&new_files);
        let mut pki = self.read_pki(
            &*after.host,
            node.cluster,
            self.request_directory()?.as_ref(),
        )?;
        if self.is_running && self.mode == Mode::Check {
            pki = pki.used_by(&node.pod, node.cluster, &*after.host);
        }
        let (mut findings, mut plan) = node_pki::examine(
            &pki,
            node.cluster,
            (node.role, &facts, &node.pod),
            self.requests,
            *now,
        );
        if self.is_running {
            // kubeadm is done making the kubeconfigs of a node that runs.
            findings.retain(|finding| !finding.is(&cert::KUBECONFIG_MISSING));
        }
        if self.extent != Extent::Node {
            // A script may bring them after kubeadm's certs phase.
            for finding in findings
                .iter_mut()
                .filter(|finding| finding.is(&cert::KUBECONFIG_MISSING))
            {
                finding.severity = Severity::Warning;
            }
        }
        let mut found = Findings::from(findings);
        let is_valid = !found.has_error();
        if is_valid {
            found.add(self.check_kubeconfigs(node.cluster, &*after.host));
        }
        if plan.cas.iter().any(|ca| !ca.leaves.is_empty())
            && let Some(shortfall) = facts.shortfall(&self.config.location)
        {
            // A check may run on another machine than the node.
            found.add(if self.mode == Mode::Check {
                shortfall.with_severity(Severity::Warning)
            } else {
                shortfall
            });
        }
        let verdict = verdict.and(report.weigh(found));

        // Without the key of the Kubernetes CA, kubeadm cannot make the kubeconfigs either.
        let mut found = Findings::default();
        let mut awaits_kubeconfigs = false;
        if let Some(ca) = kubernetes_ca_without_key(&plan) {
            let absent = pki.absent_kubeconfigs(node.role, node.cluster);
            awaits_kubeconfigs =
                !self.obtain_kubeconfigs(node, ca, &absent, &mut new_files, &mut found)?;
        }
        verdict.and(report.weigh(found)).require()?;

        plan.reused.retain(|path| !new_files.holds(path));
        Ok(Some(Missing {
            plan,
            new_files,
            awaits_kubeconfigs,
            is_valid,
        }))
    }

    /// Makes and writes what is missing. Returns true if the node now has everything, and awaits no
    /// signature.
    pub(super) fn issue(
        &self,
        node: &PlannedNode,
        missing: Option<Missing>,
        lock: Option<Lock>,
        report: &mut Report,
    ) -> Result<bool, Failure> {
        let Some(Missing {
            plan,
            new_files,
            awaits_kubeconfigs,
            is_valid,
        }) = missing
        else {
            return Ok(false);
        };
        // A check makes them too, in memory, to find a CA that may not sign them.
        let changes = self.make(
            node.cluster,
            &plan,
            self.request_directory()?.as_ref(),
            new_files,
        )?;
        if self.mode == Mode::Check {
            if is_valid {
                report.add(self.passed(node.cluster, &changes));
            }
            return Ok(false);
        }
        self.write(&plan, &changes, lock.as_ref(), report)?;
        if lock.is_none() {
            return Ok(false);
        }
        self.clear_used_requests(&changes)?;
        let awaits_leaves = plan
            .cas
            .iter()
            .any(|ca| !ca.leaves.is_empty() && matches!(ca.state, CaState::Keyless(_)));
        Ok(!awaits_leaves && !awaits_kubeconfigs)
    }

    /// A script may make kubelet.conf before the last of its certificates. Only an API server then
    /// shows a cluster.
    pub(super) fn read_pki(
        &self,
        host: &dyn Host,
        cluster: &ClusterConfig,
        requests: Option<&RequestDirectory>,
    ) -> Result<NodePki, Finding> {
        let mut pki = NodePki::read(host, cluster, requests)?;
        if self.extent != Extent::Node && !self.is_running {
            pki.sign_of_cluster = None;
        }
        Ok(pki)
    }

    /// A kubeconfig from another CA stops `kubeadm init`, and does no harm to a node that runs
    /// already.
    fn check_kubeconfigs(&self, cluster: &ClusterConfig, host: &dyn Host) -> Option<Finding> {
        let finding = foreign_kubeconfigs(cluster, host)?;
        let is_in_the_way =
            self.extent == Extent::Node && (self.mode != Mode::Check || !self.is_running);
        Some(if is_in_the_way {
            finding
        } else {
            finding.with_severity(Severity::Warning)
        })
    }

    /// Adds what the plan lacks to the batch, in memory.
    pub(super) fn make(
        &self,
        cluster: &ClusterConfig,
        plan: &Plan,
        requests: Option<&RequestDirectory>,
        mut batch: Batch,
    ) -> Result<Changes, Finding> {
        let Context { host, now, .. } = self.context;
        CertificateWriter {
            cluster,
            host: &**host,
            requests,
            now: *now,
            dry_run: self.mode != Mode::Write,
        }
        .write(plan, &mut batch)
        .map_err(|error| {
            Finding::from(error).at(&Location::of_file(host.resolve(&cluster.certificates_dir)))
        })?;
        Ok(host.compare(&batch, *now)?)
    }

    pub(super) fn write(
        &self,
        plan: &Plan,
        changes: &Changes,
        lock: Option<&Lock>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        report.act(
            plan.reused
                .iter()
                .map(|path| Verb::Reused.of(path.display())),
            false,
        );
        apply(changes, lock, self.context, report)
    }

    fn passed(&self, cluster: &ClusterConfig, changes: &Changes) -> Findings {
        let directory = self.context.host.resolve(&cluster.certificates_dir);
        Findings::passed(match changes.writes().count() {
            0 => format!("{} is complete and valid", directory.display()),
            missing => format!(
                "{} has no fault; prepare would write {}",
                directory.display(),
                text::count(missing, "file")
            ),
        })
    }

    pub(super) fn say_what_comes_next(&self, role: NodeRole, report: &mut Report) {
        if self.extent != Extent::Node {
            return;
        }
        let verb = if role == NodeRole::Join {
            "join"
        } else {
            "init"
        };
        let next = if self.config.is_file {
            format!(
                "kubeadm {verb} --config {}",
                shell(config_argument(&self.config.location))
            )
        } else {
            // The arguments hold a token and a key.
            format!("kubeadm {verb} ARGUMENTS")
        };
        report.say(if self.config.is_file {
            format!("The certificates are ready. Next: {next}")
        } else {
            format!("The certificates are ready. Next, run kubeadm {verb} with the same arguments.")
        });
        report.set("next", next);
    }
}

fn kubernetes_ca_without_key(plan: &Plan) -> Option<&pki::Certificate> {
    plan.cas.iter().find_map(|planned| match &planned.state {
        CaState::Keyless(certificate) if planned.ca == Ca::Kubernetes => Some(certificate),
        _ => None,
    })
}
