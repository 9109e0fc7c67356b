# shellcheck shell=bash
# Out of the stacked etcd of a plain kubeadm init, and then a second control plane.

plain_init() {
  local image
  image=$(etcd_image)
  quietly_on cp-1 "cat >kubeadm.yaml" <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubernetes_version)
etcd:
  local:
    imageTag: ${image##*:}
    extraArgs: [{name: heartbeat-interval, value: "500"}, {name: election-timeout, value: "5000"}]
$(own_settings)
YAML
  start_runtime cp-1
  on cp-1 "kubeadm init --config kubeadm.yaml --upload-certs"
  call_api cp-1 /api/v1/namespaces/default/configmaps --json '{"metadata": {"name": "from-init"}}' >/dev/null
}

migrate() {
  kubeadm-etcd members adopt --dir etcd-cluster --ssh cp-1 --algorithm ECDSA-P256 --timeout 1m
  kubeadm-etcd members migrate --dir etcd-cluster --ssh --yes --wait 10m --timeout 30s "a=$(address_of etcd-1)"
  expect "what is left of etcd's files" ca.crt "$(ssh cp-1 ls /etc/kubernetes/pki/etcd)"
  wait_until "etcd's mirror Pod is gone" has_no_etcd_pod
  stores_an_object cp-1 after-migration
}

has_no_etcd_pod() {
  [ "$(call_api cp-1 '/api/v1/namespaces/kube-system/pods?labelSelector=component=etcd' | jq '.items | length')" = 0 ]
}

upgrade_would_keep_it() {
  on cp-1 "kubeadm upgrade diff $(kubernetes_version)" | tee upgrade.diff
  # The mark of our restart is all that differs.
  expect "the lines about etcd" "" "$(grep -E '^[-+].*etcd' upgrade.diff | grep -v '# by kubeadm-etcd' || true)"
}

second_node_joins() {
  kubeadm-etcd upload-certs --ssh cp-1 --from-cluster --print-join-command --timeout 1m | tee upload.log
  write_join_config
  copy_to cp-2 join.yaml
  start_runtime cp-2
  on cp-2 "kubeadm join --config join.yaml"
  stores_an_object cp-2 from-join
  call_api cp-2 /api/v1/namespaces/default/configmaps/from-init >/dev/null
  expect "the manifests for etcd on the new node" "" "$(ssh cp-2 find /etc/kubernetes/manifests -name 'etcd*')"
}

start_afresh
step boot etcd-1 cp-1
step plain_init
step migrate
step upgrade_would_keep_it
step boot cp-2
step second_node_joins
