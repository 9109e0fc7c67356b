# shellcheck shell=bash
# Steps that several scenarios take, by the commands of docs/guides/.

patches=/root/patches

# An emulated guest can stall for seconds, which must not start an election. RSA would make each handshake such a stall.
bootstrap_etcd() { # OPTION...
  kubeadm-etcd members bootstrap --dir etcd-cluster --kubernetes-version "$(kubernetes_version)" \
    --algorithm ECDSA-P256 --set heartbeat-interval=500 --set election-timeout=5000 "$@"
}

install_member() { # GUEST NAME [USER]
  local name=$2 user=${3:-}
  copy_to "$1" "etcd-cluster/members/$name"
  on "$1" "mkdir -p /etc/etcd && cp -r $name/. /etc/etcd/"
  on "$1" "mv /etc/etcd/etcd.service /etc/systemd/system/"
  if [ -n "$user" ]; then
    on "$1" "useradd --system $user"
    on "$1" "chown -R $user /etc/etcd/pki && install -d -m 700 -o $user /var/lib/etcd-data/$name"
  fi
  on "$1" "systemctl daemon-reload && systemctl enable etcd && systemctl start --no-block etcd"
}

wait_for_etcd() {
  wait_until "etcd is healthy" kubeadm-etcd members status --dir etcd-cluster
  kubeadm-etcd members status --dir etcd-cluster --timeout 1m
}

start_etcd_as_its_own_user() {
  bootstrap_etcd --member "a=$(address_of etcd-1)" --service-user etcd
  install_member etcd-1 a etcd
  wait_for_etcd
}

# What an InitConfiguration and a JoinConfiguration need on a slow host with no image registry.
slow_node_settings() {
  cat <<YAML
nodeRegistration:
  imagePullPolicy: Never
  ignorePreflightErrors: [NumCPU]
  kubeletExtraArgs: [{name: housekeeping-interval, value: 50s}]
timeouts: {controlPlaneComponentHealthCheck: 15m, kubeletHealthCheck: 10m, kubernetesAPICall: 5m, tlsBootstrap: 10m}
YAML
}

add_own_settings() { own_settings "$@" >>etcd-cluster/control-plane/kubeadm.yaml; }

# The operator's own part of a config. Without leases, a stall restarts no controller. Only the controllers that a join
# needs are run.
own_settings() { # [MORE_CONTROLLERS]
  cat <<YAML
controlPlaneEndpoint: $(address_of cp-1):6443
encryptionAlgorithm: ECDSA-P256
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
    - {name: controllers, value: "bootstrapsigner,csrapproving,csrsigning,tokencleaner${1:+,$1}"}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
skipPhases: [addon]
patches: {directory: $patches}
$(slow_node_settings)
YAML
}

# On one emulated CPU, a busy kubelet would starve the API server until its probe has it killed.
put_pods_first() { on "$1" "systemctl set-property --runtime system.slice CPUWeight=10"; }

# Beside other guests, an API server starts and answers more slowly than its probes allow. A restart only adds to the load.
make_the_probes_patient() { # GUEST
  jq -n '[("startup", "liveness") | {op: "replace", path: "/spec/containers/0/\(.)Probe/failureThreshold", value: 180}]' |
    quietly_on "$1" "mkdir -p $patches && cat >$patches/kube-apiserver+json.json"
}

start_runtime() {
  put_pods_first "$1"
  make_the_probes_patient "$1"
  on "$1" "systemctl enable --quiet kubelet && systemctl start containerd"
}

init_first_node() { # KUBEADM'S OPTION...
  local before
  copy_to cp-1 etcd-cluster/control-plane
  start_runtime cp-1
  on cp-1 "mkdir -p /etc/kubernetes && cp -r control-plane/pki /etc/kubernetes/"
  on cp-1 "kubeadm-etcd prepare --config control-plane/kubeadm.yaml --timeout 1m"
  before=$(pki_digest cp-1)
  on cp-1 "kubeadm init --config control-plane/kubeadm.yaml $*"
  expect "the files that prepare made, after kubeadm init" "$before" "$(pki_digest cp-1)"
  stores_an_object cp-1 from-init
}

