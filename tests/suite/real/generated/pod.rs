//! Changes to the Pod: its flags, its mounts and its proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use lab::judge::{self, Verdict};
use lab::{Ca, EtcdSpec, Site, free_port};
use serde_json::json;

use super::setup::{NAMES, Route, SetUp};
use super::{Aspect, Hazard};

pub const FLAGS: Aspect = Aspect {
    name: "flags",
    share: 65,
    sound: changes! { s;
        "the same servers again" => s.flag("etcd-servers", &s.endpoints.join(","));
        "another prefix" => { s.prefix = "/second"; s.flag("etcd-prefix", "/second") };
        "a prefix without its slash" => { s.prefix = "/second"; s.flag("etcd-prefix", "second/") };
        "no compaction" => s.flag("etcd-compaction-interval", "0");
        "a health timeout" => s.flag("etcd-healthcheck-timeout", "1m30s");
        "the backend by name" => s.flag("storage-backend", "etcd3");
        "JSON storage" => s.flag("storage-media-type", "application/json");
        "a bad value, then a good one" => s.by_any_patch().flag("storage-backend", "etcd2").flag("storage-backend", "etcd3");
        "underscores" => s.by_any_patch().flag("etcd_compaction_interval", "10m");
        "a value from a variable" => s.by_any_patch().variable("INTERVAL", "10m").flag("etcd-compaction-interval", "$(INTERVAL)");
        "events on the same servers" => s.flag("etcd-servers-overrides", &format!("/events#{}", s.endpoints.join(";")));
        "events on an etcd of their own" => { let url = s.second_etcd(); s.flag("etcd-servers-overrides", &format!("/events#{url}")) };
        "a CA that only the Pod sees" if s.has_pair() => {
            s.site.write("trust-store/ca.crt", s.site.ca.pem());
            s.mount("trust-store", "/etc/etcd-trust", "Directory");
            s.flag("etcd-cafile", "/etc/etcd-trust/ca.crt");
        };
        "a CA that is mounted as one file" if s.has_pair() => {
            s.site.write("trust-store/ca.crt", s.site.ca.pem());
            s.mount("trust-store/ca.crt", "/etc/etcd-ca.crt", "File");
            s.flag("etcd-cafile", "/etc/etcd-ca.crt");
        };
    },
    suspect: changes! { s;
        "servers that are closed" ["etcd-refused"] => { let url = s.closed_port(); s.by(Route::Config).flag("etcd-servers", &url) };
        "a closed server added" ["etcd-refused"] => {
            let url = s.closed_port();
            s.by_any_patch().flag("etcd-servers", &url);
            s.hazard = Some(Hazard::BadEndpoint);
        };
        "no servers" ["pod-flag"] => s.by(Route::Config).flag("etcd-servers", "");
        "a CA outside the mounts" ["pod-file-unseen"] if s.has_pair() => s.flag("etcd-cafile", &s.site.write("trust-store/ca.crt", s.site.ca.pem()));
        "a CA by the host's path of a volume" ["pod-file-unseen"] if s.has_pair() => {
            let path = s.site.write("trust-store/ca.crt", s.site.ca.pem());
            s.mount("trust-store", "/etc/etcd-trust", "Directory");
            s.flag("etcd-cafile", &path);
        };
        "another CA" ["etcd-server-untrusted", "cert-untrusted"] if s.has_pair() => s.flag("etcd-cafile", &s.site.write("pki/other.crt", Ca::new("other-ca").pem()));
        "no CA" ["etcd-server-untrusted"] if s.has_pair() => s.flag("etcd-cafile", "");
        "no key" ["pod-flag"] if s.has_pair() => s.flag("etcd-keyfile", "");
        "a duration without a unit" ["pod-flag"] => s.flag("etcd-compaction-interval", "300");
        "a duration in days" ["pod-flag"] => s.flag("etcd-healthcheck-timeout", "1d");
        "the etcd2 backend" ["pod-flag"] => s.flag("storage-backend", "etcd2");
        "an unknown media type" ["pod-flag"] => s.flag("storage-media-type", "protobuf");
        "a flag that is gone" ["pod-flag"] => s.flag("etcd-quorum-read", "true");
        "a misspelt flag" ["pod-flag"] => s.flag("etcd-ca-file", &s.site.at("pki/ca.crt"));
        "events on a closed port" ["etcd-refused"] => s.flag("etcd-servers-overrides", &format!("/events#{}", s.closed_port()));
        "an override with commas" ["pod-flag"] => s.flag("etcd-servers-overrides", &format!("/events#{0},{0}", s.endpoints[0]));
        "an override without its group" ["pod-flag"] => s.flag("etcd-servers-overrides", &format!("events#{}", s.endpoints[0]));
    },
};

