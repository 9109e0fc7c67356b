//! Chooses a node's certificates, checks their successors, and writes them.

use std::collections::BTreeSet;
use std::time::Duration;

use host::Context;
use host::files::Batch;
use jiff::SignedDuration;
use kubeadm_config::certs::Leaf;
use observe::external_etcd::ExternalEtcd;
use observe::node_certificates::NodeCertificate;
use pki::Certificate;
use report::codes::{cert, cluster, general};
use report::{Failure, Finding, Findings, Report, Severity, value_or_report};
use rules::{api_server, etcd_files, renewal};
use text::shell;

use super::issuing::{Issuer, Manner, Method};
use super::restart::Restart;
use crate::commands::this_node::ThisNode;
use crate::commands::{Mode, apply};

pub struct Renewal<'a> {
    pub node: &'a ThisNode,
    pub context: &'a Context,
    pub method: Method,
    pub manner: Manner,
    pub mode: Mode,
    /// A certificate that lasts longer than this is left alone.
    pub only_within: Option<SignedDuration>,
    /// With this, the components are restarted, and each may take so long to come back.
    pub restart_wait: Option<Duration>,
}

impl Renewal<'_> {
    /// `name` is a certificate's, or `all`.
    pub async fn run(&self, name: &str, report: &mut Report) -> Result<(), Failure> {
        let Self { node, context, .. } = self;
        let mut found = Findings::default();
        let directory = context.host.resolve(&node.cluster.certificates_dir);
        let lock = self.mode.lock(&directory, context, &mut found);

        // Make the new certificates in memory, and try the one for etcd.
        let held = self.certificates_named(name, &mut found)?;
        let issuer = Issuer {
            node,
            context,
            method: &self.method,
            manner: self.manner,
        };
        let is_one_of_all = name == "all" || self.manner == Manner::Kubeadms;
        let mut batch = Batch::default();
        let mut renewed = Vec::new();
        for old in held.iter().filter(|old| self.is_due(old, name)) {
            match issuer.issue(old, is_one_of_all, &mut batch, &mut found) {
                Ok(true) => renewed.push(old),
                Ok(false) => {}
                Err(finding) => found.add(finding.fatal()),
            }
        }
        if let Some(old) = renewed.iter().find(|old| old.leaf == Leaf::EtcdClient) {
            found.add(self.try_on_etcd(old, &context.after(&batch)).await);
        }
        let restart = match self.restart_wait {
            Some(wait) => {
                let restart = Restart {
                    node,
                    context,
                    held: &held,
                    renewed: &renewed,
                    notice: self.only_within,
                    wait,
                };
                let plan = value_or_report(restart.plan(&batch).await, &mut found.list);
                plan.map(|plan| (restart, plan))
            }
            None => None,
        };

        // A timer must renew what it can, and then fail for the rest.
        let is_left_to_expire = |finding: &mut Finding| {
            self.only_within.is_some()
                && finding.is(&cluster::RENEW_NEEDS_CA)
                && !finding.is_error()
        };
        let left_to_expire: Vec<_> = found.list.extract_if(.., is_left_to_expire).collect();
        let lacks_a_ca = found
            .list
            .iter()
            .any(|finding| finding.is(&cluster::RENEW_NEEDS_CA));
        report.accept(found)?;
        if batch.0.is_empty() && (self.only_within.is_none() || held.is_empty()) {
            return self.nothing_to_renew(name, lacks_a_ca, report);
        }

        let changes = context.host.compare(&batch, context.now)?;
        apply(&changes, lock.as_ref(), context, report)?;
        drop(lock);
        match restart {
            Some((restart, plan)) => restart.run(plan, self.mode, report).await?,
            None => self.say_what_to_restart(&renewed, report),
        }
        self.say_next(&renewed, &batch, left_to_expire, report);
        Ok(())
    }

    fn certificates_named(
        &self,
        name: &str,
        found: &mut Findings,
    ) -> Result<Vec<NodeCertificate>, Finding> {
        let ThisNode { cluster, pod, .. } = self.node;
        let mut held = Vec::new();
        for leaf in self.leaves_named(name)? {
            match NodeCertificate::find(leaf, cluster, pod, &*self.context.host) {
                Ok(Some(certificate)) => held.push(certificate),
                Ok(None) if leaf == Leaf::Kubelet => {}
                Ok(None) => found.add(Findings::skipped(
                    leaf.name(),
                    "this node has none for this config",
                )),
                Err(unreadable) => found.add(unreadable.fatal()),
            }
        }
        Ok(held)
    }

    fn leaves_named(&self, name: &str) -> Result<Vec<Leaf>, Finding> {
        let mut known = Leaf::of_node(&self.node.cluster, &self.node.pod);
        known.extend((self.manner == Manner::Ours).then_some(Leaf::Kubelet));
        let named: Vec<_> = known
            .iter()
            .copied()
            .filter(|leaf| name == "all" || leaf.name() == name)
            .collect();
        let is_known_to_kubeadm =
            self.manner == Manner::Kubeadms && Leaf::renewable().any(|leaf| leaf.name() == name);
        if named.is_empty() && !is_known_to_kubeadm {
            let fix = format!(
                "name all, or one of {}",
                text::list(known.iter().map(|leaf| leaf.name()))
            );
            return Err(
                general::USAGE.finding(format!("this node has no certificate named {name}"), fix)
            );
        }
        Ok(named)
    }

    /// The kubelet's own certificate is left to the kubelet for as long as that can renew it.
    fn is_due(&self, held: &NodeCertificate, name: &str) -> bool {
        let notice = if held.renews_itself() && name == "all" {
            Some(SignedDuration::ZERO)
        } else {
            self.only_within
        };
        let left = |old: Certificate| old.not_after.duration_since(self.context.now);
        // One that cannot be read goes on, so that the reason is reported.
        match (notice, held.leaf_certificate()) {
            (Some(notice), Some(old)) => left(old) <= notice,
            (Some(_), None) => !(held.renews_itself() && name == "all"),
            (None, _) => true,
        }
    }

    /// `after` is the node as it will be with the new certificate.
    async fn try_on_etcd(&self, old: &NodeCertificate, after: &Context) -> Findings {
        let Some(etcd) = ExternalEtcd::observe(&self.node.cluster, &self.node.pod, after).await
        else {
            return Findings::default();
        };
        let mut found = renewal::of_trial(old, &etcd);
        if !found.has_error() {
            found.add(etcd_files::check(&etcd, after.now));
        }
        found
    }

    fn nothing_to_renew(
        &self,
        name: &str,
        lacks_a_ca: bool,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let fix = "run this on the node that has the certificate, or make it with prepare";
        let nothing =
            cert::FILE_MISSING.finding(format!("this node has nothing to renew for {name}"), fix);
        match self.manner {
            Manner::Ours => Err(nothing.into()),
            Manner::Kubeadms if lacks_a_ca => Ok(()),
            Manner::Kubeadms => report.accept(nothing.with_severity(Severity::Warning)),
        }
    }

    fn say_what_to_restart(&self, renewed: &[&NodeCertificate], report: &mut Report) {
        let components: BTreeSet<_> = renewed
            .iter()
            .filter_map(|old| old.leaf.component())
            .collect();
        report.set("restart", &components);
        if self.mode != Mode::Write || components.is_empty() {
            return;
        }
        report.say(format!("Restart {} on this node:", text::list(&components)));
        for component in components {
            let line = api_server::restart(component).line(&report.route);
            report.say(format!("  {line}"));
        }
    }

    fn say_next(
        &self,
        renewed: &[&NodeCertificate],
        batch: &Batch,
        left_to_expire: Vec<Finding>,
        report: &mut Report,
    ) {
        if let Some(notice) = self.only_within
            && batch.0.is_empty()
            && left_to_expire.is_empty()
        {
            report.add(Findings::passed(format!(
                "no certificate expires within {}",
                text::span(notice)
            )));
        }
        if self.mode != Mode::Write {
            return report.add(left_to_expire);
        }
        report.add(Findings::from_iter(
            left_to_expire
                .into_iter()
                .map(|finding| finding.with_severity(Severity::Error)),
        ));
        if let Method::Request(directory) = &self.method {
            let install = self
                .node
                .pod
                .command(&["renew", "NAME", "--signed", "CERTIFICATE"]);
            report.say(format!(
                "Have each request in {} signed, then run: {}",
                shell(directory.path.display()),
                install.line(&report.route)
            ));
        }
        if renewed.iter().any(|old| old.leaf == Leaf::Admin) {
            report.say("Copy admin.conf again to wherever it is used, such as ~/.kube/config.");
        }
    }
}
