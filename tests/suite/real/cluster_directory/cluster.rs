//! A cluster that runs from the directory `c`, with scripts/apply-locally to start and stop its
//! members.

use std::process::Command;
use std::process::Stdio;
use std::time::Duration;

use lab::{ApiServer, Etcd, Lab, Run, free_port, path_with_etcd, project_file, tool, wait_until};
use serde_json::Value;

pub const NAMES: [&str; 3] = ["a", "b", "c"];

pub struct Cluster {
    pub lab: Lab,
    release: &'static str,
}

/// `NAME=HOST` with two free ports.
pub fn spec(name: &str) -> String {
    format!("{name}=127.0.0.1:{}:{}", free_port(), free_port())
}

impl Cluster {
    /// With no member yet. `./apply` is its `--apply` program.
    pub fn new(release: &'static str) -> Self {
        let cluster = Self {
            lab: Lab::new(),
            release,
        };
        cluster.before_each_apply("");
        cluster
    }

    /// Puts shell commands before the real work of `./apply`.
    pub fn before_each_apply(&self, commands: &str) {
        let etcd = tool(&format!("etcd-{}", self.release), "etcd");
        let apply = project_file("scripts/apply-locally");
        let quoted = |path: std::path::PathBuf| {
            shlex::try_quote(path.to_str().unwrap())
                .unwrap()
                .into_owned()
        };
        let script = format!(
            "{commands}\nETCD={} STOP_SECONDS=3 exec {} \"$@\"\n",
            quoted(etcd),
            quoted(apply)
        );
        // A program that this process has just written may still be open in another test's child,
        // and refuse to run.
        self.lab.write("apply.sh", script);
        self.lab.sh(
            "printf '#!/bin/sh\\n. ./apply.sh\\n' >apply.new; chmod +x apply.new; mv apply.new \
             apply",
        );
    }

    pub fn with_tls(size: usize) -> Self {
        let cluster = Self::new(lab::etcd_release());
        cluster
            .bootstrap(size, "--algorithm ECDSA-P256 --set unsafe-no-fsync=true")
            .start("c");
        cluster
    }

    pub fn bootstrap(&self, size: usize, flags: &str) -> &Self {
        let members: Vec<_> = NAMES[..size].iter().map(|name| spec(name)).collect();
        let call = format!(
            "members bootstrap --dir c --in-place --kubernetes-version 1.34.3 --member {}",
            members.join(",")
        );
        self.lab
            .json(&format!("{call} {} {flags}", Etcd::QUICK_SETTINGS))
            .warns(&[]);
        self
    }

    /// Starts members without TLS from files of their own under `old`, and adopts them.
    pub fn with_http(release: &'static str, size: usize) -> Self {
        let cluster = Self::new(release);
        let url = || format!("http://127.0.0.1:{}", free_port());
        let members: Vec<_> = NAMES[..size]
            .iter()
            .map(|name| (name, url(), url()))
            .collect();
        let list: Vec<_> = members
            .iter()
            .map(|(name, _, peer)| format!("{name}={peer}"))
            .collect();
        let files = members.iter().map(|(name, client, peer)| {
            let data = cluster.lab.at(&format!("old/data-{name}"));
            let list = list.join(",");
            cluster.lab.write(
                &format!("old/members/{name}/etcd.env"),
                format!(
                    "ETCD_NAME={name}\nETCD_DATA_DIR={data}\nETCD_INITIAL_CLUSTER={list}\nETCD_PRE_VOTE=true\n\
                     ETCD_LISTEN_CLIENT_URLS={client}\nETCD_ADVERTISE_CLIENT_URLS={client}\n\
                     ETCD_LISTEN_PEER_URLS={peer}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n"
                ) + Etcd::QUICK_VARIABLES,
            )
        });
        cluster
            .adopt(&files.collect::<Vec<_>>().join(" "), "c")
            .warns(&[]);
        cluster.start("old");
        cluster
    }

    /// The members of `old` and of the new directory share `run/`, so that a restart ends the old
    /// process.
    pub fn adopt(&self, arguments: &str, dir: &str) -> Run {
        self.lab
            .sh(&format!("mkdir -p {dir}/run; ln -s ../{dir}/run old/run"));
        let flags = format!(
            "--in-place --algorithm ECDSA-P256 --kubernetes-version 1.34.3 --etcd-version {}",
            self.release
        );
        self.lab
            .json(&format!("members adopt --dir {dir} {flags} {arguments}"))
    }

