# shellcheck shell=bash
# Members that are static Pods, made as Kubernetes' guide to an etcd cluster with kubeadm says: a renewal and a new CA.

# shellcheck source=scripts/hosts/rolling.sh
. "${parts:?}/rolling.sh"
manifest=/etc/kubernetes/manifests/etcd.yaml

member_config() { # NAME CERTIFICATES_DIR
  local address image
  address=$(address_of "$(guest_of "$1")") image=$(etcd_image)
  cat <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: $1, criSocket: "unix:///run/containerd/containerd.sock"}
localAPIEndpoint: {advertiseAddress: $address}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubernetes_version)
encryptionAlgorithm: ECDSA-P256
certificatesDir: $2
etcd:
  local:
    imageTag: ${image##*:}
    serverCertSANs: [$address]
    peerCertSANs: [$address]
    extraArgs:
      - {name: initial-cluster, value: "$(each_url https 2380 =)"}
      - {name: initial-cluster-state, value: new}
      - {name: heartbeat-interval, value: "500"}
      - {name: election-timeout, value: "5000"}
YAML
}

# The certificates are made on one machine, and the CA's key goes to the first host alone.
follow_the_guide() {
  local name guest phase kubeadm=${tools:?}/kubernetes-1.34/kubeadm
  for name in c b a; do
    guest=$(guest_of "$name")
    rm -f pki/etcd/{server,peer}.*
    member_config "$name" "$PWD/pki" >kubeadmcfg.yaml
    for phase in etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client; do
      "$kubeadm" init phase certs $phase --config kubeadmcfg.yaml
    done
    tar -c pki | ssh "$guest" "mkdir -p /etc/kubernetes && tar -xm -C /etc/kubernetes"
    [ "$name" = a ] || on "$guest" "rm /etc/kubernetes/pki/etcd/ca.key"
    member_config "$name" /etc/kubernetes/pki | ssh "$guest" "cat >kubeadmcfg.yaml"
    on "$guest" "kubeadm init phase etcd local --config kubeadmcfg.yaml"
    run_static_pods "$guest"
  done
  ssh etcd-3 cat $manifest >first-manifest
  tar -c pki/etcd/ca.crt pki/apiserver-etcd-client.* | ssh cp-1 "mkdir -p /etc/kubernetes && tar -xm -C /etc/kubernetes"
}

manifest_is_kept() {
  expect "member c's manifest without our annotation" "$(cat first-manifest)" "$(quietly_on etcd-3 "grep -v '# by kubeadm-etcd' $manifest")"
}

# Booting takes longer than clearing up after the scenario with the same guests.
take_over_guests() {
  local name
  for name in "${members[@]}"; do
    on "$(guest_of "$name")" "systemctl stop etcd && rm -r /etc/etcd /var/lib/etcd /usr/lib/systemd/system/etcd.service /etc/systemd/system/*/etcd.service"
  done
  on cp-1 "rm -r /etc/kubernetes/{pki,*.conf,manifests/*} && pkill -9 -x kube-apiserver"
  rm -r "${run:?}"/operator/*
  printf '%s\n' "boot etcd-1 etcd-2 etcd-3 cp-1" "run_static_pods cp-1" >"$run/done"
}

continue_after layout_is_kept /etc/etcd /etc/default /etc/systemd/system
! has_done only_https_is_left || take_over_guests
step boot etcd-1 etcd-2 etcd-3 cp-1
step follow_the_guide
step run_static_pods cp-1
step start_api_server https
step adopt_cluster
renew_and_rotate /etc/kubernetes
step manifest_is_kept