pub const PATCHES: Aspect = Aspect {
    name: "patches",
    share: 35,
    sound: changes! { s;
        "resources" => s.container_patch(json!({"resources": {"requests": {"memory": "1Gi"}}}));
        "a label, merged" => s.patch("kube-apiserver+merge.yaml", &json!({"metadata": {"labels": {"team": "platform"}}}));
        "for another component" => s.patch("kube-scheduler+json.json", &json!([{"op": "remove", "path": "/spec/volumes"}]));
        "a file that is no patch" => s.site.write("patches/kube-apiserver.yaml.bak", "spec: {volumes: null}");
        "the system's roots unmounted" => s.unmount("/etc/ssl/certs");
        "a test that holds" => s.json_patch(json!({"op": "test", "path": "/spec/hostNetwork", "value": true}));
        "a volume that is created" => s.mount("audit", "/var/log/audit", "DirectoryOrCreate");
    },
    suspect: changes! { s;
        "the key's directory unmounted" ["pod-file-unseen"] if s.has_pair() => s.unmount(&s.key_directory());
        "the key's directory hidden by an empty volume" ["pod-file-unseen"] if s.has_pair() => {
            let mount = json!({"name": "blank", "mountPath": s.key_directory()});
            let spec = json!({"containers": [{"name": "kube-apiserver", "volumeMounts": [mount]}], "volumes": [{"name": "blank", "emptyDir": {}}]});
            s.patch("kube-apiserver8.json", &json!({"spec": spec}));
        };
        "every mount replaced" ["pod-file-unseen"] => s.json_patch(json!({"op": "replace", "path": "/spec/containers/0/volumeMounts", "value": []}));
        "the volumes merged away" ["pod-invalid"] => s.patch("kube-apiserver9+merge.json", &json!({"spec": {"volumes": [{"name": "logs", "emptyDir": {}}]}}));
        "a path that is not there" ["pod-patch"] => s.json_patch(json!({"op": "replace", "path": "/spec/containers/3/image", "value": "x"}));
        "a test that fails" ["pod-patch"] => s.json_patch(json!({"op": "test", "path": "/spec/hostNetwork", "value": false}));
        "an unknown patch type" ["pod-patch"] => s.patch("kube-apiserver+yaml.yaml", &json!({"metadata": {"labels": {"team": "platform"}}}));
        "a volume whose directory is missing" ["pod-invalid", "pod-file-missing"] => s.mount("absent", "/etc/absent", "Directory");
    },
};

pub const PROXY: Aspect = Aspect {
    name: "proxy",
    share: 25,
    sound: changes! { s;
        "closed, and the domain is excepted" => s.proxy(&[("HTTPS_PROXY", &closed()), ("NO_PROXY", "10.0.0.0/8,.store.test")]);
        "closed, and all is excepted" => s.proxy(&[("https_proxy", &closed()), ("no_proxy", "*")]);
        "closed, for HTTP alone" => s.proxy(&[("HTTP_PROXY", &closed())]);
        "open" => s.proxy(&[("HTTPS_PROXY", &tunnel())]);
        "closed, and the endpoints are loopback" if s.endpoints.iter().all(|url| url.contains("127.0.0.1")) => {
            s.by_any_route().variable("HTTPS_PROXY", &closed());
        };
    },
    suspect: changes! { s;
        "closed" ["etcd-proxied"] => s.proxy(&[("HTTPS_PROXY", &closed())]);
        "closed, in lower case" ["etcd-proxied"] => s.proxy(&[("https_proxy", &closed())]);
        "closed, and only the address is excepted" ["etcd-proxied"] => s.proxy(&[("HTTPS_PROXY", &closed()), ("NO_PROXY", "127.0.0.0/8")]);
        "closed, with exceptions split by spaces" ["etcd-proxied"] => s.proxy(&[("HTTPS_PROXY", &closed()), ("NO_PROXY", "localhost .store.test")]);
    },
};

