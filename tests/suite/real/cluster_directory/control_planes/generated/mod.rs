//! Seeded second control planes: how each joins, what is then done to it, and a renewal while it
//! runs. The verdict of `check` on both nodes must agree with the two real API servers, and a no
//! must name the fault that the node was given.
//!
//! `KUBEADM_ETCD_SEEDS=FIRST..END` runs other seeds than the usual few.

mod changes;

use lab::{Dice, Run, project_file, wait_until};

use super::super::network::address;
use super::{BOTH, CONFIG, Kubernetes, PROVIDERS};
use changes::{Change, FAULTS, SOUND};

/// These are the shell functions that the changes use.
const PRELUDE: &str = include_str!("prelude.sh");

#[derive(Clone, Copy, Debug)]
enum Join {
    /// By `upload-certs` and `prepare`.
    FromSecret,
    CopyAndPrepare,
    CopyAndKubeadm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Renewal {
    None,
    ByKubeadm,
    Ours,
    OursWithRestart,
}

struct Plan {
    join: Join,
    changes: Vec<&'static Change>,
    renewal: Renewal,
}

impl Plan {
    /// Half of the seeds have a fault.
    fn of(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let mut changes = vec![&SOUND[dice.below(SOUND.len())]];
        if dice.one_in(2) {
            changes.insert(0, &FAULTS[dice.below(FAULTS.len())]);
        }
        Self {
            join: dice.pick(&[
                Join::FromSecret,
                Join::FromSecret,
                Join::CopyAndPrepare,
                Join::CopyAndKubeadm,
            ]),
            changes,
            renewal: dice.pick(&[
                Renewal::None,
                Renewal::None,
                Renewal::ByKubeadm,
                Renewal::Ours,
                Renewal::OursWithRestart,
            ]),
        }
    }

    fn causes(&self) -> Vec<&'static str> {
        self.changes
            .iter()
            .flat_map(|change| change.causes)
            .copied()
            .collect()
    }

    /// A restart waits for a node to work, which it will only if nothing but expiry is wrong. It also
    /// needs the kubelet's service, which runs only in scripts/test-hosts.
    fn is_cured_by_renewal(&self) -> bool {
        let has_kubelet = self
            .changes
            .iter()
            .any(|change| change.script.contains("kubeconfig kubelet"));
        !has_kubelet && self.causes().iter().all(|cause| *cause == "cert-expired")
    }
}

/// The first node serves every seed. The second is made again each time.
struct Game(Kubernetes);

impl Game {
    fn new() -> Self {
        let cluster = Kubernetes::with_first_node();
        cluster.upload().succeeds();
        cluster.request(
            "cp1",
            r#"--json '{"metadata": {"name": "judge"}}'"#,
            "/api/v1/namespaces/kube-public/serviceaccounts",
        );
        cluster.on("cp2", "cp -a /etc/kubernetes /etc/pristine");
        Self(cluster)
    }

    fn on_second(&self, script: &str) {
        self.0.on("cp2", &format!("{PRELUDE}\n{script}"));
    }

    fn join(&self, join: Join) {
        let cluster = &self.0;
        let copy = || {
            cluster.sh(&format!(
                "cd hosts/cp1; cp -p .{PROVIDERS} etc/kubernetes/pki/{{ca,front-proxy-ca,sa}}.* ../cp2/etc/kubernetes/pki"
            ))
        };
        match join {
            Join::FromSecret => drop(cluster.prepare_join().succeeds()),
            Join::CopyAndPrepare => {
                copy();
                cluster
                    .product(&format!("prepare --ssh {{cp2}} --config {CONFIG}"))
                    .succeeds();
            }
            Join::CopyAndKubeadm => {
                copy();
                self.on_second("phase certs all");
            }
        }
    }

    fn start(&self, changes: &[&Change]) {
        let scripts: Vec<_> = changes.iter().map(|change| change.script).collect();
        self.on_second(&format!(
            "kubeconfigs\nphase control-plane apiserver\n{}\nkubelet kube-apiserver",
            scripts.join("\n")
        ));
        self.settle();
    }

