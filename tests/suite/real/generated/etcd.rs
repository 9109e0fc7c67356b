//! Changes to etcd, and to the endpoints that lead there.

use lab::{Ca, EtcdSpec, EtcdTls, Leaf, Pair, free_port, wait_until};
use rcgen::ExtendedKeyUsagePurpose as Usage;

use super::setup::{NAMES, SetUp};
use super::{Aspect, Hazard};

pub const CLUSTER: Aspect = Aspect {
    name: "etcd",
    share: 100,
    sound: changes! { s;
        "one member" => s.start(s.mutual(1));
        "one member, with a quota of 8 GiB" => s.start_with("--quota-backend-bytes 8589934592");
        "one member, TLS 1.2 at most" => s.start_with("--tls-max-version TLS1.2");
        "one member, TLS 1.3 at least" => s.start_with("--tls-min-version TLS1.3");
        "one member without the JSON gateway" => s.start_with("--enable-grpc-gateway=false");
        "three members" => s.start(s.mutual(3));
        "three members in plain HTTP" => { s.start(EtcdSpec::plain(3)); s.files.clear() };
        "one member in plain HTTP" => { s.start(EtcdSpec::plain(1)); s.files.clear() };
        "one member that asks for no certificate" => {
            let tls = EtcdTls { server: s.site.ca.issue(server()), trusted: None };
            s.start(EtcdSpec { tls: Some(tls), ..EtcdSpec::plain(1) });
            s.site.sh("for directory in etcd-*/tls0; do cp tls/ca.crt $directory; done");
        };
    },
    suspect: changes! { s;
        "release 3.4" ["etcd-version-too-old"] => { s.start(EtcdSpec { release: "3.4", ..s.mutual(1) }); s.fails_preflight = true };
        "a database over its quota, with no alarm yet" ["etcd-nospace"] => { s.start_with("--quota-backend-bytes 4096"); s.takes_writes = false };
        "a database that filled up" ["etcd-nospace"] => {
            s.start_with("--quota-backend-bytes 100000");
            let put = format!("put key {}", "x".repeat(60_000));
            wait_until("the quota is hit", || s.site.etcd().etcdctl(&s.site, &put).status != Some(0));
            s.takes_writes = false;
        };
        "two clusters of one member" ["etcd-cluster-mismatch"] => { s.start(s.mutual(1)); s.start(s.mutual(1)); s.hazard = Some(Hazard::SeveralClusters) };
        "two clusters in plain HTTP" ["etcd-cluster-mismatch"] => {
            s.start(EtcdSpec::plain(1));
            s.start(EtcdSpec::plain(1));
            s.files.clear();
            s.hazard = Some(Hazard::SeveralClusters);
        };
        "a learner among the endpoints" ["etcd-learner"] => {
            s.start(s.mutual(1));
            let learner = s.site.etcds[0].add_learner(&s.site.lab);
            s.endpoints.push(learner);
            s.hazard = Some(Hazard::BadEndpoint);
        };
        "three members, of which one is stopped" ["etcd-refused"] => { s.start(s.mutual(3)); s.stop_last(); s.hazard = Some(Hazard::BadEndpoint) };
        "three members, of which one is stopped and not listed" ["etcd-member-down"] => {
            s.start(s.mutual(3));
            s.stop_last();
            s.endpoints.pop();
            s.hazard = Some(Hazard::MemberDown);
        };
    },
};

pub const ENDPOINTS: Aspect = Aspect {
    name: "endpoints",
    share: 50,
    sound: changes! { s;
        "localhost" => s.respell("127.0.0.1", "localhost");
        "a name" => s.respell("127.0.0.1", NAMES[0]);
        "a name in capitals" => s.respell("127.0.0.1", &NAMES[0].to_uppercase());
        "a slash at the end" => s.endpoints.iter_mut().for_each(|url| url.push('/'));
        "a path at the end" => s.endpoints.iter_mut().for_each(|url| url.push_str("/v3"));
        "one twice" => s.endpoints.push(s.endpoints[0].clone());
        "one of three" if s.endpoints.len() == 3 && s.hazard.is_none() => s.endpoints.truncate(1);
    },
    suspect: changes! { s;
        "a closed port" ["etcd-refused"] => s.endpoints = vec![s.closed_port()];
        "a closed port among good ones" ["etcd-refused"] => { s.endpoints.push(s.closed_port()); s.hazard = Some(Hazard::BadEndpoint) };
        "the peer ports" ["etcd-peer-port"] if s.hazard.is_none() => s.endpoints = s.site.etcd().peers.clone();
        "a name that the certificate lacks" ["etcd-server-name"] => s.respell("127.0.0.1", NAMES[1]);
        "https for plain HTTP" ["etcd-scheme-mismatch"] if !s.has_tls() => s.respell("http:", "https:");
        "http for TLS" ["etcd-scheme-mismatch"] if s.has_tls() => { s.respell("https:", "http:"); s.files.clear() };
        "no scheme" ["config-endpoint"] => s.respell(if s.has_tls() { "https://" } else { "http://" }, "");
    },
};