impl SetUp {
    fn second_etcd(&mut self) -> String {
        let etcd = if self.has_tls() {
            self.mutual(1)
        } else {
            EtcdSpec::plain(1)
        }
        .start(&self.site);
        let url = etcd.clients[0].clone();
        self.site.etcds.push(etcd);
        url
    }

    fn key_directory(&self) -> String {
        self.files[2].rsplit_once('/').unwrap().0.to_owned()
    }

    fn container_patch(&self, mut container: serde_json::Value) {
        container["name"] = json!("kube-apiserver");
        self.patch(
            "kube-apiserver8.json",
            &json!({"spec": {"containers": [container]}}),
        );
    }

    fn unmount(&self, path: &str) {
        self.container_patch(json!({"volumeMounts": [{"mountPath": path, "$patch": "delete"}]}));
    }

    fn json_patch(&self, operation: serde_json::Value) {
        self.patch("kube-apiserver9+json.yaml", &json!([operation]));
    }

    /// Sets variables for the Pod, or for kubeadm, which copies them. Go sends only a name through
    /// a proxy to loopback.
    fn proxy(&mut self, variables: &[(&str, &str)]) {
        // A flag may hold the endpoints as they were spelt, and would keep them from the proxy.
        if !self
            .additions
            .iter()
            .flat_map(|it| &it.flags)
            .any(|(name, _)| name == "etcd-servers")
        {
            self.respell("127.0.0.1", NAMES[0]);
            self.respell("localhost", NAMES[0]);
        }
        if self.pick("inherited", &[true, false, false]) {
            self.story.push("by kubeadm's environment".to_owned());
            self.environment = variables
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect();
        } else {
            variables
                .iter()
                .fold(self.by_any_route(), |additions, (name, value)| {
                    additions.variable(name, value)
                });
        }
    }
}

fn closed() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

/// The URL of a proxy that answers CONNECT with a tunnel to that port of loopback.
fn tunnel() -> String {
    fn relay(mut from: TcpStream, mut to: TcpStream) {
        let _ = (
            std::io::copy(&mut from, &mut to),
            to.shutdown(Shutdown::Both),
        );
    }
    fn serve(mut caller: TcpStream) -> Option<()> {
        let lines = BufReader::new(&caller)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let port: u16 = lines
            .collect::<Vec<_>>()
            .first()?
            .split([' ', ':'])
            .nth(2)?
            .parse()
            .ok()?;
        let server = TcpStream::connect(("127.0.0.1", port)).ok()?;
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        let back = (server.try_clone().ok()?, caller.try_clone().ok()?);
        std::thread::spawn(move || relay(back.0, back.1));
        relay(caller, server);
        Some(())
    }
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|caller| drop(std::thread::spawn(|| serve(caller))))
    });
    url
}

#[test]
fn the_first_endpoint_decides_on_the_proxy_for_all() {
    for (hosts, works) in [
        (["127.0.0.1", NAMES[0]], true),
        ([NAMES[0], "127.0.0.1"], false),
    ] {
        let mut setup = SetUp::new(0);
        setup.start(setup.mutual(1));
        setup.endpoints = hosts
            .map(|host| setup.endpoints[0].replace("127.0.0.1", host))
            .to_vec();
        setup.by(Route::Config).variable("HTTPS_PROXY", &closed());
        setup.write_config();
        for run in setup.checks() {
            assert_eq!(
                (run.has("etcd-proxied"), run.status == Some(0)),
                (!works, works),
                "{run}"
            );
        }
        assert_eq!(
            judge::config(&setup.site, Site::CONFIG, &[]) == Verdict::Works,
            works
        );
    }
}
