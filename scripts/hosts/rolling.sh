# shellcheck shell=bash
# Rolling changes by --ssh, under a steady writer through an API server. The members are a, b and c on etcd-1 to etcd-3.

members=(a b c)
guest_of() { case $1 in a) echo etcd-1 ;; b) echo etcd-2 ;; c) echo etcd-3 ;; esac; }

each_url() { # SCHEME PORT [=], where = puts each member's name in front
  local name list=()
  for name in "${members[@]}"; do list+=("${3:+$name=}$1://$(address_of "$(guest_of "$name")"):$2"); done
  (IFS=, && echo "${list[*]}")
}

# A kubelet with no API server, as Kubernetes' guide to an etcd cluster sets it up.
run_static_pods() { # GUEST
  ssh "$1" "install -D /dev/stdin /var/lib/kubelet/config.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: systemd
enableServer: false
staticPodPath: /etc/kubernetes/manifests
YAML
  ssh "$1" "install -D -m 644 /dev/stdin /etc/systemd/system/kubelet.service.d/20-etcd-service-manager.conf" <<UNIT
[Service]
ExecStart=
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --housekeeping-interval=50s
UNIT
  put_pods_first "$1"
  on "$1" "mkdir -p /etc/kubernetes/manifests && systemctl daemon-reload && systemctl start --no-block kubelet"
}

# The API server alone: the other components would only slow the emulator down.
start_api_server() { # SCHEME
  local pki=/etc/kubernetes/pki config=/etc/kubernetes/kubeadm.yaml phase
  {
    printf 'apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: %s\n' "$(kubernetes_version)"
    printf 'encryptionAlgorithm: ECDSA-P256\netcd:\n  external:\n    endpoints: ["%s"]\n' "$(each_url "$1" 2379 | sed 's/,/", "/g')"
    [ "$1" = http ] || printf '    %s\n' "caFile: $pki/etcd/ca.crt" "certFile: $pki/apiserver-etcd-client.crt" "keyFile: $pki/apiserver-etcd-client.key"
    printf -- '---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n'
    slow_node_settings
  } | quietly_on cp-1 "install -D /dev/stdin $config"
  wait_until "the node is prepared" kubeadm-etcd prepare --ssh cp-1 --config $config --timeout 1m
  for phase in "kubeconfig admin" "kubeconfig super-admin" "control-plane apiserver"; do on cp-1 "kubeadm init phase $phase --config $config"; done
  ssh cp-1 cat /etc/kubernetes/super-admin.conf | sed -n 's/^ *client-\(certificate\|key\)-data: //p' | base64 -d >admin.pem
  ssh cp-1 cat $pki/ca.crt >kubernetes-ca.crt
  wait_until "the API server is ready" ask_api /readyz
  on cp-1 "kubeadm init phase upload-config kubeadm --config $config"
}

adopt_cluster() { # OPTION...
  kubeadm-etcd members adopt --dir etcd-cluster --ssh etcd-2 --control-plane cp-1 --algorithm ECDSA-P256 --timeout 1m "$@"
}

write_steadily() { # PREFIX
  local name
  while sleep 1; do
    name=$1-$RANDOM-$SECONDS
    ! ask_api /api/v1/namespaces/default/configmaps --json "{\"metadata\": {\"name\": \"$name\"}}" >/dev/null 2>&1 ||
      echo "$name" >>acknowledged
  done
}

# Every object that the API server has acknowledged, in this change or an earlier one, must be there afterwards.
change_under_writes() { # COMMAND...
  local prefix writer status=0
  prefix=$(tr -cs '[:lower:]' - <<<"$*")w
  write_steadily "$prefix" &
  writer=$!
  kubeadm-etcd members "$@" --dir etcd-cluster --ssh --yes --wait 10m --timeout 30s || status=$?
  kill $writer
  expect "the exit status of members $*" 0 $status
  say "$(grep -c "^$prefix" acknowledged) writes were acknowledged during members $*"
  grep -q "^$prefix" acknowledged
  ask_api /api/v1/namespaces/default/configmaps | jq -r '.items[].metadata.name' >stored
  expect "the acknowledged objects that are lost" "" "$(grep -vxFf stored acknowledged || true)"
}

# The owner, the mode and the path of every file in these folders.
layout_of() { quietly_on "$1" "find ${*:2} -type f -printf '%u %m %p\n' | sort"; }

serves_from_the_new_ca() { # GUEST FILE_OF_THE_OLD_CA
  local port
  for port in 2379 2380; do
    { openssl s_client -connect "$(address_of "$1"):$port" </dev/null 2>/dev/null || true; } | openssl x509 >served.crt
    openssl verify -CAfile etcd-cluster/ca/ca.crt served.crt
    ! openssl verify -CAfile "$2" served.crt 2>/dev/null || fail "$1 serves a certificate from the old CA"
  done
}

renew_and_rotate() { # FOLDER_ON_THE_HOSTS...
  step note_layout "$@"
  step change_under_writes renew
  step change_under_writes rotate-ca
  step change_under_writes rotate-ca --finish
  step layout_is_kept "$@"
}

note_layout() {
  layout_of etcd-3 "$@" >layout
  cp etcd-cluster/ca/ca.crt old-ca.crt
}

layout_is_kept() {
  expect "the files of member c" "$(cat layout)" "$(layout_of etcd-3 "$@")"
  serves_from_the_new_ca etcd-3 old-ca.crt
  kubeadm-etcd members check --ssh --dir etcd-cluster --timeout 1m
  kubeadm-etcd check --ssh cp-1 --timeout 1m
}
