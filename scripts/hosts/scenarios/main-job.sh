# shellcheck shell=bash
# From nothing to two control-plane nodes on an external etcd, and their upkeep.

config=control-plane/kubeadm.yaml

etcd_runs_as_its_own_user() {
  wait_until "systemd has heard that etcd is ready" ssh etcd-1 systemctl is-active etcd
  # shellcheck disable=SC2016 # the guest's shell expands this
  expect "etcd's user" etcd "$(ssh etcd-1 'ps -o user= "$(systemctl show --value -p MainPID etcd)"')"
  expect "etcd's restarts" 0 "$(ssh etcd-1 systemctl show --value -p NRestarts etcd)"
  on etcd-1 "kubeadm-etcd members check /etc/etcd/etcd.env --timeout 1m"
}

etcd_survives_a_reboot() {
  etcd_runs_as_its_own_user
  etcdctl_on_first_member put /before-the-reboot kept
  reboot_guest etcd-1
  wait_for_etcd
  etcd_runs_as_its_own_user
  expect "the value from before the reboot" kept "$(etcdctl_on_first_member get --print-value-only /before-the-reboot)"
}

reset_first_node() {
  on cp-1 "kubeadm reset --force"
  expect "what is left in certificatesDir" "" "$(ssh cp-1 find /etc/kubernetes/pki -type f)"
  etcdctl_on_first_member del --prefix /registry/
}

# The controller manager is held back, so that the join's token is sure to be unsigned at first.
share_certificates() {
  on cp-1 "mv /etc/kubernetes/manifests/kube-controller-manager.yaml ."
  wait_until "the controller manager has stopped" ssh cp-1 "! pidof kube-controller-manager"
  on cp-1 "kubeadm-etcd upload-certs --config $config --print-join-command --timeout 1m" | tee upload.log
  write_join_config
}

prepare_second_node() {
  copy_to cp-2 join.yaml
  start_runtime cp-2
  on cp-2 "kubeadm-etcd prepare --config join.yaml --timeout 1m" >prepare.log 2>&1 &
  local prepare=$!
  wait_until "prepare waits or ends" grep -E '^(waiting up to|error)' prepare.log
  on cp-1 "mv kube-controller-manager.yaml /etc/kubernetes/manifests/"
  wait $prepare || fail "$(cat prepare.log)"
  cat prepare.log
}

join_second_node() {
  local before
  before=$(pki_digest cp-2)
  on cp-2 "kubeadm join --config join.yaml"
  expect "the files that prepare made, after kubeadm join" "$before" "$(pki_digest cp-2)"
  stores_an_object cp-2 from-join
  call_api cp-2 /api/v1/namespaces/default/configmaps/from-init >/dev/null
  expect "the control-plane nodes" "cp-1 cp-2" "$(
    call_api cp-1 '/api/v1/nodes?labelSelector=node-role.kubernetes.io/control-plane' | jq -r '[.items[].metadata.name] | join(" ")'
  )"
}

# A joined node has no ClusterConfiguration on its disk.
joined_node_needs_no_config() {
  on cp-2 "kubeadm-etcd check --timeout 1m"
  on cp-2 "kubeadm-etcd check-expiration --timeout 1m"
  on cp-2 "kubeadm-etcd renew apiserver --dry-run --timeout 1m"
}

api_server_is_not() { local now && now=$(api_server_pid "$1") && [ "$now" != "$2" ]; }

api_server_restarts() { # GUEST OLD_PID OBJECT
  wait_until "the kubelet of $1 has started another API server" api_server_is_not "$1" "$2"
  stores_an_object "$1" "$3"
}

renew_first_node() {
  local before old_pid component pki=/etc/kubernetes/pki
  before=$(pki_digest cp-1) old_pid=$(api_server_pid cp-1)
  on cp-1 "kubeadm-etcd renew all --config $config --etcd-ca-key -" <etcd-cluster/ca/ca.key | tee renew.log
  expect "the renewed files" "apiserver-etcd-client.crt apiserver-kubelet-client.crt apiserver.crt front-proxy-client.crt" "$(
    pki_digest cp-1 | grep -vF -e "$before" -e .bak- | sed 's|.*/||' | LC_ALL=C sort | xargs
  )"
  # The guests have no crictl. Its stop sends this signal.
  sed -nE "s/^ *crictl stop .*'\^(.*)\\$'\)$/\1/p" renew.log | while read -r component; do
    on cp-1 "kill -TERM \$(pidof $component)" </dev/null
  done
  api_server_restarts cp-1 "$old_pid" after-renew
  expect "the certificate that is served" "$(ssh cp-1 cat $pki/apiserver.crt | openssl x509 -noout -serial)" "$(
    openssl s_client -connect "$(address_of cp-1):6443" </dev/null 2>/dev/null | openssl x509 -noout -serial
  )"
}

add_second_member() {
  on etcd-2 "useradd --system etcd"
  kubeadm-etcd members add --dir etcd-cluster "b=$(address_of etcd-2)" --ssh \
    --yes --accept-pause --wait 10m --timeout 1m
  wait_for_etcd
}

sync_endpoints() { # GUEST
  local old_pid endpoints
  old_pid=$(api_server_pid "$1") endpoints=https://$(address_of etcd-1):2379,https://$(address_of etcd-2):2379
  copy_to "$1" etcd-cluster/control-plane
  on "$1" "kubeadm-etcd sync-endpoints --config $config --timeout 1m --dry-run"
  on "$1" "kubeadm-etcd sync-endpoints --config $config --timeout 1m"
  api_server_restarts "$1" "$old_pid" "after-sync-$1"
  expect "the running API server's endpoints" "$endpoints" "$(
    quietly_on "$1" "cat /proc/$(api_server_pid "$1")/cmdline" | tr '\0' '\n' | sed -n 's/^--etcd-servers=//p'
  )"
  on "$1" "ss -Htnp state established dst $(address_of etcd-2):2379 | grep -c kube-apiserver"
}

start_afresh
step boot etcd-1 cp-1
step start_etcd_as_its_own_user
step etcd_survives_a_reboot

step add_own_settings
step init_first_node --skip-phases=certs,addon
step reset_first_node
step init_first_node

step boot cp-2 etcd-2
step share_certificates
step prepare_second_node
step join_second_node
step joined_node_needs_no_config
step remove_guest cp-2

step renew_first_node
step add_second_member
step sync_endpoints cp-1