    pub fn start(&self, dir: &str) {
        self.lab.sh(&format!("./apply restart {dir}"));
        self.wait_until_healthy();
        // etcd commits the cluster's version to its database a moment after it first serves. An outage
        // before that leaves data that does not tell its release.
        self.etcdctl("c/control-plane", "defrag").succeeds();
    }

    pub fn wait_until_healthy(&self) {
        wait_until("every member is healthy", || {
            self.etcdctl("c/control-plane", "endpoint health").status == Some(0)
        });
    }

    /// As an operator would, without the product.
    pub fn by_hand(&self, action: &str, name: &str) {
        self.lab.sh(&format!(
            "MEMBER_ACTION={action} MEMBER_DIR=c/members/{name} ./apply"
        ));
    }

    /// A rolling command that is told to go ahead.
    pub fn command(&self, arguments: &str) -> Command {
        self.product(&format!(
            "members {arguments} --dir c --yes --apply ./apply -o json"
        ))
    }

    /// kubeadm-etcd on a machine that has etcd's own programs.
    pub fn product(&self, arguments: &str) -> Command {
        let mut command = self.lab.command(lab::program(), arguments);
        command.env("PATH", path_with_etcd(self.release));
        command
    }

    /// As a power cut would. Returns once all have ended.
    pub fn kill(&self, names: &[&str]) {
        let each = |command: &str| {
            names
                .iter()
                .map(|name| command.replace("NAME", name))
                .collect::<String>()
        };
        self.lab.sh(&format!(
            "kill -9 {}; {}",
            each("$(cat c/run/NAME.pid) "),
            each("flock c/run/NAME.running true; ")
        ));
    }

    /// Gives the control-plane node `node` the directory's present files.
    pub fn hand_over_files(&self) {
        self.lab.sh("mkdir -p node; cp -r c/control-plane/. node/");
        self.lab
            .edit("node/kubeadm.yaml", "c/control-plane", "node");
        let rest = "apiServer:\n  certSANs: [127.0.0.1]\n---\napiVersion: \
                    kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: \
                    {advertiseAddress: 203.0.113.10}\nnodeRegistration: {name: node}\n";
        self.lab.write(
            "node/kubeadm.yaml",
            self.lab.read("node/kubeadm.yaml") + rest,
        );
    }

    /// On that node, with the files that it has.
    pub fn start_api_server(&self) -> ApiServer {
        self.lab
            .json("prepare --config node/kubeadm.yaml")
            .succeeds();
        ApiServer::start(&self.lab, "1.34", "node/kubeadm.yaml")
    }

    pub fn put(&self, key: &str, value: &str) {
        wait_until("etcd takes the write", || {
            self.etcdctl("c/control-plane", &format!("put {key} {value}"))
                .status
                == Some(0)
        });
    }

    pub fn get(&self, key: &str) -> String {
        self.etcdctl(
            "c/control-plane",
            &format!("get {key} --print-value-only --command-timeout 60s"),
        )
        .succeeds()
        .stdout
        .trim()
        .to_owned()
    }