# From what upload-certs has printed into upload.log.
write_join_config() {
  local token hash key endpoint
  read -r endpoint token hash < <(sed -nE 's/^kubeadm join (\S+) --token (\S+) .*-hash (\S+).*/\1 \2 \3/p' upload.log)
  key=$(tail -n 1 upload.log)
  cat >join.yaml <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "$endpoint", token: "$token", caCertHashes: ["$hash"]}
controlPlane: {certificateKey: "$key"}
patches: {directory: $patches}
$(slow_node_settings)
YAML
}

pki_digest() { ssh "$1" "find /etc/kubernetes/pki -type f | sort | xargs sha256sum"; }

# Asks this node's own API server. curl starts far sooner than an emulated kubectl.
call_api() { # GUEST PATH CURL'S ARGUMENT...
  quietly_on "$1" "sed -n 's/^ *client-\(certificate\|key\)-data: //p' /etc/kubernetes/admin.conf | base64 -d >admin.pem &&
    curl -fsS --max-time 60 --cacert /etc/kubernetes/pki/ca.crt --cert admin.pem \
      $(printf '%q ' "https://$(address_of "$1"):6443$2" "${@:3}")"
}

# The same from this machine, once it has the node's CA and an administrator's certificate.
ask_api() { # PATH CURL'S ARGUMENT...
  curl -fsS --max-time 30 --interface "${witness:?}" --cacert kubernetes-ca.crt --cert admin.pem \
    "https://$(address_of cp-1):6443$1" "${@:2}"
}

etcdctl_on_first_member() { # ARGUMENT...
  local pki=etcd-cluster/control-plane/pki
  "${tools:?}/etcd-3.5/etcdctl" --endpoints "https://$(address_of etcd-1):2379" --dial-timeout 1m --command-timeout 1m \
    --cacert $pki/etcd/ca.crt --cert $pki/apiserver-etcd-client.crt --key $pki/apiserver-etcd-client.key "$@"
}

stores_an_object() { # GUEST NAME
  local key=/registry/configmaps/default/$2
  wait_until "the API server of $1 is ready" call_api "$1" /readyz
  expect "etcd's key before the object is made" "" "$(etcdctl_on_first_member get --keys-only "$key")"
  call_api "$1" /api/v1/namespaces/default/configmaps --json "{\"metadata\": {\"name\": \"$2\"}}" >/dev/null
  expect "the key in etcd" "$key" "$(etcdctl_on_first_member get --keys-only "$key")"
  say "the API server of $1 stored $key"
}

api_server_pid() { ssh "$1" pidof kube-apiserver; }

add_encryption() {
  install -m 600 /dev/stdin etcd-cluster/control-plane/pki/encryption.yaml <<YAML
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers: [{secretbox: {keys: [{name: first, secret: "$(openssl rand -base64 32)"}]}}]
YAML
  echo "apiServer: {extraArgs: [{name: encryption-provider-config, value: /etc/kubernetes/pki/encryption.yaml}]}" \
    >>etcd-cluster/control-plane/kubeadm.yaml
}

store_a_secret() {
  call_api cp-1 /api/v1/namespaces/default/secrets --json '{"metadata": {"name": "kept"}, "stringData": {"word": "sesame"}}' >/dev/null
  expect "how etcd holds it" k8s:enc:secretbox "$(
    etcdctl_on_first_member get --print-value-only /registry/secrets/default/kept >stored && head -c 17 stored
  )"
}

reads_the_secret() { # GUEST
  wait_until "the API server of $1 is ready" call_api "$1" /readyz
  expect "the Secret, read on $1" sesame "$(call_api "$1" /api/v1/namespaces/default/secrets/kept | jq -r '.data.word | @base64d')"
}