    /// Waits until the second API server is ready, has ended, or logs why it never will be ready.
    fn settle(&self) {
        let answers = |flags: &str| {
            let arguments = format!("-sfk -m 10 {flags} https://{}:6443/readyz", address("cp2"));
            Run::of(&mut self.0.command("curl", &arguments)).status == Some(0)
        };
        wait_until("the second API server is ready or has failed", || {
            std::thread::sleep(std::time::Duration::from_millis(400));
            let log = self.0.get("cp2", "/var/lib/stand-ins/kube-apiserver.log");
            let is_stuck = log.contains("Serving securely")
                && log.matches("unable to transform key").count() > 2;
            is_stuck
                || self.0.path("hosts/cp2/var/log/pods").exists()
                || (log.contains("Serving securely")
                    && (answers("--cert admin.pem") || answers("")))
        });
    }

    /// Tells whether a renewal of ours has said that it worked.
    fn renew(&self, plan: &Plan) -> bool {
        let by_us = |flags: &str| {
            self.0
                .product(&format!("renew --ssh {{cp2}} {flags}"))
                .status
                == Some(0)
        };
        match plan.renewal {
            Renewal::None => false,
            Renewal::ByKubeadm => {
                self.on_second("kubeadm certs renew all --config kubeadm.yaml || true; sleep 1");
                false
            }
            Renewal::OursWithRestart if plan.is_cured_by_renewal() => {
                assert!(by_us("--restart"), "the renewal failed");
                true
            }
            Renewal::Ours | Renewal::OursWithRestart => {
                by_us("");
                // The API server reads its new serving certificate by itself.
                std::thread::sleep(std::time::Duration::from_secs(1));
                false
            }
        }
    }

    /// The error is the first thing that does not work.
    fn judge(&self) -> Result<(), String> {
        let script = project_file("tests/stand-ins/judge-control-planes");
        let run = Run::of(
            &mut self
                .0
                .command(script, &format!("{} {}", address("cp1"), address("cp2"))),
        );
        match run.status {
            Some(0) => Ok(()),
            Some(3) => Err(run.stdout.trim().to_owned()),
            _ => panic!("{run}"),
        }
    }

    fn reset(&self) {
        self.on_second("reset");
        // The second node may have stored what the first cannot read, and has left its lease.
        let address = address("cp2");
        for key in [
            "/registry/secrets/kube-public/".to_owned(),
            format!("/registry/masterleases/{address}"),
        ] {
            self.0.etcdctl(&format!("del --prefix {key}")).succeeds();
        }
    }

    /// The error is the story of a disagreement.
    fn play(&self, name: &str, plan: &Plan) -> Result<(), String> {
        self.join(plan.join);
        self.start(&plan.changes);
        let is_promised = self.renew(plan);
        // Ours comes first, because the judge writes to etcd.
        let ours = self.0.product(&format!("check {BOTH} --timeout 30s"));
        let truth = self.judge();
        self.reset();

        let names = |severity| {
            ours.codes(severity)
                .iter()
                .any(|code| plan.causes().contains(code))
        };
        let agrees = match truth {
            Ok(()) => {
                let needs_warning = plan.renewal == Renewal::None && !plan.causes().is_empty();
                ours.status == Some(0) && (!needs_warning || names("warning"))
            }
            Err(_) => !is_promised && ours.status == Some(1) && names("error"),
        };
        let changes: Vec<_> = plan.changes.iter().map(|change| change.name).collect();
        let story = format!(
            "{name}: {:?}, {changes:?}, renewal {:?}: {truth:?}; errors {:?}, warnings {:?}",
            plan.join,
            plan.renewal,
            ours.codes("error"),
            ours.codes("warning")
        );
        println!("{} {story}", if agrees { "agrees" } else { "DIFFERS" });
        if agrees {
            Ok(())
        } else {
            Err(format!(
                "{story}\n{:#?}",
                ours.fields("findings", "message")
            ))
        }
    }

    fn play_all(plans: impl Iterator<Item = (String, Plan)>) {
        let game = Self::new();
        let disagreements: Vec<_> = plans
            .filter_map(|(name, plan)| game.play(&name, &plan).err())
            .collect();
        assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    }
}

#[test]
fn check_agrees_with_two_api_servers() {
    Game::play_all(lab::seeds(0..4).map(|seed| (format!("seed {seed}"), Plan::of(seed))));
}

#[test]
#[ignore = "it starts an API server for each fault; scripts/test-long runs it"]
fn each_fault_alone_is_named() {
    let alone = |fault: &'static Change| Plan {
        join: Join::FromSecret,
        changes: vec![fault],
        renewal: Renewal::None,
    };
    Game::play_all(
        FAULTS
            .iter()
            .map(|fault| ("alone".to_owned(), alone(fault))),
    );
}
