//! A running control plane: expiry, renewal, drift and `sync-endpoints`.

use lab::control_plane::{ControlPlane, SYSTEM};
use lab::{ApiServer, EtcdSpec, Leaf, Run, Site, free_port};
use serde_json::Value;

const MANIFEST: &str = "node/manifests/kube-apiserver.yaml";

#[test]
fn an_expired_etcd_client_is_listed_and_renewed_where_kubeadm_sees_nothing() {
    let site = Site::with_etcd(1);
    site.on_config("prepare").succeeds();
    site.client(Leaf::client("kube-apiserver-etcd-client").valid(-9, -1));
    assert!(
        !site
            .kubeadm("1.34", "certs check-expiration --config kubeadm.yaml")
            .succeeds()
            .stdout
            .contains("etcd")
    );

    let listing = site
        .on_config("check-expiration")
        .fails_only_with("cert-expired");
    let names: Vec<_> = listing.json["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["name"].as_str().unwrap())
        .collect();
    let own = [
        "apiserver",
        "apiserver-kubelet-client",
        "front-proxy-client",
        "apiserver-etcd-client",
        "ca",
        "front-proxy-ca",
    ];
    assert_eq!(
        names,
        [&own[..], &["external-etcd-ca", "etcd-endpoint"]].concat()
    );

    let before = site.files("pki");
    site.on_config("renew all")
        .fails_only_with("renew-needs-ca-key");
    assert_eq!(site.files("pki"), before);
    site.write("elsewhere/ca.key", &site.ca.pair.key);
    assert_eq!(
        site.on_config("renew all --etcd-ca-key elsewhere/ca.key")
            .warns(&[])
            .json["restart"][0],
        "kube-apiserver"
    );
    site.on_config("check-expiration").warns(&[]);
    assert!(
        site.on_config("check-expiration --warn-within 400d")
            .succeeds()
            .has("etcd-server-expiring")
    );
    assert!(ApiServer::start(&site, "1.34", Site::CONFIG).stores(&site, "proof"));
    let holders: Vec<_> = site
        .files("")
        .into_iter()
        .filter(|(_, (_, content))| *content == site.ca.pair.key.as_bytes())
        .map(|(name, _)| name)
        .collect();
    assert_eq!(holders, ["elsewhere/ca.key"]);
}

#[test]
fn a_renewed_kubeconfig_of_kubeadms_still_opens_the_cluster() {
    let plane = ControlPlane::start("1.34");
    let directory = plane.at("root/etc/kubernetes");
    plane
        .kubeadm(
            "1.34",
            &format!(
                "init phase kubeconfig all --config kubeadm.yaml --kubeconfig-dir {directory}"
            ),
        )
        .succeeds();
    plane.sh("mkdir -p root/$PWD; cp -a pki tls root/$PWD/");
    let before = plane.read("root/etc/kubernetes/super-admin.conf");
    let listed = plane.on_config("check-expiration --rootfs root").warns(&[]);
    assert!(
        listed
            .fields("certificates", "name")
            .contains(&"scheduler.conf"),
        "{listed}"
    );
    let run = plane
        .on_config("renew all --rootfs root")
        .warns(&["renew-needs-ca-key"]);
    assert_eq!(
        run.json["restart"],
        serde_json::json!([
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kubelet"
        ])
    );
    let after = plane.read("root/etc/kubernetes/super-admin.conf");
    let changed: Vec<_> = before
        .lines()
        .zip(after.lines())
        .filter(|(old, new)| old != new)
        .collect();
    assert!(matches!(changed[..], [(old, _)] if old.contains("client-certificate-data")));
    plane
        .kubeadm(
            "1.34",
            &format!("token list --kubeconfig {directory}/super-admin.conf"),
        )
        .succeeds();
    plane
        .on_config(&format!(
            "upload-certs --kubeconfig {directory}/super-admin.conf"
        ))
        .succeeds();
}

trait Upkeep: Sized {
    fn sync(&self, flags: &str) -> Run;
    fn stored_config(&self) -> String;
    fn drift(&self) -> usize;
}

impl Upkeep for ControlPlane {
    fn sync(&self, flags: &str) -> Run {
        self.on_config(&format!("sync-endpoints --manifest {MANIFEST} {flags}"))
    }

    fn stored_config(&self) -> String {
        let config_map = self.call(
            "GET",
            &format!("{SYSTEM}/configmaps/kubeadm-config"),
            Value::Null,
        );
        config_map["data"]["ClusterConfiguration"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    fn drift(&self) -> usize {
        let run = self.on_config(&format!(
            "check --kubeconfig admin.conf --manifest {MANIFEST}"
        ));
        run.codes("warning")
            .iter()
            .filter(|code| **code == "etcd-settings-drift")
            .count()
    }
}

#[test]
fn sync_leaves_what_kubeadm_itself_would_write() {
    let mut plane = ControlPlane::start("1.34");
    plane.phase("upload-config kubeadm --config kubeadm.yaml");
    let first_manifest = ApiServer::manifest(&plane, "1.34", Site::CONFIG);
    plane.write(MANIFEST, &first_manifest);
    assert!(plane.api.stores(&plane, "kept"));
    assert_eq!(plane.drift(), 0);

    // Another name for the same cluster, and another client certificate.
    plane.endpoints(&[plane.etcd().clients[0].replace("127.0.0.1", "localhost")]);
    plane
        .ca
        .issue(Leaf::client("second"))
        .write(&plane, "tls/second");
    plane.edit(Site::CONFIG, "tls/client", "tls/second");
    assert_eq!(plane.drift(), 3);
    let stored = plane.stored_config();
    let planned = plane.sync("--kubeconfig admin.conf --dry-run").succeeds();
    assert!(
        planned.json["diff"]
            .as_str()
            .unwrap()
            .contains("+    - --etcd-servers=https://localhost:"),
        "{planned}"
    );
    assert_eq!(
        (plane.stored_config(), plane.read(MANIFEST)),
        (stored, first_manifest.clone())
    );

    plane.sync("--kubeconfig admin.conf").warns(&[]);
    assert_eq!(plane.drift(), 0);
    assert_eq!(
        plane.read(MANIFEST),
        ApiServer::manifest(&plane, "1.34", Site::CONFIG)
    );
    let synced = plane.stored_config();
    plane.phase("upload-config kubeadm --config kubeadm.yaml");
    assert_eq!(synced, plane.stored_config());
    assert_eq!(plane.files("node/manifests").len(), 1);
    assert_eq!(
        plane
            .files("node/tmp")
            .into_values()
            .map(|(_, content)| content)
            .collect::<Vec<_>>(),
        [first_manifest.into_bytes()]
    );
    assert_eq!(
        plane.sync("--kubeconfig admin.conf").succeeds().json["diff"],
        ""
    );
    assert!(
        ApiServer::spawn(&plane, "1.34", &plane.read(MANIFEST), free_port())
            .ready(&plane)
            .holds(&plane, "kept")
    );

    let manifest = plane.read(MANIFEST);
    let other = EtcdSpec::mutual(&plane.ca, 1).start(&plane);
    plane.endpoints(&other.peers);
    plane
        .sync("--kubeconfig admin.conf")
        .fails_only_with("etcd-peer-port");
    plane.endpoints(&other.clients);
    plane
        .sync("--kubeconfig admin.conf")
        .fails_only_with("sync-other-cluster")
        .says("the API server uses");
    plane.site.etcds[0].stop(0);
    plane
        .sync("--manifest-only")
        .fails_only_with("sync-other-cluster")
        .says("none of the endpoints in use answers");
    assert_eq!(plane.read(MANIFEST), manifest);
    plane
        .sync("--manifest-only --allow sync-other-cluster")
        .succeeds();
    assert!(plane.read(MANIFEST).contains(&other.clients[0]));
}

#[test]
fn sync_adds_and_removes_the_tls_flags_and_mounts_their_directory() {
    let mut site = Site::new();
    let with_tls = site.read(Site::CONFIG);
    site.start(EtcdSpec::plain(1));
    site.without_files();
    let plain = site.read(Site::CONFIG);
    site.write(
        MANIFEST,
        ApiServer::manifest(&site, "1.34", Site::CONFIG).replace('\n', "\r\n"),
    );
    let sync = |site: &Site| {
        site.on_config(&format!(
            "sync-endpoints --manifest {MANIFEST} --manifest-only --allow sync-other-cluster"
        ))
    };

    site.write(Site::CONFIG, with_tls);
    let secure = EtcdSpec::mutual(&site.ca, 1).start(&site);
    site.endpoints(&secure.clients);
    sync(&site).succeeds();
    let sorted_lines = |text: String| {
        let mut lines: Vec<_> = text.split_inclusive('\n').map(str::to_owned).collect();
        lines.sort();
        lines
    };
    assert_eq!(
        sorted_lines(site.read(MANIFEST)),
        sorted_lines(ApiServer::manifest(&site, "1.34", Site::CONFIG).replace('\n', "\r\n"))
    );

    site.write(Site::CONFIG, plain);
    sync(&site).succeeds();
    assert!(!site.read(MANIFEST).contains("--etcd-c"));
    site.write(MANIFEST, "kind: Pod\n");
    sync(&site).fails_only_with("manifest-unusable");
}

#[test]
fn sync_keeps_to_the_directory_of_a_manifest_that_lies_elsewhere() {
    let site = Site::with_etcd(1);
    let old = ApiServer::manifest(&site, "1.34", Site::CONFIG);
    site.write("top/home/copy.yaml", &old);
    site.endpoints(&[site.etcd().clients[0].replace("127.0.0.1", "localhost")]);
    site.on_config("sync-endpoints --manifest top/home/copy.yaml --manifest-only")
        .warns(&[]);
    let mut files = site.files("top");
    assert_ne!(files.remove("home/copy.yaml").unwrap().1, old.as_bytes());
    let (name, (_, backup)) = files.pop_first().unwrap();
    assert!(
        name.starts_with("home/.backups/copy.yaml.bak-")
            && backup == old.as_bytes()
            && files.is_empty(),
        "{name}"
    );
    assert!(!site.path("top/tmp").exists());
}
