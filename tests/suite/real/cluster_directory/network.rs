//! Hosts with a real sshd each, in a network of the test's own. The operator's machine is one more,
//! with the directory `c`.

use std::ops::Deref;
use std::process::Command;

use lab::{Lab, Process, Run, path_with_etcd, project_file, tool, wait_until};
use serde_json::json;

pub const ADMINS: &str = "kubeadm:cluster-admins";
pub const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const NAMES: [&str; 8] = ["a", "b", "c", "d", "cp1", "cp2", "e", "f"];

pub struct Network {
    /// Declared first: everything on every host ends with it.
    first_process: Process,
    release: &'static str,
    lab: Lab,
}

pub fn address(host: &str) -> String {
    format!(
        "192.0.2.{}",
        11 + NAMES.iter().position(|name| *name == host).unwrap()
    )
}

impl Deref for Network {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Network {
    /// Each host has real etcd, kubeadm and kube-apiserver on its PATH, and nothing else is set up.
    pub fn new(hosts: &[&str]) -> Self {
        Self::with_etcd(lab::etcd_release(), hosts)
    }

    /// As [`Self::new`], for a test that is about one release of etcd.
    pub fn with_etcd(release: &'static str, hosts: &[&str]) -> Self {
        let lab = Lab::new();
        let etcd = format!("etcd-{release}");
        for host in hosts {
            let bin = lab.path(format!("hosts/{host}/usr/local/bin"));
            std::fs::create_dir_all(&bin).unwrap();
            let programs = [
                ("etcd", etcd.as_str(), "etcd"),
                ("kubeadm", "kubernetes-1.34", "kubeadm"),
                ("kubeadm-1.30", "kubernetes-1.30", "kubeadm"),
                ("kube-apiserver", "kubernetes-1.34", "kube-apiserver"),
                (
                    "kube-controller-manager",
                    "kubernetes-1.34",
                    "kube-controller-manager",
                ),
            ];
            for (name, release, program) in programs {
                std::os::unix::fs::symlink(
                    tool(release, program).canonicalize().unwrap(),
                    bin.join(name),
                )
                .unwrap();
            }
        }
        let sshd = lab.sh(
            "PATH=$PATH:/usr/sbin:/sbin; command -v sshd || { echo 'install openssh-server' >&2; \
             exit 1; }",
        );
        let mut command = lab.command(
            "unshare",
            "--map-root-user --net --pid --mount-proc --kill-child",
        );
        command
            .arg(project_file("tests/stand-ins/network"))
            .args(hosts.iter().map(|host| format!("{host}={}", address(host))));
        command.env("SSHD", sshd.trim()).env(
            "PATH",
            format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()),
        );
        let mut first_process = Process::spawn(&mut command, lab.path("network.log"));
        wait_until("the hosts are up", || {
            assert!(
                !first_process.has_exited() && first_process.log().is_empty(),
                "{}",
                first_process.log()
            );
            lab.path("ready").exists()
        });
        Self {
            first_process,
            release,
            lab,
        }
    }

