//! Pods and Compose files.

use lab::{Ca, Lab};

use super::{check, effective, write_pki};

const POD: &str = "apiVersion: v1
kind: Pod
spec:
  hostNetwork: true
  containers:
  - name: etcd
    image: registry.example.test/etcd:3.5.16-0
    env:
    - {name: HOST, value: 198.51.100.1}
    command: [etcd, --name=a, --data-dir=/data/a]
    args:
    - --listen-client-urls=https://$(HOST):2379
    - --advertise-client-urls=https://$(HOST):2379
    - --cert-file=/tls/server.crt
    - --key-file=/tls/server.key
    - --trusted-ca-file=/tls/ca.crt
    volumeMounts:
    - {name: data, mountPath: /data}
    - {name: tls, mountPath: /tls, readOnly: true}
  volumes:
  - {name: data, hostPath: {path: /srv/etcd}}
  - {name: tls, hostPath: {path: /etc/etcd/pki}}
";

#[test]
fn a_pods_files_are_found_through_its_mounts() {
    let lab = Lab::new();
    lab.write("etcd.yaml", POD);
    write_pki(&lab, "root/etc/etcd/pki", &Ca::new("etcd"), 'a');
    let command = "members check etcd.yaml --offline --rootfs root";
    lab.json(command)
        .warns(&[])
        .says("the client certificate of a");
    lab.edit("etcd.yaml", "=/tls/ca.crt", "=/etc/etcd/pki/ca.crt");
    lab.json(command)
        .fails_only_with("file-missing")
        .says("none of the container's mounts");
}

#[test]
fn a_pods_data_must_last() {
    check(
        POD.replace("hostPath: {path: /srv/etcd}", "emptyDir: {}"),
        "",
    )
    .fails_only_with("member-data-volume");
    check(POD.replace("=/data/a", "=/tls/a"), "")
        .fails_only_with("member-data-volume")
        .says("read-only");
    check(POD.replace("/srv/etcd", "/var/lib/kubelet/etcd"), "").warns(&["member-data-reset"]);
}

#[test]
fn values_from_the_cluster_are_skipped_and_undefined_ones_named() {
    let run = check(
        POD.replace(
            "value: 198.51.100.1",
            "valueFrom: {fieldRef: {fieldPath: status.podIP}}",
        ),
        "",
    )
    .warns(&[]);
    assert!(effective(&run, "listen-client-urls").is_null());
    run.says("do not give the final value");
    check(POD.replace("name: HOST", "name: ADDRESS"), "").fails_only_with("member-value-mangled");
    check(POD.replace("--name=a", "--snapshot-count, 5"), "")
        .fails_only_with("member-start-refused");
}

#[test]
fn the_image_gives_the_release() {
    let with_v2 = POD.replace("--name=a", "--enable-v2");
    check(&with_v2, "").warns(&[]);
    check(with_v2.replace("3.5.16", "3.6.4"), "").fails_only_with("member-setting-removed");
    check(&with_v2, "--etcd-version 3.6").fails_only_with("member-setting-removed");
}

#[test]
fn swarm_fills_in_its_own_templates_and_no_others() {
    let service = "services:\n  a: {image: etcd, volumes: [d:/], environment: \
                   ['ETCD_NAME=m{{.Task.Slot}}']}\n";
    assert!(effective(&check(service, "").warns(&[]), "name").is_null());
    check(service.replace(".Task.Slot", " slot "), "").fails_only_with("member-value-mangled");
}

#[test]
fn compose_fills_in_variables_and_reads_env_files() {
    let lab = Lab::new();
    lab.write(".env", "NAME=a\n");
    lab.write(
        "conf/etcd.env",
        "export ETCD_MAX_WALS=7 # a comment\nETCD_MAX_SNAPSHOTS: '8'\nETCD_NAME=overridden\n",
    );
    let services = "services:
  web: {image: nginx, environment: {ETCD_HOST: store}}
  store:
    image: registry.example.test/etcd:v3.5.16
    command: etcd --snapshot-count ${COUNT:-5} --data-dir /data
    env_file: conf/etcd.env
    environment: [ETCD_NAME=$NAME, ETCD_INITIAL_CLUSTER_TOKEN]
";
    lab.write("compose.yml", services);
    let run = lab
        .json("members check compose.yml --config-only --show-effective")
        .warns(&["member-data-volume"]);
    assert_eq!(
        ["name", "max-wals", "max-snapshots", "snapshot-count"].map(|flag| effective(&run, flag)),
        ["a", "7", "8", "5"]
    );
    assert!(effective(&run, "initial-cluster-token").is_null());
    assert_eq!(run.json["members"].as_array().unwrap().len(), 1);
    lab.write(
        "compose.yml",
        format!("{services}    volumes: [./data:/data]\n"),
    );
    lab.json("members check conf/etcd.env compose.yml --config-only")
        .warns(&[]);
}
