# shellcheck shell=bash
# Every host is lost. The cluster comes back at other addresses, from a backup and its key.

robot=/api/v1/namespaces/default/serviceaccounts

keep_old_credentials() {
  call_api cp-1 $robot --json '{"metadata": {"name": "robot"}}' >/dev/null
  call_api cp-1 $robot/robot/token --json '{"spec": {"expirationSeconds": 86400}}' | jq -r .status.token >robot.token
  quietly_on cp-1 "cat /etc/kubernetes/admin.conf" >old-admin.conf
}

save_a_backup() {
  "${tools:?}/age/age-keygen" -o key.txt
  kubeadm-etcd snapshot save backup.db.age --ssh cp-1 \
    --with-pki --encrypt-to "$("$tools/age/age-keygen" -y key.txt)" --timeout 1m
  PATH=$tools/etcd-3.5:$PATH kubeadm-etcd snapshot verify backup.db.age --identity key.txt --strict
}

lose_everything() {
  remove_guests
  rm -r etcd-cluster
}

make_a_new_etcd() {
  kubeadm-etcd members bootstrap --dir etcd-cluster --member "a=$(address_of etcd-2)" --ssh --control-plane cp-3 \
    --algorithm ECDSA-P256 --set heartbeat-interval=500 --set election-timeout=5000 --timeout 1m --wait 10m
}

restore_the_data() {
  PATH=$tools/etcd-3.5:$PATH kubeadm-etcd members restore backup.db.age --identity key.txt --dir etcd-cluster --ssh --yes \
    --timeout 1m --wait 10m
}

# The settings for a slow host are all that is added by hand.
restore_the_control_plane() {
  printf -- '---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n%s\n' "$(slow_node_settings)" |
    quietly_on cp-3 "cat >>/etc/kubernetes/kubeadm.yaml"
  kubeadm-etcd prepare --from-backup backup.db.age --identity key.txt --ssh cp-3 --timeout 1m
}

init_the_new_node() {
  start_runtime cp-3
  on cp-3 "kubeadm init --config /etc/kubernetes/kubeadm-restored.yaml"
}

old_kubectl() { "$tools/node-1.34/kubectl" --server "https://$(address_of cp-3):6443" --cache-dir cache "$@"; }

old_credentials_work() {
  wait_until "the API server is ready" call_api cp-3 /readyz
  expect "the Secret, read with the old admin.conf" sesame \
    "$(old_kubectl --kubeconfig old-admin.conf get secret kept -o 'jsonpath={.data.word}' | base64 -d)"
  sed '/client-.*-data:/d' old-admin.conf >robot.conf
  expect "whom the old token stands for" system:serviceaccount:default:robot \
    "$(old_kubectl --kubeconfig robot.conf --token "$(cat robot.token)" auth whoami -o 'jsonpath={.status.userInfo.username}')"
  wait_until "check finds no error" kubeadm-etcd check --ssh cp-3 --timeout 1m
}

start_afresh
step boot etcd-1 cp-1
step start_etcd_as_its_own_user
step add_encryption
step add_own_settings
step init_first_node
step store_a_secret
step keep_old_credentials
step save_a_backup

step lose_everything
step boot etcd-2 cp-3
step make_a_new_etcd
step restore_the_data
step restore_the_control_plane
step init_the_new_node
step old_credentials_work