pub const STATE: Aspect = Aspect {
    name: "state",
    share: 35,
    sound: changes! { s;
        "keys of another program" if s.takes_writes => s.ctl("put /service/leader db-1");
        "compacted" if s.takes_writes => { s.ctl("put a 1"); s.ctl("put a 2"); s.ctl("compact 3") };
        "an alarm that was disarmed" if s.has_gateway() && s.takes_writes => { s.alarm("NOSPACE"); s.ctl("alarm disarm") };
        "auth, with the root role" if s.may_authenticate() => s.auth(&[&format!("user grant-role {USER} root")]);
        "auth, with every key" if s.may_authenticate() => s.grant(&["readwrite '' --from-key"]);
        "auth, with the prefix" if s.may_authenticate() => s.grant(&[&format!("readwrite {}/ --prefix", s.prefix)]);
        "auth, reading and writing by two roles" if s.may_authenticate() => s.grant(&["read / --prefix", "write / --prefix"]);
        "auth, with the prefix in two halves" if s.may_authenticate() => {
            s.grant(&[&format!("readwrite / {}/m", s.prefix), &format!("readwrite {}/m 0", s.prefix)]);
        };
    },
    suspect: changes! { s;
        "the NOSPACE alarm" ["etcd-nospace"] if s.has_gateway() => s.alarm("NOSPACE");
        "the CORRUPT alarm" ["etcd-corrupt"] if s.has_gateway() => s.alarm("CORRUPT");
        "auth, with no role" ["etcd-auth-denied"] if s.may_authenticate() => s.auth(&[]);
        "auth, reading only" ["etcd-auth-denied", "etcd-auth-limited"] if s.may_authenticate() => s.grant(&["read / --prefix"]);
        "auth, writing only" ["etcd-auth-denied"] if s.may_authenticate() => s.grant(&["write / --prefix"]);
        "auth, with another prefix" ["etcd-auth-denied"] if s.may_authenticate() => s.grant(&["readwrite /other/ --prefix"]);
        "auth, with half of the prefix" ["etcd-auth-denied", "etcd-auth-limited"] if s.may_authenticate() => s.grant(&[&format!("readwrite / {}/m", s.prefix)]);
        "auth in plain HTTP" ["etcd-auth-denied"] if !s.has_tls() && s.takes_writes => s.auth(&[]);
        "two of three members stopped" ["etcd-no-quorum", "etcd-refused"] if s.site.etcd().clients.len() == 3 => (1..3).for_each(|index| s.site.etcds[0].stop(index));
    },
};

pub const CERTIFICATE: Aspect = Aspect {
    name: "etcd's certificate",
    share: 25,
    sound: changes! { s;
        "nine days left" if s.is_one_tls_member() => s.serve(server().valid(-9, 9));
        "Ed25519" if s.is_one_tls_member() => s.serve(server().key(&rcgen::PKCS_ED25519));
        "serverAuth alone" if s.is_one_tls_member() => s.serve(server().usages(&[Usage::ServerAuth]));
        "a wildcard" if s.is_one_tls_member() => s.serve(Leaf::server(&["127.0.0.1", "localhost", "*.store.test"]));
        "with its intermediate" if s.is_one_tls_member() => {
            let issuing = Leaf::authority("issuing").signed_by(Some(&s.site.ca));
            s.serve_pair(&issuing.issue(server()).followed_by(&issuing));
        };
    },
    suspect: changes! { s;
        "expired" ["etcd-server-expired"] if s.is_one_tls_member() => s.serve(server().valid(-9, -2));
        "not yet valid" ["etcd-server-not-yet-valid"] if s.is_one_tls_member() => s.serve(server().valid(2, 99));
        "for the address alone" ["etcd-server-name"] if s.is_one_tls_member() => s.serve(Leaf::server(&["127.0.0.1"]));
        "for the names alone" ["etcd-server-name"] if s.is_one_tls_member() => s.serve(Leaf::server(&["localhost", NAMES[0]]));
        "clientAuth alone" ["etcd-server-usage"] if s.is_one_tls_member() => s.serve(server().usages(&[Usage::ClientAuth]));
        "from another CA" ["etcd-server-untrusted"] if s.is_one_tls_member() => s.serve_pair(&Ca::new("other-ca").issue(server()));
    },
};

