# shellcheck shell=bash
# Under a whole control plane: a snapshot by the timer's unit, a restore, and a recovery from two lost hosts,
# which then come back. The operator reaches only port 22.

deployments=/apis/apps/v1/namespaces/default/deployments
pods=/api/v1/namespaces/default/pods

start_three_members() {
  local guest
  for guest in etcd-{1,2,3}; do on "$guest" "useradd --system etcd"; done
  bootstrap_etcd --member "a=$(address_of etcd-1),b=$(address_of etcd-2),c=$(address_of etcd-3)" --service-user etcd \
    --ssh --wait 10m --timeout 30s
}

# The product runs only on the node here. The scenario's own etcdctl needs the way to etcd.
init_with_a_look_into_etcd() {
  allow_all_ports
  init_first_node
  allow_only_ssh
}

take_credentials() {
  ssh cp-1 cat /etc/kubernetes/admin.conf | sed -n 's/^ *client-\(certificate\|key\)-data: //p' | base64 -d >admin.pem
  ssh cp-1 cat /etc/kubernetes/pki/ca.crt >kubernetes-ca.crt
}

# From the API server's cache, which a plain restore would leave as it was.
apps_with() { ask_api "$1?resourceVersion=0" | jq -r '[.items[].metadata.labels.app] | sort | join(" ")'; }
holds() { [ "$(apps_with $deployments)" = "$*" ] && [ "$(apps_with $pods)" = "$*" ]; } # APP...

# Only the controllers can give it a Pod. That stays Pending.
deploy() { # APP APP_THAT_EXISTS...
  ask_api $deployments --json "$(jq -n --arg app "$1" '{app: $app} as $labels | {metadata: {name: $app, labels: $labels}, spec: {
    selector: {matchLabels: $labels}, template: {metadata: {labels: $labels}, spec: {containers: [{name: "app", image: "none"}]}}}}')" >/dev/null
  # shellcheck disable=SC2046 # a word for each app
  wait_until "$1 has a Pod" holds $(printf '%s\n' "$@" | sort)
}

timer_saves_a_snapshot() {
  copy_to cp-1 "${project:?}/integrations"
  on cp-1 "cp integrations/kubeadm-etcd-snapshot.* /etc/systemd/system/ && mkdir -p /var/lib/prometheus/node-exporter"
  # As after a downtime in which a run was due, and without the random delay.
  on cp-1 "mkdir -p /var/lib/systemd/timers && touch -d -2hours /var/lib/systemd/timers/stamp-kubeadm-etcd-snapshot.timer"
  on cp-1 "sed -i /Randomized/d /etc/systemd/system/kubeadm-etcd-snapshot.timer && systemctl enable --now kubeadm-etcd-snapshot.timer"
  wait_until "the timer has saved one" ssh cp-1 "grep '^kubeadm_etcd_snapshots.* 1' /var/lib/prometheus/node-exporter/*.prom"
  on cp-1 "systemctl disable --now kubeadm-etcd-snapshot.timer"
  ssh cp-1 tar -c -C /var/backups etcd | tar -x
  kubeadm-etcd snapshot inspect etcd/*.db
}

processes() { ssh cp-1 pidof kube-apiserver kube-controller-manager kube-scheduler; }

# Gives the version of a new object.
write() { ask_api /api/v1/namespaces/default/configmaps --max-time 5 --json '{"metadata": {"generateName": "w"}}' | jq -e '.metadata.resourceVersion | tonumber'; }
writes_after() { local version && version=$(write) && [ "$version" -gt $(($1 + 1000000)) ]; }

repair() { # VERSION COMMAND...
  local start=$SECONDS repairing
  kubeadm-etcd members "${@:2}" --dir etcd-cluster --ssh --yes --timeout 30s &
  repairing=$!
  wait_until "the API server writes to the new cluster" writes_after "$1"
  say "members $2: $((SECONDS - start)) s to the first write"
  wait $repairing
  say "members $2: $((SECONDS - start)) s to its end"
}

# A controller that has yet to list the Deployments again may make its ReplicaSet anew. The garbage collector, which does not
# run here, would delete that.
holds_without_orphans() { # APP...
  local list
  for list in /apis/apps/v1/namespaces/default/replicasets $pods; do ask_api "$list?labelSelector=app=later" -X DELETE; done
  holds "$@"
}

restore_takes_back_a_deployment() {
  local before
  before=$(processes)
  repair "$(write)" restore etcd/*.db
  wait_until "only the first Deployment and its Pod are left" holds_without_orphans before
  expect "the owner of the new data" etcd "$(ssh etcd-1 stat -c %U /var/lib/etcd-data/a/member/snap/db)"
  kubeadm-etcd members check --ssh --dir etcd-cluster --deep --timeout 1m
  # With a stale cache, the controllers would take its Pod to exist.
  deploy later before
  expect "the control plane's processes" "$before" "$(processes)"
}

recover_from_one_member() {
  local version
  version=$(write)
  cut_power etcd-1
  cut_power etcd-2
  repair "$version" recover --without a,b --control-plane "$(address_of cp-1)"
  deploy recovered before later
}

endpoints() { ssh cp-1 "grep -o '192[0-9.]*:2379' /etc/kubernetes/manifests/kube-apiserver.yaml" | sort | xargs; }

old_cluster_serves() {
  local pki=/etc/etcd/pki
  ssh etcd-1 curl -fsS --cacert $pki/ca.crt --cert $pki/server.crt --key $pki/server.key https://127.0.0.1:2379/health
}

# Together the two have a quorum, with the data from before the recovery.
old_cluster_runs_again() {
  local version
  wait_until "the old cluster serves" old_cluster_serves
  expect "the API server's endpoints" "$(address_of etcd-3):2379" "$(endpoints)"
  version=$(write)
  expect "the next write's version" true "$(write | jq ". > $version")"
  holds before later recovered
}

replace() { kubeadm-etcd members replace "$1" --dir etcd-cluster --ssh --yes --timeout 30s --wait 20m; }

lost_members_join_again() {
  # Until its turn, the old b calls its peers without a pause. That takes the CPU which the new cluster needs.
  set_niceness etcd-2 19
  replace a
  set_niceness etcd-2 "${usual_niceness:?}"
  replace b
  kubeadm-etcd members check --ssh --dir etcd-cluster --deep --timeout 1m
  expect "the API server's endpoints" "$(address_of etcd-1):2379 $(address_of etcd-2):2379 $(address_of etcd-3):2379" "$(endpoints)"
  holds before later recovered
}

PATH=${tools:?}/etcd-3.5:$PATH
start_afresh
step boot etcd-1 etcd-2 etcd-3 cp-1
step allow_only_ssh
step start_three_members
step add_own_settings deployment,replicaset,serviceaccount
step init_with_a_look_into_etcd
step take_credentials
step deploy before
step timer_saves_a_snapshot
step deploy later before
step restore_takes_back_a_deployment
step recover_from_one_member
step power_on etcd-1
step power_on etcd-2
step old_cluster_runs_again
step lost_members_join_again
allow_all_ports
