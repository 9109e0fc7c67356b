# shellcheck shell=bash
# The API server sees only its Pod's mounts. For each set-up, `check` must say what the kubelet then shows.

pki=/etc/kubernetes/pki
manifest=/etc/kubernetes/manifests/kube-apiserver.yaml
logs=/var/log/pods/kube-system_kube-apiserver-cp-1_

# Copies the three files for etcd into another folder of the node.
place_files() { # FOLDER
  on cp-1 "install -D -m 600 -t $1 $pki/etcd/ca.crt $pki/apiserver-etcd-client.{crt,key}"
}

etcd_block() { # [FOLDER]
  echo "etcd:"
  echo "  external:"
  echo "    endpoints: [https://$(address_of etcd-1):2379]"
  [ $# = 0 ] || printf '    %s\n' "caFile: $1/ca.crt" "certFile: $1/apiserver-etcd-client.crt" "keyFile: $1/apiserver-etcd-client.key"
}

files_as_arguments() { # FOLDER
  cat <<YAML
apiServer:
  extraArgs:
    - {name: etcd-cafile, value: $1/ca.crt}
    - {name: etcd-certfile, value: $1/apiserver-etcd-client.crt}
    - {name: etcd-keyfile, value: $1/apiserver-etcd-client.key}
YAML
}

# Each set-up prepares the node, and prints its part of the ClusterConfiguration.

# kubeadm takes this folder to be inside certificatesDir, by its prefix, and does not mount it.
folder_beside_pki() {
  place_files $pki-etcd
  etcd_block $pki-etcd
}

links_that_leave_the_mounts() {
  place_files /opt/link-targets
  on cp-1 "mkdir -p $pki/links && ln -sf /opt/link-targets/* $pki/links/"
  etcd_block $pki/links
}

paths_only_in_extra_args() {
  place_files /opt/unmounted
  etcd_block
  files_as_arguments /opt/unmounted
}

files_only_in_the_pod() {
  place_files /opt/volume
  etcd_block
  files_as_arguments /etcd-tls
  echo "  extraVolumes: [{name: etcd-tls, hostPath: /opt/volume, mountPath: /etcd-tls, readOnly: true}]"
}

folder_that_kubeadm_mounts() {
  place_files /opt/mounted
  etcd_block /opt/mounted
}

# So that whatever runs or logs next comes from the next manifest.
remove_api_server() {
  quietly_on cp-1 "rm -f $manifest; if pid=\$(pidof kube-apiserver); then kill -KILL \$pid; fi"
  wait_until "the kubelet has dropped the Pod" quietly_on cp-1 "! ctr -n k8s.io containers list -q \
    'labels.\"io.kubernetes.container.name\"==kube-apiserver' | grep . && ! pidof kube-apiserver"
  quietly_on cp-1 "rm -rf $logs*"
}

# A second log means that the kubelet saw the first container exit.
pod_outcome() {
  if call_api cp-1 /readyz >/dev/null 2>&1; then
    echo works
  else
    quietly_on cp-1 "ls $logs*/kube-apiserver/1.log" >/dev/null 2>&1 && echo fails
  fi
}

verdict() { # CHECK'S OPTION...
  local status=0
  on cp-1 "kubeadm-etcd check $* --timeout 1m" >&2 || status=$?
  case $status in
    0) echo works ;;
    1) echo fails ;;
    *) fail "check exited with $status" ;;
  esac
}

compare() { # SET-UP works|fails
  local by_config
  {
    printf 'apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: %s\n' "$(kubernetes_version)"
    echo "encryptionAlgorithm: ECDSA-P256"
    echo "controlPlaneEndpoint: $(address_of cp-1):6443"
    "$1"
    printf -- '---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n'
    slow_node_settings
  } >"$1.yaml"
  copy_to cp-1 "$1.yaml"
  remove_api_server
  by_config=$(verdict --config "$1.yaml")
  on cp-1 "kubeadm init phase control-plane apiserver --config $1.yaml"
  wait_until "the API server is ready or has exited" pod_outcome
  expect "the API server under the kubelet" "$2" "$(pod_outcome)"
  if [ "$2" = works ]; then
    stores_an_object cp-1 "${1//_/-}"
  else
    on cp-1 "grep -hE 'open /.*: no such file or directory' $logs*/kube-apiserver/*.log | tail -n 1"
  fi
  expect "the verdict on the config" "$2" "$by_config"
  expect "the verdict on the manifest" "$2" "$(verdict)"
}

continue_after init_first_node
step boot etcd-1 cp-1
step start_etcd_as_its_own_user
step add_own_settings
step init_first_node

step compare folder_beside_pki fails
step compare links_that_leave_the_mounts fails
step compare paths_only_in_extra_args fails
step compare files_only_in_the_pod works
step compare folder_that_kubeadm_mounts works