pub const USER: &str = "kube-apiserver-etcd-client";

fn server() -> Leaf {
    Leaf::server(&["127.0.0.1", "localhost", NAMES[0]])
}

impl SetUp {
    pub fn mutual(&self, size: usize) -> EtcdSpec {
        let tls = EtcdTls {
            server: self.site.ca.issue(server()),
            trusted: Some(self.site.ca.pem().to_owned()),
        };
        EtcdSpec {
            tls: Some(tls),
            ..EtcdSpec::plain(size)
        }
    }

    pub fn start(&mut self, mut spec: EtcdSpec) {
        if spec.size > 1 {
            // So that a busy machine causes no election.
            spec.flags += " --heartbeat-interval=100 --election-timeout=1500";
        }
        let etcd = spec.start(&self.site);
        self.endpoints.extend(etcd.clients.clone());
        self.site.etcds.push(etcd);
    }

    fn start_with(&mut self, flags: &str) {
        self.start(EtcdSpec {
            flags: flags.to_owned(),
            ..self.mutual(1)
        });
    }

    fn stop_last(&mut self) {
        self.site.etcds[0].stop(2);
        wait_until("the others have a leader", || {
            self.site.etcd().etcdctl(&self.site, "get key").status == Some(0)
        });
    }

    pub fn closed_port(&self) -> String {
        format!(
            "{}://127.0.0.1:{}",
            if self.has_tls() { "https" } else { "http" },
            free_port()
        )
    }

    pub fn respell(&mut self, from: &str, to: &str) {
        self.endpoints
            .iter_mut()
            .for_each(|url| *url = url.replace(from, to));
    }

    fn ctl(&self, arguments: &str) {
        self.site.etcd().etcdctl(&self.site, arguments).succeeds();
    }

    fn has_gateway(&self) -> bool {
        !self.story[0].contains("gateway")
    }

    fn alarm(&self, kind: &str) {
        let etcd = self.site.etcd();
        let site = &self.site;
        let member =
            &etcd.etcdctl(site, "member list -w json").succeeds().json["header"]["member_id"];
        site.ca
            .issue(Leaf::client("alarm"))
            .write(site, "alarm/client");
        site.write("alarm/ca.crt", site.ca.pem());
        site.sh(&format!(
            r#"cd alarm; curl -fsS --cacert ca.crt --cert client.crt --key client.key {}/v3/maintenance/alarm \
               -d '{{"action": "ACTIVATE", "memberID": "{member}", "alarm": "{kind}"}}'"#,
            etcd.clients[0],
        ));
    }

    /// etcd takes a user's name from a certificate only if it asks for one.
    fn may_authenticate(&self) -> bool {
        self.has_tls() && self.takes_writes && !self.story[0].contains("no certificate")
    }

    fn auth(&self, commands: &[&str]) {
        for user in ["root", USER] {
            self.ctl(&format!("user add {user} --no-password"));
        }
        ["user grant-role root root"]
            .iter()
            .chain(commands)
            .chain(&["auth enable"])
            .for_each(|it| self.ctl(it));
    }

    /// One role for each permission.
    fn grant(&self, permissions: &[&str]) {
        let role = |(index, permission)| {
            [
                "role add R".to_owned(),
                format!("role grant-permission R {permission}"),
                format!("user grant-role {USER} R"),
            ]
            .map(|command| command.replace('R', &format!("role-{index}")))
        };
        let commands: Vec<_> = permissions.iter().enumerate().flat_map(role).collect();
        self.auth(&commands.iter().map(String::as_str).collect::<Vec<_>>());
    }

    fn is_one_tls_member(&self) -> bool {
        self.has_tls() && self.site.etcd().clients.len() == 1
    }

    fn serve(&self, leaf: Leaf) {
        self.serve_pair(&self.site.ca.issue(leaf));
    }

    /// etcd reads its files again for each caller.
    fn serve_pair(&self, pair: &Pair) {
        let port = self.site.etcd().clients[0].rsplit(':').next().unwrap();
        pair.write(&self.site, &format!("etcd-{port}/tls0/server"));
    }
}