    /// A program on the operator's machine.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
        let id = self.first_process.id();
        let enter = format!(
            "--target {id} --user --net --mount --pid=/proc/{id}/ns/pid_for_children \
             --preserve-credentials --wd"
        );
        let mut command = self.lab.command("nsenter", &enter);
        command.arg(program).args(shlex::split(arguments).unwrap());
        command
    }

    /// kubeadm-etcd, with a host's name in braces for its address.
    pub fn product(&self, arguments: &str) -> Run {
        Run::of(
            self.command(lab::program(), &format!("{} -o json", expand(arguments)))
                .env("PATH", path_with_etcd(self.release)),
        )
    }

    /// Returns a shell on the operator's machine, which has kubeadm-etcd and etcd's programs.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = self.command("sh", "-c");
        shell.arg(script).env("PATH", path_with_etcd(self.release));
        shell
    }

    pub fn attempt(&self, arguments: &str) -> Run {
        self.product(&format!("members {arguments} --dir c --yes --ssh"))
    }

    /// Runs the command of a finding's fix as it is printed, on the operator's machine, and answers
    /// its question with yes.
    #[track_caller]
    pub fn apply_fix(&self, finding: &serde_json::Value) {
        let line = finding["command"]
            .as_str()
            .unwrap_or_else(|| panic!("no command in {finding}"));
        assert!(finding["fix"].as_str().unwrap().contains(line));
        Run::with_input(&mut self.shell(line), b"y\n").succeeds();
    }

    #[track_caller]
    pub fn change(&self, arguments: &str) -> Run {
        let run = self.attempt(arguments).succeeds();
        assert_eq!(run.json["done"], true, "{run}");
        run
    }

    /// A script that must succeed, as root on a host.
    #[track_caller]
    pub fn on(&self, host: &str, script: &str) -> String {
        let mut ssh = self.command("ssh", &format!("{} sudo -n sh -eu", address(host)));
        Run::with_input(&mut ssh, expand(script).as_bytes())
            .succeeds()
            .stdout
    }

    /// Ends every process of a host at once, its sshd included.
    pub fn cut_power(&self, host: &str) {
        Run::with_input(
            &mut self.command("ssh", &format!("{} sudo -n sh", address(host))),
            b"kill -9 -1",
        );
        wait_until("the host is off", || !self.takes_logins(host));
    }

    /// Boots a host, which starts its enabled units.
    pub fn power_on(&self, host: &str) {
        self.put(host, "/power-on", "");
        wait_until("the host is up", || self.takes_logins(host));
    }

    fn takes_logins(&self, host: &str) -> bool {
        Run::of(&mut self.command("ssh", &format!("{} true", address(host)))).status == Some(0)
    }

    /// Runs a command on the operator's machine, with root's rights over its network.
    pub fn sh_with_network(&self, command: &str) {
        Run::of(&mut self.command("env", command)).succeeds();
    }

    /// Leaves the operator's machine no way to the hosts but their sshd.
    pub fn allow_only_ssh(&self) {
        for rule in [
            "priority 1 dport 2222 lookup main",
            "priority 2 to 192.0.2.0/24 prohibit",
        ] {
            Run::of(&mut self.command("ip", &format!("rule add {rule}"))).succeeds();
        }
    }

    pub fn allow_all_ports(&self) {
        Run::of(&mut self.command("ip", "rule del priority 2")).succeeds();
    }

    /// Runs a command with the rights that a host's root would have over its network and its
    /// mounts.
    pub fn in_namespaces_of(&self, host: &str, command: &str) {
        let script = format!(
            "-c 'nsenter --target $(pgrep -o -f \"network --boot {host}$\") --net --mount {}'",
            expand(command)
        );
        Run::of(&mut self.command("sh", &script)).succeeds();
    }

    /// Adds a line to the config of every sshd, from the next login on.
    pub fn configure_sshd(&self, line: &str) {
        self.write("sshd_config", self.read("sshd_config") + line + "\n");
        self.restart_sshd();
    }

    fn restart_sshd(&self) {
        Run::of(&mut self.command("pkill", "-HUP -f ^sshd:.*listener")).succeeds();
        for host in NAMES
            .iter()
            .filter(|host| self.path(format!("hosts/{host}")).exists())
        {
            wait_until("sshd has read its config", || {
                self.get(host, "/sshd.log").contains("SIGHUP") && self.takes_logins(host)
            });
        }
    }

    /// Adds lines to the operator's ssh config, before those that it has.
    pub fn configure_ssh(&self, lines: &str) {
        let file = "operator/etc/ssh/ssh_config";
        self.write(
            file,
            format!("{}\nHost *\n{}", expand(lines), self.read(file)),
        );
    }

    /// Bootstraps and starts a cluster that is quick to test with. `members` are the hosts' names.
    #[track_caller]
    pub fn bootstrap(&self, members: &[&str], flags: &str) -> Run {
        let members: Vec<_> = members
            .iter()
            .map(|name| format!("{name}={}", address(name)))
            .collect();
        let usual =
            "--ssh --algorithm ECDSA-P256 --set unsafe-no-fsync=true --kubernetes-version 1.34.3";
        self.product(&format!(
            "members bootstrap --dir c --member {} {usual} {} {flags}",
            members.join(","),
            lab::Etcd::QUICK_SETTINGS
        ))
        .succeeds()
    }

    /// Returns the value of a key, once the cluster serves.
    pub fn value_of(&self, key: &str) -> String {
        self.etcdctl(&format!(
            "get {key} --print-value-only --command-timeout 60s"
        ))
        .succeeds()
        .stdout
        .trim()
        .to_owned()
    }

    /// Runs a change, and kills it as soon as its journal passes the test. Returns None if it was
    /// killed.
    pub fn run_until(
        &self,
        program: &str,
        arguments: &str,
        mut is_the_end: impl FnMut(&serde_json::Value) -> bool,
    ) -> Option<Run> {
        let call = format!(
            r#"-c 'echo $$ >product.pid; exec "$@" 2>product.log' - {program} members {} --dir c --yes --ssh -o json"#,
            expand(arguments)
        );
        let mut command = self.command("sh", &call);
        let mut child = command
            .env("PATH", path_with_etcd(self.release))
            .stdout(std::fs::File::create(self.path("product.json")).unwrap())
            .spawn()
            .unwrap();
        let journal = || {
            std::fs::read_to_string(self.path("c/change.json"))
                .ok()?
                .parse::<serde_json::Value>()
                .ok()
        };
        while child.try_wait().unwrap().is_none() {
            if journal().is_some_and(|journal| journal["finished"] == false && is_the_end(&journal))
            {
                self.command(
                    "bash",
                    &format!("-c 'kill -9 {}'", self.read("product.pid")),
                )
                .status()
                .unwrap();
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        let run = Run::from(std::process::Output {
            status: child.wait().unwrap(),
            stdout: self.read("product.json").into(),
            stderr: self.read("product.log").into(),
        });
        run.json.is_object().then_some(run)
    }

    /// Writes a file on a host.
    pub fn put(&self, host: &str, path: &str, text: &str) {
        self.write(&format!("hosts/{host}{path}"), expand(text));
    }

    pub fn get(&self, host: &str, path: &str) -> String {
        self.read(&format!("hosts/{host}{path}"))
    }

    pub fn logins(&self, host: &str) -> usize {
        self.get(host, "/sshd.log")
            .matches("Accepted publickey")
            .count()
    }

    /// Real etcdctl, with the directory's endpoints and client files.
    pub fn etcdctl(&self, arguments: &str) -> Run {
        let config = self.read("c/control-plane/kubeadm.yaml");
        let endpoints = config
            .split('"')
            .filter(|text| text.starts_with("http"))
            .collect::<Vec<_>>()
            .join(",");
        self.call(&endpoints, arguments)
    }

    /// As [`Self::etcdctl`], at one member alone.
    pub fn etcdctl_at(&self, host: &str, arguments: &str) -> Run {
        self.call(&format!("https://{}:2379", address(host)), arguments)
    }

    fn call(&self, endpoints: &str, arguments: &str) -> Run {
        let pair = "c/control-plane/pki/apiserver-etcd-client";
        let files =
            format!("--cacert c/control-plane/pki/etcd/ca.crt --cert {pair}.crt --key {pair}.key");
        let files = if endpoints.starts_with("https") {
            &files
        } else {
            ""
        };
        Run::of(&mut self.command(
            lab::etcd_tool("etcdctl"),
            &format!("--endpoints {endpoints} {files} {arguments}"),
        ))
    }

    /// Real openssl's view of the certificate on a port.
    pub fn served(&self, host: &str, port: u16) -> String {
        let script = format!(
            "-c 'openssl s_client -connect {}:{port} </dev/null 2>/dev/null | openssl x509'",
            address(host)
        );
        Run::of(&mut self.command("sh", &script)).succeeds().stdout
    }

    pub fn wait_for_members(&self, hosts: &[&str]) {
        for host in hosts {
            wait_until("the member serves", || {
                self.sh(&format!(
                    "cat hosts/{host}/var/lib/stand-ins/etcd*.log || true"
                ))
                .contains("serving client traffic")
            });
        }
    }

    /// Has real kubeadm write the API server's manifest from the node's config, and starts that.
    pub fn start_api_server(&self, host: &str) {
        self.start_api_server_from(host, "/etc/kubernetes/kubeadm.yaml");
    }

    pub fn start_api_server_from(&self, host: &str, config: &str) {
        let phases = [
            "certs all",
            "kubeconfig admin",
            "kubeconfig super-admin",
            "control-plane apiserver",
        ];
        self.on(
            host,
            &(phases
                .map(|phase| format!("kubeadm init phase {phase} --config {config}\n"))
                .concat()
                + "kubelet kube-apiserver"),
        );
        let url = format!("-sfk https://{}:6443/readyz", address(host));
        wait_until("the API server is ready", || {
            Run::of(&mut self.command("curl", &url)).status == Some(0)
        });
        // A whole kubeadm init makes this binding, without which admin.conf has no rights.
        let binding = json!({
            "metadata": {"name": ADMINS},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": ADMINS}],
        });
        self.request(
            host,
            &format!("-X PUT --json '{binding}'"),
            &format!("{BINDINGS}/{ADMINS}"),
        );
    }

    /// A path of the Kubernetes API, as real curl gets it from this node as its administrator.
    pub fn api(&self, host: &str, path: &str) -> String {
        self.request(host, "", path)
    }

    /// As [`Self::api`], with more of curl's arguments.
    #[track_caller]
    pub fn request(&self, host: &str, arguments: &str, path: &str) -> String {
        let pki = format!("hosts/{host}/etc/kubernetes/pki");
        self.sh(&format!(
            "sed -n 's/.*client-\\(certificate\\|key\\)-data: //p' {pki}/../super-admin.conf | \
             while read -r data; do base64 -d <<<$data; done >admin.pem"
        ));
        Run::of(&mut self.command(
            "curl",
            &format!(
                "-sS --fail-with-body {arguments} --cacert {pki}/ca.crt --cert admin.pem https://{}:6443{path}",
                address(host)
            ),
        ))
        .succeeds()
        .stdout
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self
                .lab
                .command("bash", "-c")
                .arg("tail -n 4 hosts/*/sshd.log hosts/*/var/lib/stand-ins/*.log | cut -c 1-400")
                .output();
            eprintln!("{}", String::from_utf8_lossy(&logs.unwrap().stdout));
        }
    }
}

fn expand(text: &str) -> String {
    NAMES.iter().fold(text.to_owned(), |text, name| {
        text.replace(&format!("{{{name}}}"), &address(name))
    })
}
