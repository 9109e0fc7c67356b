//! A member on a control-plane node, against kubeadm's preflight.

use lab::{Run, Site, tool};

#[test]
fn a_static_pod_of_etcd_stops_kubeadm_unless_it_is_told_otherwise() {
    let site = Site::new();
    site.edit(Site::CONFIG, &site.at(""), "");
    site.sh("mkdir -p root/tmp root/etc/kubernetes/manifests; mv tls kubeadm.yaml root");
    let check = || site.json("check --offline --config /kubeadm.yaml --rootfs root");
    check().warns(&[]);
    site.write("root/etc/kubernetes/manifests/etcd.yaml", "kind: Pod\n");
    let run = check().warns(&["pod-etcd-manifest"]);
    let fix = run.finding("pod-etcd-manifest")["fix"].as_str().unwrap();
    let stops_at_manifest = |flag: &str| {
        let program = tool("kubernetes-1.34", "kubeadm");
        let phase = format!("init phase preflight --config /kubeadm.yaml --rootfs root {flag}");
        let run =
            Run::of(&mut site.command("unshare", &format!("-rn {} {phase}", program.display())));
        run.stderr
            .contains("[ERROR FileAvailable--etc-kubernetes-manifests-etcd.yaml]")
    };
    assert!(stops_at_manifest(""));
    assert!(!stops_at_manifest(
        fix.split(' ').find(|word| word.starts_with("--")).unwrap()
    ));
}