    pub fn attempt(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// Runs a change, and kills it as soon as its journal passes the test.
    pub fn kill_when(&self, arguments: &str, is_the_end: impl Fn(&Value) -> bool) {
        let journal = || {
            std::fs::read_to_string(self.lab.path("c/change.json"))
                .ok()?
                .parse::<Value>()
                .ok()
        };
        let mut child = self
            .command(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while child.try_wait().unwrap().is_none()
            && !journal()
                .is_some_and(|journal| journal["finished"] == false && is_the_end(&journal))
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        child.kill().unwrap();
        let run = Run::from(child.wait_with_output().unwrap());
        assert_eq!(run.status, None, "{run}");
    }

    /// A rolling command that must reach its goal.
    #[track_caller]
    pub fn change(&self, arguments: &str) -> Run {
        let run = self.attempt(arguments).succeeds();
        assert_eq!(run.json["done"], true, "{run}");
        run
    }

    /// Real etcdctl, with the endpoints and the files of a copy of `control-plane/`.
    pub fn etcdctl(&self, control_plane: &str, arguments: &str) -> Run {
        let endpoints = self.endpoints(control_plane).join(",");
        let pair = format!("{control_plane}/pki/apiserver-etcd-client");
        let files =
            format!("--cacert {control_plane}/pki/etcd/ca.crt --cert {pair}.crt --key {pair}.key");
        let files = if endpoints.starts_with("https") {
            &files
        } else {
            ""
        };
        Run::of(&mut Etcd::etcdctl_command(
            &self.lab,
            &format!("--endpoints {endpoints} {files} {arguments}"),
        ))
    }

    pub fn endpoints(&self, control_plane: &str) -> Vec<String> {
        let config = self.lab.read(&format!("{control_plane}/kubeadm.yaml"));
        config
            .split('"')
            .filter(|text| text.starts_with("http"))
            .map(str::to_owned)
            .collect()
    }

    /// Whether any member takes a call with the endpoints and the files of this copy of
    /// `control-plane/`.
    pub fn admits(&self, control_plane: &str) -> bool {
        self.etcdctl(control_plane, "--command-timeout 2s get any")
            .status
            == Some(0)
    }

    /// Those files get no answer, for a reason that etcdctl names, while the directory's own do.
    #[track_caller]
    pub fn turns_away(&self, control_plane: &str) {
        let refused = self
            .etcdctl(control_plane, "--command-timeout 2s get any")
            .exits(1);
        let reasons = [
            "tls: ",
            "server preface",
            "connection reset",
            "broken pipe",
            "connection closed",
        ];
        assert!(
            reasons.iter().any(|reason| refused.stderr.contains(reason)),
            "{refused}"
        );
        wait_until("the directory's own files are taken", || {
            self.admits("c/control-plane")
        });
    }

    /// The cluster's own list, sorted by name.
    pub fn listed(&self) -> Vec<Value> {
        let list = self
            .etcdctl("c/control-plane", "member list -w json")
            .succeeds();
        let mut members = list.json["members"].as_array().unwrap().clone();
        members.sort_by_key(|member| member["name"].to_string());
        members
    }

    #[track_caller]
    pub fn has_voters(&self, names: &[&str]) {
        let members = self.listed();
        assert_eq!(
            members
                .iter()
                .map(|member| member["name"].as_str().unwrap_or(""))
                .collect::<Vec<_>>(),
            names
        );
        assert!(
            members.iter().all(|member| member["isLearner"] != true),
            "{members:?}"
        );
        assert_eq!(self.endpoints("c/control-plane").len(), names.len());
        self.wait_until_healthy();
    }

    /// Every URL that the cluster has stored is https.
    #[track_caller]
    pub fn has_only_https(&self) {
        let list = Value::from(self.listed()).to_string();
        assert!(
            list.contains("https://") && !list.contains("http://"),
            "{list}"
        );
    }

    /// The certificate that each member serves, as real openssl shows it.
    pub fn served(&self) -> Vec<String> {
        let pair = "c/control-plane/pki/apiserver-etcd-client";
        let ask = |url: &String| {
            let address = url.trim_start_matches("https://");
            self.lab.sh(&format!(
                "(openssl s_client -connect {address} -cert {pair}.crt -key {pair}.key </dev/null \
                 || true) | openssl x509"
            ))
        };
        self.endpoints("c/control-plane").iter().map(ask).collect()
    }

    #[track_caller]
    pub fn serves_the_directories_certificates(&self) {
        let on_disk = self
            .lab
            .files("c/members")
            .into_iter()
            .filter(|(path, _)| path.ends_with("server.crt"));
        assert_eq!(
            self.served(),
            on_disk
                .map(|(_, (_, pem))| String::from_utf8(pem).unwrap())
                .collect::<Vec<_>>()
        );
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // A member's lock is held only while its process runs.
        let stop = "for lock in c/run/*.running; do flock -n $lock true || kill -9 $(cat \
                    ${lock%.*}.pid); flock $lock true; done";
        let _ = self.lab.command("bash", "-c").arg(stop).output();
        if std::thread::panicking() {
            let logs = self
                .lab
                .command("bash", "-c")
                .arg("tail -n 6 c/run/*.log | cut -c 1-400")
                .output();
            eprintln!("{}", String::from_utf8_lossy(&logs.unwrap().stdout));
        }
    }
}
